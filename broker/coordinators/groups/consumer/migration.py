"""Turns a classic group with members into a consumer group, and back, without a pause.

The broker then has to read and write what classic consumers otherwise tell only each other.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated

from broker.cluster.metadata_cache import MetadataCache
from broker.coordinators.groups.classic import members as classic
from broker.coordinators.groups.classic.group import CONSUMER, ClassicGroup
from broker.coordinators.groups.config import GroupCoordinatorConfig
from broker.coordinators.groups.consumer import records
from broker.coordinators.groups.consumer.assignors import TopicIdPartition
from broker.coordinators.groups.consumer.group import FIRST_EPOCH, ConsumerGroup
from broker.coordinators.groups.consumer.member import (
    ConsumerMember,
    CurrentAssignment,
    MemberState,
)
from broker.coordinators.groups.consumer.records import GroupRecord, KeyType
from broker.coordinators.groups.records import GroupMetadataMember, GroupMetadataValue, group_key
from broker.coordinators.runtime.shard import Effects
from protocol.codec import decode, encode
from protocol.errors import Code, KafkaError, WireError
from protocol.messages.groups.group_membership import JoinGroupRequestProtocol
from protocol.wire import Int16, Int32, M, Message, message, since

_NEWEST_VERSION = 3  # later ones only add fields at the end


@message
class _ConsumerProtocolTopic(Message):
    name: str
    partitions: Sequence[Int32]


@message
class _ClassicSubscription(Message):
    version: Int16
    topics: Sequence[str]
    user_data: bytes | None
    owned: Annotated[Sequence[_ConsumerProtocolTopic], since(1)] = ()
    generation: Annotated[Int32, since(2)] = -1
    rack_id: Annotated[str | None, since(3)] = None


@message
class _ClassicAssignment(Message):
    version: Int16 = 0
    topics: Sequence[_ConsumerProtocolTopic] = ()
    user_data: bytes | None = None


def read_metadata(
    member: classic.ClassicMember, metadata: MetadataCache
) -> tuple[records.MemberMetadata, dict[TopicIdPartition, None]]:
    """A classic member's terms, and what it says that it owns. Raises WireError."""
    subscription = _read(_ClassicSubscription, next(iter(member.protocols.values())))
    protocols = [
        JoinGroupRequestProtocol(name=name, metadata=data)
        for name, data in member.protocols.items()
    ]
    terms = records.MemberMetadata(
        instance_id=member.instance_id,
        rack_id=subscription.rack_id or None,
        client_id=member.client_id,
        client_host=member.client_host,
        topics=sorted(set(subscription.topics)),
        rebalance_timeout_ms=member.rebalance_timeout_ms,
        classic=records.ClassicMemberMetadata(
            session_timeout_ms=member.session_timeout_ms, protocols=protocols
        ),
    )
    return terms, _by_id(subscription.owned, metadata)


def write_assignment(member: ConsumerMember, metadata: MetadataCache) -> bytes:
    topics = [
        _ConsumerProtocolTopic(name=metadata.names[topic.topic_id], partitions=topic.partitions)
        for topic in records.nest(member.current.assigned)
        if topic.topic_id in metadata.names
    ]
    version = _version(next(iter(protocols_of(member).values())))
    return encode(_ClassicAssignment(version=version, topics=topics), version)


def protocols_of(member: ConsumerMember) -> Mapping[str, bytes]:
    """Empty unless the member speaks the classic protocol."""
    terms = member.metadata.classic
    return {protocol.name: protocol.metadata for protocol in terms.protocols} if terms else {}


def shared_protocols(names: Iterable[str], members: Iterable[ConsumerMember]) -> list[str]:
    """Those of the names that every classic member supports."""
    shared = list(names)
    for supported in filter(None, map(protocols_of, members)):
        shared = [name for name in shared if name in supported]
    return shared


def upgrade(
    effects: Effects,
    group_id: str,
    group: ClassicGroup | None,
    config: GroupCoordinatorConfig,
    metadata: MetadataCache,
) -> None:
    """Write the consumer group that takes the id over. Raises KafkaError."""
    entries = _upgraded_group(group_id, group, config, metadata)
    if group:
        effects.write(group_key(group_id), None)
        for waiter in group.waiters():
            effects.refuse(waiter, Code.REBALANCE_IN_PROGRESS)
    for entry in entries:
        effects.write(*records.write(entry))


def _upgraded_group(
    group_id: str,
    group: ClassicGroup | None,
    config: GroupCoordinatorConfig,
    metadata: MetadataCache,
) -> list[GroupRecord]:
    if not group or not group.members:
        return [
            GroupRecord(
                KeyType.GROUP_EPOCH, group_id, "", records.GroupEpochValue(epoch=FIRST_EPOCH)
            )
        ]
    if config.consumer_migration_policy not in ("upgrade", "bidirectional"):
        raise _refusal(group, "group.consumer.migration.policy forbids an upgrade")
    if group.protocol_type != CONSUMER:
        raise _refusal(group, "its members are not consumers")
    if len(group.members) > config.consumer_max_size:
        raise _refusal(group, "it is larger than group.consumer.max.size")
    epoch = max(group.generation, FIRST_EPOCH)
    try:
        members = list(_upgraded_members(group, metadata))
    except WireError:
        raise _refusal(group, "a member's subscription or assignment cannot be read") from None
    return [
        GroupRecord(KeyType.GROUP_EPOCH, group_id, "", records.GroupEpochValue(epoch=epoch)),
        GroupRecord(KeyType.TARGET_EPOCH, group_id, "", records.TargetEpochValue(epoch=epoch)),
        *members,
    ]


def downgraded(group: ConsumerGroup, now_ms: int) -> GroupMetadataValue | None:
    """The classic group that this one should become, if only classic members are left."""
    members, config = group.members.values(), group.config
    if (
        not 0 < len(members) <= config.max_size
        or config.consumer_migration_policy not in ("downgrade", "bidirectional")
        or not all(member.metadata.classic for member in members)
    ):
        return None
    leader = next(iter(members))
    protocol = shared_protocols(protocols_of(leader), members)[0]
    return GroupMetadataValue(
        protocol_type=CONSUMER,
        generation=max(member.current.epoch for member in members),
        protocol=protocol,
        leader=leader.id,
        current_state_timestamp=now_ms,
        members=[
            GroupMetadataMember(
                member_id=member.id,
                group_instance_id=member.metadata.instance_id,
                client_id=member.metadata.client_id,
                client_host=member.metadata.client_host,
                rebalance_timeout_ms=member.metadata.rebalance_timeout_ms,
                session_timeout_ms=member.metadata.classic.session_timeout_ms,
                subscription=protocols_of(member)[protocol],
                assignment=write_assignment(member, group.cache),
            )
            for member in members
            if member.metadata.classic
        ],
    )


def _upgraded_members(group: ClassicGroup, metadata: MetadataCache) -> Iterator[GroupRecord]:
    """A cooperative member that brought more than it was given has yet to give up the rest."""
    shares = {member.id: _assigned_partitions(group, member, metadata) for member in group.members}
    taken = {partition for share in shares.values() for partition in share}
    epoch = group.generation
    for member in group.members:
        terms, owned = read_metadata(member, metadata)
        revoking = {partition: epoch for partition in owned if partition not in taken}
        taken.update(revoking)
        progress = MemberState.UNREVOKED if revoking else MemberState.STABLE
        current = CurrentAssignment(
            epoch, epoch, progress, dict.fromkeys(shares[member.id], epoch), revoking
        )
        target = records.TargetAssignmentValue(topics=records.nest(shares[member.id]))
        yield GroupRecord(KeyType.MEMBER_METADATA, group.id, member.id, terms)
        yield GroupRecord(KeyType.TARGET_ASSIGNMENT, group.id, member.id, target)
        yield GroupRecord(KeyType.CURRENT_ASSIGNMENT, group.id, member.id, current.stored())


def _assigned_partitions(
    group: ClassicGroup, member: classic.ClassicMember, metadata: MetadataCache
) -> dict[TopicIdPartition, None]:
    assignment = (
        _read(_ClassicAssignment, member.assignment) if member.assignment else _ClassicAssignment()
    )
    if assignment.user_data:
        raise _refusal(group, "its assignor passes data of its own to the members")
    return _by_id(assignment.topics, metadata)


def _refusal(group: ClassicGroup, reason: str) -> KafkaError:
    return KafkaError(Code.GROUP_ID_NOT_FOUND, f"Group {group.id} stays classic: {reason}.")


def _version(data: bytes) -> int:
    return min(int.from_bytes(data[:2]), _NEWEST_VERSION)


def _read(cls: type[M], data: bytes) -> M:
    return decode(cls, _version(data), data)


def _by_id(
    topics: Iterable[_ConsumerProtocolTopic], metadata: MetadataCache
) -> dict[TopicIdPartition, None]:
    return {
        (known.id, index): None
        for topic in topics
        if (known := metadata.topics.get(topic.name))
        for index in topic.partitions
        if index in known.partitions
    }
