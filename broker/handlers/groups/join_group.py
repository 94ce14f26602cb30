"""JoinGroup 0-9: a member of the classic protocol asks to be in its group's next generation.

This is the first round of a rebalance, so the reply usually waits until all members have joined.
Version 4 makes a new member ask twice, first for its id. Version 5 adds static members (KIP-345).
"""

from functools import partial

from broker.coordinators.groups.classic.members import ClassicMember, JoinRequest
from broker.coordinators.groups.classic.rebalance import join_refusal
from broker.coordinators.groups.consumer import classic_members
from broker.handlers.groups.handler import GroupHandler
from broker.network.request_context import Answer, RequestContext
from broker.security.acl.authorizer import Operation
from protocol.errors import Code, KafkaError
from protocol.messages.groups.group_membership import JoinGroupRequest, JoinGroupResponse

MAX_PROTOCOLS = 100  # that one member may offer. Clients offer one for each of their assignors.


class JoinGroupHandler(GroupHandler):
    def handle(
        self, context: RequestContext, request: JoinGroupRequest
    ) -> Answer[JoinGroupResponse]:
        group_id = request.group_id
        refusal = partial(join_refusal, member_id=request.member_id)
        if code := self._validate(context, Operation.READ, group_id):
            return refusal(code) if code == Code.INVALID_GROUP_ID else join_refusal(code, "")
        read = partial(self._read, context, request)
        if (group := self._coordinator.consumer_group(group_id)) and group.members:
            may_describe = self._may_describe(context)
            return self._coordinator.run_chain(
                group_id, lambda _: classic_members.join(group, read(), may_describe), refusal
            )
        return self._coordinator.submit(
            group_id,
            lambda manager, effects, waiter: manager.join(effects, waiter, group_id, read()),
            refusal,
        )

    def _read(self, context: RequestContext, request: JoinGroupRequest) -> JoinRequest:
        """Check the session timeout, and give a new member its id. Raises KafkaError."""
        config, instance_id = self._coordinator.config, request.group_instance_id
        session_ms, rebalance_ms = request.session_timeout_ms, request.rebalance_timeout_ms
        if not config.min_session_timeout_ms <= session_ms <= config.max_session_timeout_ms:
            raise KafkaError(Code.INVALID_SESSION_TIMEOUT)
        if len(request.protocols) > MAX_PROTOCOLS:
            raise KafkaError(Code.INCONSISTENT_GROUP_PROTOCOL)
        protocols: dict[str, bytes] = {}
        for protocol in request.protocols:
            protocols.setdefault(protocol.name, protocol.metadata)
        prefix = instance_id or context.client_id
        member = ClassicMember(
            id=request.member_id or self._coordinator.new_member_id(prefix),
            instance_id=instance_id,
            client_id=context.client_id,
            client_host=f"/{context.peer.host}",
            session_timeout_ms=session_ms,
            rebalance_timeout_ms=rebalance_ms if rebalance_ms >= 0 else session_ms,
            protocols=protocols,
            principal=context.principal,
        )
        return JoinRequest(member, bool(request.member_id), request.protocol_type, context.version)
