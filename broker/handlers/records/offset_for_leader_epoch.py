"""OffsetForLeaderEpoch: the offset at which a leader epoch ends in a log (KIP-101).

A consumer asks after a change of leader, to find out whether the records that it has read are still
in the log (KIP-320). The controller asks every replica when it must compare their logs.
"""

from broker.handlers.records.list_offsets import find_partition
from broker.network.request_context import RequestContext
from broker.replication.replica_manager import ReplicaManager
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from host.time_slice import Steps
from protocol.errors import Code, KafkaError
from protocol.extensions import DAMAGED_LOG_EPOCH, EMPTIED_LOG_EPOCH, LETTER_CASE_CHECK
from protocol.messages import log_offsets as wire
from storage.log.log import Log


class OffsetForLeaderEpochHandler:
    def __init__(self, replicas: ReplicaManager, authorizer: Authorizer) -> None:
        self._authorizer = authorizer
        self._replicas = replicas

    def handle(
        self, context: RequestContext, request: wire.OffsetForLeaderEpochRequest
    ) -> Steps[wire.OffsetForLeaderEpochResponse]:
        # Before version 3 there is no replica id, and its default would let a follower answer.
        replica_id = request.replica_id if context.version >= 3 else -1
        topics = []
        for topic in request.topics:
            ends = []
            for wanted in topic.partitions:
                ends.append(self._end(context, replica_id, topic.topic, wanted))
                yield
            topics.append(wire.OffsetForLeaderTopicResult(topic=topic.topic, partitions=ends))
            yield
        return wire.OffsetForLeaderEpochResponse(topics=topics)

    def _end(
        self,
        context: RequestContext,
        replica_id: int,
        topic: str,
        wanted: wire.OffsetForLeaderPartition,
    ) -> wire.EpochEndOffset:
        result = wire.EpochEndOffset(partition=wanted.partition)
        index, epoch = wanted.partition, wanted.leader_epoch
        try:
            if not self._authorizer.allows(context, Operation.CLUSTER_ACTION, Resource.CLUSTER):
                self._authorizer.require(context, Operation.DESCRIBE, Resource.TOPIC, topic)
            if replica_id == LETTER_CASE_CHECK:
                self._replicas.check_letter_case(topic, index)
            current_epoch = wanted.current_leader_epoch
            log = find_partition(self._replicas, replica_id, topic, index, current_epoch).log
        except KafkaError as error:
            result.error_code = error.code
            return result
        if replica_id == wire.ANY_REPLICA:
            result.leader_epoch, result.end_offset = _for_controller(log, epoch)
        else:
            result.leader_epoch, result.end_offset = log.end_offset_for_epoch(epoch)
            if epoch > log.latest_epoch:  # the client may know a newer leader than this one
                result.error_code = self._replicas.error_if_ahead(Code.NONE)
        return result


def _for_controller(log: Log, epoch: int) -> tuple[int, int]:
    """Return the leader epoch and end offset by which the controller ranks this replica's log."""
    offsets = log.offsets
    if log.damage.from_offset is not None:
        return DAMAGED_LOG_EPOCH, max(log.damage.from_offset + 1, offsets.high_watermark)
    if log.latest_epoch < 0 and offsets.log_start_offset == offsets.log_end_offset > 0:
        return EMPTIED_LOG_EPOCH, offsets.log_end_offset
    return log.end_offset_for_epoch(min(epoch, log.latest_epoch))
