"""A shard: the state machine that holds what one partition of a coordinator's topic says.

Each request or timer leads to one decision. A decision does no I/O. It reads the shard's state and
the time, and fills in `Effects`, which the runner then carries out. Durable state changes only in
`replay`, when a record is appended and again at each load, so a new coordinator arrives at the
same state. Everything else, such as a deadline, is soft state, which a reload forgets.

Kafka's names for these are CoordinatorShard and CoordinatorResult.
"""

from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from broker.network.request_context import DelayedResponse
from protocol.errors import Code
from protocol.records.record import BatchRecord

R = TypeVar("R")


class Waiter(Generic[R]):
    """A request that waits for its reply. `refusal` makes the reply for an error code."""

    __slots__ = ("delayed", "refusal")

    def __init__(self, refusal: Callable[[int], R]) -> None:
        self.delayed: DelayedResponse[R] = DelayedResponse()
        self.refusal = refusal


@dataclass(slots=True)
class Effects:
    """The time of one decision, and all that is to happen because of it."""

    now_ms: int
    monotonic_ms: int
    records: list[BatchRecord] = field(default_factory=list)
    timers: dict[Hashable, int | None] = field(default_factory=dict)
    # These two wait until everything that has been written so far is committed. `markers` has the
    # transactional ids whose markers are to be sent then.
    replies: list[tuple[Waiter[Any], Any]] = field(default_factory=list)
    markers: list[str] = field(default_factory=list)
    # The id and epoch of the producer in whose transaction the records are written.
    producer: tuple[int, int] | None = None
    # If False, the records may be spread over batches, and the later ones may never be stored.
    atomic: bool = True
    # The error code for the waiters if the records exceed the topic's largest batch.
    too_large: int = Code.UNKNOWN_SERVER_ERROR
    # A decision to run if the log refuses the records. It mends soft state that counted on them.
    if_refused: "Callable[[Effects], None] | None" = None

    def write(
        self, key: bytes, value: bytes | None, headers: Sequence[tuple[bytes, bytes]] = ()
    ) -> None:
        """Add a record. A value of None is a tombstone, which deletes its key."""
        self.records.append(BatchRecord(len(self.records), self.now_ms, key, value, headers))

    def reply(self, waiter: Waiter[R], response: R) -> None:
        """Answer a request once the records are committed. If that fails, it is refused instead."""
        self.replies.append((waiter, response))

    def refuse(self, waiter: Waiter[R], code: int) -> None:
        self.reply(waiter, waiter.refusal(code))

    def schedule(self, timer: Hashable, monotonic_ms: int) -> None:
        """Have `on_timer` called at this time, unless the timer is already set to an earlier one.

        So putting a deadline off, as each heartbeat does, costs nothing: the timer fires at its old
        time, and `on_timer` sets it again.
        """
        self.timers[timer] = monotonic_ms

    def cancel(self, timer: Hashable) -> None:
        self.timers[timer] = None


# Work that takes several decisions. Each `effects = yield` ends one decision and begins the next,
# and the first statement must be one. `chain.py` has the two ways to run it.
Chain: TypeAlias = Generator[None, Effects, R]


class CoordinatorShard(Protocol):
    def replay(self, record: BatchRecord, offset: int, producer_id: int) -> None:
        """Apply a record of the log to the state. `producer_id` is -1 outside a transaction.

        If the record is damaged, this raises WireError and changes nothing.
        """

    def replay_simple(self, records: list[BatchRecord]) -> list[BatchRecord]:
        """During a load, apply those records for which there is a faster way, and return the rest.

        Their keys are all different, and none is part of an open transaction.
        """

    def replay_marker(self, producer_id: int, commit: bool) -> None:
        """Apply the commit or the abort of a producer's transaction."""

    def on_loaded(self) -> Chain[None]:
        """Resume the work of the previous coordinator, now that the whole log is replayed."""

    def on_timer(self, effects: Effects, timer: Any) -> None:
        """Handle a timer. It may fire early, if its deadline has been put off since it was set."""

    def on_unloaded(self) -> Iterator[None]:
        """Give back at once what principals are charged, and return steps that free the state."""
