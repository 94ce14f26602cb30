"""Callbacks that wait for some offset of one partition to be reached."""

from collections import deque
from collections.abc import Callable

from host import Host
from host.tasks import Timer
from protocol.errors import Code


class Purgatory:
    """They queue in the order of their offsets, and share one timer, which seldom fires."""

    __slots__ = ("_host", "_timer", "_timer_due_ms", "queue")

    def __init__(self, host: Host) -> None:
        self.queue: deque[tuple[int, int, Callable[[int], None]]] | None = None
        self._host = host
        self._timer: Timer | None = None
        self._timer_due_ms = 0

    def add(self, offset: int, callback: Callable[[int], None], timeout_ms: int) -> None:
        """`callback` will get one error code."""
        due_ms = self._host.clock.monotonic_ms() + timeout_ms
        if self.queue is None:
            self.queue = deque()  # most of a kilobyte, which an idle partition can do without
        self.queue.append((offset, due_ms, callback))
        if not self._timer or due_ms < self._timer_due_ms:
            self._arm(due_ms)

    def release(self, reached: int) -> None:
        while (queue := self.queue) and queue[0][0] <= reached:
            queue.popleft()[2](0)

    def fail(self, code: int) -> None:
        queue, self.queue = self.queue, None
        for _, _, callback in queue or ():
            callback(code)

    def _arm(self, due_ms: int) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer_due_ms = due_ms
        self._timer = self._host.tasks.later(due_ms - self._host.clock.monotonic_ms(), self._expire)

    def _expire(self) -> None:
        self._timer = None
        now_ms = self._host.clock.monotonic_ms()
        waiters = self.queue or ()
        self.queue = deque(waiter for waiter in waiters if waiter[1] > now_ms) or None
        if self.queue:
            self._arm(min(due_ms for _, due_ms, _ in self.queue))
        for _, due_ms, callback in waiters:
            if due_ms <= now_ms:
                callback(Code.REQUEST_TIMED_OUT)
