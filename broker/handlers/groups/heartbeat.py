"""Heartbeat 0-4: a member of the classic protocol shows that it is alive.

The reply's error code, REBALANCE_IN_PROGRESS, is how a member learns that it must join again.
"""

from broker.coordinators.groups.consumer import classic_members
from broker.coordinators.groups.metadata_manager import GroupMetadataManager
from broker.coordinators.runtime.shard import Effects
from broker.handlers.groups.handler import GroupHandler
from broker.network.request_context import Answer, RequestContext
from broker.security.acl.authorizer import Operation
from protocol.errors import Code
from protocol.messages.groups.group_membership import HeartbeatRequest, HeartbeatResponse


class HeartbeatHandler(GroupHandler):
    def handle(
        self, context: RequestContext, request: HeartbeatRequest
    ) -> Answer[HeartbeatResponse]:
        def decide(manager: GroupMetadataManager, effects: Effects) -> HeartbeatResponse:
            return manager.group_of_member(request.group_id).heartbeat(effects, request)

        if code := self._validate(context, Operation.READ, request.group_id):
            return _refusal(code)
        if group := self._coordinator.consumer_group(request.group_id):
            chain = classic_members.heartbeat(group, request, self._may_describe(context))
            return self._coordinator.run_chain(group.id, lambda _: chain, _refusal)
        return self._coordinator.ask(request.group_id, decide, _refusal)


def _refusal(code: int) -> HeartbeatResponse:
    # Not every client expects to hear here that the coordinator is loading. So, as in Kafka, the
    # member is told that all is well.
    if code == Code.COORDINATOR_LOAD_IN_PROGRESS:
        code = Code.NONE
    return HeartbeatResponse(error_code=code)
