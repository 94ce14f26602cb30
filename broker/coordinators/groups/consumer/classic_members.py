"""Serves members of the classic protocol in a consumer group.

JoinGroup does what a heartbeat does, and its generation is the member's epoch. No member leads.
SyncGroup fetches what the member holds, and Heartbeat says when it is time to join again.
"""

from collections.abc import Callable, Sequence

from broker.coordinators.groups.classic.group import CONSUMER, join_refusal
from broker.coordinators.groups.classic.members import JoinRequest
from broker.coordinators.groups.consumer import migration
from broker.coordinators.groups.consumer.group import ConsumerGroup
from broker.coordinators.groups.consumer.heartbeat import reconcile, update_member
from broker.coordinators.groups.consumer.member import ConsumerMember, MemberState
from broker.coordinators.runtime.chain import Chain
from broker.coordinators.runtime.shard import Effects
from protocol.errors import Code, KafkaError, WireError
from protocol.messages.groups.group_membership import (
    HeartbeatRequest,
    HeartbeatResponse,
    JoinGroupResponse,
    MemberIdentity,
    SyncGroupRequest,
    SyncGroupResponse,
)


def join(
    group: ConsumerGroup, request: JoinRequest, may_describe: Callable[[str], bool]
) -> Chain[JoinGroupResponse]:
    asked, has_id, protocol_type, version = request
    if has_id and asked.instance_id is not None:
        known: ConsumerMember | None = group.identify(asked.id, asked.instance_id)
    else:
        known = group.static.get(asked.instance_id) or group.members.get(asked.id)
    is_barred = group.config.consumer_migration_policy == "disabled" and not (
        known and known.metadata.classic
    )
    shared = migration.shared_protocols(asked.protocols, group.members.values())
    if is_barred or protocol_type != CONSUMER or not shared:
        raise KafkaError(Code.INCONSISTENT_GROUP_PROTOCOL)
    if not has_id and asked.instance_id is None and version >= 4:
        return join_refusal(Code.MEMBER_ID_REQUIRED, asked.id)
    try:
        metadata, owned = migration.read_metadata(asked, group.cache)
    except WireError:
        raise KafkaError(Code.INCONSISTENT_GROUP_PROTOCOL) from None
    member = yield from update_member(group, asked.id, known, metadata, may_describe)
    yield from reconcile(group, member, owned)
    effects = yield
    group.expect(effects, member, to_act=True)
    effects.schedule(
        (group.id, None), effects.monotonic_ms
    )  # it may have replaced the last new member
    return JoinGroupResponse(
        generation_id=member.current.epoch,
        protocol_type=CONSUMER,
        protocol_name=next(iter(asked.protocols)),
        leader="",
        member_id=member.id,
        members=(),
    )


def sync(group: ConsumerGroup, effects: Effects, request: SyncGroupRequest) -> SyncGroupResponse:
    member = _sender(group, request)
    protocol = next(iter(migration.protocols_of(member)))
    same_type = request.protocol_type in (None, CONSUMER)
    if not same_type or request.protocol_name not in (None, protocol):
        raise KafkaError(Code.INCONSISTENT_GROUP_PROTOCOL)
    # What it must give up it can learn only here, so it is not sent round again before that.
    if member.current.epoch < group.target_epoch and not member.current.revoking:
        raise KafkaError(Code.REBALANCE_IN_PROGRESS)
    group.expect(effects, member, to_act=False)
    return SyncGroupResponse(
        protocol_type=request.protocol_type,
        protocol_name=request.protocol_name,
        assignment=migration.write_assignment(member, group.cache),
    )


def heartbeat(
    group: ConsumerGroup, request: HeartbeatRequest, may_describe: Callable[[str], bool]
) -> Chain[HeartbeatResponse]:
    member = _sender(group, request)
    yield from update_member(group, member.id, member, member.metadata, may_describe)
    current = member.current
    can_gain = current.progress is MemberState.UNRELEASED and all(
        group.owners.get(partition, member.id) == member.id for partition in member.target
    )
    if current.epoch == group.target_epoch and not current.revoking and not can_gain:
        return HeartbeatResponse()
    if member.rebalance_deadline_ms is None:
        group.expect((yield), member, to_act=True)
    return HeartbeatResponse(error_code=Code.REBALANCE_IN_PROGRESS)


def leave(group: ConsumerGroup, effects: Effects, leaving: Sequence[MemberIdentity]) -> list[int]:
    """Each one's error code. An operator removes members of either protocol in this way."""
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


def _sender(group: ConsumerGroup, request: SyncGroupRequest | HeartbeatRequest) -> ConsumerMember:
    member = group.identify(request.member_id, request.group_instance_id)
    if not member.metadata.classic:
        raise KafkaError(Code.UNKNOWN_MEMBER_ID)
    if request.generation_id != member.current.epoch:
        raise KafkaError(Code.ILLEGAL_GENERATION)
    return member
