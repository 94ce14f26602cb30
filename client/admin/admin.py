"""Looks at and changes a cluster's topics, settings and groups.

Every call finds the broker that it needs, and repeats its request while errors may pass. Then it
raises KafkaError or OSError.
"""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from client.network.cluster import ClusterClient
from client.network.coordinator import GROUP, CoordinatorClient, commit_codes
from client.network.errors import check
from protocol.errors import Code, KafkaError
from protocol.messages import log_offsets
from protocol.messages.admin import configs, topics
from protocol.messages.groups import group_admin, group_offsets
from protocol.messages.metadata import MetadataRequest, MetadataResponse, MetadataResponseTopic
from protocol.names import TopicPartition, by_topic
from protocol.wire import M, Request

T = TypeVar("T")

TOPIC, BROKER = 2, 4  # what has settings
SET_ON_TOPIC = 1  # the `config_source` of a setting that is the topic's own
_SET, _DELETE = 0, 1


class Committed(NamedTuple):
    offset: int
    metadata: str = ""
    leader_epoch: int = -1  # consumers commit one; `commit_offsets` does not


class Admin:
    def __init__(self, cluster: ClusterClient, timeout_ms: int = 60_000) -> None:
        self._cluster = cluster
        self._timeout_ms = timeout_ms

    async def describe_cluster(self) -> MetadataResponse:
        """The cluster's id, brokers and controller."""
        return await self._persist(lambda: self._cluster.call_any(MetadataRequest(topics=[])))

    async def list_topics(self) -> dict[str, MetadataResponseTopic]:
        """Every topic that this client may see, internal ones too."""
        response = await self._persist(lambda: self._cluster.call_any(MetadataRequest()))
        return {topic.name or "": topic for topic in response.topics}

    async def create_topic(
        self,
        name: str,
        partitions: int = -1,
        replication_factor: int = -1,
        settings: Mapping[str, str] | None = None,
    ) -> bool:
        """False if it exists already. -1 means the brokers' default."""
        topic = topics.CreatableTopic(
            name=name,
            num_partitions=partitions,
            replication_factor=replication_factor,
            configs=[
                topics.CreatableTopicConfig(name=k, value=v) for k, v in (settings or {}).items()
            ],
        )
        request = topics.CreateTopicsRequest(
            topics=[topic], timeout_ms=self._cluster.request_timeout_ms
        )

        async def attempt() -> bool:
            [result] = (await self._call_controller(request)).topics
            if result.error_code != Code.TOPIC_ALREADY_EXISTS:
                check(result.error_code, result.error_message)
            return not result.error_code

        return await self._persist(attempt)

    async def grow_topic(self, name: str, partitions: int) -> None:
        """INVALID_PARTITIONS if it has that many already."""
        request = topics.CreatePartitionsRequest(
            topics=[topics.CreatePartitionsTopic(name=name, count=partitions)],
            timeout_ms=self._cluster.request_timeout_ms,
            validate_only=False,
        )

        async def attempt() -> None:
            [result] = (await self._call_controller(request)).results
            check(result.error_code, result.error_message)

        await self._persist(attempt)

    async def describe_configs(
        self, names: Iterable[str], kind: int = TOPIC
    ) -> dict[str, Sequence[configs.DescribeConfigsResourceResult]]:
        """The settings of topics, or of one broker by its id. An unknown topic is left out."""
        wanted = [
            configs.DescribeConfigsResource(resource_type=kind, resource_name=n) for n in names
        ]
        request = configs.DescribeConfigsRequest(resources=wanted)

        async def attempt() -> dict[str, Sequence[configs.DescribeConfigsResourceResult]]:
            response = await self._call_owner(kind, wanted[0].resource_name, request)
            found = [r for r in response.results if r.error_code != Code.UNKNOWN_TOPIC_OR_PARTITION]
            for result in found:
                check(result.error_code, result.error_message)
            return {result.resource_name: result.configs for result in found}

        return await self._persist(attempt) if wanted else {}

    async def alter_configs(
        self, name: str, changes: Mapping[str, str | None], kind: int = TOPIC
    ) -> None:
        """Change these settings and no others. None gives a setting its default again."""
        edits = [
            configs.IncrementalAlterableConfig(
                name=k, config_operation=_DELETE if v is None else _SET, value=v
            )
            for k, v in changes.items()
        ]
        resource = configs.IncrementalAlterConfigsResource(
            resource_type=kind, resource_name=name, configs=edits
        )
        request = configs.IncrementalAlterConfigsRequest(resources=[resource], validate_only=False)

        async def attempt() -> None:
            [result] = (await self._call_owner(kind, name, request)).responses
            check(result.error_code, result.error_message)

        await self._persist(attempt)

    async def list_groups(self) -> dict[str, group_admin.ListedGroup]:
        async def attempt() -> dict[str, group_admin.ListedGroup]:
            await self._cluster.refresh()
            groups: dict[str, group_admin.ListedGroup] = {}
            for broker_id in list(self._cluster.brokers):
                response = await self._cluster.call(broker_id, group_admin.ListGroupsRequest())
                check(response.error_code)
                groups.update((group.group_id, group) for group in response.groups)
            return groups

        return await self._persist(attempt)

    async def describe_group(self, group: str) -> group_admin.DescribedGroup:
        """A group that does not exist has the state Dead."""
        response = await self._coordinator(group).call(
            group_admin.DescribeGroupsRequest(groups=[group]),
            lambda response: [response.groups[0].error_code],
        )
        return response.groups[0]

    async def fetch_offsets(self, group: str) -> dict[TopicPartition, Committed]:
        """All that a group has committed. Offsets in an open transaction do not count yet."""
        request = group_offsets.OffsetFetchRequest(
            group_id=group,
            topics=None,
            groups=[group_offsets.OffsetFetchRequestGroup(group_id=group)],
        )
        response = await self._coordinator(group).call(request, _fetch_codes)
        return {
            TopicPartition(topic.name, found.partition_index): Committed(
                found.committed_offset, found.metadata or "", found.committed_leader_epoch
            )
            for topic in (response.groups[0] if response.groups else response).topics
            for found in topic.partitions
            if found.committed_offset >= 0
        }

    async def commit_offsets(self, group: str, offsets: Mapping[TopicPartition, Committed]) -> None:
        """Set a group's offsets from outside. UNKNOWN_MEMBER_ID if the group has members."""
        items = by_topic(
            (
                topic,
                group_offsets.OffsetCommitRequestPartition(
                    partition_index=index, committed_offset=offset, committed_metadata=metadata
                ),
            )
            for (topic, index), (offset, metadata, _) in offsets.items()
        )
        request = group_offsets.OffsetCommitRequest(
            group_id=group,
            topics=[
                group_offsets.OffsetCommitRequestTopic(name=t, partitions=each) for t, each in items
            ],
        )
        await self._coordinator(group).call(request, commit_codes)

    async def list_offsets(
        self, names: Iterable[TopicPartition], timestamp: int, *, read_committed: bool = False
    ) -> dict[TopicPartition, int]:
        """Each partition's offset for a time, EARLIEST or LATEST. -1 if no record is that late."""
        names = list(names)
        offsets: dict[TopicPartition, int] = {}

        async def attempt() -> None:
            await self._cluster.refresh(name.topic for name in names)
            loads = by_topic((self._cluster.leader(n)[0], n) for n in names if n not in offsets)
            for leader, load in loads:
                request = self._list_request(load, timestamp, read_committed)
                for topic in (await self._cluster.call(leader, request)).topics:
                    for result in topic.partitions:
                        check(result.error_code)
                        offsets[TopicPartition(topic.name, result.partition_index)] = result.offset

        await self._persist(attempt)
        return {name: offsets[name] for name in names}

    def _list_request(
        self, names: list[TopicPartition], timestamp: int, read_committed: bool
    ) -> log_offsets.ListOffsetsRequest:
        wanted = by_topic(
            (topic, log_offsets.ListOffsetsPartition(partition_index=index, timestamp=timestamp))
            for topic, index in names
        )
        return log_offsets.ListOffsetsRequest(
            replica_id=-1,
            isolation_level=read_committed,
            topics=[
                log_offsets.ListOffsetsTopic(name=topic, partitions=items)
                for topic, items in wanted
            ],
        )

    def _coordinator(self, group: str) -> CoordinatorClient:
        return CoordinatorClient(self._cluster, group, GROUP, self._timeout_ms)

    async def _call_controller(self, request: Request[M]) -> M:
        if self._cluster.controller_id < 0:
            await self._cluster.refresh()
        if self._cluster.controller_id < 0:
            raise KafkaError(Code.NOT_CONTROLLER, "The cluster has no controller.")
        return await self._cluster.call(self._cluster.controller_id, request)

    async def _call_owner(self, kind: int, name: str, request: Request[M]) -> M:
        """Only a broker itself knows its settings."""
        if kind != BROKER or not name:
            return await self._cluster.call_any(request)
        await self._cluster.refresh()
        return await self._cluster.call(int(name), request)

    async def _persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        return await self._cluster.retry(attempt, self._timeout_ms)


def _fetch_codes(response: group_offsets.OffsetFetchResponse) -> Iterator[int]:
    found = response.groups[0] if response.groups else response
    yield found.error_code
    yield from (result.error_code for topic in found.topics for result in topic.partitions)
