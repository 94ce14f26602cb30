"""ControlledShutdown and AlterPartition: what a broker asks of the controller.

Only brokers exchange these, so only the newest version of each (3) is declared.
"""

from collections.abc import Sequence

from protocol.wire import Int8, Int16, Int32, Int64, Message, Request, Uuid


class RemainingPartition(Message):
    topic_name: str
    partition_index: Int32


class ControlledShutdownResponse(Message):
    error_code: Int16 = 0
    remaining_partitions: Sequence[RemainingPartition]


class ControlledShutdownRequest(Request[ControlledShutdownResponse]):
    broker_id: Int32
    broker_epoch: Int64 = -1


class AlterPartitionResult(Message):
    partition_index: Int32
    error_code: Int16 = 0
    leader_id: Int32
    leader_epoch: Int32
    isr: Sequence[Int32]
    leader_recovery_state: Int8 = 0
    partition_epoch: Int32


class AlterPartitionTopicResult(Message):
    topic_id: Uuid
    partitions: Sequence[AlterPartitionResult]


class AlterPartitionResponse(Message):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    topics: Sequence[AlterPartitionTopicResult]


class BrokerState(Message):
    broker_id: Int32
    broker_epoch: Int64 = -1


class AlterPartitionData(Message):
    partition_index: Int32
    leader_epoch: Int32
    new_isr_with_epochs: Sequence[BrokerState]
    leader_recovery_state: Int8 = 0
    partition_epoch: Int32


class AlterPartitionTopicData(Message):
    topic_id: Uuid
    partitions: Sequence[AlterPartitionData]


class AlterPartitionRequest(Request[AlterPartitionResponse]):
    broker_id: Int32
    broker_epoch: Int64 = -1
    topics: Sequence[AlterPartitionTopicData]
