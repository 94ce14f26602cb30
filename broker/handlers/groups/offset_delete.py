"""OffsetDelete 0: deletes a group's offsets in topics that it no longer consumes (KIP-496)."""

from broker.coordinators.groups.metadata_manager import GroupMetadataManager
from broker.coordinators.runtime.shard import Effects
from broker.handlers.groups.handler import GroupHandler
from broker.handlers.groups.offset_commit import partitions_of, results
from broker.network.request_context import Answer, RequestContext
from broker.security.acl.authorizer import Operation
from protocol.errors import Code
from protocol.messages.groups.group_offsets import OffsetDeleteRequest, OffsetDeleteResponse


class OffsetDeleteHandler(GroupHandler):
    def handle(
        self, context: RequestContext, request: OffsetDeleteRequest
    ) -> Answer[OffsetDeleteResponse]:
        def decide(manager: GroupMetadataManager, effects: Effects) -> OffsetDeleteResponse:
            errors = self._partition_errors(context, partitions_of(request))
            usable = [partition for partition in partitions_of(request) if partition not in errors]
            in_use = manager.delete_offsets(effects, request.group_id, usable)
            errors |= {p: Code.GROUP_SUBSCRIBED_TO_TOPIC for p in usable if p[0] in in_use}
            return OffsetDeleteResponse(topics=results(request, errors, Code.NONE))

        if code := self._validate(context, Operation.DELETE, request.group_id):
            return _refusal(code)
        return self._coordinator.ask(request.group_id, decide, _refusal)


def _refusal(code: int) -> OffsetDeleteResponse:
    return OffsetDeleteResponse(error_code=code, topics=())
