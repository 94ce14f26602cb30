"""Transaction markers: taking them to the leaders of partitions, and appending them as one."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from broker.cluster.metadata_cache import MetadataCache
from broker.cluster.peers import Peers
from broker.coordinators.transactions.records import ProducerIdAndEpoch
from broker.network.request_context import DelayedResponse
from broker.replication.replica_manager import ReplicaManager
from host import Host
from protocol.errors import Code, KafkaError
from protocol.messages.transactions import (
    WritableTxnMarker,
    WritableTxnMarkerTopic,
    WriteTxnMarkersRequest,
)
from protocol.names import OFFSETS_TOPIC, TopicPartition, by_topic
from protocol.records.record import build_marker

log = logging.getLogger(__name__)

REPLICATION_TIMEOUT_MS = 15_000


class TxnMarker(NamedTuple):
    producer: ProducerIdAndEpoch
    commit: bool
    coordinator_epoch: int


class TransactionMarkerChannel:
    def __init__(
        self,
        host: Host,
        replicas: ReplicaManager,
        metadata: MetadataCache,
        peers: Peers,
        end_offset_commits: Callable[[int, int, bool], None],
    ) -> None:
        """`end_offset_commits` hears of a marker in `__consumer_offsets`: where, whose, which."""
        self._host = host
        self._replicas = replicas
        self._metadata = metadata
        self._peers = peers
        self._end_offset_commits = end_offset_commits

    def append(self, ending: TxnMarker, name: TopicPartition) -> DelayedResponse[int]:
        """Write a marker as the partition's leader. The reply is an error code."""
        result: DelayedResponse[int] = DelayedResponse()
        producer, commit, coordinator_epoch = ending
        batch = build_marker(*producer, commit, coordinator_epoch, self._host.clock.now_ms())
        try:
            partition = self._replicas.leader(*name)
            if producer.id < 0:
                raise KafkaError(Code.INVALID_RECORD)
            _, end_offset, _ = partition.append_records_to_leader(
                memoryview(batch), -1, from_client=False
            )
        except KafkaError as error:
            result.resolve(error.code)
            return result
        if name.topic == OFFSETS_TOPIC:
            self._end_offset_commits(name.partition, producer.id, commit)
        partition.when_committed(end_offset, result.resolve, REPLICATION_TIMEOUT_MS)
        return result

    def send(
        self, ending: TxnMarker, names: Sequence[TopicPartition]
    ) -> DelayedResponse[list[TopicPartition]]:
        """Try each partition's leader once. The reply lists those that still need a marker."""
        remote: dict[int, list[TopicPartition]] = {}
        local = []
        for name in names:
            if state := self._metadata.find(*name):  # or else its topic has been deleted
                if state.leader == self._metadata.broker_id:
                    local.append(name)
                else:
                    remote.setdefault(state.leader, []).append(name)
        rounds: list[DelayedResponse[list[TopicPartition]]] = []
        for leader, led in remote.items():
            rounds.append(DelayedResponse())
            self._host.tasks.spawn(self._send_to(leader, ending, led, rounds[-1]))
        appended = [self.append(ending, name) for name in local]
        rounds.append(DelayedResponse.gather(appended, partial(_unmarked, ending, local)))
        return DelayedResponse.gather(
            rounds, lambda lists: [name for left in lists for name in left]
        )

    async def _send_to(
        self,
        leader: int,
        ending: TxnMarker,
        names: list[TopicPartition],
        result: DelayedResponse[list[TopicPartition]],
    ) -> None:
        marker = WritableTxnMarker(
            producer_id=ending.producer.id,
            producer_epoch=ending.producer.epoch,
            transaction_result=ending.commit,
            topics=[
                WritableTxnMarkerTopic(name=t, partition_indexes=held)
                for t, held in by_topic(names)
            ],
            coordinator_epoch=ending.coordinator_epoch,
        )
        try:
            response = await self._peers.call(leader, WriteTxnMarkersRequest(markers=[marker]))
        except Exception as error:
            result.resolve(names)  # the coordinator tries again
            if isinstance(error, OSError):
                return
            raise
        codes = {
            (topic.name, partition.partition_index): partition.error_code
            for answer in response.markers
            for topic in answer.topics
            for partition in topic.partitions
        }
        answers = [codes.get(name, Code.UNKNOWN_SERVER_ERROR) for name in names]
        result.resolve(_unmarked(ending, names, answers))


def _unmarked(
    ending: TxnMarker, names: list[TopicPartition], codes: list[int]
) -> list[TopicPartition]:
    unmarked = []
    for name, code in zip(names, codes, strict=True):
        if code == Code.INVALID_PRODUCER_EPOCH:  # for good, so trying again would block the id
            log.warning("%s has a newer epoch of producer %d", name, ending.producer.id)
        elif code:
            unmarked.append(name)
    return unmarked
