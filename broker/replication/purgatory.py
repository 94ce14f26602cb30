"""The purgatory: where a request waits until a partition has reached some offset.

Kafka's class is DelayedOperationPurgatory, of which a broker has one for each kind of request. Here
each `Partition` has its own, and completes the operations in it as its offsets move:

- A Produce with acks=all waits for the high watermark, and so does a coordinator's write. See
  `DelayedProduce` in broker/handlers/records/delayed_produce.py.
- A Produce to a topic with flush settings waits for an fsync.
- A DeleteRecords waits for the log start offsets of the followers.

A Fetch waits for a number of bytes across many partitions, and not for an offset in one. It does so
as a `DelayedFetch`, in broker/handlers/records/delayed_fetch.py.
"""

from bisect import insort
from collections import deque
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import TypeAlias

from host import Host
from host.tasks import Timer
from protocol.errors import Code

Callback: TypeAlias = Callable[[int], None]  # gets an error code, which is NONE for success

_OFFSET = itemgetter(0)

# So many operations are completed on the spot. If more end together, the rest are left to
# `Tasks.soon`, which spreads them over passes of the loop.
MAX_AT_ONCE = 250


class Purgatory:
    """Operations that wait for one of a partition's offsets, in the order of their offsets.

    Nearly all complete long before their timeouts, so they share one timer, which seldom fires. A
    timer for each would add 9% to the CPU of a small write that waits.
    """

    __slots__ = ("_host", "_timer", "_timer_due_ms", "queue")

    def __init__(self, host: Host) -> None:
        # The offset, deadline and callback of each. An idle partition saves the deque's memory.
        self.queue: deque[tuple[int, int, Callback]] | None = None
        self._host = host
        self._timer: Timer | None = None
        self._timer_due_ms = 0

    def add(self, offset: int, callback: Callback, timeout_ms: int) -> None:
        """Wait for an offset. The callback is called once, at the latest after the timeout."""
        due_ms = self._host.clock.monotonic_ms() + timeout_ms
        if self.queue is None:
            self.queue = deque()
        # It nearly always goes last, but a retried batch has the offset of its first attempt.
        insort(self.queue, (offset, due_ms, callback), key=_OFFSET)
        if not self._timer or due_ms < self._timer_due_ms:
            self._set_timer(due_ms)

    def complete_up_to(self, reached_offset: int) -> None:
        left = MAX_AT_ONCE
        while queue := self.queue:
            offset, _, callback = queue[0]
            if offset > reached_offset:
                return
            queue.popleft()
            if left:
                left -= 1
                callback(0)
            else:
                self._host.tasks.soon(partial(callback, 0))

    def fail_all(self, code: int) -> None:
        queue, self.queue = self.queue, None
        if queue:
            self._fail([callback for _, _, callback in queue], code)

    def _fail(self, callbacks: list[Callback], code: int) -> None:
        for callback in callbacks[:MAX_AT_ONCE]:
            callback(code)
        for callback in callbacks[MAX_AT_ONCE:]:
            self._host.tasks.soon(partial(callback, code))

    def _set_timer(self, due_ms: int) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer_due_ms = due_ms
        self._timer = self._host.tasks.later(due_ms - self._host.clock.monotonic_ms(), self._expire)

    def _expire(self) -> None:
        """Fail the operations whose time is up, and set the timer for the earliest of the rest."""
        self._timer = None
        now_ms = self._host.clock.monotonic_ms()
        waiting = self.queue or ()
        self.queue = deque((at, due_ms, call) for at, due_ms, call in waiting if due_ms > now_ms)
        if self.queue:
            self._set_timer(min(due_ms for _, due_ms, _ in self.queue))
        else:
            self.queue = None
        expired = [callback for _, due_ms, callback in waiting if due_ms <= now_ms]
        self._fail(expired, Code.REQUEST_TIMED_OUT)
