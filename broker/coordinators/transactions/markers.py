"""Transaction markers: the control records that commit or abort a transaction in each partition.

A marker lets the partition's last stable offset advance, and tells read_committed consumers what to
do with the transaction's records. `send` is the coordinator's side, which is Kafka's
TransactionMarkerChannelManager. `append` is the side of the partition's leader.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import NamedTuple

from broker.cluster.metadata_cache import MetadataCache
from broker.cluster.peers import Peers
from broker.coordinators.runtime.work_queue import portions
from broker.coordinators.transactions.metadata import ProducerIdAndEpoch
from broker.network.request_context import DelayedResponse
from broker.replication.partition import Partition
from broker.replication.replica_manager import ReplicaManager
from host import Host
from host.time_slice import Steps
from protocol.errors import Code, KafkaError
from protocol.messages import transactions as wire
from protocol.names import OFFSETS_TOPIC, TopicPartition, by_topic
from protocol.records.record import build_marker

log = logging.getLogger(__name__)

REPLICATION_TIMEOUT_MS = 15_000
STEP_MARKERS = 10  # how many markers are appended without a pause


class TxnMarker(NamedTuple):
    producer: ProducerIdAndEpoch
    commit: bool
    coordinator_epoch: int  # by which a partition refuses a coordinator that has been replaced
    transaction_version: int = 1  # from 2, its producer epoch is above that of its transaction


@dataclass(eq=False, repr=False)
class TransactionMarkerChannel:
    _host: Host
    _replicas: ReplicaManager
    _metadata: MetadataCache
    _peers: Peers
    # This is told of each marker that is appended to `__consumer_offsets`. Its arguments are the
    # partition's index, the producer id, and whether it is a commit.
    _on_offsets_marker: Callable[[int, int, bool], None]

    def append(self, marker: TxnMarker, name: TopicPartition) -> DelayedResponse[int]:
        """Write a marker to a partition that we lead. The result is an error code."""
        producer, commit, coordinator_epoch, version = marker
        # By the producers' time, since a marker that is far ahead of their records rolls the log.
        timestamp_ms = self._host.clock.now_ms() - self._host.ahead_ms()
        batch = build_marker(*producer, commit, coordinator_epoch, timestamp_ms)
        try:
            partition = self._replicas.leader(*name)
            if producer.id < 0:
                raise KafkaError(Code.INVALID_RECORD)
            if version >= 2 and has_open_transaction(partition, producer):
                raise KafkaError(Code.INVALID_PRODUCER_EPOCH)  # a late copy has met the next one
            _, end_offset, _ = partition.append_records_to_leader(
                memoryview(batch), -1, from_client=False
            )
        except KafkaError as error:
            return DelayedResponse.of(error.code)
        if name.topic == OFFSETS_TOPIC:
            self._on_offsets_marker(name.partition, producer.id, commit)
        result: DelayedResponse[int] = DelayedResponse()
        partition.when_committed(end_offset, result.resolve, REPLICATION_TIMEOUT_MS)
        return result

    def send(
        self, marker: TxnMarker, names: Sequence[TopicPartition]
    ) -> Steps[DelayedResponse[list[TopicPartition]]]:
        """Try each partition's leader once. The result lists the partitions that still lack it."""
        remote: dict[int, list[TopicPartition]] = {}
        local = []
        for number, some in enumerate(portions(names)):
            if number:
                yield
            for name in some:
                if state := self._metadata.find(*name):  # or else its topic has been deleted
                    if state.leader == self._metadata.broker_id:
                        local.append(name)
                    else:
                        remote.setdefault(state.leader, []).append(name)
        answers: list[DelayedResponse[list[TopicPartition]]] = []
        for leader, led in remote.items():
            answers.append(DelayedResponse())
            self._host.tasks.spawn(self._send_to(leader, marker, led, answers[-1]))
        for number, some in enumerate(portions(local, STEP_MARKERS)):
            if number:
                yield
            appended = [self.append(marker, name) for name in some]
            answers.append(DelayedResponse.gather(appended, partial(_unmarked, marker, some)))
        return DelayedResponse.gather(answers, lambda lists: list(chain(*lists)))

    async def _send_to(
        self,
        leader: int,
        marker: TxnMarker,
        names: list[TopicPartition],
        result: DelayedResponse[list[TopicPartition]],
    ) -> None:
        topics = [
            wire.WritableTxnMarkerTopic(name=t, partition_indexes=i) for t, i in by_topic(names)
        ]
        sent = wire.WritableTxnMarker(
            producer_id=marker.producer.id,
            producer_epoch=marker.producer.epoch,
            transaction_result=marker.commit,
            topics=topics,
            coordinator_epoch=marker.coordinator_epoch,
            transaction_version=marker.transaction_version,
        )
        try:
            response = await self._peers.call(leader, wire.WriteTxnMarkersRequest(markers=[sent]))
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
        in_order = [codes.get(name, Code.UNKNOWN_SERVER_ERROR) for name in names]
        result.resolve(_unmarked(marker, names, in_order))


def has_open_transaction(partition: Partition, producer: ProducerIdAndEpoch) -> bool:
    """Say whether the partition's log has an open transaction of this producer and epoch."""
    known = partition.log.producers.get(producer.id)
    return known is not None and known.transaction_offset >= 0 and known.epoch == producer.epoch


def _unmarked(
    marker: TxnMarker, names: Sequence[TopicPartition], codes: list[int]
) -> list[TopicPartition]:
    """Return the partitions whose error code calls for another attempt."""
    unmarked = []
    for name, code in zip(names, codes, strict=True):
        if code == Code.INVALID_PRODUCER_EPOCH:  # no retry would help, and it would block the id
            log.warning("%s has a newer epoch of producer %d", name, marker.producer.id)
        elif code:
            unmarked.append(name)
    return unmarked
