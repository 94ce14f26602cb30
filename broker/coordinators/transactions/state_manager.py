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

from broker.coordinators.runtime.shard import Effects, Waiter
from broker.coordinators.transactions import records
from broker.coordinators.transactions.config import TransactionCoordinatorConfig
from broker.coordinators.transactions.records import ProducerIdAndEpoch, TransactionState, TxnStatus
from protocol.errors import Code, KafkaError
from protocol.names import TopicPartition
from protocol.records.record import BatchRecord

R = TypeVar("R")

HOLD_MS = 1000
FIRST_RETRY_MS = 10
LAST_RETRY_MS = 500
MAX_EPOCH = 0x7FFF  # never given to a producer, so that the last one can still be fenced
REMEMBERED_CONNECTIONS = 4

_FROM_REST = (TransactionState.EMPTY, TransactionState.ONGOING)
TRANSITIONS = {
    TransactionState.EMPTY: _FROM_REST,
    TransactionState.ONGOING: (
        TransactionState.ONGOING,
        TransactionState.PREPARE_COMMIT,
        TransactionState.PREPARE_ABORT,
    ),
    TransactionState.PREPARE_COMMIT: (TransactionState.COMPLETE_COMMIT,),
    TransactionState.PREPARE_ABORT: (TransactionState.COMPLETE_ABORT,),
    TransactionState.COMPLETE_COMMIT: _FROM_REST,
    TransactionState.COMPLETE_ABORT: _FROM_REST,
}
_ENDING = (TransactionState.PREPARE_COMMIT, TransactionState.PREPARE_ABORT)


class _TxnTimer(Enum):
    DEADLINE = auto()  # of an open transaction, or else of the id
    MARKERS = auto()
    HELD = auto()


class _MarkersPendingError(Exception):
    """The request can be served once the markers of the last transaction are written."""


class _HeldRequest(NamedTuple):
    waiter: Waiter[Any]
    decide: Callable[["TransactionStateManager", Effects], Any]
    due_ms: int


@dataclass(slots=True)
class TransactionMetadata:
    """One transactional id. All but its status is soft state."""

    id: str
    status: TxnStatus
    unmarked: Sequence[TopicPartition] = ()  # the transaction's partitions that lack its marker
    retry_ms: int = FIRST_RETRY_MS
    held: list[_HeldRequest] = field(default_factory=list)
    connections: tuple[Hashable, ...] = ()  # its producer's, in the order of their first use
    # The open transaction's `started_ms`, and when it times out by the monotonic clock.
    timeout: tuple[int, int] | None = None


# Told whether the log has committed an entry's Prepare record. It must answer with `marked`.
Deliver: TypeAlias = Callable[
    ["TransactionStateManager", TransactionMetadata, TxnStatus, int], None
]


class TransactionStateManager:
    def __init__(self, config: TransactionCoordinatorConfig, deliver: Deliver) -> None:
        self.transactions: dict[str, TransactionMetadata] = {}
        self._config = config
        self._deliver = deliver

    def replay(self, record: BatchRecord, offset: int, producer_id: int) -> None:
        transactional_id, status = records.read(record)
        if status is None:
            self.transactions.pop(transactional_id, None)
            return
        if not (txn := self.transactions.get(transactional_id)):
            txn = self.transactions[transactional_id] = TransactionMetadata(
                transactional_id, status
            )
        txn.status, txn.unmarked, txn.retry_ms = status, status.partitions, FIRST_RETRY_MS

    def replay_marker(self, producer_id: int, commit: bool) -> None:
        """No record of this topic is part of a transaction."""

    def on_loaded(self, effects: Effects) -> None:
        for txn in self.transactions.values():
            if txn.status.state in _ENDING:
                self._send_markers(effects, txn, txn.status)
            else:
                self._watch(effects, txn.id, txn.status)

    def on_timer(self, effects: Effects, timer: Any) -> None:
        kind, transactional_id = timer
        if not (txn := self.transactions.get(transactional_id)):
            return
        ending = txn.status.state in _ENDING
        if kind is _TxnTimer.HELD:
            self._resume(effects, txn)
        elif kind is _TxnTimer.MARKERS and ending:
            self._send_markers(effects, txn, txn.status)
        elif kind is _TxnTimer.DEADLINE and not ending:
            self._check_deadline(effects, txn)

    def waiters(self) -> list[Waiter[Any]]:
        return [held.waiter for txn in self.transactions.values() for held in txn.held]

    def serve(
        self,
        effects: Effects,
        waiter: Waiter[R],
        transactional_id: str,
        decide: Callable[["TransactionStateManager", Effects], R],
    ) -> None:
        """Reply with what `decide` returns: now, or when the id's last transaction is complete."""
        self._attempt(
            effects, transactional_id, _HeldRequest(waiter, decide, effects.monotonic_ms + HOLD_MS)
        )

    def initialize(
        self,
        effects: Effects,
        transactional_id: str,
        timeout_ms: int,
        claimed: ProducerIdAndEpoch | None,
        unused_id: int | None,
    ) -> ProducerIdAndEpoch | None:
        """Fence the id's earlier producers, or raise the epoch of the one that `claimed` names.

        Returns None, having done nothing, if that takes an `unused_id` and there is none.
        """
        producer = None
        if txn := self.transactions.get(transactional_id):
            status = txn.status
            if claimed and claimed not in (status.producer, status.raised_from):
                raise KafkaError(Code.PRODUCER_FENCED)
            if status.state is TransactionState.ONGOING:
                self._fence(effects, txn, claimed)
                effects.if_refused = partial(_refuse_held, txn)
            if status.state is TransactionState.ONGOING or status.state in _ENDING:
                raise _MarkersPendingError
            txn.connections = ()
            is_retry = claimed is not None and claimed == status.raised_from
            epoch = status.producer.epoch + (not is_retry)
            if epoch < MAX_EPOCH:
                producer = ProducerIdAndEpoch(status.producer.id, epoch)
        if producer is None:
            if unused_id is None:
                return None
            producer = ProducerIdAndEpoch(unused_id, 0)
        fresh = TxnStatus(producer, timeout_ms, TransactionState.EMPTY, raised_from=claimed)
        self._write(effects, transactional_id, fresh)
        return producer

    def add(
        self,
        effects: Effects,
        transactional_id: str,
        producer: ProducerIdAndEpoch,
        partitions: Iterable[TopicPartition],
        connection: Hashable,
    ) -> None:
        txn = self._transaction_of(transactional_id, producer)
        status = txn.status
        if status.state in _ENDING:
            raise _MarkersPendingError
        if connection not in txn.connections:
            txn.connections = (*txn.connections, connection)[-REMEMBERED_CONNECTIONS:]
        if status.state is not TransactionState.ONGOING:
            status = TxnStatus(
                producer, status.timeout_ms, TransactionState.ONGOING, started_ms=effects.now_ms
            )
        joined = tuple(dict.fromkeys((*status.partitions, *partitions)))
        if status is not txn.status or joined != status.partitions:
            self._write(effects, transactional_id, status._replace(partitions=joined))

    def partitions_of(
        self, transactional_id: str, producer: ProducerIdAndEpoch
    ) -> Sequence[TopicPartition]:
        """Where the producer may write now."""
        status = self._transaction_of(transactional_id, producer).status
        if status.state in _ENDING:
            raise KafkaError(Code.CONCURRENT_TRANSACTIONS)
        return status.partitions

    def has_left(
        self, transactional_id: str, producer: ProducerIdAndEpoch, connection: Hashable
    ) -> bool:
        """Whether the producer has a transaction open, and a newer connection than this one."""
        txn = self._transaction_of(transactional_id, producer)
        return txn.status.state is TransactionState.ONGOING and connection in txn.connections[:-1]

    def end(
        self, effects: Effects, transactional_id: str, producer: ProducerIdAndEpoch, commit: bool
    ) -> None:
        txn = self._transaction_of(transactional_id, producer)
        prepared = TransactionState.PREPARE_COMMIT if commit else TransactionState.PREPARE_ABORT
        if txn.status.state is TransactionState.ONGOING:
            self._prepare(effects, txn, txn.status._replace(state=prepared))
        elif txn.status.state not in (prepared, *TRANSITIONS[prepared]):
            raise KafkaError(Code.INVALID_TXN_STATE)

    def marked(
        self, effects: Effects, txn: TransactionMetadata, unmarked: Sequence[TopicPartition] | None
    ) -> None:
        """A round of markers is over and has left these partitions, or, if None, never began."""
        status = txn.status
        if status.state not in _ENDING:
            return

        def try_again(effects: Effects) -> None:
            effects.schedule((_TxnTimer.MARKERS, txn.id), effects.monotonic_ms + txn.retry_ms)
            txn.retry_ms = min(2 * txn.retry_ms, LAST_RETRY_MS)

        if unmarked is not None:
            txn.unmarked = unmarked
        if unmarked is None or unmarked:
            try_again(effects)
            return
        (complete,) = TRANSITIONS[status.state]
        self._write(effects, txn.id, status._replace(state=complete, partitions=()))
        effects.if_refused = try_again
        if txn.held:
            effects.schedule((_TxnTimer.HELD, txn.id), effects.monotonic_ms)

    def _transaction_of(
        self, transactional_id: str, producer: ProducerIdAndEpoch
    ) -> TransactionMetadata:
        txn = self.transactions.get(transactional_id)
        if not txn or txn.status.producer.id != producer.id:
            raise KafkaError(Code.INVALID_PRODUCER_ID_MAPPING)
        if txn.status.producer.epoch != producer.epoch:
            raise KafkaError(Code.PRODUCER_FENCED)
        return txn

    def _attempt(self, effects: Effects, transactional_id: str, request: _HeldRequest) -> None:
        try:
            effects.reply(request.waiter, request.decide(self, effects))
        except KafkaError as error:
            effects.refuse(request.waiter, error.code)
        except _MarkersPendingError:
            self.transactions[transactional_id].held.append(request)
            effects.schedule((_TxnTimer.HELD, transactional_id), request.due_ms)

    def _resume(self, effects: Effects, txn: TransactionMetadata) -> None:
        """Serve one held request. The next needs a step of its own, to see what this one wrote."""
        if not txn.held:
            return
        due_ms = effects.monotonic_ms
        if txn.held[0].due_ms <= effects.monotonic_ms:
            effects.refuse(txn.held.pop(0).waiter, Code.CONCURRENT_TRANSACTIONS)
        elif txn.status.state in _ENDING:
            due_ms = txn.held[0].due_ms
        else:
            self._attempt(effects, txn.id, txn.held.pop(0))
        if txn.held:
            effects.schedule((_TxnTimer.HELD, txn.id), due_ms)

    def _fence(
        self, effects: Effects, txn: TransactionMetadata, raised_from: ProducerIdAndEpoch | None
    ) -> None:
        """Abort under a new epoch, which the markers take to every partition."""
        producer_id, epoch = txn.status.producer
        fenced = txn.status._replace(
            producer=ProducerIdAndEpoch(producer_id, min(epoch + 1, MAX_EPOCH)),
            state=TransactionState.PREPARE_ABORT,
            raised_from=raised_from,
        )
        self._prepare(effects, txn, fenced)

    def _prepare(self, effects: Effects, txn: TransactionMetadata, status: TxnStatus) -> None:
        self._send_markers(effects, txn, self._write(effects, txn.id, status))

    def _send_markers(self, effects: Effects, txn: TransactionMetadata, status: TxnStatus) -> None:
        committed: Waiter[int] = Waiter(lambda code: code)
        committed.later.then(partial(self._deliver, self, txn, status))
        effects.reply(committed, Code.NONE)

    def _write(self, effects: Effects, transactional_id: str, status: TxnStatus) -> TxnStatus:
        txn = self.transactions.get(transactional_id)
        assert status.state in TRANSITIONS[txn.status.state if txn else TransactionState.EMPTY]
        status = status._replace(updated_ms=effects.now_ms)
        key = records.write_key(transactional_id)
        effects.write(key, records.write_value(status), records.write_headers(status))
        self._watch(effects, transactional_id, status)
        return status

    def _deadline_ms(self, status: TxnStatus) -> int:
        if status.state is TransactionState.ONGOING:
            return status.started_ms + status.timeout_ms
        return status.updated_ms + self._config.id_expiration_ms

    def _watch(self, effects: Effects, transactional_id: str, status: TxnStatus) -> None:
        effects.schedule(
            (_TxnTimer.DEADLINE, transactional_id), self._due_ms(effects, transactional_id, status)
        )

    def _due_ms(self, effects: Effects, transactional_id: str, status: TxnStatus) -> int:
        """The deadline by the monotonic clock. A wall clock that is set back delays no abort."""
        due_ms = effects.monotonic_ms + self._deadline_ms(status) - effects.now_ms
        if not (txn := self.transactions.get(transactional_id)):
            return due_ms
        if status.state is not TransactionState.ONGOING:
            txn.timeout = None
            return due_ms
        if not txn.timeout or txn.timeout[0] != status.started_ms:
            txn.timeout = status.started_ms, effects.monotonic_ms + status.timeout_ms
        return min(due_ms, txn.timeout[1])

    def _check_deadline(self, effects: Effects, txn: TransactionMetadata) -> None:
        def try_again(effects: Effects) -> None:
            effects.schedule((_TxnTimer.DEADLINE, txn.id), effects.monotonic_ms + HOLD_MS)

        if effects.monotonic_ms < self._due_ms(effects, txn.id, txn.status):
            self._watch(effects, txn.id, txn.status)
            return
        effects.if_refused = try_again
        if txn.status.state is TransactionState.ONGOING:
            self._fence(effects, txn, None)
        else:
            _refuse_held(txn, effects)
            effects.write(records.write_key(txn.id), None)


def _refuse_held(txn: TransactionMetadata, effects: Effects) -> None:
    while txn.held:
        effects.refuse(txn.held.pop().waiter, Code.COORDINATOR_NOT_AVAILABLE)
