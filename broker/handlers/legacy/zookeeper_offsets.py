"""OffsetCommit 0 and OffsetFetch 0, whose offsets live in the metadata store.

They are at /consumers/GROUP/offsets/TOPIC/PARTITION, where ZooKeeper-era clients keep theirs.
Any broker serves them. Later versions pass through to the group coordinator's handlers.
"""

from contextlib import suppress

from broker.cluster.metadata_cache import MetadataCache
from broker.coordinators.groups.coordinator import GroupCoordinator
from broker.handlers.groups.offset_commit import OffsetCommitHandler
from broker.handlers.groups.offset_fetch import OffsetFetchHandler
from broker.network.request_context import Answer, RequestContext
from broker.security.acl.authorizer import Authorizer, Operation, Resource
from controller.metadata.dynamic_config import DynamicConfigManager
from controller.store import Create, Put, RefusedError, StoreUnavailableError, znodes
from controller.store.paths import is_legal
from protocol.errors import Code, KafkaError
from protocol.messages.groups import group_offsets as wire

_ATTEMPTS = 5  # each loses only to another commit that makes the same nodes


class ZooKeeperOffsetsHandler:
    def __init__(
        self,
        coordinator: GroupCoordinator,
        settings: DynamicConfigManager,
        metadata: MetadataCache,
        authorizer: Authorizer,
    ) -> None:
        self._authorizer = authorizer
        self._newer_commit = OffsetCommitHandler(coordinator, authorizer).handle
        self._newer_fetch = OffsetFetchHandler(coordinator, authorizer).handle
        self._metadata_max_bytes = coordinator.config.metadata_max_bytes
        self._settings = settings
        self._metadata = metadata

    def commit(
        self, context: RequestContext, request: wire.OffsetCommitRequest
    ) -> Answer[wire.OffsetCommitResponse]:
        return (
            self._newer_commit(context, request)
            if context.version
            else self._commit(context, request)
        )

    def fetch(
        self, context: RequestContext, request: wire.OffsetFetchRequest
    ) -> Answer[wire.OffsetFetchResponse]:
        return (
            self._newer_fetch(context, request)
            if context.version
            else self._fetch(context, request)
        )

    async def _commit(
        self, context: RequestContext, request: wire.OffsetCommitRequest
    ) -> wire.OffsetCommitResponse:
        topics = []
        for topic in request.topics:
            results = []
            for partition in topic.partitions:
                result = wire.OffsetCommitResponsePartition(
                    partition_index=partition.partition_index
                )
                try:
                    self._authorize(context, Operation.READ, request.group_id, topic.name)
                    path = self._path(request.group_id, topic.name, partition.partition_index)
                    if len(partition.committed_metadata or "") > self._metadata_max_bytes:
                        raise KafkaError(Code.OFFSET_METADATA_TOO_LARGE)
                    await self._write(path, b"%d" % partition.committed_offset)
                except KafkaError as error:
                    result.error_code = error.code
                results.append(result)
            topics.append(wire.OffsetCommitResponseTopic(name=topic.name, partitions=results))
        return wire.OffsetCommitResponse(topics=topics)

    async def _fetch(
        self, context: RequestContext, request: wire.OffsetFetchRequest
    ) -> wire.OffsetFetchResponse:
        topics = []
        for topic in request.topics or ():
            results = []
            for index in topic.partition_indexes:
                result = wire.OffsetFetchResponsePartition(
                    partition_index=index, committed_offset=-1, metadata=""
                )
                try:
                    self._authorize(context, Operation.DESCRIBE, request.group_id, topic.name)
                    path = self._path(request.group_id, topic.name, index)
                    result.committed_offset = await self._read(path)
                except KafkaError as error:
                    result.error_code = error.code
                results.append(result)
            topics.append(wire.OffsetFetchResponseTopic(name=topic.name, partitions=results))
        return wire.OffsetFetchResponse(topics=topics)

    def _authorize(
        self, context: RequestContext, operation: Operation, group: str, topic: str
    ) -> None:
        self._authorizer.require(context, operation, Resource.GROUP, group)
        self._authorizer.require(context, operation, Resource.TOPIC, topic)

    def _path(self, group: str, topic: str, index: int) -> str:
        if "/" in group or not is_legal(f"{znodes.CONSUMERS}/{group}"):
            raise KafkaError(Code.INVALID_GROUP_ID)
        if not self._metadata.has_partition(topic, index):
            raise KafkaError(Code.UNKNOWN_TOPIC_OR_PARTITION)
        return f"{znodes.CONSUMERS}/{group}/offsets/{topic}/{index}"

    async def _read(self, path: str) -> int:
        session = self._settings.session
        try:
            await session.catch_up()
            [node] = await session.get([path])
            if not node or not node.data:
                raise KafkaError(Code.UNKNOWN_TOPIC_OR_PARTITION)  # version 0's word for none
            return int(node.data[:20])
        except StoreUnavailableError:
            raise KafkaError(Code.COORDINATOR_NOT_AVAILABLE) from None
        except ValueError:
            raise KafkaError(Code.CORRUPT_MESSAGE) from None

    async def _write(self, path: str, data: bytes) -> None:
        session = self._settings.session
        parents = [path.rsplit("/", depth)[0] for depth in (3, 2, 1)]
        with suppress(StoreUnavailableError):
            for _ in range(_ATTEMPTS):
                *found, node = await session.get([*parents, path])
                operations: list[Create | Put] = [
                    Create(parent)
                    for parent, exists in zip(parents, found, strict=True)
                    if not exists
                ]
                operations.append(Put(path, data) if node else Create(path, data))
                with suppress(RefusedError):
                    return await session.multi(operations)
        raise KafkaError(Code.COORDINATOR_NOT_AVAILABLE)
