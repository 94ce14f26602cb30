"""DeleteGroups 0-2: deletes groups that have no members, together with their offsets."""

from broker.coordinators.groups.metadata_manager import GroupMetadataManager
from broker.coordinators.runtime.shard import Effects
from broker.handlers.groups.handler import GroupHandler
from broker.network.request_context import Answer, DelayedResponse, RequestContext
from broker.security.acl.authorizer import Operation
from protocol.errors import Code
from protocol.messages.groups import group_admin as wire


class DeleteGroupsHandler(GroupHandler):
    def handle(
        self, context: RequestContext, request: wire.DeleteGroupsRequest
    ) -> Answer[wire.DeleteGroupsResponse]:
        def delete(group_id: str) -> DelayedResponse[wire.DeletableGroupResult]:
            def result(code: int) -> wire.DeletableGroupResult:
                return wire.DeletableGroupResult(group_id=group_id, error_code=code)

            def decide(
                manager: GroupMetadataManager, effects: Effects
            ) -> wire.DeletableGroupResult:
                manager.delete_group(effects, group_id)
                return result(Code.NONE)

            if code := self._authorize(context, Operation.DELETE, group_id):
                return DelayedResponse.of(result(code))
            return self._coordinator.ask(group_id, decide, result)

        answers = [delete(group_id) for group_id in dict.fromkeys(request.groups_names)]
        return DelayedResponse.gather(answers, lambda all_: wire.DeleteGroupsResponse(results=all_))
