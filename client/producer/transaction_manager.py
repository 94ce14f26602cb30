"""A transactional producer's dealings with its coordinator. This is Kafka's TransactionManager.

The coordinator must know each partition and group before the transaction writes to it, so that it
can send a marker there at the end (KIP-98). A transaction opens when the first of them is added.
Every call retries until its timeout, and then raises KafkaError or OSError.
"""

from collections.abc import Iterable, Mapping

from client.network.cluster import ClusterClient
from client.network.coordinator import GROUP, TRANSACTION, CoordinatorClient
from protocol.errors import Code, KafkaError
from protocol.messages import transactions as messages
from protocol.messages.groups import group_offsets
from protocol.messages.producer_ids import InitProducerIdRequest
from protocol.names import TopicPartition, by_topic

# Another producer has taken the id, or the coordinator has aborted a transaction that overran.
FENCED = (Code.PRODUCER_FENCED, Code.INVALID_PRODUCER_EPOCH)


class TransactionManager:
    def __init__(
        self, cluster: ClusterClient, transactional_id: str, timeout_ms: int, retry_ms: int
    ) -> None:
        """The coordinator aborts a transaction after `timeout_ms`. Calls retry for `retry_ms`."""
        self.id = transactional_id
        self.producer_id = -1
        self.epoch = -1
        self.partitions: set[TopicPartition] = set()  # that the open transaction may write to
        self.failure: Exception | None = None  # what keeps the open transaction from committing
        self._cluster = cluster
        self._timeout_ms = timeout_ms
        self._retry_ms = retry_ms
        self._coordinator = CoordinatorClient(cluster, transactional_id, TRANSACTION, retry_ms)
        self._is_open = False  # whether the coordinator may know of an open transaction

    async def init(self, *, renew: bool = False) -> None:
        """Take a new epoch, which aborts what is open and fences every earlier holder of the id.

        With `renew`, fail instead if another producer has taken the id since (KIP-360).
        """
        request = InitProducerIdRequest(
            transactional_id=self.id,
            transaction_timeout_ms=self._timeout_ms,
            producer_id=self.producer_id if renew else -1,
            producer_epoch=self.epoch if renew else -1,
        )
        response = await self._coordinator.call(request)
        self.producer_id, self.epoch = response.producer_id, response.producer_epoch
        self.partitions, self.failure, self._is_open = set(), None, False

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
        await self._coordinator.call(request)
        self.partitions.update(new)

    async def send_offsets(
        self, group: str, offsets: Mapping[TopicPartition, int], generation: int, member_id: str
    ) -> None:
        """Add a group to the transaction, and then send the offsets to the group's coordinator."""
        add = messages.AddOffsetsToTxnRequest(
            transactional_id=self.id,
            producer_id=self.producer_id,
            producer_epoch=self.epoch,
            group_id=group,
        )
        item = group_offsets.TxnOffsetCommitRequestPartition
        topics = by_topic(
            (topic, item(partition_index=index, committed_offset=offset))
            for (topic, index), offset in offsets.items()
        )
        commit = group_offsets.TxnOffsetCommitRequest(
            transactional_id=self.id,
            group_id=group,
            producer_id=self.producer_id,
            producer_epoch=self.epoch,
            generation_id=generation,
            member_id=member_id,
            topics=[
                group_offsets.TxnOffsetCommitRequestTopic(name=t, partitions=p) for t, p in topics
            ],
        )
        self._is_open = True
        try:
            await self._coordinator.call(add)
            await CoordinatorClient(self._cluster, group, GROUP, self._retry_ms).call(commit)
        except (OSError, KafkaError) as error:
            self.note_failure(error)
            raise

    def note_failure(self, error: Exception) -> None:
        """Remember that a part of the transaction has failed, so that it can only be aborted."""
        self.failure = self.failure or error

    def check(self) -> None:
        """Raise the first failure of the open transaction, if it has had one."""
        if self.failure:
            raise self.failure

    async def commit(self) -> None:
        self.check()
        await self._end(committed=True)

    async def abort(self) -> None:
        try:
            await self._end(committed=False)
        except KafkaError as error:
            # The coordinator knows of no transaction if the request that would open it has failed.
            if not self.failure or error.code != Code.INVALID_TXN_STATE:
                raise
        if self.failure:  # sequences are in doubt, and a lost request may still arrive
            await self.init(renew=True)

    async def _end(self, committed: bool) -> None:
        if self._is_open:
            request = messages.EndTxnRequest(
                transactional_id=self.id,
                producer_id=self.producer_id,
                producer_epoch=self.epoch,
                committed=committed,
            )
            await self._coordinator.call(request)
        self.partitions, self._is_open = set(), False
