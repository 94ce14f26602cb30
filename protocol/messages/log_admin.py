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
class TrimmedPartition(Message):
    partition_index: Int32
    low_watermark: Int64
    error_code: Int16 = 0


@message
class TrimmedTopic(Message):
    name: str
    partitions: Sequence[TrimmedPartition]


@message
class DeleteRecordsResponse(Message):
    throttle_time_ms: Int32 = 0
    topics: Sequence[TrimmedTopic]


@message
class TrimPartition(Message):
    partition_index: Int32
    offset: Int64


@message
class TrimTopic(Message):
    name: str
    partitions: Sequence[TrimPartition]


@message
class DeleteRecordsRequest(Request[DeleteRecordsResponse]):
    topics: Sequence[TrimTopic]
    timeout_ms: Int32


@message
class MovedPartition(Message):
    partition_index: Int32
    error_code: Int16 = 0


@message
class MovedTopic(Message):
    topic_name: str
    partitions: Sequence[MovedPartition]


@message
class AlterReplicaLogDirsResponse(Message):
    throttle_time_ms: Int32 = 0
    results: Sequence[MovedTopic]


@message
class MoveTopic(Message):
    name: str
    partitions: Sequence[Int32]


@message
class MoveTarget(Message):
    path: str
    topics: Sequence[MoveTopic]


@message
class AlterReplicaLogDirsRequest(Request[AlterReplicaLogDirsResponse]):
    dirs: Sequence[MoveTarget]


@message
class StoredPartition(Message):
    partition_index: Int32
    partition_size: Int64
    offset_lag: Int64
    is_future_key: bool


@message
class StoredTopic(Message):
    name: str
    partitions: Sequence[StoredPartition]


@message
class DescribedLogDir(Message):
    error_code: Int16 = 0
    log_dir: str
    topics: Sequence[StoredTopic]
    total_bytes: Annotated[Int64, since(4)] = -1
    usable_bytes: Annotated[Int64, since(4)] = -1


@message
class DescribeLogDirsResponse(Message):
    throttle_time_ms: Int32 = 0
    error_code: Annotated[Int16, since(3)] = 0
    results: Sequence[DescribedLogDir]


@message
class WantedTopic(Message):
    topic: str
    partitions: Sequence[Int32]


@message
class DescribeLogDirsRequest(Request[DescribeLogDirsResponse]):
    topics: Sequence[WantedTopic] | None = None
