"""JoinGroup 0-9, SyncGroup 0-5, Heartbeat 0-4 and LeaveGroup 0-5.

While a shard loads, Kafka tells a heartbeat that all is well and a SyncGroup to join again, since
not every client expects COORDINATOR_LOAD_IN_PROGRESS from those two.

A consumer group serves these requests in a way of its own, whose code is imported when needed.
"""

from functools import partial
from typing import TYPE_CHECKING

from broker.coordinators.groups.classic.group import join_refusal
from broker.coordinators.groups.classic.members import ClassicMember, JoinRequest
from broker.coordinators.groups.coordinator import GroupCoordinator
from broker.coordinators.groups.metadata_manager import GroupMetadataManager
from broker.coordinators.runtime.shard import Effects, Waiter
from broker.network.request_context import DelayedResponse, RequestContext
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from protocol.errors import Code, KafkaError
from protocol.messages.groups.group_membership import (
    HeartbeatRequest,
    HeartbeatResponse,
    JoinGroupRequest,
    JoinGroupResponse,
    LeaveGroupRequest,
    LeaveGroupResponse,
    MemberIdentity,
    MemberResponse,
    SyncGroupRequest,
    SyncGroupResponse,
)

if TYPE_CHECKING:
    from broker.coordinators.groups.consumer.classic_members import ClassicProtocolAdapter
    from broker.coordinators.groups.consumer.group import ConsumerGroup


class GroupMembership:
    def __init__(self, coordinator: GroupCoordinator, authorizer: Authorizer) -> None:
        self._authorizer = authorizer
        self._coordinator = coordinator

    def join(
        self, context: RequestContext, request: JoinGroupRequest
    ) -> JoinGroupResponse | DelayedResponse[JoinGroupResponse]:
        def refusal(code: int) -> JoinGroupResponse:
            return join_refusal(code, request.member_id)

        def decide(
            manager: GroupMetadataManager, effects: Effects, waiter: Waiter[JoinGroupResponse]
        ) -> None:
            manager.join(effects, waiter, request.group_id, self._join_request(context, request))

        if code := self._refusal(context, request.group_id):
            return refusal(code) if code == Code.INVALID_GROUP_ID else join_refusal(code, "")
        if (group := self._coordinator.consumer_group(request.group_id)) and group.members:
            accepted = self._guests(context, group)
            return self._coordinator.run_chain(
                group.id, lambda _: accepted.join(self._join_request(context, request)), refusal
            )
        return self._coordinator.submit(request.group_id, decide, refusal)

    def sync(
        self, context: RequestContext, request: SyncGroupRequest
    ) -> SyncGroupResponse | DelayedResponse[SyncGroupResponse]:
        def decide(
            manager: GroupMetadataManager, effects: Effects, waiter: Waiter[SyncGroupResponse]
        ) -> None:
            if group := manager.consumer_group(request.group_id):
                effects.reply(waiter, self._guests(context, group).sync(effects, request))
            else:
                manager.group_of_member(request.group_id).sync(effects, waiter, request)

        if context.version >= 5 and None in (request.protocol_type, request.protocol_name):
            return _sync_refusal(Code.INCONSISTENT_GROUP_PROTOCOL)
        if code := self._refusal(context, request.group_id):
            return _sync_refusal(code)
        return self._coordinator.submit(request.group_id, decide, _sync_refusal)

    def heartbeat(
        self, context: RequestContext, request: HeartbeatRequest
    ) -> HeartbeatResponse | DelayedResponse[HeartbeatResponse]:
        def decide(manager: GroupMetadataManager, effects: Effects) -> HeartbeatResponse:
            group = manager.group_of_member(request.group_id)
            sender = request.member_id, request.group_instance_id, request.generation_id
            return HeartbeatResponse(error_code=group.heartbeat(effects, group.current(*sender)))

        if code := self._refusal(context, request.group_id):
            return _heartbeat_refusal(code)
        if group := self._coordinator.consumer_group(request.group_id):
            chain = self._guests(context, group).heartbeat(request)
            return self._coordinator.run_chain(group.id, lambda _: chain, _heartbeat_refusal)
        return self._coordinator.ask(request.group_id, decide, _heartbeat_refusal)

    def leave(
        self, context: RequestContext, request: LeaveGroupRequest
    ) -> LeaveGroupResponse | DelayedResponse[LeaveGroupResponse]:
        def refusal(code: int) -> LeaveGroupResponse:
            return LeaveGroupResponse(error_code=code)

        def decide(manager: GroupMetadataManager, effects: Effects) -> LeaveGroupResponse:
            group_id = request.group_id
            is_single = context.version < 3
            leaving = (
                [MemberIdentity(member_id=request.member_id)] if is_single else request.members
            )
            if group := manager.consumer_group(group_id):
                codes = self._guests(context, group).leave(effects, leaving)
            else:
                codes = [
                    manager.leave(effects, group_id, who.member_id, who.group_instance_id)
                    for who in leaving
                ]
            if is_single:
                return LeaveGroupResponse(error_code=codes[0])
            members = [
                MemberResponse(
                    member_id=who.member_id,
                    group_instance_id=who.group_instance_id,
                    error_code=code,
                )
                for who, code in zip(leaving, codes, strict=True)
            ]
            return LeaveGroupResponse(members=members)

        if code := self._refusal(context, request.group_id):
            return refusal(code)
        return self._coordinator.ask(request.group_id, decide, refusal)

    def _guests(self, context: RequestContext, group: "ConsumerGroup") -> "ClassicProtocolAdapter":
        from broker.coordinators.groups.consumer.classic_members import ClassicProtocolAdapter

        allows = self._authorizer.allows
        return ClassicProtocolAdapter(
            group, partial(allows, context, Operation.DESCRIBE, Resource.TOPIC)
        )

    def _refusal(self, context: RequestContext, group_id: str) -> int:
        denial = self._authorizer.refusal(context, Operation.READ, Resource.GROUP, group_id)
        return denial or (Code.NONE if group_id else Code.INVALID_GROUP_ID)

    def _join_request(self, context: RequestContext, request: JoinGroupRequest) -> JoinRequest:
        config, instance_id = self._coordinator.config, request.group_instance_id
        session_ms, rebalance_ms = request.session_timeout_ms, request.rebalance_timeout_ms
        if not config.min_session_timeout_ms <= session_ms <= config.max_session_timeout_ms:
            raise KafkaError(Code.INVALID_SESSION_TIMEOUT)
        protocols: dict[str, bytes] = {}
        for protocol in request.protocols:
            protocols.setdefault(protocol.name, protocol.metadata)
        member = ClassicMember(
            id=request.member_id
            or self._coordinator.new_member_id(instance_id or context.client_id),
            instance_id=instance_id,
            client_id=context.client_id,
            client_host=f"/{context.peer.host}",
            session_timeout_ms=session_ms,
            rebalance_timeout_ms=rebalance_ms if rebalance_ms >= 0 else session_ms,
            protocols=protocols,
        )
        return JoinRequest(member, bool(request.member_id), request.protocol_type, context.version)


def _sync_refusal(code: int) -> SyncGroupResponse:
    if code == Code.COORDINATOR_LOAD_IN_PROGRESS:
        code = Code.REBALANCE_IN_PROGRESS
    return SyncGroupResponse(error_code=code, assignment=b"")


def _heartbeat_refusal(code: int) -> HeartbeatResponse:
    if code == Code.COORDINATOR_LOAD_IN_PROGRESS:
        code = Code.NONE
    return HeartbeatResponse(error_code=code)
