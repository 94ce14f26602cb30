"""AddPartitionsToTxn, AddOffsetsToTxn, EndTxn and WriteTxnMarkers: a transaction's course.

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
class AddedPartition(Message):
    partition_index: Int32
    partition_error_code: Int16


@message
class AddedTopic(Message):
    name: str
    results_by_partition: Sequence[AddedPartition]


@message
class AddedTransaction(Message):
    transactional_id: str
    topic_results: Sequence[AddedTopic]


@message
class AddPartitionsToTxnResponse(Message):
    throttle_time_ms: Int32 = 0
    error_code: Annotated[Int16, since(4)] = 0
    results_by_transaction: Annotated[Sequence[AddedTransaction], since(4)] = ()
    results_by_topic_v3_and_below: Annotated[Sequence[AddedTopic], until(3)] = ()


@message
class AddTopic(Message):
    name: str
    partitions: Sequence[Int32]


@message
class AddTransaction(Message):
    transactional_id: str
    producer_id: Int64
    producer_epoch: Int16
    verify_only: bool = False
    topics: Sequence[AddTopic]


@message
class AddPartitionsToTxnRequest(Request[AddPartitionsToTxnResponse]):
    transactions: Annotated[Sequence[AddTransaction], since(4)] = ()
    v3_and_below_transactional_id: Annotated[str, until(3)] = ""
    v3_and_below_producer_id: Annotated[Int64, until(3)] = 0
    v3_and_below_producer_epoch: Annotated[Int16, until(3)] = 0
    v3_and_below_topics: Annotated[Sequence[AddTopic], until(3)] = ()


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
class MarkedPartition(Message):
    partition_index: Int32
    error_code: Int16 = 0


@message
class MarkedTopic(Message):
    name: str
    partitions: Sequence[MarkedPartition]


@message
class MarkerResult(Message):
    producer_id: Int64
    topics: Sequence[MarkedTopic]


@message
class WriteTxnMarkersResponse(Message):
    markers: Sequence[MarkerResult]


@message
class MarkerTopic(Message):
    name: str
    partition_indexes: Sequence[Int32]


@message
class TxnMarker(Message):
    producer_id: Int64
    producer_epoch: Int16
    transaction_result: bool  # true for a commit
    topics: Sequence[MarkerTopic]
    coordinator_epoch: Int32


@message
class WriteTxnMarkersRequest(Request[WriteTxnMarkersResponse]):
    markers: Sequence[TxnMarker]
