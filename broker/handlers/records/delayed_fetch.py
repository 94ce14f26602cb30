"""A fetch that waits for records. Kafka's class is DelayedFetch, one of its purgatory's operations.

A client asks for at least `min_bytes`, and is willing to wait `max_wait_ms` for them, so that it
need not poll. The fetch watches its partitions through its session. Each time that some of them
have news, it reads those again and sees whether it has enough.
"""

from collections.abc import Callable
from dataclasses import dataclass

from broker.handlers.records.fetch_progress import FetchProgress
from broker.network.request_context import DelayedResponse
from broker.replication.deadlines import Deadlines
from host.tasks import Tasks
from protocol.messages.fetch import FetchResponse


@dataclass(eq=False, repr=False)
class DelayedFetch:
    """Waits from the moment that it is made. `read` reads the partitions that have news."""

    fetch: FetchProgress
    read: Callable[[FetchProgress], None]
    tasks: Tasks
    deadlines: Deadlines

    def __post_init__(self) -> None:
        self.response: DelayedResponse[FetchResponse] = DelayedResponse(self.complete)
        self._is_woken = False
        self.fetch.session.set_waiting(self)
        self.deadlines.add(self.fetch.request.max_wait_ms, self._expire)

    def wake(self) -> None:
        """Read again soon. Not at once, since the request that brought news may bring more."""
        if not self._is_woken:
            self._is_woken = True
            self.tasks.soon(self._try_complete)

    def complete(self) -> None:
        """Answer with what has been read so far."""
        self.deadlines.cancel(self.fetch.request.max_wait_ms, self._expire)
        self.fetch.session.set_waiting(None)
        self.response.resolve(self.fetch.response())

    def _try_complete(self) -> None:
        self._is_woken = False
        if not self.response.done:
            self.read(self.fetch)
            if self.fetch.can_answer():
                self.complete()

    def _expire(self) -> None:
        self.fetch.answer_soon()
        self._try_complete()
