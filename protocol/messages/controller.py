"""ControlledShutdown and AlterPartition: what a broker asks of the controller.

Only brokers exchange these, so only the newest version of each (3) is declared.
"""

from collections.abc import Sequence

from protocol.wire import (
    Int8,
    Int16,
    Int32,
    Int64,
    Message,
    Request,
    Uuid,
    message,
)


@message
class RemainingPartition(Message):
    topic_name: str
    partition_index: Int32


@message
class ControlledShutdownResponse(Message):
    error_code: Int16 = 0
    remaining_partitions: Sequence[RemainingPartition]


@message
class ControlledShutdownRequest(Request[ControlledShutdownResponse]):
    broker_id: Int32
    broker_epoch: Int64 = -1


@message
class IsrResult(Message):
    partition_index: Int32
    error_code: Int16 = 0
    leader_id: Int32
    leader_epoch: Int32
    isr: Sequence[Int32]
    leader_recovery_state: Int8 = 0
    partition_epoch: Int32


@message
class IsrTopicResult(Message):
    topic_id: Uuid
    partitions: Sequence[IsrResult]


@message
class AlterPartitionResponse(Message):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    topics: Sequence[IsrTopicResult]


@message
class IsrMember(Message):
    broker_id: Int32
    broker_epoch: Int64 = -1


@message
class IsrChange(Message):
    partition_index: Int32
    leader_epoch: Int32
    new_isr_with_epochs: Sequence[IsrMember]
    leader_recovery_state: Int8 = 0
    partition_epoch: Int32


@message
class IsrTopic(Message):
    topic_id: Uuid
    partitions: Sequence[IsrChange]


@message
class AlterPartitionRequest(Request[AlterPartitionResponse]):
    broker_id: Int32
    broker_epoch: Int64 = -1
    topics: Sequence[IsrTopic]
