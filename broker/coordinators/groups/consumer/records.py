"""A consumer group's records in `__consumer_offsets`, in Kafka 4's formats.

A key opens with its kind, and names the group and perhaps a member or a pattern. A value opens
with its version, 0, and is flexible.
"""

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from typing import Annotated, NamedTuple

from broker.coordinators.groups.consumer.assignors import Partition
from protocol.codec import decode, encode
from protocol.errors import WireError
from protocol.messages.groups.consumer_groups import TopicPartitions
from protocol.messages.groups.group_membership import JoinGroupRequestProtocol
from protocol.names import by_topic
from protocol.wire import Int8, Int32, Int64, Message, Uuid, message, since, tag


class Kind(IntEnum):
    EPOCH = 3
    TERMS = 5
    TARGET_EPOCH = 6
    TARGET = 7
    HOLDING = 8
    MATCHES = 16


@message
class EpochValue(Message):
    epoch: Int32
    topics_hash: Annotated[Int64, tag(0)] = 0  # of the topics as they were last assigned


@message
class ClassicTerms(Message):
    is_present: bool = True
    session_timeout_ms: Int32
    protocols: Sequence[JoinGroupRequestProtocol]


@message
class Terms(Message):
    """What a member has said of itself."""

    instance_id: str | None = None
    rack_id: str | None = None
    client_id: str = ""
    client_host: str = ""
    topics: Sequence[str] = ()
    pattern: str | None = ""
    rebalance_timeout_ms: Int32 = -1
    assignor: str | None = None
    classic: Annotated[ClassicTerms | None, tag(0)] = None


@message
class TargetEpochValue(Message):
    epoch: Int32


@message
class TargetValue(Message):
    topics: Sequence[TopicPartitions]


@message
class HeldPartitions(Message):
    topic_id: Uuid
    partitions: Sequence[Int32]
    epochs: Annotated[Sequence[Int32] | None, tag(0)] = None  # in which each was assigned


@message
class HoldingValue(Message):
    epoch: Int32
    previous_epoch: Int32
    state: Int8
    assigned: Sequence[HeldPartitions]
    revoking: Sequence[HeldPartitions]


@message
class MatchesValue(Message):
    topics: Sequence[str]
    version: Int64 = 0  # an offset in Kafka's metadata log
    timestamp: Int64


@message
class _Key(Message):
    """Version 1 is for the kinds that name a member or a pattern."""

    group_id: str
    name: Annotated[str, since(1)] = ""


class Entry(NamedTuple):
    kind: Kind
    group_id: str
    name: str
    value: Message | None


_VALUES: Mapping[int, type[Message]] = {
    Kind.EPOCH: EpochValue,
    Kind.TERMS: Terms,
    Kind.TARGET_EPOCH: TargetEpochValue,
    Kind.TARGET: TargetValue,
    Kind.HOLDING: HoldingValue,
    Kind.MATCHES: MatchesValue,
}
_VERSION = bytes(2)

# Kafka takes a missing `Terms.classic` for an empty one, so it spells null out: one tagged field,
# number 0, of one byte, which is 0.
_NO_TAGS, _NULL_TAG = b"\0", b"\1\0\1\0"


def write(entry: Entry) -> tuple[bytes, bytes | None]:
    kind, group_id, name, value = entry
    key = kind.to_bytes(2) + encode(_Key(group_id=group_id, name=name), _key_version(kind))
    return key, None if value is None else _VERSION + _to_kafka(value)


def read(key: bytes, value: bytes | None) -> Entry | None:
    """None for the records of other kinds of group. Raises WireError."""
    kind = int.from_bytes(key[:2])
    if kind not in _VALUES:
        return None
    names = decode(_Key, _key_version(kind), key[2:])
    if value is not None and value[:2] != _VERSION:
        raise WireError(f"{_VALUES[kind].__name__} has an unknown version")
    content = None if value is None else _from_kafka(_VALUES[kind], value[2:])
    return Entry(Kind(kind), names.group_id, names.name, content)


def nest(partitions: Iterable[Partition]) -> list[TopicPartitions]:
    return [TopicPartitions(topic_id=t, partitions=p) for t, p in by_topic(sorted(partitions))]


def flatten(topics: Iterable[TopicPartitions]) -> dict[Partition, None]:
    return {(topic.topic_id, index): None for topic in topics for index in topic.partitions}


def nest_held(epochs: Mapping[Partition, int]) -> list[HeldPartitions]:
    return [
        HeldPartitions(topic_id=t, partitions=p, epochs=[epochs[t, index] for index in p])
        for t, p in by_topic(sorted(epochs))
    ]


def flatten_held(topics: Iterable[HeldPartitions], member_epoch: int) -> dict[Partition, int]:
    held = {}
    for topic in topics:
        epochs = dict(zip(topic.partitions, topic.epochs or (), strict=False))
        for index in topic.partitions:
            held[topic.topic_id, index] = epochs.get(index, max(member_epoch, 0))
    return held


def _to_kafka(value: Message) -> bytes:
    data = encode(value, 0, flexible=True)
    if isinstance(value, Terms) and not value.classic:
        return data.removesuffix(_NO_TAGS) + _NULL_TAG
    return data


def _from_kafka(cls: type[Message], data: bytes) -> Message:
    if cls is Terms and data.endswith(_NULL_TAG):
        data = data.removesuffix(_NULL_TAG) + _NO_TAGS
    return decode(cls, 0, data, flexible=True)


def _key_version(kind: int) -> int:
    return int(kind not in (Kind.EPOCH, Kind.TARGET_EPOCH))
