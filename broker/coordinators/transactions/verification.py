"""The check before a transaction's first append to a partition, against hanging transactions.

A batch that is delayed until after its transaction's marker would open a transaction that no
coordinator will ever end. So the partition's leader asks the coordinator whether the partition is
in an open transaction. At the append it then makes sure that no marker has come since it asked.

This is the first part of KIP-890. Kafka's classes are AddPartitionsToTxnManager and
VerificationGuard.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from broker.cluster.metadata_cache import MetadataCache
from broker.cluster.peers import Peers
from broker.coordinators.runtime.runtime import coordinator_of
from broker.coordinators.transactions.coordinator import TransactionCoordinator
from broker.coordinators.transactions.metadata import ProducerIdAndEpoch
from broker.network.request_context import DelayedResponse
from broker.replication.partition import Partition
from host.tasks import Tasks
from protocol.errors import Code, KafkaError, code_name
from protocol.messages import transactions as wire
from protocol.names import TRANSACTIONS_TOPIC, TopicPartition, by_topic

Codes: TypeAlias = dict[TopicPartition, int]
_Postponed: TypeAlias = dict[tuple[TopicPartition, ProducerIdAndEpoch], int]

TIMEOUT_MS = 5000
MAX_POSTPONED = 10_000

_REFUSALS: dict[int, str] = {
    Code.TRANSACTION_ABORTABLE: "The partition was not added to the transaction.",
    Code.INVALID_PRODUCER_EPOCH: "The producer has been fenced.",
    Code.INVALID_PRODUCER_ID_MAPPING: "The transactional id does not belong to this producer.",
    Code.INVALID_REQUEST: "The transactional id is empty.",
}


@dataclass(eq=False, repr=False)
class TransactionVerifier:
    _tasks: Tasks
    _metadata: MetadataCache
    _peers: Peers
    _coordinator: TransactionCoordinator
    # A log accepts any sequence number from a producer that it does not know. So if such a
    # producer's first batch is told to retry, its number is kept here. Otherwise the batch behind
    # it could overtake it.
    _postponed: _Postponed = field(default_factory=dict)

    def start(
        self,
        txn_id: str,
        sender: tuple[int, int],
        partitions: Sequence[Partition],
        *,
        knows_abortable: bool,
    ) -> "VerificationGuard":
        """Ask the coordinator about those partitions in which the producer has no transaction open.

        `knows_abortable` says whether the client understands TRANSACTION_ABORTABLE.
        """
        producer = ProducerIdAndEpoch(*sender)
        guard = VerificationGuard(producer, partitions, knows_abortable, self._postponed)
        names = [partition.name for partition in partitions if not _is_open(partition, producer)]
        leader = coordinator_of(self._metadata, TRANSACTIONS_TOPIC, txn_id) if names else None
        if leader is None:
            guard.answer.resolve(dict.fromkeys(names, Code.COORDINATOR_NOT_AVAILABLE))
        elif leader == self._metadata.broker_id:
            self._coordinator.verify(txn_id, producer, names).then(guard.answer.resolve)
        else:
            self._tasks.spawn(self._ask(leader, txn_id, producer, names, guard.answer))
        return guard

    async def _ask(
        self,
        leader: int,
        txn_id: str,
        producer: ProducerIdAndEpoch,
        names: list[TopicPartition],
        answer: DelayedResponse[Codes],
    ) -> None:
        """Ask a coordinator on another broker."""
        transaction = wire.AddPartitionsToTxnTransaction(
            transactional_id=txn_id,
            producer_id=producer.id,
            producer_epoch=producer.epoch,
            verify_only=True,
            topics=[wire.AddPartitionsToTxnTopic(name=t, partitions=i) for t, i in by_topic(names)],
        )
        request = wire.AddPartitionsToTxnRequest(transactions=[transaction])
        codes: Codes = dict.fromkeys(names, Code.NETWORK_EXCEPTION)
        try:
            response = await self._peers.call(leader, request, TIMEOUT_MS)
        except Exception as error:
            answer.resolve(codes)  # the producer tries again
            if isinstance(error, OSError):
                return
            raise
        for result in response.results_by_transaction:
            for topic in result.topic_results:
                for partition in topic.results_by_partition:
                    name = TopicPartition(topic.name, partition.partition_index)
                    codes[name] = partition.partition_error_code
        answer.resolve(codes)


class VerificationGuard:
    """One request's verification. Wait for `answer`, and then call `confirm` before each append."""

    def __init__(
        self,
        producer: ProducerIdAndEpoch,
        partitions: Sequence[Partition],
        knows_abortable: bool,
        postponed: _Postponed,
    ) -> None:
        self.answer: DelayedResponse[Codes] = DelayedResponse()
        self._producer = producer
        self._asked_at = {p: (p.leader_epoch, p.log.offsets.log_end_offset) for p in partitions}
        self._knows_abortable = knows_abortable
        self._postponed = postponed

    def confirm(self, partition: Partition, sender: tuple[int, int], sequence: int = -1) -> None:
        """Raise KafkaError unless the batch may be appended. Nothing may be awaited in between.

        Any passing trouble is reported as NOT_ENOUGH_REPLICAS, because every producer retries that.
        """
        producer = self._producer
        if sender != producer:
            problem = "The transactional batches of a request must be of one producer and epoch."
            raise KafkaError(Code.INVALID_PRODUCER_ID_MAPPING, problem)
        if _is_open(partition, producer):
            return
        known = partition.log.producers.get(producer.id)
        leader_epoch, end_offset = self._asked_at.get(partition, (None, 0))
        code = self.answer.response.get(partition.name, Code.TRANSACTION_ABORTABLE)
        if code == Code.PRODUCER_FENCED or (known and known.epoch > producer.epoch):
            code = Code.INVALID_PRODUCER_EPOCH
        elif leader_epoch != partition.leader_epoch:
            code = Code.FENCED_LEADER_EPOCH
        elif not code and known and known.marker_offset >= end_offset:
            raise KafkaError(Code.INVALID_TXN_STATE, "The transaction has ended.")
        if reason := _REFUSALS.get(code):
            if code == Code.TRANSACTION_ABORTABLE and not self._knows_abortable:
                code = Code.INVALID_TXN_STATE
            raise KafkaError(code, reason)
        if not known and sequence >= 0:
            self._keep_order((partition.name, producer), sequence, postpone=bool(code))
        if code:
            problem = f"The transaction could not be verified: {code_name(code)}."
            raise KafkaError(Code.NOT_ENOUGH_REPLICAS, problem)

    def _keep_order(
        self, key: tuple[TopicPartition, ProducerIdAndEpoch], sequence: int, *, postpone: bool
    ) -> None:
        """Note a first batch that must be retried, and refuse later ones until it is back."""
        postponed = self._postponed
        first = min(sequence, postponed.pop(key, sequence))
        if postpone or first < sequence:
            postponed[key] = first
            if len(postponed) > MAX_POSTPONED:
                del postponed[next(iter(postponed))]
        if first < sequence and not postpone:
            problem = f"Producer {key[1].id} sent sequence number {sequence}, not {first}."
            raise KafkaError(Code.OUT_OF_ORDER_SEQUENCE_NUMBER, problem)


def _is_open(partition: Partition, producer: ProducerIdAndEpoch) -> bool:
    """Say whether the partition's log has an open transaction of this producer and epoch."""
    known = partition.log.producers.get(producer.id)
    return known is not None and known.transaction_offset >= 0 and known.epoch == producer.epoch
