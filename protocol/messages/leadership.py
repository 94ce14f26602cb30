"""ElectLeaders, AlterPartitionReassignments and ListPartitionReassignments.

ElectLeaders 0 elects preferred replicas only; from 1, election type 1 asks for an unclean one.
Null topics mean all of them, and null replicas cancel a reassignment.
"""

from collections.abc import Sequence
from typing import Annotated

from protocol.wire import (
    Int8,
    Int16,
    Int32,
    Message,
    Request,
    message,
    since,
)


@message
class ElectedPartition(Message):
    partition_id: Int32
    error_code: Int16 = 0
    error_message: str | None = None


@message
class ElectedTopic(Message):
    topic: str
    partition_result: Sequence[ElectedPartition]


@message
class ElectLeadersResponse(Message):
    throttle_time_ms: Int32 = 0
    error_code: Annotated[Int16, since(1)] = 0
    replica_election_results: Sequence[ElectedTopic]


@message
class ElectTopic(Message):
    topic: str
    partitions: Sequence[Int32]


@message
class ElectLeadersRequest(Request[ElectLeadersResponse]):
    election_type: Annotated[Int8, since(1)] = 0
    topic_partitions: Sequence[ElectTopic] | None = None
    timeout_ms: Int32 = 60_000


@message
class ReassignedPartition(Message):
    partition_index: Int32
    error_code: Int16 = 0
    error_message: str | None = None


@message
class ReassignedTopic(Message):
    name: str
    partitions: Sequence[ReassignedPartition]


@message
class AlterPartitionReassignmentsResponse(Message):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    error_message: str | None = None
    responses: Sequence[ReassignedTopic]


@message
class ReassignPartition(Message):
    partition_index: Int32
    replicas: Sequence[Int32] | None = None


@message
class ReassignTopic(Message):
    name: str
    partitions: Sequence[ReassignPartition]


@message
class AlterPartitionReassignmentsRequest(Request[AlterPartitionReassignmentsResponse]):
    timeout_ms: Int32 = 60_000
    topics: Sequence[ReassignTopic]


@message
class MovingPartition(Message):
    partition_index: Int32
    replicas: Sequence[Int32]
    adding_replicas: Sequence[Int32]
    removing_replicas: Sequence[Int32]


@message
class MovingTopic(Message):
    name: str
    partitions: Sequence[MovingPartition]


@message
class ListPartitionReassignmentsResponse(Message):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    error_message: str | None = None
    topics: Sequence[MovingTopic]


@message
class WantedTopic(Message):
    name: str
    partition_indexes: Sequence[Int32]


@message
class ListPartitionReassignmentsRequest(Request[ListPartitionReassignmentsResponse]):
    timeout_ms: Int32 = 60_000
    topics: Sequence[WantedTopic] | None = None
