"""OffsetFetch 1-9: a consumer asks for its group's committed offsets, to resume from them.

The empty group id is legal, as in OffsetCommit. From version 2 a request may ask for all topics.
From version 7 it may refuse offsets that an open transaction could still change (KIP-447), and
from version 8 it names several groups. Version 0 is served in `broker/handlers/legacy`.
"""

from functools import partial

from broker.coordinators.groups.metadata_manager import GroupMetadataManager
from broker.coordinators.groups.records import OffsetCommitValue
from broker.coordinators.runtime.shard import Effects
from broker.handlers.groups.handler import GroupHandler
from broker.network.request_context import Answer, DelayedResponse, RequestContext
from broker.security.acl.authorizer import Operation, Resource
from protocol.errors import Code
from protocol.messages.groups import group_offsets as wire


class OffsetFetchHandler(GroupHandler):
    def handle(
        self, context: RequestContext, request: wire.OffsetFetchRequest
    ) -> Answer[wire.OffsetFetchResponse]:
        # Each mention of a group could cost all of its offsets, so only the first one counts.
        groups: dict[str, wire.OffsetFetchRequestGroup] = {}
        only = wire.OffsetFetchRequestGroup(group_id=request.group_id, topics=request.topics)
        for group in request.groups if context.version >= 8 else [only]:
            groups.setdefault(group.group_id, group)
        answers = [self._fetch(context, group, request.require_stable) for group in groups.values()]
        return DelayedResponse.gather(answers, partial(_response, request, context.version))

    def _fetch(
        self, context: RequestContext, group: wire.OffsetFetchRequestGroup, require_stable: bool
    ) -> DelayedResponse[wire.OffsetFetchResponseGroup]:
        group_id, wants_all = group.group_id, group.topics is None

        def refusal(code: int) -> wire.OffsetFetchResponseGroup:
            return wire.OffsetFetchResponseGroup(group_id=group_id, topics=(), error_code=code)

        def decide(manager: GroupMetadataManager, _: Effects) -> wire.OffsetFetchResponseGroup:
            if consumer_group := manager.consumer_group(group_id):
                consumer_group.validate_offset_fetch(group.member_id, group.member_epoch)
            committed = manager.offsets.of(group_id)
            unstable = manager.offsets.pending(group_id) if require_stable else {}
            wanted: dict[str, dict[int, object]] = {}
            for name in filter(self._may_describe(context), committed) if wants_all else ():
                wanted[name] = dict(committed[name])
            for topic in group.topics or ():
                wanted.setdefault(topic.name, {}).update(dict.fromkeys(topic.partition_indexes))
            topics = []
            for name, indexes in wanted.items():
                commits = committed.get(name, {})
                denied = self._authorizer.refusal(context, Operation.DESCRIBE, Resource.TOPIC, name)
                partitions = []
                for index in indexes:
                    if denied or (name, index) in unstable:
                        partitions.append(_no_offset(index, denied or Code.UNSTABLE_OFFSET_COMMIT))
                    elif (commit := commits.get(index)) and not manager.is_stale(name, commit):
                        partitions.append(_offset(index, commit.value))
                    elif not wants_all:
                        partitions.append(_no_offset(index, Code.NONE))
                if partitions or not wants_all:
                    topics.append(wire.OffsetFetchResponseTopic(name=name, partitions=partitions))
            return wire.OffsetFetchResponseGroup(group_id=group_id, topics=topics)

        if code := self._authorize(context, Operation.DESCRIBE, group_id):
            return DelayedResponse.of(refusal(code))
        return self._coordinator.ask(group_id, decide, refusal)


def _response(
    request: wire.OffsetFetchRequest, version: int, groups: list[wire.OffsetFetchResponseGroup]
) -> wire.OffsetFetchResponse:
    if version >= 8:
        return wire.OffsetFetchResponse(groups=groups)
    topics, code = groups[0].topics, groups[0].error_code
    if code and version < 2:  # which has an error code only for each partition
        topics = [
            wire.OffsetFetchResponseTopic(
                name=t.name, partitions=[_no_offset(index, code) for index in t.partition_indexes]
            )
            for t in request.topics or ()
        ]
    return wire.OffsetFetchResponse(topics=topics, error_code=code)


def _offset(index: int, value: OffsetCommitValue) -> wire.OffsetFetchResponsePartition:
    return wire.OffsetFetchResponsePartition(
        partition_index=index,
        committed_offset=value.offset,
        committed_leader_epoch=value.leader_epoch,
        metadata=value.metadata,
    )


def _no_offset(index: int, code: int) -> wire.OffsetFetchResponsePartition:
    return wire.OffsetFetchResponsePartition(
        partition_index=index, committed_offset=-1, metadata="", error_code=code
    )
