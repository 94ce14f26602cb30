"""A transactional id's dealings with its coordinator. Whoever holds it writes the batches.

A transaction opens when the first partition or group is added. Every call repeats its request
while errors may pass, and then raises KafkaError or OSError.
"""

from collections.abc import Iterable, Iterator, Mapping

from client.network.cluster import ClusterClient
from client.network.coordinator import GROUP, TRANSACTION, CoordinatorClient, commit_codes
from protocol.errors import Code
from protocol.messages import transactions as messages
from protocol.messages.groups.group_offsets import (
    TxnOffsetCommitRequest,
    TxnOffsetCommitRequestPartition,
    TxnOffsetCommitRequestTopic,
)
from protocol.messages.producer_ids import InitProducerIdRequest
from protocol.names import TopicPartition, by_topic

# Another producer has taken the id, or the coordinator has aborted a transaction that overran.
FENCED = (Code.PRODUCER_FENCED, Code.INVALID_PRODUCER_EPOCH)


class TransactionManager:
    def __init__(
        self, cluster: ClusterClient, transactional_id: str, timeout_ms: int, patience_ms: int
    ) -> None:
        """The coordinator aborts a transaction after `timeout_ms`; a call tries `patience_ms`."""
        self.id = transactional_id
        self.producer_id = -1
        self.epoch = -1
        self.partitions: set[TopicPartition] = set()  # that the open transaction may write to
        self._cluster = cluster
        self._timeout_ms = timeout_ms
        self._patience_ms = patience_ms
        self._coordinator = CoordinatorClient(cluster, transactional_id, TRANSACTION, patience_ms)
        self._is_open = False  # as far as the coordinator may know

    async def init(self, *, renew: bool = False) -> None:
        """Take a new epoch, which aborts what is open and fences every earlier holder of the id.

        With `renew`, fail instead if another producer has taken the id since.
        """
        request = InitProducerIdRequest(
            transactional_id=self.id,
            transaction_timeout_ms=self._timeout_ms,
            producer_id=self.producer_id if renew else -1,
            producer_epoch=self.epoch if renew else -1,
        )
        response = await self._coordinator.call(request, lambda response: [response.error_code])
        self.producer_id, self.epoch = response.producer_id, response.producer_epoch
        self.partitions, self._is_open = set(), False

    async def add(self, names: Iterable[TopicPartition]) -> None:
        """Let the transaction write to these partitions."""
        if not (new := [name for name in names if name not in self.partitions]):
            return
        request = messages.AddPartitionsToTxnRequest(
            v3_and_below_transactional_id=self.id,
            v3_and_below_producer_id=self.producer_id,
            v3_and_below_producer_epoch=self.epoch,
            v3_and_below_topics=[
                messages.AddPartitionsToTxnTopic(name=topic, partitions=indexes)
                for topic, indexes in by_topic(new)
            ],
        )
        self._is_open = True
        await self._coordinator.call(request, _added_codes)
        self.partitions.update(new)

    async def send_offsets(
        self, group: str, offsets: Mapping[TopicPartition, int], generation: int, member_id: str
    ) -> None:
        add = messages.AddOffsetsToTxnRequest(
            transactional_id=self.id,
            producer_id=self.producer_id,
            producer_epoch=self.epoch,
            group_id=group,
        )
        topics = by_topic(
            (topic, TxnOffsetCommitRequestPartition(partition_index=index, committed_offset=offset))
            for (topic, index), offset in offsets.items()
        )
        commit = TxnOffsetCommitRequest(
            transactional_id=self.id,
            group_id=group,
            producer_id=self.producer_id,
            producer_epoch=self.epoch,
            generation_id=generation,
            member_id=member_id,
            topics=[
                TxnOffsetCommitRequestTopic(name=topic, partitions=items) for topic, items in topics
            ],
        )
        self._is_open = True
        await self._coordinator.call(add, lambda response: [response.error_code])
        await CoordinatorClient(self._cluster, group, GROUP, self._patience_ms).call(
            commit, commit_codes
        )

    async def end(self, commit: bool) -> None:
        """After an error that may pass the outcome is unknown, and the call may be repeated."""
        if self._is_open:
            request = messages.EndTxnRequest(
                transactional_id=self.id,
                producer_id=self.producer_id,
                producer_epoch=self.epoch,
                committed=commit,
            )
            await self._coordinator.call(request, lambda response: [response.error_code])
        self.partitions, self._is_open = set(), False


def _added_codes(response: messages.AddPartitionsToTxnResponse) -> Iterator[int]:
    for topic in response.results_by_topic_v3_and_below:
        yield from (result.partition_error_code for result in topic.results_by_partition)
