"""DeleteRecords, AlterReplicaLogDirs and DescribeLogDirs: logs, and where they lie.

In DeleteRecords, offset -1 means the high watermark. In DescribeLogDirs null topics mean all of
them, and version 4 adds the size of each directory's volume.
"""

from collections.abc import Sequence
from typing import Annotated

from protocol.wire import (
    Int16,
    Int32,
    Int64,
    Message,
    Request,
    message,
    since,
)


@message
class DeleteRecordsPartitionResult(Message):
    partition_index: Int32
    low_watermark: Int64
    error_code: Int16 = 0


@message
class DeleteRecordsTopicResult(Message):
    name: str
    partitions: Sequence[DeleteRecordsPartitionResult]


@message
class DeleteRecordsResponse(Message):
    throttle_time_ms: Int32 = 0
    topics: Sequence[DeleteRecordsTopicResult]


@message
class DeleteRecordsPartition(Message):
    partition_index: Int32
    offset: Int64


@message
class DeleteRecordsTopic(Message):
    name: str
    partitions: Sequence[DeleteRecordsPartition]


@message
class DeleteRecordsRequest(Request[DeleteRecordsResponse]):
    topics: Sequence[DeleteRecordsTopic]
    timeout_ms: Int32


@message
class AlterReplicaLogDirPartitionResult(Message):
    partition_index: Int32
    error_code: Int16 = 0


@message
class AlterReplicaLogDirTopicResult(Message):
    topic_name: str
    partitions: Sequence[AlterReplicaLogDirPartitionResult]


@message
class AlterReplicaLogDirsResponse(Message):
    throttle_time_ms: Int32 = 0
    results: Sequence[AlterReplicaLogDirTopicResult]


@message
class AlterReplicaLogDirTopic(Message):
    name: str
    partitions: Sequence[Int32]


@message
class AlterReplicaLogDir(Message):
    path: str
    topics: Sequence[AlterReplicaLogDirTopic]


@message
class AlterReplicaLogDirsRequest(Request[AlterReplicaLogDirsResponse]):
    dirs: Sequence[AlterReplicaLogDir]


@message
class DescribeLogDirsPartition(Message):
    partition_index: Int32
    partition_size: Int64
    offset_lag: Int64
    is_future_key: bool


@message
class DescribeLogDirsTopic(Message):
    name: str
    partitions: Sequence[DescribeLogDirsPartition]


@message
class DescribeLogDirsResult(Message):
    error_code: Int16 = 0
    log_dir: str
    topics: Sequence[DescribeLogDirsTopic]
    total_bytes: Annotated[Int64, since(4)] = -1
    usable_bytes: Annotated[Int64, since(4)] = -1


@message
class DescribeLogDirsResponse(Message):
    throttle_time_ms: Int32 = 0
    error_code: Annotated[Int16, since(3)] = 0
    results: Sequence[DescribeLogDirsResult]


@message
class DescribableLogDirTopic(Message):
    topic: str
    partitions: Sequence[Int32]


@message
class DescribeLogDirsRequest(Request[DescribeLogDirsResponse]):
    topics: Sequence[DescribableLogDirTopic] | None = None
