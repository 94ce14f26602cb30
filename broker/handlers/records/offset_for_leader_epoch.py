"""OffsetForLeaderEpoch: where in a log a leader epoch ends."""

from broker.handlers.records.list_offsets import find_partition
from broker.network.request_context import RequestContext
from broker.replication.replica_manager import ReplicaManager
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from protocol.errors import Code, KafkaError
from protocol.extensions import EMPTIED_LOG_EPOCH, LETTER_CASE_CHECK
from protocol.messages import log_offsets as wire


class OffsetForLeaderEpochHandler:
    def __init__(self, replicas: ReplicaManager, authorizer: Authorizer) -> None:
        self._authorizer = authorizer
        self._replicas = replicas

    def handle(
        self, context: RequestContext, request: wire.OffsetForLeaderEpochRequest
    ) -> wire.OffsetForLeaderEpochResponse:
        # Before version 3 there is no replica id, and the default must not reach followers.
        replica_id = request.replica_id if context.version >= 3 else -1
        topics = [
            wire.OffsetForLeaderTopicResult(
                topic=topic.topic,
                partitions=[
                    self._end(context, replica_id, topic.topic, p) for p in topic.partitions
                ],
            )
            for topic in request.topics
        ]
        return wire.OffsetForLeaderEpochResponse(topics=topics)

    def _end(
        self,
        context: RequestContext,
        replica_id: int,
        topic: str,
        wanted: wire.OffsetForLeaderPartition,
    ) -> wire.EpochEndOffset:
        result = wire.EpochEndOffset(partition=wanted.partition)
        try:
            if not self._authorizer.allows(context, Operation.CLUSTER_ACTION, Resource.CLUSTER):
                self._authorizer.require(context, Operation.DESCRIBE, Resource.TOPIC, topic)
            if replica_id == LETTER_CASE_CHECK:
                self._replicas.check_letter_case(topic, wanted.partition)
            log = find_partition(
                self._replicas, replica_id, topic, wanted.partition, wanted.current_leader_epoch
            ).log
        except KafkaError as error:
            result.error_code = error.code
            return result
        if replica_id != wire.ANY_REPLICA:
            result.leader_epoch, result.end_offset = log.end_offset_for_epoch(wanted.leader_epoch)
            if wanted.leader_epoch > log.latest_epoch:
                result.error_code = self._replicas.error_if_ahead(Code.NONE)
        elif log.damage.from_offset is not None:  # see `election.elect_longest`
            result.end_offset = max(log.damage.from_offset + 1, log.offsets.high_watermark)
        elif (
            log.latest_epoch < 0 and log.offsets.log_start_offset == log.offsets.log_end_offset > 0
        ):
            result.leader_epoch, result.end_offset = EMPTIED_LOG_EPOCH, log.offsets.log_end_offset
        else:
            epoch = min(wanted.leader_epoch, log.latest_epoch)
            result.leader_epoch, result.end_offset = log.end_offset_for_epoch(epoch)
        return result
