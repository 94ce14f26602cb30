"""Turns a classic group with members into a consumer group, and back, without a pause.

The broker then has to read and write what classic consumers otherwise tell only each other.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated

from broker.cluster.metadata_cache import MetadataCache
from broker.coordinators.groups import members as classic
from broker.coordinators.groups.config import GroupConfig
from broker.coordinators.groups.consumer import records
from broker.coordinators.groups.consumer.assignors import Partition
from broker.coordinators.groups.consumer.group import FIRST_EPOCH, ConsumerGroup
from broker.coordinators.groups.consumer.member import Holding, Member, Progress
from broker.coordinators.groups.consumer.records import Entry, Kind
from broker.coordinators.groups.group import CONSUMER, Group
from broker.coordinators.groups.records import GroupValue, MemberValue, group_key
from broker.coordinators.machine import Step
from protocol.codec import decode, encode
from protocol.errors import Code, KafkaError, WireError
from protocol.messages.groups.group_membership import JoinGroupRequestProtocol
from protocol.wire import Int16, Int32, M, Message, message, since

_NEWEST_VERSION = 3  # later ones only add fields at the end


@message
class _Topic(Message):
    name: str
    partitions: Sequence[Int32]


@message
class _Subscription(Message):
    version: Int16
    topics: Sequence[str]
    user_data: bytes | None
    owned: Annotated[Sequence[_Topic], since(1)] = ()
    generation: Annotated[Int32, since(2)] = -1
    rack_id: Annotated[str | None, since(3)] = None


@message
class _Assignment(Message):
    version: Int16 = 0
    topics: Sequence[_Topic] = ()
    user_data: bytes | None = None


def read_terms(
    member: classic.Member, metadata: MetadataCache
) -> tuple[records.Terms, dict[Partition, None]]:
    """A classic member's terms, and what it says that it owns. Raises WireError."""
    subscription = _read(_Subscription, next(iter(member.protocols.values())))
    protocols = [
        JoinGroupRequestProtocol(name=name, metadata=data)
        for name, data in member.protocols.items()
    ]
    terms = records.Terms(
        instance_id=member.instance_id,
        rack_id=subscription.rack_id or None,
        client_id=member.client_id,
        client_host=member.client_host,
        topics=sorted(set(subscription.topics)),
        rebalance_timeout_ms=member.rebalance_timeout_ms,
        classic=records.ClassicTerms(
            session_timeout_ms=member.session_timeout_ms, protocols=protocols
        ),
    )
    return terms, _by_id(subscription.owned, metadata)


def write_assignment(member: Member, metadata: MetadataCache) -> bytes:
    topics = [
        _Topic(name=metadata.names[topic.topic_id], partitions=topic.partitions)
        for topic in records.nest(member.holding.assigned)
        if topic.topic_id in metadata.names
    ]
    version = _version(next(iter(protocols_of(member).values())))
    return encode(_Assignment(version=version, topics=topics), version)


def protocols_of(member: Member) -> Mapping[str, bytes]:
    """Empty unless the member speaks the classic protocol."""
    terms = member.terms.classic
    return {protocol.name: protocol.metadata for protocol in terms.protocols} if terms else {}


def shared_protocols(names: Iterable[str], members: Iterable[Member]) -> list[str]:
    """Those of the names that every classic member supports."""
    shared = list(names)
    for supported in filter(None, map(protocols_of, members)):
        shared = [name for name in shared if name in supported]
    return shared


def upgrade(
    step: Step, group_id: str, group: Group | None, config: GroupConfig, metadata: MetadataCache
) -> None:
    """Write the consumer group that takes the id over. Raises KafkaError."""
    entries = _successor(group_id, group, config, metadata)
    if group:
        step.write(group_key(group_id), None)
        for waiter in group.waiters():
            step.refuse(waiter, Code.REBALANCE_IN_PROGRESS)
    for entry in entries:
        step.write(*records.write(entry))


def _successor(
    group_id: str, group: Group | None, config: GroupConfig, metadata: MetadataCache
) -> list[Entry]:
    if not group or not group.members:
        return [Entry(Kind.EPOCH, group_id, "", records.EpochValue(epoch=FIRST_EPOCH))]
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
        Entry(Kind.EPOCH, group_id, "", records.EpochValue(epoch=epoch)),
        Entry(Kind.TARGET_EPOCH, group_id, "", records.TargetEpochValue(epoch=epoch)),
        *members,
    ]


def downgraded(group: ConsumerGroup, now_ms: int) -> GroupValue | None:
    """The classic group that this one should become, if only classic members are left."""
    members, config = group.members.values(), group.config
    if (
        not 0 < len(members) <= config.max_size
        or config.consumer_migration_policy not in ("downgrade", "bidirectional")
        or not all(member.terms.classic for member in members)
    ):
        return None
    leader = next(iter(members))
    protocol = shared_protocols(protocols_of(leader), members)[0]
    return GroupValue(
        protocol_type=CONSUMER,
        generation=max(member.holding.epoch for member in members),
        protocol=protocol,
        leader=leader.id,
        current_state_timestamp=now_ms,
        members=[
            MemberValue(
                member_id=member.id,
                group_instance_id=member.terms.instance_id,
                client_id=member.terms.client_id,
                client_host=member.terms.client_host,
                rebalance_timeout_ms=member.terms.rebalance_timeout_ms,
                session_timeout_ms=member.terms.classic.session_timeout_ms,
                subscription=protocols_of(member)[protocol],
                assignment=write_assignment(member, group.metadata),
            )
            for member in members
            if member.terms.classic
        ],
    )


def _upgraded_members(group: Group, metadata: MetadataCache) -> Iterator[Entry]:
    """A cooperative member that brought more than it was given has yet to give up the rest."""
    shares = {member.id: _share(group, member, metadata) for member in group.members}
    taken = {partition for share in shares.values() for partition in share}
    epoch = group.generation
    for member in group.members:
        terms, owned = read_terms(member, metadata)
        revoking = {partition: epoch for partition in owned if partition not in taken}
        taken.update(revoking)
        progress = Progress.UNREVOKED if revoking else Progress.STABLE
        holding = Holding(epoch, epoch, progress, dict.fromkeys(shares[member.id], epoch), revoking)
        target = records.TargetValue(topics=records.nest(shares[member.id]))
        yield Entry(Kind.TERMS, group.id, member.id, terms)
        yield Entry(Kind.TARGET, group.id, member.id, target)
        yield Entry(Kind.HOLDING, group.id, member.id, holding.stored())


def _share(group: Group, member: classic.Member, metadata: MetadataCache) -> dict[Partition, None]:
    assignment = _read(_Assignment, member.assignment) if member.assignment else _Assignment()
    if assignment.user_data:
        raise _refusal(group, "its assignor passes data of its own to the members")
    return _by_id(assignment.topics, metadata)


def _refusal(group: Group, reason: str) -> KafkaError:
    return KafkaError(Code.GROUP_ID_NOT_FOUND, f"Group {group.id} stays classic: {reason}.")


def _version(data: bytes) -> int:
    return min(int.from_bytes(data[:2]), _NEWEST_VERSION)


def _read(cls: type[M], data: bytes) -> M:
    return decode(cls, _version(data), data)


def _by_id(topics: Iterable[_Topic], metadata: MetadataCache) -> dict[Partition, None]:
    return {
        (known.id, index): None
        for topic in topics
        if (known := metadata.topics.get(topic.name))
        for index in topic.partitions
        if index in known.partitions
    }
