"""DeleteRecords, DescribeLogDirs and AlterReplicaLogDirs: each broker serves them for its logs."""

from posixpath import normpath

from broker.network.request_context import DelayedResponse, RequestContext
from broker.replication.partition import Partition
from broker.replication.replica_manager import ReplicaManager
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from protocol.errors import Code, KafkaError
from protocol.messages.admin import log_admin as wire
from protocol.names import INTERNAL_TOPICS, TopicPartition, by_topic
from storage.log_manager import DirectoryReport, LogManager

_HIGH_WATERMARK = -1


class LogDirsHandler:
    def __init__(self, replicas: ReplicaManager, logs: LogManager, authorizer: Authorizer) -> None:
        self._authorizer = authorizer
        self._replicas = replicas
        self._logs = logs
        self._paths = [report.path for report in logs.describe(())]

    async def delete_records(
        self, context: RequestContext, request: wire.DeleteRecordsRequest
    ) -> DelayedResponse[wire.DeleteRecordsResponse]:
        """Answers once the new start is durable here, and every in-sync replica has it."""
        topics, waits = [], []
        for topic in request.topics:
            results = []
            for wanted in topic.partitions:
                index = wanted.partition_index
                result = wire.DeleteRecordsPartitionResult(partition_index=index, low_watermark=-1)
                try:
                    self._authorizer.require(context, Operation.DELETE, Resource.TOPIC, topic.name)
                    partition = self._replicas.leader(topic.name, index)
                    await _trim(partition, wanted.offset)
                    waits.append(_everywhere(partition, result, request.timeout_ms))
                except KafkaError as error:
                    result.error_code = error.code
                results.append(result)
            topics.append(wire.DeleteRecordsTopicResult(name=topic.name, partitions=results))
        return DelayedResponse.gather(waits, lambda _: wire.DeleteRecordsResponse(topics=topics))

    def describe_directories(
        self, context: RequestContext, request: wire.DescribeLogDirsRequest
    ) -> wire.DescribeLogDirsResponse:
        if code := self._authorizer.refusal(context, Operation.DESCRIBE, Resource.CLUSTER):
            return wire.DescribeLogDirsResponse(error_code=code, results=[])
        asked = {(t.topic, index) for t in request.topics or () for index in t.partitions}
        only = None if request.topics is None else asked
        return wire.DescribeLogDirsResponse(
            results=[_directory(report) for report in self._logs.describe(only)]
        )

    def move(
        self, context: RequestContext, request: wire.AlterReplicaLogDirsRequest
    ) -> wire.AlterReplicaLogDirsResponse:
        results = by_topic(
            (topic.name, self._move(context, TopicPartition(topic.name, index), target.path))
            for target in request.dirs
            for topic in target.topics
            for index in topic.partitions
        )
        return wire.AlterReplicaLogDirsResponse(
            results=[
                wire.AlterReplicaLogDirTopicResult(topic_name=name, partitions=items)
                for name, items in results
            ]
        )

    def _move(
        self, context: RequestContext, name: TopicPartition, path: str
    ) -> wire.AlterReplicaLogDirPartitionResult:
        result = wire.AlterReplicaLogDirPartitionResult(partition_index=name.partition)
        try:
            self._authorizer.require(context, Operation.ALTER, Resource.CLUSTER)
            self._check_exists(name, path)
            self._logs.move(name, path)
        except KafkaError as error:
            result.error_code = error.code
        return result

    def _check_exists(self, name: TopicPartition, path: str) -> None:
        """It need not be here yet: a reassignment names the directory ahead of the replica."""
        try:
            self._replicas.replica(*name)
        except KafkaError as error:
            # A wrong directory takes the blame first, as in Kafka.
            if error.code == Code.UNKNOWN_TOPIC_OR_PARTITION and normpath(path) in self._paths:
                raise


async def _trim(partition: Partition, offset: int) -> None:
    log = partition.log
    if partition.name.topic in INTERNAL_TOPICS:
        raise KafkaError(Code.INVALID_TOPIC_EXCEPTION)
    if not log.config.deletes:
        raise KafkaError(Code.POLICY_VIOLATION)
    if offset == _HIGH_WATERMARK:
        offset = log.offsets.high_watermark
    if not 0 <= offset <= log.offsets.high_watermark:
        raise KafkaError(Code.OFFSET_OUT_OF_RANGE)
    log.advance_log_start_offset(offset)
    await log.save_start_offset()


def _everywhere(
    partition: Partition, result: wire.DeleteRecordsPartitionResult, timeout_ms: int
) -> DelayedResponse[int]:
    delayed: DelayedResponse[int] = DelayedResponse()
    start_offset = partition.log.offsets.log_start_offset

    def reached(code: int) -> None:
        result.error_code = code
        result.low_watermark = -1 if code else start_offset
        delayed.resolve(code)

    partition.when_low_watermark_reaches(start_offset, reached, timeout_ms)
    return delayed


def _directory(report: DirectoryReport) -> wire.DescribeLogDirsResult:
    stored = by_topic(
        (
            replica.partition.topic,
            wire.DescribeLogDirsPartition(
                partition_index=replica.partition.partition,
                partition_size=replica.size_bytes,
                offset_lag=replica.offset_lag,
                is_future_key=replica.is_future,
            ),
        )
        for replica in report.replicas
    )
    return wire.DescribeLogDirsResult(
        error_code=report.error_code,
        log_dir=report.path,
        topics=[wire.DescribeLogDirsTopic(name=name, partitions=items) for name, items in stored],
        total_bytes=report.total_bytes,
        usable_bytes=report.usable_bytes,
    )
