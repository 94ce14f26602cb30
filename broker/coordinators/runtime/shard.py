"""What a coordinator is: a state machine that replays one partition of its topic.

A decision does no I/O. It reads the state and the time, and fills in a `Effects` with records,
replies and timers, which `runtime` carries out. Durable state changes only in `replay`, at the
append and again at each load. Anything else is soft state, which a reload forgets.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, Protocol, TypeVar

from broker.network.request_context import DelayedResponse
from protocol.errors import Code
from protocol.records.record import BatchRecord

R = TypeVar("R")


class Waiter(Generic[R]):
    """A request that awaits its reply. `refusal` makes the reply for an error code."""

    __slots__ = ("later", "refusal")

    def __init__(self, refusal: Callable[[int], R]) -> None:
        self.later: DelayedResponse[R] = DelayedResponse()
        self.refusal = refusal


class Effects:
    """The outcome of one decision."""

    __slots__ = (
        "atomic",
        "if_refused",
        "monotonic_ms",
        "now_ms",
        "producer",
        "records",
        "replies",
        "timers",
        "too_large",
    )

    def __init__(self, now_ms: int, monotonic_ms: int) -> None:
        self.now_ms = now_ms
        self.monotonic_ms = monotonic_ms
        self.records: list[BatchRecord] = []
        self.replies: list[tuple[Waiter[Any], Any]] = []
        self.timers: dict[Hashable, int | None] = {}
        # The id and epoch of the producer in whose transaction the records are written.
        self.producer: tuple[int, int] | None = None
        # If False, the records may be spread over batches, and a prefix may be all that is stored.
        self.atomic = True
        # What the waiters are told if the records exceed the topic's largest batch.
        self.too_large: int = Code.UNKNOWN_SERVER_ERROR
        # A decision that mends soft state which counted on records that the log would not take.
        self.if_refused: Callable[[Effects], None] | None = None

    def write(
        self, key: bytes, value: bytes | None, headers: Sequence[tuple[bytes, bytes]] = ()
    ) -> None:
        self.records.append(BatchRecord(len(self.records), self.now_ms, key, value, headers))

    def reply(self, waiter: Waiter[R], response: R) -> None:
        """Answer once all that was written so far is committed, or refuse if it cannot be."""
        self.replies.append((waiter, response))

    def refuse(self, waiter: Waiter[R], code: int) -> None:
        self.reply(waiter, waiter.refusal(code))

    def schedule(self, timer: Hashable, monotonic_ms: int) -> None:
        """Call `CoordinatorShard.on_timer` at this time, or at an earlier one that is already set.

        So putting off a deadline, as each heartbeat does, costs no timer operation.
        """
        self.timers[timer] = monotonic_ms

    def cancel(self, timer: Hashable) -> None:
        self.timers[timer] = None


class CoordinatorShard(Protocol):
    def replay(self, record: BatchRecord, offset: int, producer_id: int) -> None:
        """Take in a record of the log. `producer_id` is -1 outside a transaction.

        Raises WireError, having changed nothing, if the record is damaged.
        """

    def replay_marker(self, producer_id: int, commit: bool) -> None:
        """Take in the end of a producer's transaction."""

    def on_loaded(self, effects: Effects) -> None:
        """The log has been replayed to its end, and requests follow."""

    def on_timer(self, effects: Effects, timer: Any) -> None:
        """A timer has fired, perhaps before the deadline that it was last asked for."""

    def waiters(self) -> list[Waiter[Any]]:
        """The requests that the machine holds, to be refused when it is dropped."""
