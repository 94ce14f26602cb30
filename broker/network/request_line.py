"""Keeps the order of a connection's requests whose work has begun before their turn.

A large batch can be checked on a second core while the connection reads the next request. Each
request in the line takes effect only after those before it, and any other waits until it is empty.
"""

from broker.network.request_channel import QueuedRequest
from broker.network.request_context import CloseConnectionError
from host.tasks import Tasks

MIN_REQUEST_BYTES = 32 << 10


class RequestLine:
    __slots__ = ("_tasks", "waiting")

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self.waiting: list[QueuedRequest] = []

    def add(self, queued: QueuedRequest) -> None:
        """Add a request whose `taken` is its `Finish`."""
        if not self.waiting:
            self._tasks.spawn(self._serve())
        self.waiting.append(queued)

    async def _serve(self) -> None:
        while self.waiting:
            queued = self.waiting[0]
            try:
                answer = await queued.taken()
            except CloseConnectionError as error:
                answer = error
            except Exception as fault:
                self._tasks.on_fault(fault)
                answer = CloseConnectionError("an internal error has failed its request")
            del self.waiting[0]
            queued.source.answer_queued(queued, answer)
            queued.source.end_queued()
