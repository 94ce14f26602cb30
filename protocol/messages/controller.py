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
class AlterPartitionResult(Message):
    partition_index: Int32
    error_code: Int16 = 0
    leader_id: Int32
    leader_epoch: Int32
    isr: Sequence[Int32]
    leader_recovery_state: Int8 = 0
    partition_epoch: Int32


@message
class AlterPartitionTopicResult(Message):
    topic_id: Uuid
    partitions: Sequence[AlterPartitionResult]


@message
class AlterPartitionResponse(Message):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    topics: Sequence[AlterPartitionTopicResult]


@message
class BrokerState(Message):
    broker_id: Int32
    broker_epoch: Int64 = -1


@message
class AlterPartitionData(Message):
    partition_index: Int32
    leader_epoch: Int32
    new_isr_with_epochs: Sequence[BrokerState]
    leader_recovery_state: Int8 = 0
    partition_epoch: Int32


@message
class AlterPartitionTopicData(Message):
    topic_id: Uuid
    partitions: Sequence[AlterPartitionData]


@message
class AlterPartitionRequest(Request[AlterPartitionResponse]):
    broker_id: Int32
    broker_epoch: Int64 = -1
    topics: Sequence[AlterPartitionTopicData]
