"""CreateTopics, DeleteTopics and CreatePartitions.

From CreateTopics 4, a partition count or replication factor of -1 means the broker's default,
and from 5 the response describes the new topic. DeleteTopics 6 replaces `topic_names` with
`topics`, each given by name or by id.
"""

from collections.abc import Sequence
from typing import Annotated

from protocol.wire import (
    FEW,
    MANY,
    NO_UUID,
    Int8,
    Int16,
    Int32,
    Message,
    Request,
    Uuid,
    at_most,
    nullable_since,
    since,
    tag,
    until,
)


class CreatableTopicConfigs(Message):
    name: str
    value: str | None = None
    read_only: bool
    config_source: Int8 = -1
    is_sensitive: bool


class CreatableTopicResult(Message):
    name: str
    topic_id: Annotated[Uuid, since(7)] = NO_UUID
    error_code: Int16 = 0
    error_message: Annotated[str | None, since(1)] = None
    topic_config_error_code: Annotated[Int16, tag(0)] = 0
    num_partitions: Annotated[Int32, since(5)] = -1
    replication_factor: Annotated[Int16, since(5)] = -1
    configs: Annotated[Sequence[CreatableTopicConfigs] | None, since(5)] = ()


class CreateTopicsResponse(Message):
    throttle_time_ms: Annotated[Int32, since(2)] = 0
    topics: Sequence[CreatableTopicResult]


class CreatableReplicaAssignment(Message):
    partition_index: Int32
    broker_ids: Annotated[Sequence[Int32], at_most(FEW)]


class CreatableTopicConfig(Message):
    name: str
    value: str | None = None


class CreatableTopic(Message):
    name: str
    num_partitions: Int32
    replication_factor: Int16
    assignments: Sequence[CreatableReplicaAssignment] = ()
    configs: Annotated[Sequence[CreatableTopicConfig], at_most(FEW)] = ()


class CreateTopicsRequest(Request[CreateTopicsResponse]):
    topics: Annotated[Sequence[CreatableTopic], at_most(MANY)]
    timeout_ms: Int32 = 60_000
    validate_only: Annotated[bool, since(1)] = False


class DeletableTopicResult(Message):
    name: Annotated[str | None, nullable_since(6)] = None
    topic_id: Annotated[Uuid, since(6)] = NO_UUID
    error_code: Int16 = 0
    error_message: Annotated[str | None, since(5)] = None


class DeleteTopicsResponse(Message):
    throttle_time_ms: Annotated[Int32, since(1)] = 0
    responses: Sequence[DeletableTopicResult]


class DeleteTopicState(Message):
    name: str | None = None
    topic_id: Uuid = NO_UUID


class DeleteTopicsRequest(Request[DeleteTopicsResponse]):
    topics: Annotated[Sequence[DeleteTopicState], since(6)] = ()
    topic_names: Annotated[Sequence[str], until(5)] = ()
    timeout_ms: Int32


class CreatePartitionsTopicResult(Message):
    name: str
    error_code: Int16 = 0
    error_message: str | None = None


class CreatePartitionsResponse(Message):
    throttle_time_ms: Int32 = 0
    results: Sequence[CreatePartitionsTopicResult]


class CreatePartitionsAssignment(Message):
    broker_ids: Annotated[Sequence[Int32], at_most(FEW)]


class CreatePartitionsTopic(Message):
    name: str
    count: Int32
    assignments: Sequence[CreatePartitionsAssignment] | None = None


class CreatePartitionsRequest(Request[CreatePartitionsResponse]):
    topics: Annotated[Sequence[CreatePartitionsTopic], at_most(MANY)]
    timeout_ms: Int32
    validate_only: bool
