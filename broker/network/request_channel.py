"""Lets the small requests of one busy pass of the loop be handled together, at its end.

A connection decodes such a request and leaves it here. When the pass ends, one call handles them
all, then all are answered, and then all the answers are sent. Produce uses this, so that the
batches for one partition share a write.

Most of the gain has another cause. A processor can predict the interpreter's jumps only in a short
stretch of code that repeats. So one step for fifty requests, and then the next step, takes a third
less time than all steps for one request after another. A request that comes alone is not queued.

Kafka's class of the same name holds every request, until one of its threads is free.
"""

from dataclasses import dataclass
from typing import Any, Protocol

from broker.network.request_context import CloseConnectionError
from broker.network.request_header import RequestHeader
from host import Host

MANY_REQUESTS = 6  # in one pass. Fewer gain nothing from being queued
MAX_REQUEST_BYTES = 4 << 10  # a larger request is not offered to a joint handler

# A queue this full takes no more until the end of the pass. That bounds how long it holds the loop.
# The worst case is tiny records that must be renumbered, which take 0.7 ms for each KB.
MAX_REQUESTS = 128
MAX_BYTES = 32 << 10


class RequestSource(Protocol):
    """A connection, as the queue sees it."""

    def answer_queued(self, queued: "QueuedRequest", answer: Any) -> None:
        """Take the answer to a request, or a CloseConnectionError if it has none."""

    def end_queued(self) -> None:
        """Send the answers, and go on with any requests that have had to wait."""


@dataclass(eq=False, slots=True)
class QueuedRequest:
    source: RequestSource
    header: RequestHeader
    correlation_id: int
    request: Any
    taken: Any  # what the joint handler has made of it, or in a `RequestLine` its `Finish`
    size_bytes: int
    since_ms: int


class RequestChannel:
    """The requests that wait for the end of this pass, in the order in which they were read."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._waiting: list[QueuedRequest] = []
        self._bytes = 0

    def has_place(self, size_bytes: int, following_bytes: int) -> bool:
        """Whether to queue a request, behind which its connection has received so much more."""
        if waiting := len(self._waiting):
            return waiting < MAX_REQUESTS and self._bytes < MAX_BYTES
        return self._host.count_ready_sockets() + following_bytes // size_bytes >= MANY_REQUESTS

    def add(self, queued: QueuedRequest) -> None:
        """All requests must have the same joint handler."""
        if not self._waiting:
            self._host.tasks.last(self.serve)
        self._waiting.append(queued)
        self._bytes += queued.size_bytes

    def serve(self) -> None:
        """Handle and answer all that wait."""
        waiting, self._waiting, self._bytes = self._waiting, [], 0
        if not (handler := waiting and waiting[0].header.route.joint_handler):
            return
        try:
            answers = handler.handle_all([each.taken for each in waiting])
        except Exception as fault:  # nobody knows which of them have taken effect
            self._host.tasks.on_fault(fault)
            answers = [CloseConnectionError("an internal error has failed its request")] * len(
                waiting
            )
        for queued, answer in zip(waiting, answers, strict=True):
            queued.source.answer_queued(queued, answer)
        for source in dict.fromkeys([queued.source for queued in waiting]):
            source.end_queued()
