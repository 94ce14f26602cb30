"""OffsetCommit and OffsetFetch in version 0, whose offsets live in ZooKeeper.

That is where consumers kept them before there was a group coordinator, so any broker serves version
0. Later versions are passed on to the group coordinator's handlers.
"""

from dataclasses import dataclass

from broker.cluster.metadata_cache import MetadataCache
from broker.coordinators.groups.coordinator import GroupCoordinator
from broker.handlers.groups.offset_commit import OffsetCommitHandler
from broker.handlers.groups.offset_fetch import OffsetFetchHandler
from broker.network.request_context import Answer, RequestContext
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from controller.metadata import consumer_offsets
from controller.metadata.dynamic_config import DynamicConfigManager
from host.time_slice import LOOP_CLOCK, Steps, TimeSlice
from protocol.errors import Code, KafkaError
from protocol.messages.groups import group_offsets as wire


@dataclass(eq=False, repr=False)
class ZooKeeperOffsetsHandler:
    """Serves both APIs in all their versions."""

    _coordinator: GroupCoordinator
    _settings: DynamicConfigManager
    _metadata: MetadataCache
    _authorizer: Authorizer

    def __post_init__(self) -> None:
        self._newer_commit = OffsetCommitHandler(self._coordinator, self._authorizer).handle
        self._newer_fetch = OffsetFetchHandler(self._coordinator, self._authorizer).handle

    def commit(
        self, context: RequestContext, request: wire.OffsetCommitRequest
    ) -> Answer[wire.OffsetCommitResponse]:
        return (self._newer_commit if context.version else self._commit)(context, request)

    def fetch(
        self, context: RequestContext, request: wire.OffsetFetchRequest
    ) -> Steps[Answer[wire.OffsetFetchResponse]]:
        if not context.version:
            return self._fetch(context, request)
        return (yield from self._newer_fetch(context, request))

    async def _commit(
        self, context: RequestContext, request: wire.OffsetCommitRequest
    ) -> wire.OffsetCommitResponse:
        max_bytes = self._coordinator.config.metadata_max_bytes
        topics, time_slice = [], TimeSlice(LOOP_CLOCK)
        for topic in request.topics:
            results = []
            for partition in topic.partitions:
                index, offset = partition.partition_index, partition.committed_offset
                place = request.group_id, topic.name, index
                result = wire.OffsetCommitResponsePartition(partition_index=index)
                try:
                    self._check(context, Operation.READ, *place)
                    if len(partition.committed_metadata or "") > max_bytes:
                        raise KafkaError(Code.OFFSET_METADATA_TOO_LARGE)
                    await consumer_offsets.write(self._settings.session, *place, offset)
                except KafkaError as error:
                    result.error_code = error.code
                results.append(result)
                await time_slice.pause_if_over()
            topics.append(wire.OffsetCommitResponseTopic(name=topic.name, partitions=results))
            await time_slice.pause_if_over()
        return wire.OffsetCommitResponse(topics=topics)

    async def _fetch(
        self, context: RequestContext, request: wire.OffsetFetchRequest
    ) -> wire.OffsetFetchResponse:
        topics, time_slice = [], TimeSlice(LOOP_CLOCK)
        for topic in request.topics or ():
            results = []
            for index in topic.partition_indexes:
                result = wire.OffsetFetchResponsePartition(
                    partition_index=index, committed_offset=-1, metadata=""
                )
                try:
                    place, session = (request.group_id, topic.name, index), self._settings.session
                    self._check(context, Operation.DESCRIBE, *place)
                    result.committed_offset = await consumer_offsets.read(session, *place)
                except KafkaError as error:
                    result.error_code = error.code
                results.append(result)
                await time_slice.pause_if_over()
            topics.append(wire.OffsetFetchResponseTopic(name=topic.name, partitions=results))
            await time_slice.pause_if_over()
        return wire.OffsetFetchResponse(topics=topics)

    def _check(
        self, context: RequestContext, operation: Operation, group: str, topic: str, index: int
    ) -> None:
        """Raise KafkaError unless the caller may use this offset, and its partition exists."""
        self._authorizer.require(context, operation, Resource.GROUP, group)
        self._authorizer.require(context, operation, Resource.TOPIC, topic)
        consumer_offsets.check_group_id(group)
        if not self._metadata.has_partition(topic, index):
            raise KafkaError(Code.UNKNOWN_TOPIC_OR_PARTITION)
