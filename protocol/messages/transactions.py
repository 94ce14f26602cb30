"""AddPartitionsToTxn, AddOffsetsToTxn, EndTxn and WriteTxnMarkers: a transaction's steps.

Clients send AddPartitionsToTxn up to version 3. From 4 it passes between brokers, holds several
transactions, and may only verify them. From version 2 of the first three APIs a client
understands PRODUCER_FENCED.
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
    until,
)


@message
class AddPartitionsToTxnPartitionResult(Message):
    partition_index: Int32
    partition_error_code: Int16


@message
class AddPartitionsToTxnTopicResult(Message):
    name: str
    results_by_partition: Sequence[AddPartitionsToTxnPartitionResult]


@message
class AddPartitionsToTxnResult(Message):
    transactional_id: str
    topic_results: Sequence[AddPartitionsToTxnTopicResult]


@message
class AddPartitionsToTxnResponse(Message):
    throttle_time_ms: Int32 = 0
    error_code: Annotated[Int16, since(4)] = 0
    results_by_transaction: Annotated[Sequence[AddPartitionsToTxnResult], since(4)] = ()
    results_by_topic_v3_and_below: Annotated[Sequence[AddPartitionsToTxnTopicResult], until(3)] = ()


@message
class AddPartitionsToTxnTopic(Message):
    name: str
    partitions: Sequence[Int32]


@message
class AddPartitionsToTxnTransaction(Message):
    transactional_id: str
    producer_id: Int64
    producer_epoch: Int16
    verify_only: bool = False
    topics: Sequence[AddPartitionsToTxnTopic]


@message
class AddPartitionsToTxnRequest(Request[AddPartitionsToTxnResponse]):
    transactions: Annotated[Sequence[AddPartitionsToTxnTransaction], since(4)] = ()
    v3_and_below_transactional_id: Annotated[str, until(3)] = ""
    v3_and_below_producer_id: Annotated[Int64, until(3)] = 0
    v3_and_below_producer_epoch: Annotated[Int16, until(3)] = 0
    v3_and_below_topics: Annotated[Sequence[AddPartitionsToTxnTopic], until(3)] = ()


@message
class AddOffsetsToTxnResponse(Message):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0


@message
class AddOffsetsToTxnRequest(Request[AddOffsetsToTxnResponse]):
    transactional_id: str
    producer_id: Int64
    producer_epoch: Int16
    group_id: str


@message
class EndTxnResponse(Message):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0


@message
class EndTxnRequest(Request[EndTxnResponse]):
    transactional_id: str
    producer_id: Int64
    producer_epoch: Int16
    committed: bool


@message
class WritableTxnMarkerPartitionResult(Message):
    partition_index: Int32
    error_code: Int16 = 0


@message
class WritableTxnMarkerTopicResult(Message):
    name: str
    partitions: Sequence[WritableTxnMarkerPartitionResult]


@message
class WritableTxnMarkerResult(Message):
    producer_id: Int64
    topics: Sequence[WritableTxnMarkerTopicResult]


@message
class WriteTxnMarkersResponse(Message):
    markers: Sequence[WritableTxnMarkerResult]


@message
class WritableTxnMarkerTopic(Message):
    name: str
    partition_indexes: Sequence[Int32]


@message
class WritableTxnMarker(Message):
    producer_id: Int64
    producer_epoch: Int16
    transaction_result: bool  # true for a commit
    topics: Sequence[WritableTxnMarkerTopic]
    coordinator_epoch: Int32


@message
class WriteTxnMarkersRequest(Request[WriteTxnMarkersResponse]):
    markers: Sequence[WritableTxnMarker]
