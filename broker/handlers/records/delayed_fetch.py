"""A fetch that waits for records. Kafka's class is DelayedFetch, one of its purgatory's operations.

A client asks for at least `min_bytes`, and is willing to wait `max_wait_ms` for them, so that it
need not poll. The fetch watches its partitions through its session. Each time that some of them
have news, it reads those again and sees whether it has enough.
"""

from collections.abc import Callable
from dataclasses import dataclass
from types import CoroutineType

from broker.handlers.records.fetch_progress import FetchProgress
from broker.network.request_context import DelayedResponse
from broker.replication.deadlines import Deadlines
from host import Host
from host.time_slice import Steps, start_steps
from protocol.messages.fetch import FetchResponse


@dataclass(eq=False, repr=False)
class DelayedFetch:
    """Waits from the moment that it is made.

    `read` reads the partitions that have news, or returns the steps that will, if they take long.
    """

    fetch: FetchProgress
    read: Callable[[FetchProgress], Steps[None] | None]
    host: Host
    deadlines: Deadlines

    def __post_init__(self) -> None:
        self.response: DelayedResponse[FetchResponse] = DelayedResponse(self.complete)
        self._is_woken = False
        self._is_reading = False  # in time slices
        self._is_over = False  # it waits for no more records
        self.fetch.session.set_waiting(self)
        self.deadlines.add(self.fetch.request.max_wait_ms, self._expire)

    def wake(self) -> None:
        """Read again soon. Not at once, since the request that brought news may bring more."""
        if not self._is_woken:
            self._is_woken = True
            self.host.tasks.soon(self._try_complete)

    def complete(self) -> None:
        """Answer with what has been read so far, or with all of a read that is under way."""
        if not self._is_over:
            self._is_over = True
            self.deadlines.cancel(self.fetch.request.max_wait_ms, self._expire)
            self.fetch.session.set_waiting(None)
            if not self._is_reading:
                self._answer()

    def _answer(self) -> None:
        if self.fetch.has_many_results:
            self._run(self._answer_in_steps())
        else:
            self.response.resolve(self.fetch.response())

    def _answer_in_steps(self) -> Steps[None]:
        self.response.resolve((yield from self.fetch.response_in_steps()))

    def _try_complete(self) -> None:
        self._is_woken = False
        if self._is_over or self._is_reading:
            return
        if steps := self.read(self.fetch):
            self._run(self._read_in_steps(steps))
        elif self.fetch.can_answer():
            self.complete()

    def _read_in_steps(self, steps: Steps[None]) -> Steps[None]:
        with self.fetch.session.busy():
            self._is_reading = True
            try:
                yield from steps
            finally:
                self._is_reading = False
            if self._is_over:
                self._answer()
            elif self.fetch.can_answer():
                self.complete()
            elif self.fetch.session.has_due:
                self.wake()

    def _run(self, steps: Steps[None]) -> None:
        if isinstance(rest := start_steps(self.host.clock, steps), CoroutineType):
            self.host.tasks.spawn(rest)

    def _expire(self) -> None:
        self.fetch.answer_soon()
        self._try_complete()
