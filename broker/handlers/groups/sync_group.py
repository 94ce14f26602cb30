"""SyncGroup 0-5: a member of the classic protocol asks for its assignment.

This is the second round of a rebalance. The leader's request carries everyone's assignment, so
the other members' replies wait for it.
"""

from broker.coordinators.groups.consumer import classic_members
from broker.coordinators.groups.metadata_manager import GroupMetadataManager
from broker.coordinators.runtime.shard import Effects, Waiter
from broker.handlers.groups.handler import GroupHandler
from broker.network.request_context import Answer, RequestContext
from broker.security.acl.authorizer import Operation
from protocol.errors import Code
from protocol.messages.groups.group_membership import SyncGroupRequest, SyncGroupResponse


class SyncGroupHandler(GroupHandler):
    def handle(
        self, context: RequestContext, request: SyncGroupRequest
    ) -> Answer[SyncGroupResponse]:
        def decide(
            manager: GroupMetadataManager, effects: Effects, waiter: Waiter[SyncGroupResponse]
        ) -> None:
            if group := manager.consumer_group(request.group_id):
                effects.reply(waiter, classic_members.sync(group, effects, request))
            else:
                manager.group_of_member(request.group_id).sync(effects, waiter, request)

        if context.version >= 5 and None in (request.protocol_type, request.protocol_name):
            return _refusal(Code.INCONSISTENT_GROUP_PROTOCOL)
        if code := self._validate(context, Operation.READ, request.group_id):
            return _refusal(code)
        return self._coordinator.submit(request.group_id, decide, _refusal)


def _refusal(code: int) -> SyncGroupResponse:
    # Not every client expects to hear here that the coordinator is loading. So, as in Kafka, the
    # member is told to join again.
    if code == Code.COORDINATOR_LOAD_IN_PROGRESS:
        code = Code.REBALANCE_IN_PROGRESS
    return SyncGroupResponse(error_code=code, assignment=b"")
