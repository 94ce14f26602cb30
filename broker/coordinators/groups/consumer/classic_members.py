"""Serves members of the classic protocol in a consumer group, as during a rolling upgrade.

Their JoinGroup does what a ConsumerGroupHeartbeat does, and its generation is the member's epoch.
No member is the leader, since the broker assigns. SyncGroup fetches the member's current
assignment, and Heartbeat tells it to join again whenever that should change.
"""

from collections.abc import Callable, Sequence

from broker.coordinators.groups.classic.group import CONSUMER
from broker.coordinators.groups.classic.members import JoinRequest
from broker.coordinators.groups.classic.rebalance import join_refusal
from broker.coordinators.groups.consumer import migration
from broker.coordinators.groups.consumer.group import ConsumerGroup
from broker.coordinators.groups.consumer.heartbeat import reconcile, update_member
from broker.coordinators.groups.consumer.member import ConsumerMember, MemberState
from broker.coordinators.runtime.shard import Chain, Effects
from protocol.errors import Code, KafkaError, WireError
from protocol.messages.groups import group_membership as wire


def join(
    group: ConsumerGroup, request: JoinRequest, may_describe: Callable[[str], bool]
) -> Chain[wire.JoinGroupResponse]:
    asked, has_id, protocol_type, version = request
    if has_id and asked.instance_id is not None:
        known: ConsumerMember | None = group.identify(asked.id, asked.instance_id)
    else:
        known = group.static.get(asked.instance_id) or group.members.get(asked.id)
    was_classic = known and known.metadata.classic
    is_barred = group.config.consumer_migration_policy == "disabled" and not was_classic
    shared = group.shared_protocols(asked.protocols)
    if is_barred or protocol_type != CONSUMER or not shared:
        raise KafkaError(Code.INCONSISTENT_GROUP_PROTOCOL)
    if not has_id and asked.instance_id is None and version >= 4:
        return join_refusal(Code.MEMBER_ID_REQUIRED, asked.id)
    try:
        metadata, owned = migration.read_metadata(asked, group.cache)
    except WireError:
        raise KafkaError(Code.INCONSISTENT_GROUP_PROTOCOL) from None
    member = yield from update_member(
        group, asked.id, known, metadata, asked.principal, may_describe
    )
    yield from reconcile(group, member, owned)
    effects = yield
    group.reset_deadlines(effects, member, must_act=True)
    # It may have replaced the last member of the consumer protocol, so look at a downgrade.
    effects.schedule((group.id, None), effects.monotonic_ms)
    return wire.JoinGroupResponse(
        generation_id=member.current.epoch,
        protocol_type=CONSUMER,
        protocol_name=next(iter(asked.protocols)),
        leader="",
        member_id=member.id,
        members=(),
    )


def sync(
    group: ConsumerGroup, effects: Effects, request: wire.SyncGroupRequest
) -> wire.SyncGroupResponse:
    member = _sender(group, request)
    protocol = next(iter(migration.protocols_of(member)))
    same_type = request.protocol_type in (None, CONSUMER)
    if not same_type or request.protocol_name not in (None, protocol):
        raise KafkaError(Code.INCONSISTENT_GROUP_PROTOCOL)
    # A member that is behind must join again. But if it has partitions to give up, it is first
    # told so, since this reply is its only way to learn that.
    if member.current.epoch < group.target_epoch and not member.current.revoking:
        raise KafkaError(Code.REBALANCE_IN_PROGRESS)
    group.reset_deadlines(effects, member, must_act=False)
    return wire.SyncGroupResponse(
        protocol_type=request.protocol_type,
        protocol_name=request.protocol_name,
        assignment=migration.write_assignment(member, group.cache),
    )


def heartbeat(
    group: ConsumerGroup, request: wire.HeartbeatRequest, may_describe: Callable[[str], bool]
) -> Chain[wire.HeartbeatResponse]:
    member = _sender(group, request)
    yield from update_member(
        group, member.id, member, member.metadata, member.principal, may_describe
    )
    current = member.current
    can_gain = current.state is MemberState.UNRELEASED and all(
        group.owners.get(partition, member.id) == member.id for partition in member.target
    )
    if current.epoch == group.target_epoch and not current.revoking and not can_gain:
        return wire.HeartbeatResponse()
    if member.rebalance_deadline_ms is None:
        group.reset_deadlines((yield), member, must_act=True)
    return wire.HeartbeatResponse(error_code=Code.REBALANCE_IN_PROGRESS)


def leave(
    group: ConsumerGroup, effects: Effects, leaving: Sequence[wire.MemberIdentity]
) -> list[int]:
    """Remove members, and return each one's error code.

    This is also how an operator removes members of the consumer protocol.
    """
    codes: list[int] = []
    gone: dict[str, ConsumerMember] = {}
    for who in leaving:
        static = group.static.get(who.group_instance_id)
        member_id = who.member_id or (static.id if static else "")
        try:
            gone[member_id] = group.identify(member_id, who.group_instance_id)
            codes.append(Code.NONE)
        except KafkaError as error:
            codes.append(error.code)
    if gone:
        group.remove(effects, gone.values(), "left")
    return codes


def _sender(
    group: ConsumerGroup, request: wire.SyncGroupRequest | wire.HeartbeatRequest
) -> ConsumerMember:
    """Return the classic member that has sent a request. Raises KafkaError if it is out of date."""
    member = group.identify(request.member_id, request.group_instance_id)
    if not member.metadata.classic:
        raise KafkaError(Code.UNKNOWN_MEMBER_ID)
    if request.generation_id != member.current.epoch:
        raise KafkaError(Code.ILLEGAL_GENERATION)
    return member
