"""InitProducerId and AllocateProducerIds: an id for a producer, and a block of ids for a broker.

From InitProducerId 3 a producer may present its id and epoch, to have the epoch raised. From 4
it understands PRODUCER_FENCED. AllocateProducerIds passes between brokers, and has one version.
"""

from typing import Annotated

from protocol.wire import Int16, Int32, Int64, Message, Request, since


class InitProducerIdResponse(Message):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    producer_id: Int64 = -1
    producer_epoch: Int16


class InitProducerIdRequest(Request[InitProducerIdResponse]):
    transactional_id: str | None = None
    transaction_timeout_ms: Int32
    producer_id: Annotated[Int64, since(3)] = -1
    producer_epoch: Annotated[Int16, since(3)] = -1


class AllocateProducerIdsResponse(Message):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    producer_id_start: Int64
    producer_id_len: Int32


class AllocateProducerIdsRequest(Request[AllocateProducerIdsResponse]):
    broker_id: Int32
    broker_epoch: Int64 = -1
