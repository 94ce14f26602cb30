"""The transaction coordinator's state machine, for one partition of `__transaction_state`.

Kafka's class is TransactionStateManager. It holds the state of each transactional id that hashes to
the partition, and metadata.py has a diagram of those states.

A transaction is decided once its Prepare record is committed. Only then do its markers go out,
again and again until every partition has one. A Complete record then frees the id for the next
transaction. A request that comes in between is held until then, for at most `HOLD_MS`. Kafka
refuses it at once with CONCURRENT_TRANSACTIONS, which costs its client a back-off.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from enum import IntEnum, auto
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from broker.coordinators.runtime.limits import Charges
from broker.coordinators.runtime.shard import Chain, Effects, Waiter
from broker.coordinators.runtime.work_queue import drain, portions
from broker.coordinators.transactions import fencing, records
from broker.coordinators.transactions.config import TransactionCoordinatorConfig
from broker.coordinators.transactions.metadata import (
    EMPTY,
    ONGOING,
    PREPARE_ABORT,
    PREPARE_COMMIT,
    TRANSITIONS,
    HeldRequest,
    ProducerIdAndEpoch,
    TransactionMetadata,
    TxnStatus,
)
from broker.network.request_context import ANONYMOUS
from protocol.errors import Code, KafkaError
from protocol.names import TopicPartition
from protocol.records.record import BatchRecord

R = TypeVar("R")

HOLD_MS = 1000  # how long a request may be held


class TxnTimer(IntEnum):
    """A timer's name is one of these and a transactional id."""

    DEADLINE = auto()  # the open transaction's timeout, or else the id's expiry
    MARKERS = auto()  # the next attempt to send the markers
    HELD = auto()  # the next look at the held requests


class _MarkersPendingError(Exception):
    """The request can be served only once the markers of the last transaction are written."""


class TransactionStateManager:
    def __init__(self, config: TransactionCoordinatorConfig, charges: Charges) -> None:
        self.transactions: dict[str, TransactionMetadata] = {}
        self._config = config
        self._charges = charges

    def replay(self, record: BatchRecord, offset: int, producer_id: int) -> None:
        txn_id, status = records.read(record)
        if txn := self.transactions.get(txn_id):
            self._charges.add(txn.status.principal, -txn.status.size_bytes(txn_id))
        if status is None:
            self.transactions.pop(txn_id, None)
            return
        self._charges.add(status.principal, status.size_bytes(txn_id))
        if txn:
            txn.update(status)
        else:
            self.transactions[txn_id] = TransactionMetadata(txn_id, status)

    def replay_simple(self, records: list[BatchRecord]) -> list[BatchRecord]:
        return records

    def replay_marker(self, producer_id: int, commit: bool) -> None:
        """Do nothing, since no record of this topic is part of a transaction."""

    def on_loaded(self) -> Chain[None]:
        """Finish the transactions that were decided, and watch the deadlines of the other ids."""
        effects = yield
        for some in portions(list(self.transactions.values())):
            for txn in some:
                if txn.is_ending:
                    effects.schedule((TxnTimer.MARKERS, txn.id), effects.monotonic_ms)
                else:
                    self._watch_deadline(effects, txn.id, txn.status)
            effects = yield

    def on_unloaded(self) -> Iterator[None]:
        return chain(self._charges.release(), drain(self.transactions))

    def on_timer(self, effects: Effects, timer: Any) -> None:
        kind, txn_id = timer
        if not (txn := self.transactions.get(txn_id)):
            return
        if kind is TxnTimer.HELD:
            self._resume_held(effects, txn)
        elif kind is TxnTimer.MARKERS and txn.is_ending:
            effects.markers.append(txn.id)
        elif kind is TxnTimer.DEADLINE and not txn.is_ending:
            self._check_deadline(effects, txn)

    def serve(
        self,
        effects: Effects,
        waiter: Waiter[R],
        txn_id: str,
        decide: Callable[[Effects], R],
        hold_ms: int,
    ) -> None:
        """Reply with what `decide` returns: now, or once the id's last transaction is complete."""
        self._attempt(effects, txn_id, HeldRequest(waiter, decide, effects.monotonic_ms + hold_ms))

    def init_producer(
        self,
        effects: Effects,
        txn_id: str,
        timeout_ms: int,
        claimed: ProducerIdAndEpoch | None,
        unused_id: int | None,
        principal: str = ANONYMOUS,
    ) -> ProducerIdAndEpoch | None:
        """Serve InitProducerId: return the producer id and epoch that the sender is to use.

        `claimed` is the id and epoch that the sender has so far, or None if it has just started.
        An open transaction is aborted first. A new transactional id needs a fresh producer id, and
        so does one whose epochs are used up. If `unused_id` gives none, the result is None.
        """
        producer = None
        if txn := self.transactions.get(txn_id):
            fencing.check_claim(txn.status, claimed)
            if txn.status.state is ONGOING:
                self._prepare(effects, txn, fencing.fence(txn.status, claimed))
                effects.if_refused = partial(_refuse_held, txn)
            if txn.status.state is ONGOING or txn.is_ending:
                raise _MarkersPendingError
            txn.forget_connections()
            producer, principal = fencing.next_epoch(txn.status, claimed), txn.status.principal
        else:
            size_bytes = TxnStatus(ProducerIdAndEpoch(-1, -1), 0, EMPTY).size_bytes(txn_id)
            self._charges.check(principal, size_bytes, is_new=True)
        if producer is None:
            if unused_id is None:
                return None
            producer = ProducerIdAndEpoch(unused_id, 0)
        status = TxnStatus(producer, timeout_ms, EMPTY, raised_from=claimed, principal=principal)
        self._write(effects, txn_id, status)
        return producer

    def add_partitions(
        self,
        effects: Effects,
        txn_id: str,
        producer: ProducerIdAndEpoch,
        partitions: Iterable[TopicPartition],
        connection: Hashable | None,
    ) -> None:
        """Add partitions to the open transaction. If none is open, this begins one.

        `connection` is the producer's, or None if a partition's leader asks on its behalf.
        """
        txn = self._transaction_of(txn_id, producer)
        if txn.is_ending:
            raise _MarkersPendingError
        if connection is not None:
            txn.note_connection(connection)
        status = txn.status
        if status.state is not ONGOING:
            status = TxnStatus(
                producer,
                status.timeout_ms,
                ONGOING,
                started_ms=effects.now_ms,
                principal=status.principal,
            )
        added = txn.added_partitions() if status is txn.status else ()
        new = dict.fromkeys(name for name in partitions if name not in added)
        if status is not txn.status or new:
            status = status._replace(partitions=(*status.partitions, *new))
            growth_bytes = status.size_bytes(txn_id) - txn.status.size_bytes(txn_id)
            self._charges.check(status.principal, growth_bytes)
            self._write(effects, txn_id, status)

    def partitions_of(
        self, txn_id: str, producer: ProducerIdAndEpoch
    ) -> Collection[TopicPartition]:
        """Return the partitions to which the producer may write now."""
        txn = self._transaction_of(txn_id, producer)
        if txn.is_ending:
            raise KafkaError(Code.CONCURRENT_TRANSACTIONS)
        return txn.added_partitions()

    def has_left(self, txn_id: str, producer: ProducerIdAndEpoch, connection: Hashable) -> bool:
        """Say whether the producer has a transaction open, and a newer connection than this one.

        An EndTxn from such a connection may be a late copy, which would end the wrong transaction.
        """
        txn = self._transaction_of(txn_id, producer)
        return txn.status.state is ONGOING and connection in txn.connections[:-1]

    def end(
        self, effects: Effects, txn_id: str, producer: ProducerIdAndEpoch, commit: bool
    ) -> None:
        """Commit or abort the open transaction. A retry of the same decision succeeds too."""
        txn = self._transaction_of(txn_id, producer)
        prepared = PREPARE_COMMIT if commit else PREPARE_ABORT
        if txn.status.state is ONGOING:
            self._prepare(effects, txn, txn.status._replace(state=prepared))
        elif txn.status.state not in (prepared, *TRANSITIONS[prepared]):
            raise KafkaError(Code.INVALID_TXN_STATE)

    def end_epoch(
        self,
        effects: Effects,
        txn_id: str,
        producer: ProducerIdAndEpoch,
        commit: bool,
        unused_id: int | None,
    ) -> ProducerIdAndEpoch | None:
        """Like `end` in transaction version 2. Returns the id and epoch for the next transaction.

        An abort needs no open transaction, since a producer cannot know whether a write that has
        failed opened one. After the last epoch the markers go out under the old producer id, and
        then a fresh one replaces it. If `unused_id` gives none, the result is None.
        """
        prepared = PREPARE_COMMIT if commit else PREPARE_ABORT
        txn = self.transactions.get(txn_id)
        if txn and producer == txn.status.ended_for:
            status = txn.status
            if status.state not in (prepared, *TRANSITIONS[prepared]):
                raise KafkaError(Code.INVALID_TXN_STATE)
        else:
            txn = self._transaction_of(txn_id, producer)
            if txn.is_ending:
                raise _MarkersPendingError
            if commit and txn.status.state is not ONGOING:
                raise KafkaError(Code.INVALID_TXN_STATE)
            status = fencing.end_epoch(txn.status, prepared)
            if txn.status.state is not ONGOING:
                status = status._replace(started_ms=effects.now_ms)
            self._prepare(effects, txn, status)
        if status.producer.epoch < fencing.MAX_EPOCH:
            return status.producer
        if status.state is prepared:
            effects.if_refused = partial(_refuse_held, txn)
            raise _MarkersPendingError
        if unused_id is None:
            return None
        status = status._replace(producer=ProducerIdAndEpoch(unused_id, 0))
        self._write(effects, txn_id, status)
        return status.producer

    def on_markers_sent(
        self, effects: Effects, txn_id: str, unmarked: Sequence[TopicPartition] | None
    ) -> None:
        """Complete a transaction, or try again for the partitions that still lack its marker.

        `unmarked` is None if the markers could not be sent at all.
        """
        txn = self.transactions[txn_id]
        try_again = partial(_retry, TxnTimer.MARKERS, txn)
        if unmarked is not None:
            txn.note_unmarked(unmarked)
        if unmarked is None or unmarked:
            try_again(effects)
            return
        (complete,) = TRANSITIONS[txn.status.state]
        self._write(effects, txn_id, txn.status._replace(state=complete, partitions=()))
        effects.if_refused = try_again
        if txn.held:
            effects.schedule((TxnTimer.HELD, txn_id), effects.monotonic_ms)

    def _transaction_of(self, txn_id: str, producer: ProducerIdAndEpoch) -> TransactionMetadata:
        if not (txn := self.transactions.get(txn_id)):
            raise KafkaError(Code.INVALID_PRODUCER_ID_MAPPING)
        fencing.check_producer(txn.status, producer)
        return txn

    def _prepare(self, effects: Effects, txn: TransactionMetadata, status: TxnStatus) -> None:
        """Store the decision. Its markers go out once that record is committed."""
        self._write(effects, txn.id, status)
        effects.markers.append(txn.id)

    def _write(self, effects: Effects, txn_id: str, status: TxnStatus) -> None:
        txn = self.transactions.get(txn_id)
        assert status.state in TRANSITIONS[txn.status.state if txn else EMPTY]
        status = status._replace(updated_ms=effects.now_ms)
        key = records.write_key(txn_id)
        effects.write(key, records.write_value(status), records.write_headers(status))
        self._watch_deadline(effects, txn_id, status)

    def _attempt(self, effects: Effects, txn_id: str, request: HeldRequest) -> None:
        try:
            effects.reply(request.waiter, request.decide(effects))
        except KafkaError as error:
            effects.refuse(request.waiter, error.code)
        except _MarkersPendingError:
            self.transactions[txn_id].hold(request)
            effects.schedule((TxnTimer.HELD, txn_id), request.due_ms)

    def _resume_held(self, effects: Effects, txn: TransactionMetadata) -> None:
        """Serve one held request. The next needs a decision of its own, to see this one's write."""
        if not txn.held:
            return
        due_ms = effects.monotonic_ms
        if txn.held[0].due_ms <= effects.monotonic_ms:
            effects.refuse(txn.take_held().waiter, Code.CONCURRENT_TRANSACTIONS)
        elif txn.is_ending:
            due_ms = txn.held[0].due_ms
        else:
            self._attempt(effects, txn.id, txn.take_held())
        if txn.held:
            effects.schedule((TxnTimer.HELD, txn.id), due_ms)

    def _watch_deadline(self, effects: Effects, txn_id: str, status: TxnStatus) -> None:
        effects.schedule((TxnTimer.DEADLINE, txn_id), self._due_ms(effects, txn_id, status))

    def _due_ms(self, effects: Effects, txn_id: str, status: TxnStatus) -> int:
        """Return when the transaction times out or the id expires, by the monotonic clock."""
        deadline_ms = status.updated_ms + self._config.id_expiration_ms
        if status.state is ONGOING:
            deadline_ms = status.started_ms + status.timeout_ms
        due_ms = effects.monotonic_ms + deadline_ms - effects.now_ms
        txn = self.transactions.get(txn_id)
        return txn.cap_deadline(status, due_ms, effects.monotonic_ms) if txn else due_ms

    def _check_deadline(self, effects: Effects, txn: TransactionMetadata) -> None:
        """Abort a transaction that has timed out, or forget an id that has long been unused."""
        if effects.monotonic_ms < self._due_ms(effects, txn.id, txn.status):
            self._watch_deadline(effects, txn.id, txn.status)
            return
        effects.if_refused = partial(_retry, TxnTimer.DEADLINE, txn)
        if txn.status.state is ONGOING:
            self._prepare(effects, txn, fencing.time_out(txn.status))
        else:
            _refuse_held(txn, effects)
            effects.write(records.write_key(txn.id), None)


def _retry(timer: TxnTimer, txn: TransactionMetadata, effects: Effects) -> None:
    effects.schedule((timer, txn.id), effects.monotonic_ms + txn.next_pause_ms())


def _refuse_held(txn: TransactionMetadata, effects: Effects) -> None:
    while txn.held:
        effects.refuse(txn.take_held().waiter, Code.COORDINATOR_NOT_AVAILABLE)
