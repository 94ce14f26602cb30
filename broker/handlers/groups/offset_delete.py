"""OffsetDelete 0: deletes a group's offsets in topics that it no longer consumes (KIP-496)."""

from broker.coordinators.groups.metadata_manager import GroupMetadataManager
from broker.coordinators.runtime.shard import Chain
from broker.handlers.groups.handler import GroupHandler
from broker.handlers.groups.large_requests import join_results, split_topics
from broker.handlers.groups.offset_commit import partitions_of, results
from broker.network.request_context import Answer, RequestContext
from broker.security.acl.authorizer import Operation
from protocol.errors import Code, KafkaError
from protocol.messages.groups.group_offsets import (
    OffsetCommitResponseTopic,
    OffsetDeleteRequest,
    OffsetDeleteResponse,
)


class OffsetDeleteHandler(GroupHandler):
    def handle(
        self, context: RequestContext, request: OffsetDeleteRequest
    ) -> Answer[OffsetDeleteResponse]:
        group_id = request.group_id

        def delete(manager: GroupMetadataManager) -> Chain[OffsetDeleteResponse]:
            effects = yield
            if group_id not in manager:
                raise KafkaError(Code.GROUP_ID_NOT_FOUND)
            answered: list[OffsetCommitResponseTopic] = []
            for continues, topics in split_topics(request.topics):
                if answered:
                    effects = yield
                part = OffsetDeleteRequest(group_id=group_id, topics=topics)
                errors = self._partition_errors(context, partitions_of(part))
                usable = [partition for partition in partitions_of(part) if partition not in errors]
                in_use = manager.delete_offsets(effects, group_id, usable)
                errors |= {p: Code.GROUP_SUBSCRIBED_TO_TOPIC for p in usable if p[0] in in_use}
                join_results(answered, continues, results(part, errors, Code.NONE))
            if not answered:  # which is refused too if the members are not consumers
                manager.delete_offsets(effects, group_id, [])
            return OffsetDeleteResponse(topics=answered)

        if code := self._validate(context, Operation.DELETE, request.group_id):
            return _refusal(code)
        return self._coordinator.run_in_steps(group_id, delete, _refusal)


def _refusal(code: int) -> OffsetDeleteResponse:
    return OffsetDeleteResponse(error_code=code, topics=())
