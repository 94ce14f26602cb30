"""The transactional ids of one partition of `__transaction_state`: the machine that a shard runs.

A transaction is decided once its Prepare record is committed. Only then do its markers go out,
again and again until every partition has one, and a Complete record frees the id. A request
that comes meanwhile is held, since CONCURRENT_TRANSACTIONS would cost its client a back-off.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

from broker.coordinators.machine import Step, Waiter
from broker.coordinators.transactions import records
from broker.coordinators.transactions.config import TransactionConfig
from broker.coordinators.transactions.records import Identity, State, Status
from protocol.errors import Code, KafkaError
from protocol.names import TopicPartition
from protocol.records.record import BatchRecord

R = TypeVar("R")

HOLD_MS = 1000
FIRST_RETRY_MS = 10
LAST_RETRY_MS = 500
MAX_EPOCH = 0x7FFF  # never given to a producer, so that the last one can still be fenced
REMEMBERED_CONNECTIONS = 4

_FROM_REST = (State.EMPTY, State.ONGOING)
TRANSITIONS = {
    State.EMPTY: _FROM_REST,
    State.ONGOING: (State.ONGOING, State.PREPARE_COMMIT, State.PREPARE_ABORT),
    State.PREPARE_COMMIT: (State.COMPLETE_COMMIT,),
    State.PREPARE_ABORT: (State.COMPLETE_ABORT,),
    State.COMPLETE_COMMIT: _FROM_REST,
    State.COMPLETE_ABORT: _FROM_REST,
}
_ENDING = (State.PREPARE_COMMIT, State.PREPARE_ABORT)


class _Timer(Enum):
    DEADLINE = auto()  # of an open transaction, or else of the id
    MARKERS = auto()
    HELD = auto()


class _EndingError(Exception):
    """The request can be served once the markers of the last transaction are written."""


class _Held(NamedTuple):
    waiter: Waiter[Any]
    decide: Callable[["Ledger", Step], Any]
    due_ms: int


@dataclass(slots=True)
class Entry:
    """One transactional id. All but its status is soft state."""

    id: str
    status: Status
    unmarked: Sequence[TopicPartition] = ()  # the transaction's partitions that lack its marker
    retry_ms: int = FIRST_RETRY_MS
    held: list[_Held] = field(default_factory=list)
    connections: tuple[Hashable, ...] = ()  # its producer's, in the order of their first use
    # The open transaction's `started_ms`, and when it times out by the monotonic clock.
    timeout: tuple[int, int] | None = None


# Told whether the log has committed an entry's Prepare record. It must answer with `marked`.
Deliver: TypeAlias = Callable[["Ledger", Entry, Status, int], None]


class Ledger:
    def __init__(self, config: TransactionConfig, deliver: Deliver) -> None:
        self.entries: dict[str, Entry] = {}
        self._config = config
        self._deliver = deliver

    def apply(self, record: BatchRecord, offset: int, producer_id: int) -> None:
        transactional_id, status = records.read(record)
        if status is None:
            self.entries.pop(transactional_id, None)
            return
        if not (entry := self.entries.get(transactional_id)):
            entry = self.entries[transactional_id] = Entry(transactional_id, status)
        entry.status, entry.unmarked, entry.retry_ms = status, status.partitions, FIRST_RETRY_MS

    def apply_marker(self, producer_id: int, commit: bool) -> None:
        """No record of this topic is part of a transaction."""

    def start(self, step: Step) -> None:
        for entry in self.entries.values():
            if entry.status.state in _ENDING:
                self._send_markers(step, entry, entry.status)
            else:
                self._watch(step, entry.id, entry.status)

    def wake(self, step: Step, timer: Any) -> None:
        kind, transactional_id = timer
        if not (entry := self.entries.get(transactional_id)):
            return
        ending = entry.status.state in _ENDING
        if kind is _Timer.HELD:
            self._resume(step, entry)
        elif kind is _Timer.MARKERS and ending:
            self._send_markers(step, entry, entry.status)
        elif kind is _Timer.DEADLINE and not ending:
            self._check_deadline(step, entry)

    def waiters(self) -> list[Waiter[Any]]:
        return [held.waiter for entry in self.entries.values() for held in entry.held]

    def serve(
        self,
        step: Step,
        waiter: Waiter[R],
        transactional_id: str,
        decide: Callable[["Ledger", Step], R],
    ) -> None:
        """Reply with what `decide` returns: now, or when the id's last transaction is complete."""
        self._attempt(step, transactional_id, _Held(waiter, decide, step.monotonic_ms + HOLD_MS))

    def initialize(
        self,
        step: Step,
        transactional_id: str,
        timeout_ms: int,
        claimed: Identity | None,
        unused_id: int | None,
    ) -> Identity | None:
        """Fence the id's earlier producers, or raise the epoch of the one that `claimed` names.

        Returns None, having done nothing, if that takes an `unused_id` and there is none.
        """
        producer = None
        if entry := self.entries.get(transactional_id):
            status = entry.status
            if claimed and claimed not in (status.producer, status.raised_from):
                raise KafkaError(Code.PRODUCER_FENCED)
            if status.state is State.ONGOING:
                self._fence(step, entry, claimed)
                step.if_refused = partial(_dismiss, entry)
            if status.state is State.ONGOING or status.state in _ENDING:
                raise _EndingError
            entry.connections = ()
            is_retry = claimed is not None and claimed == status.raised_from
            epoch = status.producer.epoch + (not is_retry)
            if epoch < MAX_EPOCH:
                producer = Identity(status.producer.id, epoch)
        if producer is None:
            if unused_id is None:
                return None
            producer = Identity(unused_id, 0)
        fresh = Status(producer, timeout_ms, State.EMPTY, raised_from=claimed)
        self._write(step, transactional_id, fresh)
        return producer

    def add(
        self,
        step: Step,
        transactional_id: str,
        producer: Identity,
        partitions: Iterable[TopicPartition],
        connection: Hashable,
    ) -> None:
        entry = self._entry_of(transactional_id, producer)
        status = entry.status
        if status.state in _ENDING:
            raise _EndingError
        if connection not in entry.connections:
            entry.connections = (*entry.connections, connection)[-REMEMBERED_CONNECTIONS:]
        if status.state is not State.ONGOING:
            status = Status(producer, status.timeout_ms, State.ONGOING, started_ms=step.now_ms)
        joined = tuple(dict.fromkeys((*status.partitions, *partitions)))
        if status is not entry.status or joined != status.partitions:
            self._write(step, transactional_id, status._replace(partitions=joined))

    def partitions_of(self, transactional_id: str, producer: Identity) -> Sequence[TopicPartition]:
        """Where the producer may write now."""
        status = self._entry_of(transactional_id, producer).status
        if status.state in _ENDING:
            raise KafkaError(Code.CONCURRENT_TRANSACTIONS)
        return status.partitions

    def has_left(self, transactional_id: str, producer: Identity, connection: Hashable) -> bool:
        """Whether the producer has a transaction open, and a newer connection than this one."""
        entry = self._entry_of(transactional_id, producer)
        return entry.status.state is State.ONGOING and connection in entry.connections[:-1]

    def end(self, step: Step, transactional_id: str, producer: Identity, commit: bool) -> None:
        entry = self._entry_of(transactional_id, producer)
        prepared = State.PREPARE_COMMIT if commit else State.PREPARE_ABORT
        if entry.status.state is State.ONGOING:
            self._prepare(step, entry, entry.status._replace(state=prepared))
        elif entry.status.state not in (prepared, *TRANSITIONS[prepared]):
            raise KafkaError(Code.INVALID_TXN_STATE)

    def marked(self, step: Step, entry: Entry, unmarked: Sequence[TopicPartition] | None) -> None:
        """A round of markers is over and has left these partitions, or, if None, never began."""
        status = entry.status
        if status.state not in _ENDING:
            return

        def try_again(step: Step) -> None:
            step.wake_by((_Timer.MARKERS, entry.id), step.monotonic_ms + entry.retry_ms)
            entry.retry_ms = min(2 * entry.retry_ms, LAST_RETRY_MS)

        if unmarked is not None:
            entry.unmarked = unmarked
        if unmarked is None or unmarked:
            try_again(step)
            return
        (complete,) = TRANSITIONS[status.state]
        self._write(step, entry.id, status._replace(state=complete, partitions=()))
        step.if_refused = try_again
        if entry.held:
            step.wake_by((_Timer.HELD, entry.id), step.monotonic_ms)

    def _entry_of(self, transactional_id: str, producer: Identity) -> Entry:
        entry = self.entries.get(transactional_id)
        if not entry or entry.status.producer.id != producer.id:
            raise KafkaError(Code.INVALID_PRODUCER_ID_MAPPING)
        if entry.status.producer.epoch != producer.epoch:
            raise KafkaError(Code.PRODUCER_FENCED)
        return entry

    def _attempt(self, step: Step, transactional_id: str, request: _Held) -> None:
        try:
            step.reply(request.waiter, request.decide(self, step))
        except KafkaError as error:
            step.refuse(request.waiter, error.code)
        except _EndingError:
            self.entries[transactional_id].held.append(request)
            step.wake_by((_Timer.HELD, transactional_id), request.due_ms)

    def _resume(self, step: Step, entry: Entry) -> None:
        """Serve one held request. The next needs a step of its own, to see what this one wrote."""
        if not entry.held:
            return
        due_ms = step.monotonic_ms
        if entry.held[0].due_ms <= step.monotonic_ms:
            step.refuse(entry.held.pop(0).waiter, Code.CONCURRENT_TRANSACTIONS)
        elif entry.status.state in _ENDING:
            due_ms = entry.held[0].due_ms
        else:
            self._attempt(step, entry.id, entry.held.pop(0))
        if entry.held:
            step.wake_by((_Timer.HELD, entry.id), due_ms)

    def _fence(self, step: Step, entry: Entry, raised_from: Identity | None) -> None:
        """Abort under a new epoch, which the markers take to every partition."""
        producer_id, epoch = entry.status.producer
        fenced = entry.status._replace(
            producer=Identity(producer_id, min(epoch + 1, MAX_EPOCH)),
            state=State.PREPARE_ABORT,
            raised_from=raised_from,
        )
        self._prepare(step, entry, fenced)

    def _prepare(self, step: Step, entry: Entry, status: Status) -> None:
        self._send_markers(step, entry, self._write(step, entry.id, status))

    def _send_markers(self, step: Step, entry: Entry, status: Status) -> None:
        committed: Waiter[int] = Waiter(lambda code: code)
        committed.later.then(partial(self._deliver, self, entry, status))
        step.reply(committed, Code.NONE)

    def _write(self, step: Step, transactional_id: str, status: Status) -> Status:
        entry = self.entries.get(transactional_id)
        assert status.state in TRANSITIONS[entry.status.state if entry else State.EMPTY]
        status = status._replace(updated_ms=step.now_ms)
        key = records.write_key(transactional_id)
        step.write(key, records.write_value(status), records.write_headers(status))
        self._watch(step, transactional_id, status)
        return status

    def _deadline_ms(self, status: Status) -> int:
        if status.state is State.ONGOING:
            return status.started_ms + status.timeout_ms
        return status.updated_ms + self._config.id_expiration_ms

    def _watch(self, step: Step, transactional_id: str, status: Status) -> None:
        step.wake_by(
            (_Timer.DEADLINE, transactional_id), self._due_ms(step, transactional_id, status)
        )

    def _due_ms(self, step: Step, transactional_id: str, status: Status) -> int:
        """The deadline by the monotonic clock. A wall clock that is set back delays no abort."""
        due_ms = step.monotonic_ms + self._deadline_ms(status) - step.now_ms
        if not (entry := self.entries.get(transactional_id)):
            return due_ms
        if status.state is not State.ONGOING:
            entry.timeout = None
            return due_ms
        if not entry.timeout or entry.timeout[0] != status.started_ms:
            entry.timeout = status.started_ms, step.monotonic_ms + status.timeout_ms
        return min(due_ms, entry.timeout[1])

    def _check_deadline(self, step: Step, entry: Entry) -> None:
        def try_again(step: Step) -> None:
            step.wake_by((_Timer.DEADLINE, entry.id), step.monotonic_ms + HOLD_MS)

        if step.monotonic_ms < self._due_ms(step, entry.id, entry.status):
            self._watch(step, entry.id, entry.status)
            return
        step.if_refused = try_again
        if entry.status.state is State.ONGOING:
            self._fence(step, entry, None)
        else:
            _dismiss(entry, step)
            step.write(records.write_key(entry.id), None)


def _dismiss(entry: Entry, step: Step) -> None:
    while entry.held:
        step.refuse(entry.held.pop().waiter, Code.COORDINATOR_NOT_AVAILABLE)
