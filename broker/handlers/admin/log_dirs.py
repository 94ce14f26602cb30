"""DescribeLogDirs and AlterReplicaLogDirs (KIP-113): which log directory holds which replica.

Each broker answers for its own directories.
"""

from posixpath import normpath

from broker.handlers.slices import grouped, listed, mapped
from broker.network.request_context import RequestContext
from broker.replication.replica_manager import ReplicaManager
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from host.time_slice import LOOP_CLOCK, finish_steps, sliced
from protocol.errors import Code, KafkaError
from protocol.messages.admin import log_admin as wire
from protocol.names import TopicPartition
from storage.log_manager import DirectoryReport, LogManager


class LogDirsHandler:
    def __init__(self, replicas: ReplicaManager, logs: LogManager, authorizer: Authorizer) -> None:
        self._authorizer = authorizer
        self._replicas = replicas
        self._logs = logs
        self._paths = [report.path for report in logs.describe(())]

    async def describe(
        self, context: RequestContext, request: wire.DescribeLogDirsRequest
    ) -> wire.DescribeLogDirsResponse:
        """Handle DescribeLogDirs: list each directory's replicas and its free space."""
        if code := self._authorizer.refusal(context, Operation.DESCRIBE, Resource.CLUSTER):
            return wire.DescribeLogDirsResponse(error_code=code, results=[])
        asked = await mapped(
            ((t.topic, n), None) for t in request.topics or () for n in t.partitions
        )
        only = None if request.topics is None else asked
        reports = await finish_steps(LOOP_CLOCK, self._logs.describe_in_steps(only))
        return wire.DescribeLogDirsResponse(results=[await _directory(r) for r in reports])

    async def alter(
        self, context: RequestContext, request: wire.AlterReplicaLogDirsRequest
    ) -> wire.AlterReplicaLogDirsResponse:
        """Handle AlterReplicaLogDirs: begin to move replicas between directories."""
        results = await grouped(
            (topic.name, self._move(context, TopicPartition(topic.name, index), target.path))
            for target in request.dirs
            for topic in target.topics
            for index in topic.partitions
        )
        return wire.AlterReplicaLogDirsResponse(
            results=[
                wire.AlterReplicaLogDirTopicResult(topic_name=name, partitions=items)
                async for name, items in sliced(results.items())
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
        """Raise KafkaError if the cluster has no such partition.

        The replica need not be on this broker yet, since a reassignment names the directory in
        advance.
        """
        try:
            self._replicas.replica(*name)
        except KafkaError as error:
            # If the directory is unknown too, that is the error to report, as in Kafka.
            if error.code == Code.UNKNOWN_TOPIC_OR_PARTITION and normpath(path) in self._paths:
                raise


async def _directory(report: DirectoryReport) -> wire.DescribeLogDirsResult:
    stored = await grouped(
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
        topics=await listed(
            wire.DescribeLogDirsTopic(name=n, partitions=p) for n, p in stored.items()
        ),
        total_bytes=report.total_bytes,
        usable_bytes=report.usable_bytes,
    )
