"""The records of `__transaction_state`, in Kafka's format. Each holds all of one id's state.

Kafka keeps in memory alone which epoch a producer had before it raised its own, so a retry that
meets a new coordinator is fenced. Here that travels in a record header, which Kafka ignores.
"""

from collections.abc import Sequence
from enum import IntEnum
from struct import Struct
from typing import NamedTuple

from protocol.codec import decode, encode
from protocol.errors import WireError
from protocol.names import TopicPartition, by_topic
from protocol.records.record import BatchRecord
from protocol.wire import Int8, Int16, Int32, Int64, Message, message

_VERSION_0 = b"\0\0"
_FLEXIBLE_VALUE = 1
_RAISED_FROM = b"raised-from"
_IDENTITY = Struct(">qh")


class TransactionState(IntEnum):
    EMPTY = 0
    ONGOING = 1
    PREPARE_COMMIT = 2
    PREPARE_ABORT = 3
    COMPLETE_COMMIT = 4
    COMPLETE_ABORT = 5

    @property
    def label(self) -> str:
        """Its name on the wire."""
        return self.name.title().replace("_", "")


class ProducerIdAndEpoch(NamedTuple):
    id: int
    epoch: int


class TxnStatus(NamedTuple):
    producer: ProducerIdAndEpoch
    timeout_ms: int
    state: TransactionState
    partitions: tuple[TopicPartition, ...] = ()
    updated_ms: int = -1
    started_ms: int = -1
    raised_from: ProducerIdAndEpoch | None = None  # who may still be retrying the InitProducerId


@message
class _TransactionLogKey(Message):
    transactional_id: str


@message
class _TransactionLogTopic(Message):
    name: str
    partitions: Sequence[Int32]


@message
class _TransactionLogValue(Message):
    producer_id: Int64
    producer_epoch: Int16
    timeout_ms: Int32
    state: Int8
    topics: Sequence[_TransactionLogTopic] | None
    updated_ms: Int64
    started_ms: Int64


def write_key(transactional_id: str) -> bytes:
    return _VERSION_0 + encode(_TransactionLogKey(transactional_id=transactional_id), 0)


def write_value(status: TxnStatus) -> bytes:
    topics = [
        _TransactionLogTopic(name=name, partitions=held)
        for name, held in by_topic(status.partitions)
    ]
    value = _TransactionLogValue(
        producer_id=status.producer.id,
        producer_epoch=status.producer.epoch,
        timeout_ms=status.timeout_ms,
        state=status.state,
        topics=None if status.state is TransactionState.EMPTY else topics,
        updated_ms=status.updated_ms,
        started_ms=status.started_ms,
    )
    return _VERSION_0 + encode(value, 0)


def write_headers(status: TxnStatus) -> Sequence[tuple[bytes, bytes]]:
    return [(_RAISED_FROM, _IDENTITY.pack(*status.raised_from))] if status.raised_from else ()


def read(record: BatchRecord) -> tuple[str, TxnStatus | None]:
    """A transactional id and its status, which is None once it has expired. Raises WireError."""
    if not record.key or record.key[:2] != _VERSION_0:
        raise WireError("the key has no known version")
    transactional_id = decode(_TransactionLogKey, 0, record.key[2:]).transactional_id
    if record.value is None:
        return transactional_id, None
    version = int.from_bytes(record.value[:2])
    if version > _FLEXIBLE_VALUE:
        raise WireError(f"the value has the unknown version {version}")
    value = decode(
        _TransactionLogValue, version, record.value[2:], flexible=version == _FLEXIBLE_VALUE
    )
    if not TransactionState.EMPTY <= value.state <= TransactionState.COMPLETE_ABORT:
        raise WireError(f"the value has the unknown state {value.state}")
    raised_from = None
    for name, content in record.headers:
        if name == _RAISED_FROM and content and len(content) == _IDENTITY.size:
            raised_from = ProducerIdAndEpoch(*_IDENTITY.unpack(content))
    return transactional_id, TxnStatus(
        ProducerIdAndEpoch(value.producer_id, value.producer_epoch),
        value.timeout_ms,
        TransactionState(value.state),
        tuple(TopicPartition(t.name, index) for t in value.topics or () for index in t.partitions),
        value.updated_ms,
        value.started_ms,
        raised_from,
    )
