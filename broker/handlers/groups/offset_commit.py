"""OffsetCommit 1-9, OffsetFetch 1-9 and OffsetDelete 0.

Version 0 of the first two is `stored_offsets`'s to serve. The empty group id is legal for both,
since old clients commit under it by default.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from broker.coordinators.groups import records
from broker.coordinators.groups.coordinator import GroupCoordinator
from broker.coordinators.groups.metadata_manager import GroupMetadataManager
from broker.coordinators.groups.offsets.committed import PartitionKey, StoredCommit
from broker.coordinators.runtime.shard import Effects
from broker.network.request_context import DelayedResponse, RequestContext
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from common.settings import MAX_LONG
from protocol.errors import Code
from protocol.messages.groups.group_offsets import (
    OffsetCommitRequest,
    OffsetCommitRequestPartition,
    OffsetCommitRequestTopic,
    OffsetCommitResponse,
    OffsetCommitResponsePartition,
    OffsetCommitResponseTopic,
    OffsetDeleteRequest,
    OffsetDeleteRequestTopic,
    OffsetDeleteResponse,
    OffsetFetchRequest,
    OffsetFetchRequestGroup,
    OffsetFetchResponse,
    OffsetFetchResponseGroup,
    OffsetFetchResponsePartition,
    OffsetFetchResponseTopic,
)


class GroupOffsets:
    def __init__(self, coordinator: GroupCoordinator, authorizer: Authorizer) -> None:
        self._authorizer = authorizer
        self._coordinator = coordinator
        self.metadata_max_bytes = coordinator.config.metadata_max_bytes

    def commit(
        self, context: RequestContext, request: OffsetCommitRequest
    ) -> OffsetCommitResponse | DelayedResponse[OffsetCommitResponse]:
        if code := self._authorizer.refusal(
            context, Operation.READ, Resource.GROUP, request.group_id
        ):
            return OffsetCommitResponse(topics=_results(request.topics, {}, code))
        errors = self._unusable(context, request.topics)
        known = {
            place: partition
            for topic in request.topics
            for partition in topic.partitions
            if (place := (topic.name, partition.partition_index)) not in errors
        }

        def response(code: int) -> OffsetCommitResponse:
            return OffsetCommitResponse(topics=_results(request.topics, errors, code))

        def decide(manager: GroupMetadataManager, effects: Effects) -> OffsetCommitResponse:
            manager.validate_commit(effects, request, context.version, known)
            values = {}
            for place, partition in known.items():
                text = partition.committed_metadata or ""
                if len(text) <= self.metadata_max_bytes:
                    values[place] = _value(partition, request.retention_time_ms, effects.now_ms)
                else:
                    errors[place] = Code.OFFSET_METADATA_TOO_LARGE
            manager.commit(effects, request.group_id, values)
            return response(Code.NONE)

        if not known:
            return response(Code.NONE)
        return self._coordinator.ask(request.group_id, decide, response)

    def fetch(
        self, context: RequestContext, request: OffsetFetchRequest
    ) -> OffsetFetchResponse | DelayedResponse[OffsetFetchResponse]:
        if context.version >= 8:
            # Each mention of a group could cost all of its offsets, so the first alone counts.
            wanted: dict[str, OffsetFetchRequestGroup] = {}
            for group in request.groups:
                wanted.setdefault(group.group_id, group)
            fetch = partial(self._fetch_group, context, stable=request.require_stable)
            answers = [fetch(group) for group in wanted.values()]
            return DelayedResponse.gather(
                answers, lambda groups: OffsetFetchResponse(groups=groups)
            )

        def single(groups: list[OffsetFetchResponseGroup]) -> OffsetFetchResponse:
            (group,) = groups
            if group.error_code and context.version < 2:
                return _fetch_refusal(request, group.error_code)
            return OffsetFetchResponse(topics=group.topics, error_code=group.error_code)

        only = OffsetFetchRequestGroup(group_id=request.group_id, topics=request.topics)
        return DelayedResponse.gather(
            [self._fetch_group(context, only, request.require_stable)], single
        )

    def delete(
        self, context: RequestContext, request: OffsetDeleteRequest
    ) -> OffsetDeleteResponse | DelayedResponse[OffsetDeleteResponse]:
        def refusal(code: int) -> OffsetDeleteResponse:
            return OffsetDeleteResponse(error_code=code, topics=())

        def decide(manager: GroupMetadataManager, effects: Effects) -> OffsetDeleteResponse:
            errors = self._unusable(context, request.topics)
            known = [place for place in _places(request.topics) if place not in errors]
            in_use = manager.delete_offsets(effects, request.group_id, known)
            errors |= {at: Code.GROUP_SUBSCRIBED_TO_TOPIC for at in known if at[0] in in_use}
            return OffsetDeleteResponse(topics=_results(request.topics, errors, Code.NONE))

        if code := self._authorizer.refusal(
            context, Operation.DELETE, Resource.GROUP, request.group_id
        ):
            return refusal(code)
        if not request.group_id:
            return refusal(Code.INVALID_GROUP_ID)
        return self._coordinator.ask(request.group_id, decide, refusal)

    def _unusable(
        self,
        context: RequestContext,
        topics: Sequence[OffsetCommitRequestTopic | OffsetDeleteRequestTopic],
    ) -> dict[PartitionKey, int]:
        return unusable(context, _places(topics), self._coordinator, self._authorizer)

    def _fetch_group(
        self, context: RequestContext, group: OffsetFetchRequestGroup, stable: bool
    ) -> DelayedResponse[OffsetFetchResponseGroup]:
        group_id, wanted = group.group_id, group.topics
        denial = partial(self._authorizer.refusal, context, Operation.DESCRIBE)
        visible = partial(self._authorizer.allows, context, Operation.DESCRIBE, Resource.TOPIC)

        def refusal(code: int) -> OffsetFetchResponseGroup:
            return OffsetFetchResponseGroup(group_id=group_id, topics=(), error_code=code)

        def decide(manager: GroupMetadataManager, effects: Effects) -> OffsetFetchResponseGroup:
            if consumers := manager.consumer_group(group_id):
                consumers.check_reader(group.member_id, group.member_epoch)
            committed = manager.offsets.of(group_id)
            unstable = manager.offsets.pending(group_id) if stable else {}
            is_stale = partial(self._coordinator.is_stale, group_id)
            asked: dict[str, dict[int, object]] = {}
            if wanted is None:
                asked = {
                    name: dict(commits) for name, commits in committed.items() if visible(name)
                }
            for topic in wanted or ():
                asked.setdefault(topic.name, {}).update(dict.fromkeys(topic.partition_indexes))
            topics = []
            for name, indexes in asked.items():
                commits = committed.get(name, {})
                denied = denial(Resource.TOPIC, name)
                partitions = []
                for index in indexes:
                    if denied:
                        partitions.append(_no_offset(index, denied))
                    elif (name, index) in unstable:
                        partitions.append(_no_offset(index, Code.UNSTABLE_OFFSET_COMMIT))
                    elif (commit := commits.get(index)) and not is_stale(name, commit):
                        partitions.append(_offset(index, commit))
                    elif wanted is not None:
                        partitions.append(_no_offset(index, Code.NONE))
                if partitions or wanted is not None:
                    topics.append(OffsetFetchResponseTopic(name=name, partitions=partitions))
            return OffsetFetchResponseGroup(group_id=group_id, topics=topics)

        if code := denial(Resource.GROUP, group_id):
            return DelayedResponse.of(refusal(code))
        return self._coordinator.ask(group_id, decide, refusal)


def unusable(
    context: RequestContext,
    places: Iterable[PartitionKey],
    coordinator: GroupCoordinator,
    authorizer: Authorizer,
) -> dict[PartitionKey, int]:
    """The error code for each partition whose offset the caller cannot commit or delete."""
    errors: dict[PartitionKey, int] = {}
    for topic, index in places:
        if code := authorizer.refusal(context, Operation.READ, Resource.TOPIC, topic):
            errors[topic, index] = code
        elif not coordinator.has_partition(topic, index):
            errors[topic, index] = Code.UNKNOWN_TOPIC_OR_PARTITION
    return errors


def _places(
    topics: Sequence[OffsetCommitRequestTopic | OffsetDeleteRequestTopic],
) -> list[PartitionKey]:
    return [(topic.name, item.partition_index) for topic in topics for item in topic.partitions]


def _results(
    topics: Sequence[OffsetCommitRequestTopic | OffsetDeleteRequestTopic],
    errors: Mapping[PartitionKey, int],
    otherwise: int,
) -> list[OffsetCommitResponseTopic]:
    return [
        OffsetCommitResponseTopic(
            name=topic.name,
            partitions=[
                OffsetCommitResponsePartition(
                    partition_index=item.partition_index,
                    error_code=errors.get((topic.name, item.partition_index), otherwise),
                )
                for item in topic.partitions
            ],
        )
        for topic in topics
    ]


def _value(
    partition: OffsetCommitRequestPartition, retention_ms: int, now_ms: int
) -> records.OffsetCommitValue:
    dated_ms = partition.commit_timestamp
    return records.OffsetCommitValue(
        offset=partition.committed_offset,
        leader_epoch=max(partition.committed_leader_epoch, -1),
        metadata=partition.committed_metadata or "",
        commit_timestamp=now_ms if dated_ms == -1 else dated_ms,
        expire_timestamp=-1 if retention_ms == -1 else min(now_ms + retention_ms, MAX_LONG),
    )


def _offset(index: int, commit: StoredCommit) -> OffsetFetchResponsePartition:
    return OffsetFetchResponsePartition(
        partition_index=index,
        committed_offset=commit.value.offset,
        committed_leader_epoch=commit.value.leader_epoch,
        metadata=commit.value.metadata,
    )


def _no_offset(index: int, code: int) -> OffsetFetchResponsePartition:
    return OffsetFetchResponsePartition(
        partition_index=index, committed_offset=-1, metadata="", error_code=code
    )


def _fetch_refusal(request: OffsetFetchRequest, code: int) -> OffsetFetchResponse:
    """Version 1 has no error code but each partition's."""
    topics = [
        OffsetFetchResponseTopic(
            name=topic.name,
            partitions=[_no_offset(index, code) for index in topic.partition_indexes],
        )
        for topic in request.topics or ()
    ]
    return OffsetFetchResponse(topics=topics)
