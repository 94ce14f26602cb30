"""The timers of one shard, which may have one for each member and for each transactional id.

They share one timer of the loop's. Those that are due fire through the coordinator's `WorkQueue`,
so thousands of sessions can end in the same millisecond without holding the loop.
"""

import heapq
from collections.abc import Callable, Hashable, Iterator

from broker.coordinators.runtime.work_queue import WorkQueue, drain
from host import Host
from host.tasks import Timer


class ShardTimers:
    """Timers by name. None fires before `start`, or after `stop`."""

    def __init__(self, host: Host, work: WorkQueue, fire: Callable[[Hashable], None]) -> None:
        self._host = host
        self._work = work
        self._fire = fire
        self._due_ms: dict[Hashable, int] = {}
        self._names: dict[int, dict[Hashable, None]] = {}  # by the time at which they are due
        self._times: list[int] = []  # a heap of those times, and of some that are outdated
        self._alarm: tuple[int, Timer] | None = None
        self._is_waiting = False  # False before the start, while firing, and after the stop
        self._has_stopped = False

    def __len__(self) -> int:
        return len(self._due_ms)

    def set(self, name: Hashable, due_ms: int) -> None:
        """Set a timer, unless it is already set to this time or an earlier one."""
        if (current_ms := self._due_ms.get(name)) is not None:
            if current_ms <= due_ms:
                return
            self.cancel(name)
        self._due_ms[name] = due_ms
        if due_ms in self._names:
            self._names[due_ms][name] = None
            return
        self._names[due_ms] = {name: None}
        heapq.heappush(self._times, due_ms)
        if len(self._times) > 2 * len(self._names) + 100:
            self._times = list(self._names)
            heapq.heapify(self._times)
        if self._is_waiting and (not self._alarm or due_ms < self._alarm[0]):
            self._set_alarm()

    def cancel(self, name: Hashable) -> None:
        if (due_ms := self._due_ms.pop(name, None)) is not None:
            del self._names[due_ms][name]
            if not self._names[due_ms]:
                del self._names[due_ms]

    def start(self) -> None:
        self._is_waiting = not self._has_stopped
        self._set_alarm()

    def stop(self) -> None:
        self._is_waiting, self._has_stopped = False, True
        self._fire = lambda _: None  # or it and its runner would keep each other alive
        self._set_alarm()
        if self._due_ms:
            self._work.add(drain(self._names, self._due_ms))

    def _set_alarm(self) -> None:
        if self._alarm:
            self._alarm[1].cancel()
            self._alarm = None
        if self._is_waiting and self._times:
            delay_ms = max(self._times[0] - self._host.clock.monotonic_ms(), 0)
            self._alarm = self._times[0], self._host.tasks.later(delay_ms, self._on_alarm)

    def _on_alarm(self) -> None:
        self._alarm, self._is_waiting = None, False
        self._work.add(self._fire_due())

    def _fire_due(self) -> Iterator[None]:
        try:
            while self._times and self._times[0] <= self._host.clock.monotonic_ms():
                if self._has_stopped:
                    return
                if (due_ms := self._times[0]) not in self._names:
                    heapq.heappop(self._times)
                    yield
                    continue
                for name in list(self._names[due_ms]):
                    if not self._has_stopped and self._due_ms.get(name) == due_ms:
                        self.cancel(name)
                        self._fire(name)
                    yield
        except Exception:
            self.start()  # a fault in one timer must not stop the others
            raise
        self.start()
