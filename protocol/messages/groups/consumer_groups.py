"""ConsumerGroupHeartbeat and ConsumerGroupDescribe: the consumer group protocol (KIP-848).

In a heartbeat, null means "as before". Version 1 is Kafka 4's: the client makes up its member id
and may subscribe by pattern, and a described member shows which protocol it speaks.
"""

from collections.abc import Sequence
from typing import Annotated

from protocol.messages.metadata import NO_OPERATIONS
from protocol.wire import Int8, Int16, Int32, Message, Request, Uuid, since

# The member epochs that have a meaning of their own.
JOIN = 0
LEAVE = -1
LEAVE_FOR_NOW = -2  # a static member leaves with this, and its partitions are kept for it


class TopicPartitions(Message):
    topic_id: Uuid
    partitions: Sequence[Int32]


class HeartbeatAssignment(Message):
    topic_partitions: Sequence[TopicPartitions]


class ConsumerGroupHeartbeatResponse(Message):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    error_message: str | None = None
    member_id: str | None = None
    member_epoch: Int32 = 0
    heartbeat_interval_ms: Int32 = 0
    assignment: HeartbeatAssignment | None = None


class ConsumerGroupHeartbeatRequest(Request[ConsumerGroupHeartbeatResponse]):
    group_id: str
    member_id: str
    member_epoch: Int32
    instance_id: str | None = None
    rack_id: str | None = None
    rebalance_timeout_ms: Int32 = -1
    subscribed_topic_names: Sequence[str] | None = None
    subscribed_topic_regex: Annotated[str | None, since(1)] = None
    server_assignor: str | None = None
    topic_partitions: Sequence[TopicPartitions] | None = None  # those that the member owns


class DescribedTopicPartitions(Message):
    topic_id: Uuid
    topic_name: str
    partitions: Sequence[Int32]


class DescribedAssignment(Message):
    topic_partitions: Sequence[DescribedTopicPartitions]


class DescribedConsumer(Message):
    member_id: str
    instance_id: str | None = None
    rack_id: str | None = None
    member_epoch: Int32
    client_id: str
    client_host: str
    subscribed_topic_names: Sequence[str]
    subscribed_topic_regex: str | None = None
    assignment: DescribedAssignment
    target_assignment: DescribedAssignment
    member_type: Annotated[Int8, since(1)] = -1  # 0 for the classic protocol, 1 for this one


class DescribedConsumerGroup(Message):
    error_code: Int16 = 0
    error_message: str | None = None
    group_id: str
    group_state: str = ""
    group_epoch: Int32 = 0
    assignment_epoch: Int32 = 0
    assignor_name: str = ""
    members: Sequence[DescribedConsumer] = ()
    authorized_operations: Int32 = NO_OPERATIONS


class ConsumerGroupDescribeResponse(Message):
    throttle_time_ms: Int32 = 0
    groups: Sequence[DescribedConsumerGroup]


class ConsumerGroupDescribeRequest(Request[ConsumerGroupDescribeResponse]):
    group_ids: Sequence[str]
    include_authorized_operations: bool = False
