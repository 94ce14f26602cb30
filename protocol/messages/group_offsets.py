"""OffsetCommit, TxnOffsetCommit, OffsetFetch and OffsetDelete: a group's committed offsets.

Version 0 of OffsetCommit and OffsetFetch means offsets in ZooKeeper. OffsetCommit 1 lets the
client date a commit, and 2 to 4 let it choose the retention. From OffsetFetch 2 null topics mean
all of them, and from 8 a request lists several groups.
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
    nullable_since,
    since,
    until,
)


@message
class PartitionResult(Message):
    partition_index: Int32
    error_code: Int16 = 0


@message
class TopicResult(Message):
    name: str
    partitions: Sequence[PartitionResult]


@message
class OffsetCommitResponse(Message):
    throttle_time_ms: Annotated[Int32, since(3)] = 0
    topics: Sequence[TopicResult]


@message
class CommitPartition(Message):
    partition_index: Int32
    committed_offset: Int64
    committed_leader_epoch: Annotated[Int32, since(6)] = -1
    commit_timestamp: Annotated[Int64, since(1), until(1)] = -1
    committed_metadata: str | None = None


@message
class CommitTopic(Message):
    name: str
    partitions: Sequence[CommitPartition]


@message
class OffsetCommitRequest(Request[OffsetCommitResponse]):
    group_id: str
    generation_id_or_member_epoch: Annotated[Int32, since(1)] = -1
    member_id: Annotated[str, since(1)] = ""
    group_instance_id: Annotated[str | None, since(7)] = None
    retention_time_ms: Annotated[Int64, since(2), until(4)] = -1
    topics: Sequence[CommitTopic]


@message
class TxnOffsetCommitResponse(Message):
    throttle_time_ms: Int32 = 0
    topics: Sequence[TopicResult]


@message
class TxnCommitPartition(Message):
    partition_index: Int32
    committed_offset: Int64
    committed_leader_epoch: Annotated[Int32, since(2)] = -1
    committed_metadata: str | None = None


@message
class TxnCommitTopic(Message):
    name: str
    partitions: Sequence[TxnCommitPartition]


@message
class TxnOffsetCommitRequest(Request[TxnOffsetCommitResponse]):
    transactional_id: str
    group_id: str
    producer_id: Int64
    producer_epoch: Int16
    generation_id: Annotated[Int32, since(3)] = -1
    member_id: Annotated[str, since(3)] = ""
    group_instance_id: Annotated[str | None, since(3)] = None
    topics: Sequence[TxnCommitTopic]


@message
class CommittedPartition(Message):
    partition_index: Int32
    committed_offset: Int64
    committed_leader_epoch: Annotated[Int32, since(5)] = -1
    metadata: str | None = None
    error_code: Int16 = 0


@message
class CommittedTopic(Message):
    name: str
    partitions: Sequence[CommittedPartition]


@message
class CommittedGroup(Message):
    group_id: str
    topics: Sequence[CommittedTopic]
    error_code: Int16 = 0


@message
class OffsetFetchResponse(Message):
    throttle_time_ms: Annotated[Int32, since(3)] = 0
    topics: Annotated[Sequence[CommittedTopic], until(7)] = ()
    error_code: Annotated[Int16, since(2), until(7)] = 0
    groups: Annotated[Sequence[CommittedGroup], since(8)] = ()


@message
class WantedTopic(Message):
    name: str
    partition_indexes: Sequence[Int32]


@message
class WantedGroup(Message):
    group_id: str
    member_id: Annotated[str | None, since(9)] = None
    member_epoch: Annotated[Int32, since(9)] = -1
    topics: Sequence[WantedTopic] | None = None


@message
class OffsetFetchRequest(Request[OffsetFetchResponse]):
    group_id: Annotated[str, until(7)] = ""
    topics: Annotated[Sequence[WantedTopic] | None, until(7), nullable_since(2)] = ()
    groups: Annotated[Sequence[WantedGroup], since(8)] = ()
    require_stable: Annotated[bool, since(7)] = False


@message
class OffsetDeleteResponse(Message):
    error_code: Int16 = 0
    throttle_time_ms: Int32 = 0
    topics: Sequence[TopicResult]


@message
class DeletePartition(Message):
    partition_index: Int32


@message
class DeleteTopic(Message):
    name: str
    partitions: Sequence[DeletePartition]


@message
class OffsetDeleteRequest(Request[OffsetDeleteResponse]):
    group_id: str
    topics: Sequence[DeleteTopic]
