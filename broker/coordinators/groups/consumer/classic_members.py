"""Serves members of the classic protocol in a consumer group.

JoinGroup does what a heartbeat does, and its generation is the member's epoch. No member leads.
SyncGroup fetches what the member holds, and Heartbeat says when it is time to join again.
"""

from collections.abc import Callable, Sequence

from broker.coordinators.groups.consumer import migration
from broker.coordinators.groups.consumer.group import ConsumerGroup
from broker.coordinators.groups.consumer.heartbeat import reconcile, settle
from broker.coordinators.groups.consumer.member import Member, Progress
from broker.coordinators.groups.group import CONSUMER, join_refusal
from broker.coordinators.groups.members import Application
from broker.coordinators.groups.script import Script
from broker.coordinators.machine import Step
from protocol.errors import Code, KafkaError, WireError
from protocol.messages.groups.group_membership import (
    HeartbeatRequest,
    HeartbeatResponse,
    JoinGroupResponse,
    MemberIdentity,
    SyncGroupRequest,
    SyncGroupResponse,
)


class ClassicMembers:
    def __init__(self, group: ConsumerGroup, may_describe: Callable[[str], bool]) -> None:
        self._group = group
        self._may_describe = may_describe

    def join(self, application: Application) -> Script[JoinGroupResponse]:
        group = self._group
        asked, has_id, protocol_type, version = application
        if has_id and asked.instance_id is not None:
            known: Member | None = group.identify(asked.id, asked.instance_id)
        else:
            known = group.static.get(asked.instance_id) or group.members.get(asked.id)
        is_barred = group.config.consumer_migration_policy == "disabled" and not (
            known and known.terms.classic
        )
        shared = migration.shared_protocols(asked.protocols, group.members.values())
        if is_barred or protocol_type != CONSUMER or not shared:
            raise KafkaError(Code.INCONSISTENT_GROUP_PROTOCOL)
        if not has_id and asked.instance_id is None and version >= 4:
            return join_refusal(Code.MEMBER_ID_REQUIRED, asked.id)
        try:
            terms, owned = migration.read_terms(asked, group.metadata)
        except WireError:
            raise KafkaError(Code.INCONSISTENT_GROUP_PROTOCOL) from None
        member = yield from settle(group, asked.id, known, terms, self._may_describe)
        yield from reconcile(group, member, owned)
        step = yield
        group.expect(step, member, to_act=True)
        step.wake_by(
            (group.id, None), step.monotonic_ms
        )  # it may have replaced the last new member
        return JoinGroupResponse(
            generation_id=member.holding.epoch,
            protocol_type=CONSUMER,
            protocol_name=next(iter(asked.protocols)),
            leader="",
            member_id=member.id,
            members=(),
        )

    def sync(self, step: Step, request: SyncGroupRequest) -> SyncGroupResponse:
        group = self._group
        member = _sender(group, request)
        protocol = next(iter(migration.protocols_of(member)))
        same_type = request.protocol_type in (None, CONSUMER)
        if not same_type or request.protocol_name not in (None, protocol):
            raise KafkaError(Code.INCONSISTENT_GROUP_PROTOCOL)
        # What it must give up it can learn only here, so it is not sent round again before that.
        if member.holding.epoch < group.target_epoch and not member.holding.revoking:
            raise KafkaError(Code.REBALANCE_IN_PROGRESS)
        group.expect(step, member, to_act=False)
        return SyncGroupResponse(
            protocol_type=request.protocol_type,
            protocol_name=request.protocol_name,
            assignment=migration.write_assignment(member, group.metadata),
        )

    def heartbeat(self, request: HeartbeatRequest) -> Script[HeartbeatResponse]:
        group = self._group
        member = _sender(group, request)
        yield from settle(group, member.id, member, member.terms, self._may_describe)
        holding = member.holding
        can_gain = holding.progress is Progress.UNRELEASED and all(
            group.owners.get(partition, member.id) == member.id for partition in member.target
        )
        if holding.epoch == group.target_epoch and not holding.revoking and not can_gain:
            return HeartbeatResponse()
        if member.rebalance_deadline_ms is None:
            group.expect((yield), member, to_act=True)
        return HeartbeatResponse(error_code=Code.REBALANCE_IN_PROGRESS)

    def leave(self, step: Step, leaving: Sequence[MemberIdentity]) -> list[int]:
        """Each one's error code. An operator removes members of either protocol in this way."""
        group = self._group
        codes: list[int] = []
        gone: dict[str, Member] = {}
        for who in leaving:
            static = group.static.get(who.group_instance_id)
            member_id = who.member_id or (static.id if static else "")
            try:
                gone[member_id] = group.identify(member_id, who.group_instance_id)
                codes.append(Code.NONE)
            except KafkaError as error:
                codes.append(error.code)
        if gone:
            group.remove(step, gone.values(), "left")
        return codes


def _sender(group: ConsumerGroup, request: SyncGroupRequest | HeartbeatRequest) -> Member:
    member = group.identify(request.member_id, request.group_instance_id)
    if not member.terms.classic:
        raise KafkaError(Code.UNKNOWN_MEMBER_ID)
    if request.generation_id != member.holding.epoch:
        raise KafkaError(Code.ILLEGAL_GENERATION)
    return member
