"""A consumer group's records in `__consumer_offsets`, in the formats of Kafka 4.

A key opens with its type, and names the group and perhaps a member or a pattern. A value opens with
its version, which is 0, and has tagged fields.
"""

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from itertools import groupby
from operator import itemgetter
from struct import pack
from typing import Annotated, NamedTuple

from broker.coordinators.groups.consumer.assignors import TopicIdPartition
from protocol.codec import decode, encode
from protocol.errors import WireError
from protocol.messages.groups.consumer_groups import TopicPartitions
from protocol.messages.groups.group_membership import JoinGroupRequestProtocol
from protocol.names import by_topic
from protocol.varint import unsigned
from protocol.wire import Int8, Int32, Int64, Message, Uuid, since, tag


class KeyType(IntEnum):
    """The types of record, each beside Kafka's name for it."""

    GROUP_EPOCH = 3  # ConsumerGroupMetadata
    MEMBER_METADATA = 5  # ConsumerGroupMemberMetadata
    TARGET_EPOCH = 6  # ConsumerGroupTargetAssignmentMetadata
    TARGET_ASSIGNMENT = 7  # ConsumerGroupTargetAssignmentMember
    CURRENT_ASSIGNMENT = 8  # ConsumerGroupCurrentMemberAssignment
    REGULAR_EXPRESSION = 16  # ConsumerGroupRegularExpression


class GroupEpochValue(Message):
    epoch: Int32
    topics_hash: Annotated[Int64, tag(0)] = 0  # of the topics as they were last assigned


class ClassicMemberMetadata(Message):
    """What is stored in addition for a member that speaks the classic protocol."""

    is_present: bool = True
    session_timeout_ms: Int32
    protocols: Sequence[JoinGroupRequestProtocol]


class MemberSubscription(NamedTuple):
    topics: frozenset[str] = frozenset()
    pattern: str = ""


class MemberMetadata(Message):
    """What a member has said about itself, which includes its subscription."""

    instance_id: str | None = None
    rack_id: str | None = None
    client_id: str = ""
    client_host: str = ""
    topics: Sequence[str] = ()
    pattern: str | None = ""
    rebalance_timeout_ms: Int32 = -1
    assignor: str | None = None
    classic: Annotated[ClassicMemberMetadata | None, tag(0)] = None

    def subscription(self) -> MemberSubscription:
        return MemberSubscription(frozenset(self.topics), self.pattern or "")


class TargetEpochValue(Message):
    epoch: Int32


class TargetAssignmentValue(Message):
    topics: Sequence[TopicPartitions]


class PartitionsWithEpochs(Message):
    topic_id: Uuid
    partitions: Sequence[Int32]
    epochs: Annotated[Sequence[Int32] | None, tag(0)] = None  # in which each was assigned


class CurrentAssignmentValue(Message):
    epoch: Int32
    previous_epoch: Int32
    state: Int8
    assigned: Sequence[PartitionsWithEpochs]
    revoking: Sequence[PartitionsWithEpochs]


class FlatAssignmentValue(Message):
    """A `CurrentAssignmentValue` as a member keeps it, with each partition mapped to its epoch.

    It is written without being nested. For a member with 10,000 topics that takes a sixth off its
    step, and spares the garbage collector 30,000 objects.
    """

    epoch: Int32
    previous_epoch: Int32
    state: Int8
    assigned: Mapping[TopicIdPartition, int]
    revoking: Mapping[TopicIdPartition, int]


class RegularExpressionValue(Message):
    """The topics that a pattern matched when it was last tried."""

    topics: Sequence[str]
    version: Int64 = 0  # an offset in Kafka's metadata log
    timestamp: Int64


class _GroupKey(Message):
    """Kafka has a class for each type. Version 1 here stands for those that have a `name`."""

    group_id: str
    name: Annotated[str, since(1)] = ""


class GroupRecord(NamedTuple):
    kind: KeyType
    group_id: str
    name: str  # a member's id, a pattern, or "" for a record about the whole group
    value: Message | None  # None for a tombstone


class _EncodedValue(bytes):
    """A value as it has just been written, which its replay need not decode again."""

    message: Message


_VALUES: Mapping[int, type[Message]] = {
    KeyType.GROUP_EPOCH: GroupEpochValue,
    KeyType.MEMBER_METADATA: MemberMetadata,
    KeyType.TARGET_EPOCH: TargetEpochValue,
    KeyType.TARGET_ASSIGNMENT: TargetAssignmentValue,
    KeyType.CURRENT_ASSIGNMENT: CurrentAssignmentValue,
    KeyType.REGULAR_EXPRESSION: RegularExpressionValue,
}
_KEY_TYPES = {cls: KeyType(kind) for kind, cls in _VALUES.items()}
_KEY_TYPES[FlatAssignmentValue] = KeyType.CURRENT_ASSIGNMENT
_VERSION = bytes(2)

# Kafka takes a missing `MemberMetadata.classic` for an empty one. So a null must be spelled out,
# as one tagged field with the number 0, whose one byte is 0.
_NO_TAGS, _NULL_TAG = b"\0", b"\1\0\1\0"
_ONE_TAG = b"\1\0"  # with the number 0. Its length and its content follow.


def record_of(group_id: str, value: Message, name: str = "") -> GroupRecord:
    """Make the record for a value, whose class says which type of key it needs."""
    return GroupRecord(_KEY_TYPES[type(value)], group_id, name, value)


def write(record: GroupRecord) -> tuple[bytes, bytes | None]:
    kind, group_id, name, value = record
    key = kind.to_bytes(2) + encode(_GroupKey(group_id=group_id, name=name), _key_version(kind))
    if value is None:
        return key, None
    encoded = _EncodedValue(_VERSION + _to_kafka(value))
    encoded.message = value
    return key, encoded


def read(key: bytes, value: bytes | None) -> GroupRecord | None:
    """Return None for a record that is not a consumer group's. Raises WireError."""
    kind = int.from_bytes(key[:2])
    if kind not in _VALUES:
        return None
    names = decode(_GroupKey, _key_version(kind), key[2:])
    if isinstance(value, _EncodedValue):
        return GroupRecord(KeyType(kind), names.group_id, names.name, value.message)
    if value is not None and value[:2] != _VERSION:
        raise WireError(f"{_VALUES[kind].__name__} has an unknown version")
    content = None if value is None else _from_kafka(_VALUES[kind], value[2:])
    return GroupRecord(KeyType(kind), names.group_id, names.name, content)


def nest(partitions: Iterable[TopicIdPartition]) -> list[TopicPartitions]:
    """Gather partitions under their topics, as records and messages hold them."""
    return [TopicPartitions(topic_id=t, partitions=p) for t, p in by_topic(sorted(partitions))]


def flatten(topics: Iterable[TopicPartitions]) -> dict[TopicIdPartition, None]:
    return {(topic.topic_id, index): None for topic in topics for index in topic.partitions}


def flatten_with_epochs(
    topics: Iterable[PartitionsWithEpochs], member_epoch: int
) -> dict[TopicIdPartition, int]:
    """Map each partition to its epoch. Where Kafka has stored none, the member's is used."""
    held, fallback = {}, max(member_epoch, 0)
    for topic in topics:
        topic_id, epochs = topic.topic_id, iter(topic.epochs or ())
        for index in topic.partitions:
            held[topic_id, index] = next(epochs, fallback)
    return held


def _encode_with_epochs(epochs: Mapping[TopicIdPartition, int]) -> bytes:
    """Encode partitions as a list of `PartitionsWithEpochs`."""
    topics = []
    for topic_id, found in groupby(sorted(epochs), itemgetter(0)):
        keys = list(found)
        if len(keys) == 1:  # the same bytes more quickly, for thousands of small topics
            index, epoch = keys[0][1], epochs[keys[0]]
            topics.append(pack(">16sBi2sBBi", topic_id, 2, index, _ONE_TAG, 5, 2, epoch))
            continue
        length, layout = unsigned(len(keys) + 1), f">{len(keys)}i"
        indexes = length + pack(layout, *map(itemgetter(1), keys))
        tagged = length + pack(layout, *map(epochs.__getitem__, keys))
        topics.append(topic_id + indexes + _ONE_TAG + unsigned(len(tagged)) + tagged)
    return unsigned(len(topics) + 1) + b"".join(topics)


def _to_kafka(value: Message) -> bytes:
    if isinstance(value, FlatAssignmentValue):
        lists = _encode_with_epochs(value.assigned) + _encode_with_epochs(value.revoking)
        return pack(">iib", value.epoch, value.previous_epoch, value.state) + lists + _NO_TAGS
    data = encode(value, 0, flexible=True)
    if isinstance(value, MemberMetadata) and not value.classic:
        return data.removesuffix(_NO_TAGS) + _NULL_TAG
    return data


def _from_kafka(cls: type[Message], data: bytes) -> Message:
    if cls is MemberMetadata and data.endswith(_NULL_TAG):
        data = data.removesuffix(_NULL_TAG) + _NO_TAGS
    return decode(cls, 0, data, flexible=True)


def _key_version(kind: int) -> int:
    return int(kind not in (KeyType.GROUP_EPOCH, KeyType.TARGET_EPOCH))
