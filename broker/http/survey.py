"""Asks the cluster's brokers, this one included, about offsets, groups and disks.

It uses Kafka's own requests, in portions that no broker spends long on. A broker that refuses or
does not answer leaves a gap and a note, never a wrong number.
"""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from broker.cluster.metadata_cache import MetadataCache
from broker.cluster.peers import Peers
from broker.http.health import is_offline
from broker.http.pacing import paced, slices
from protocol.errors import KafkaError, code_name
from protocol.messages import log_offsets
from protocol.messages.admin import log_admin
from protocol.messages.groups.group_admin import ListGroupsRequest
from protocol.messages.groups.group_offsets import OffsetFetchRequest, OffsetFetchRequestGroup
from protocol.names import OFFSETS_TOPIC, by_topic
from protocol.wire import M, Request

Place: TypeAlias = tuple[str, int]  # topic and partition
Offsets: TypeAlias = dict[Place, int]

TIMEOUT_MS = 3000
_GROUPS_AT_ONCE = 20


class GroupListing(NamedTuple):
    id: str
    coordinator: int
    state: str
    type: str  # the protocol: classic or consumer
    protocol_type: str


class ClusterSurvey:
    """The questions behind one answer."""

    def __init__(self, peers: Peers, metadata: MetadataCache) -> None:
        self.notes: dict[str, None] = {}  # why something is missing
        self._peers = peers
        self._metadata = metadata
        self._silent: set[int] = set()

    async def ask(self, broker_id: int, request: Request[M]) -> M | None:
        """A broker that has failed once is not waited for again."""
        if broker_id not in self._silent:
            try:
                return await self._peers.call(broker_id, request, TIMEOUT_MS)
            except (OSError, KafkaError) as error:
                self._silent.add(broker_id)
                self.notes[f"Broker {broker_id} does not answer: {error}."] = None
        return None

    def accepts(self, broker_id: int, code: int) -> bool:
        if code:
            self.notes[f"Broker {broker_id} answers {code_name(code)}."] = None
        return not code

    async def offsets(
        self, places: Iterable[Place], timestamp: int = log_offsets.LATEST, *, stable: bool = False
    ) -> Offsets:
        """From each partition's leader. The latest is the high watermark, unless `stable`."""
        led: dict[int, list[Place]] = {}
        async for place in paced(places):
            if state := self._metadata.find(*place):
                if is_offline(state, self._metadata):
                    self.notes["Some partitions have no leader."] = None
                else:
                    led.setdefault(state.leader, []).append(place)
        found: Offsets = {}

        async def ask_leader(leader: int) -> None:
            async for some in slices(led[leader]):
                response = await self.ask(leader, _list_offsets(some, timestamp, stable))
                for topic in response.topics if response else ():
                    for listed in topic.partitions:
                        if self.accepts(leader, listed.error_code):
                            found[topic.name, listed.partition_index] = listed.offset

        await asyncio.gather(*map(ask_leader, led))
        return found

    async def groups(self, broker_ids: Iterable[int]) -> list[GroupListing]:
        """Those that these brokers coordinate."""
        found: dict[str, GroupListing] = {}

        async def ask_coordinator(broker_id: int) -> None:
            if response := await self.ask(broker_id, ListGroupsRequest()):
                self.accepts(broker_id, response.error_code)  # it lists what it has loaded
                async for one in paced(response.groups):
                    traits = one.group_state, one.group_type, one.protocol_type
                    found[one.group_id] = GroupListing(one.group_id, broker_id, *traits)

        if OFFSETS_TOPIC in self._metadata.topics:
            await asyncio.gather(*map(ask_coordinator, broker_ids))
        return list(found.values())

    async def commits(self, groups: Sequence[GroupListing]) -> dict[str, Offsets]:
        """By group. One whose coordinator does not tell is left out."""
        found: dict[str, Offsets] = {}

        async def ask_coordinator(broker_id: int, group_ids: list[str]) -> None:
            async for some in slices(group_ids, _GROUPS_AT_ONCE):
                request = OffsetFetchRequest(
                    groups=[OffsetFetchRequestGroup(group_id=name) for name in some]
                )
                response = await self.ask(broker_id, request)
                for group in response.groups if response else ():
                    if self.accepts(broker_id, group.error_code):
                        found[group.group_id] = {
                            (topic.name, item.partition_index): item.committed_offset
                            for topic in group.topics
                            for item in topic.partitions
                            if item.committed_offset >= 0
                        }

        coordinated = by_topic((group.coordinator, group.id) for group in groups)
        await asyncio.gather(*(ask_coordinator(*each) for each in coordinated))
        return found

    async def lags(self, groups: Sequence[GroupListing]) -> dict[str, dict[str, int | None]]:
        """By group and topic. None where the end of one of the partitions is not known."""
        commits = await self.commits(groups)
        every = ((group, place) for group, offsets in commits.items() for place in offsets)
        pairs = [pair async for pair in paced(every)]
        ends = await self.offsets({place: None async for _, place in paced(pairs)})
        lags: dict[str, dict[str, int | None]] = {group: {} for group in commits}
        async for group, place in paced(pairs):
            so_far, more = lags[group].get(place[0], 0), lag(commits[group], ends, place)
            lags[group][place[0]] = None if so_far is None or more is None else so_far + more
        return lags

    async def directories(
        self, broker_id: int, places: Iterable[Place] = ()
    ) -> Sequence[log_admin.DescribeLogDirsResult]:
        """A broker's log directories, with its replicas of these partitions."""
        topics = [
            log_admin.DescribableLogDirTopic(topic=t, partitions=p) for t, p in by_topic(places)
        ]
        response = await self.ask(broker_id, log_admin.DescribeLogDirsRequest(topics=topics))
        return response.results if response and self.accepts(broker_id, response.error_code) else ()

    async def sizes(self, places: Iterable[Place]) -> dict[Place, int]:
        """The bytes of each partition's log on its leader."""
        states = ((self._metadata.find(*place), place) for place in places)
        led = by_topic((s.leader, p) for s, p in states if s and not is_offline(s, self._metadata))
        answers = await asyncio.gather(*(self.directories(*each) for each in led))
        return {
            (topic.name, stored.partition_index): stored.partition_size
            for directories in answers
            for directory in directories
            for topic in directory.topics
            for stored in topic.partitions
            if not stored.is_future_key
        }


def lag(commits: Mapping[Place, int], ends: Mapping[Place, int], place: Place) -> int | None:
    """A group may commit any number, also one beyond the end."""
    return max(ends[place] - commits[place], 0) if place in commits and place in ends else None


def _list_offsets(
    places: list[Place], timestamp: int, stable: bool
) -> log_offsets.ListOffsetsRequest:
    wanted = (
        (topic, log_offsets.ListOffsetsPartition(partition_index=index, timestamp=timestamp))
        for topic, index in places
    )
    return log_offsets.ListOffsetsRequest(
        replica_id=-1,
        isolation_level=int(stable),
        topics=[
            log_offsets.ListOffsetsTopic(name=t, partitions=items) for t, items in by_topic(wanted)
        ],
    )
