"""LeaveGroup 0-5: members leave their group, which then rebalances without them.

From version 3 a request names several members, which is how an operator removes static ones.
"""

from broker.coordinators.groups.consumer import classic_members
from broker.coordinators.groups.metadata_manager import GroupMetadataManager
from broker.coordinators.runtime.shard import Chain
from broker.coordinators.runtime.work_queue import portions
from broker.handlers.groups.handler import GroupHandler
from broker.network.request_context import Answer, RequestContext
from broker.security.acl.authorizer import Operation
from protocol.messages.groups import group_membership as wire

STEP_MEMBERS = 50  # how many leave without a pause


class LeaveGroupHandler(GroupHandler):
    def handle(
        self, context: RequestContext, request: wire.LeaveGroupRequest
    ) -> Answer[wire.LeaveGroupResponse]:
        group_id, is_single = request.group_id, context.version < 3
        leaving = (
            [wire.MemberIdentity(member_id=request.member_id)] if is_single else request.members
        )

        def leave(manager: GroupMetadataManager) -> Chain[wire.LeaveGroupResponse]:
            effects = yield
            members: list[wire.MemberResponse] = []
            for some in portions(leaving, STEP_MEMBERS):
                if members:
                    effects = yield
                if group := manager.consumer_group(group_id):
                    codes = classic_members.leave(group, effects, some)
                else:
                    codes = [manager.leave(effects, group_id, member) for member in some]
                members += map(_member_response, some, codes)
            if is_single:
                return _response(members[0].error_code)
            return wire.LeaveGroupResponse(members=members)

        if code := self._validate(context, Operation.READ, group_id):
            return _response(code)
        return self._coordinator.run_in_steps(group_id, leave, _response)


def _response(code: int) -> wire.LeaveGroupResponse:
    return wire.LeaveGroupResponse(error_code=code)


def _member_response(member: wire.MemberIdentity, code: int) -> wire.MemberResponse:
    return wire.MemberResponse(
        member_id=member.member_id, group_instance_id=member.group_instance_id, error_code=code
    )
