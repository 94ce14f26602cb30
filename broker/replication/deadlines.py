"""Timeouts that are nearly always called off: those of delayed fetches and of calls to peers.

Kafka has a TimingWheel for these. Here, waits of one length end in the order in which they began,
so they queue behind one timer of the event loop. Calling one off leaves that timer alone: when it
fires it finds nothing due, and is set again for the head of the queue. A timer for each fetch would
add 4% to the CPU of a record that goes to a waiting consumer.
"""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial

from host import Host
from host.tasks import Timer

_KEPT_QUEUES = 16  # clients choose the lengths, so beyond this an empty queue goes at once


class Deadlines:
    def __init__(self, host: Host) -> None:
        self._clock = host.clock
        self._tasks = host.tasks
        self._queues: dict[int, OrderedDict[Callable[[], None], int]] = {}  # by length of wait
        self._timers: dict[int, Timer] = {}

    def add(self, wait_ms: int, expire: Callable[[], None]) -> None:
        """Call `expire` after `wait_ms`, unless `cancel` is called with the same two first."""
        if (queue := self._queues.get(wait_ms)) is None:
            queue = self._queues[wait_ms] = OrderedDict()
            self._arm(wait_ms, wait_ms + 1)
        queue[expire] = self._clock.monotonic_ms() + wait_ms + 1  # the clock rounds down

    def cancel(self, wait_ms: int, expire: Callable[[], None]) -> None:
        """Call off a timeout. This does nothing if it has expired already."""
        if queue := self._queues.get(wait_ms):
            queue.pop(expire, None)
            if not queue and len(self._queues) > _KEPT_QUEUES:
                del self._queues[wait_ms]
                self._timers.pop(wait_ms).cancel()

    def _arm(self, wait_ms: int, delay_ms: int) -> None:
        self._timers[wait_ms] = self._tasks.later(delay_ms, partial(self._review, wait_ms))

    def _review(self, wait_ms: int) -> None:
        queue, now_ms = self._queues[wait_ms], self._clock.monotonic_ms()
        while queue:
            expire, due_ms = next(iter(queue.items()))
            if due_ms > now_ms:
                self._arm(wait_ms, due_ms - now_ms)
                return
            del queue[expire]
            self._tasks.soon(expire)
        del self._queues[wait_ms], self._timers[wait_ms]
