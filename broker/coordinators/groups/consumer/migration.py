"""Turns a classic group with members into a consumer group, and back, while they keep consuming.

Kafka calls these the online upgrade and downgrade. For them the broker has to read and write the
subscriptions and assignments that classic consumers otherwise pass only to each other.
"""

from collections.abc import Iterable, Iterator, Mapping

from broker.cluster.metadata_cache import MetadataCache
from broker.coordinators.groups.classic import members as classic
from broker.coordinators.groups.classic.group import CONSUMER, ClassicGroup
from broker.coordinators.groups.config import GroupCoordinatorConfig
from broker.coordinators.groups.consumer import records
from broker.coordinators.groups.consumer.assignors import TopicIdPartition
from broker.coordinators.groups.consumer.group import FIRST_EPOCH, ConsumerGroup, write_record
from broker.coordinators.groups.consumer.member import (
    ConsumerMember,
    CurrentAssignment,
    MemberState,
)
from broker.coordinators.groups.consumer.records import GroupRecord
from broker.coordinators.groups.records import GroupMetadataMember, GroupMetadataValue, group_key
from broker.coordinators.runtime.shard import Effects
from protocol.codec import decode, encode
from protocol.errors import Code, KafkaError, WireError
from protocol.messages.groups import consumer_protocol as wire
from protocol.messages.groups.group_membership import JoinGroupRequestProtocol
from protocol.wire import M


def read_metadata(
    member: classic.ClassicMember, cache: MetadataCache
) -> tuple[records.MemberMetadata, dict[TopicIdPartition, None]]:
    """Return a classic member's metadata, and the partitions that it owns. Raises WireError."""
    subscription = _read(wire.ConsumerProtocolSubscription, next(iter(member.protocols.values())))
    protocols = [JoinGroupRequestProtocol(name=n, metadata=m) for n, m in member.protocols.items()]
    metadata = records.MemberMetadata(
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
    return metadata, _by_id(subscription.owned, cache)


def write_assignment(member: ConsumerMember, cache: MetadataCache) -> bytes:
    """Encode a member's current assignment as a classic leader would have."""
    topics = [
        wire.ConsumerProtocolTopic(name=cache.names[topic.topic_id], partitions=topic.partitions)
        for topic in records.nest(member.current.assigned)
        if topic.topic_id in cache.names
    ]
    version = _version(next(iter(protocols_of(member).values())))
    return encode(wire.ConsumerProtocolAssignment(version=version, topics=topics), version)


def protocols_of(member: ConsumerMember) -> Mapping[str, bytes]:
    """Return a classic member's protocols. A member of the consumer protocol has none."""
    metadata = member.metadata.classic
    return {protocol.name: protocol.metadata for protocol in metadata.protocols} if metadata else {}


def upgrade(
    effects: Effects,
    group_id: str,
    group: ClassicGroup | None,
    config: GroupCoordinatorConfig,
    cache: MetadataCache,
    principal: str,
) -> None:
    """Write the consumer group that takes over a group id. Raises KafkaError."""
    new_records = [records.record_of(group_id, records.GroupEpochValue(epoch=FIRST_EPOCH))]
    if group and group.members:
        new_records = _upgraded_group(group, config, cache)
    if group:
        effects.write(group_key(group_id), None)
        for waiter in group.waiters():
            effects.refuse(waiter, Code.REBALANCE_IN_PROGRESS)
    for record in new_records:
        member = group.members.get(record.name) if group else None
        write_record(effects, record, member.principal if member else principal)


def _upgraded_group(
    group: ClassicGroup, config: GroupCoordinatorConfig, cache: MetadataCache
) -> list[GroupRecord]:
    if config.consumer_migration_policy not in ("upgrade", "bidirectional"):
        raise _refusal(group, "group.consumer.migration.policy forbids an upgrade")
    if group.protocol_type != CONSUMER:
        raise _refusal(group, "its members are not consumers")
    if len(group.members) > config.consumer_max_size:
        raise _refusal(group, "it is larger than group.consumer.max.size")
    epoch = max(group.generation, FIRST_EPOCH)
    try:
        members = list(_upgraded_members(group, cache))
    except WireError:
        raise _refusal(group, "a member's subscription or assignment cannot be read") from None
    return [
        records.record_of(group.id, records.GroupEpochValue(epoch=epoch)),
        records.record_of(group.id, records.TargetEpochValue(epoch=epoch)),
        *members,
    ]


def downgraded(group: ConsumerGroup, now_ms: int) -> GroupMetadataValue | None:
    """Return the classic group that this one should become, if only classic members are left."""
    members, config = group.members.values(), group.config
    if (
        not group.has_only_classic_members
        or len(members) > config.max_size
        or config.consumer_migration_policy not in ("downgrade", "bidirectional")
    ):
        return None
    leader = next(iter(members))
    protocol = group.shared_protocols(protocols_of(leader))[0]
    return GroupMetadataValue(
        protocol_type=CONSUMER,
        generation=max(member.current.epoch for member in members),
        protocol=protocol,
        leader=leader.id,
        current_state_timestamp=now_ms,
        members=[
            GroupMetadataMember(
                id=member.id,
                instance_id=member.metadata.instance_id,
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


def _upgraded_members(group: ClassicGroup, cache: MetadataCache) -> Iterator[GroupRecord]:
    """Yield the records that carry each member over, with the assignment that it has.

    A cooperative consumer may own more than it was last given. It then has yet to revoke the rest.
    """
    shares = {member.id: _assigned_partitions(group, member, cache) for member in group.members}
    taken = {partition for share in shares.values() for partition in share}
    epoch = group.generation
    for member in group.members:
        metadata, owned = read_metadata(member, cache)
        revoking = {partition: epoch for partition in owned if partition not in taken}
        taken.update(revoking)
        state = MemberState.UNREVOKED if revoking else MemberState.STABLE
        current = CurrentAssignment(
            epoch, epoch, state, dict.fromkeys(shares[member.id], epoch), revoking
        )
        target = records.TargetAssignmentValue(topics=records.nest(shares[member.id]))
        yield records.record_of(group.id, metadata, member.id)
        yield records.record_of(group.id, target, member.id)
        yield records.record_of(group.id, current.stored(), member.id)


def _assigned_partitions(
    group: ClassicGroup, member: classic.ClassicMember, cache: MetadataCache
) -> dict[TopicIdPartition, None]:
    if not member.assignment:
        return {}
    assignment = _read(wire.ConsumerProtocolAssignment, member.assignment)
    if assignment.user_data:
        raise _refusal(group, "its assignor passes data of its own to the members")
    return _by_id(assignment.topics, cache)


def _refusal(group: ClassicGroup, reason: str) -> KafkaError:
    return KafkaError(Code.GROUP_ID_NOT_FOUND, f"Group {group.id} stays classic: {reason}.")


def _version(data: bytes) -> int:
    return min(int.from_bytes(data[:2]), wire.NEWEST_VERSION)


def _read(cls: type[M], data: bytes) -> M:
    return decode(cls, _version(data), data)


def _by_id(
    topics: Iterable[wire.ConsumerProtocolTopic], cache: MetadataCache
) -> dict[TopicIdPartition, None]:
    """Name partitions by their topic's id, and leave out those that do not exist."""
    return {
        (known.id, index): None
        for topic in topics
        if (known := cache.topics.get(topic.name))
        for index in topic.partitions
        if index in known.partitions
    }
