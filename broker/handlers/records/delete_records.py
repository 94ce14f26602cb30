"""DeleteRecords (KIP-107): delete a partition's records below an offset.

The leader raises its log start offset, and its followers learn the new one from their fetches. The
answer waits until the start is durable here and every in-sync replica has it, so that no change of
leader brings the records back. The least start offset among them is the low watermark.
"""

from broker.network.request_context import DelayedResponse, RequestContext
from broker.replication.partition import Partition
from broker.replication.replica_manager import ReplicaManager
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from host.time_slice import LOOP_CLOCK, TimeSlice, sliced
from protocol.errors import Code, KafkaError
from protocol.messages.admin import log_admin as wire
from protocol.names import INTERNAL_TOPICS
from storage.log.many_logs import save_start_offsets

_UP_TO_HIGH_WATERMARK = -1


class DeleteRecordsHandler:
    def __init__(self, replicas: ReplicaManager, authorizer: Authorizer) -> None:
        self._authorizer = authorizer
        self._replicas = replicas

    async def handle(
        self, context: RequestContext, request: wire.DeleteRecordsRequest
    ) -> DelayedResponse[wire.DeleteRecordsResponse]:
        topics, raised, time_slice = [], [], TimeSlice(LOOP_CLOCK)
        for topic in request.topics:
            results = []
            for wanted in topic.partitions:
                index = wanted.partition_index
                result = wire.DeleteRecordsPartitionResult(partition_index=index, low_watermark=-1)
                try:
                    self._authorizer.require(context, Operation.DELETE, Resource.TOPIC, topic.name)
                    partition = self._replicas.leader(topic.name, index)
                    raised.append((partition, _delete_below(partition, wanted.offset), result))
                except KafkaError as error:
                    result.error_code = error.code
                results.append(result)
                await time_slice.pause_if_over()
            topics.append(wire.DeleteRecordsTopicResult(name=topic.name, partitions=results))
            await time_slice.pause_if_over()
        errors = await save_start_offsets([partition.log for partition, _, _ in raised])
        waits = []
        async for partition, start_offset, result in sliced(raised):
            if partition.log in errors:
                result.error_code = errors[partition.log].code
            else:
                waits.append(
                    _await_low_watermark(partition, start_offset, result, request.timeout_ms)
                )
        waits = [wait for wait in waits if not wait.done]
        return DelayedResponse.gather(waits, lambda _: wire.DeleteRecordsResponse(topics=topics))


def _delete_below(partition: Partition, offset: int) -> int:
    """Raise the log start offset, and return it."""
    log = partition.log
    if partition.name.topic in INTERNAL_TOPICS:
        raise KafkaError(Code.INVALID_TOPIC_EXCEPTION)
    if not log.config.deletes:
        raise KafkaError(Code.POLICY_VIOLATION)
    if offset == _UP_TO_HIGH_WATERMARK:
        offset = log.offsets.high_watermark
    if not 0 <= offset <= log.offsets.high_watermark:
        raise KafkaError(Code.OFFSET_OUT_OF_RANGE)
    log.advance_log_start_offset(offset)
    return log.offsets.log_start_offset


def _await_low_watermark(
    partition: Partition,
    start_offset: int,
    result: wire.DeleteRecordsPartitionResult,
    timeout_ms: int,
) -> DelayedResponse[int]:
    """Fill in `result` once the followers have the leader's log start offset, or time is up."""
    delayed: DelayedResponse[int] = DelayedResponse()

    def reached(code: int) -> None:
        result.error_code = code
        result.low_watermark = -1 if code else start_offset
        delayed.resolve(code)

    partition.when_low_watermark_reaches(start_offset, reached, timeout_ms)
    return delayed
