"""Asks the cluster's brokers, this one included, about offsets, groups and disks.

It serves the console and the metrics. It sends the admin client's requests over the broker's own
links, in portions that no broker spends long on. Unlike that client it never retries, since a page
is better shown in part than late. A broker that refuses or does not answer leaves a gap and a note,
never a wrong number.
"""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from broker.cluster.metadata_cache import MetadataCache
from broker.cluster.peers import Peers
from broker.http.health import is_offline
from client.admin.group_descriptions import MemberDescription, classic_member, consumer_member
from client.admin.share_groups import (
    SHARE,
    ShareOffset,
    offsets_request,
    share_member,
    share_offsets,
)
from client.network.errors import check
from client.survey.survey import Offsets, Survey, portions
from client.survey.survey import Place as Place
from host import Clock
from protocol.errors import Code
from protocol.messages.admin.log_admin import (
    DescribableLogDirTopic,
    DescribeLogDirsRequest,
    DescribeLogDirsResult,
)
from protocol.messages.groups.consumer_groups import ConsumerGroupDescribeRequest
from protocol.messages.groups.group_admin import DescribeGroupsRequest, ListGroupsRequest
from protocol.messages.groups.group_offsets import (
    OffsetFetchRequest,
    OffsetFetchRequestGroup,
    OffsetFetchResponseTopic,
)
from protocol.messages.share.share_groups import ShareGroupDescribeRequest
from protocol.names import OFFSETS_TOPIC, by_topic
from protocol.wire import M, Request

TIMEOUT_MS = 3000
_GROUPS_PER_REQUEST = 20


class GroupListing(NamedTuple):
    id: str
    coordinator: int
    state: str
    type: str  # the protocol: classic, consumer or share
    protocol_type: str


class ClusterSurvey(Survey):
    """The requests for one page or one scrape."""

    def __init__(self, peers: Peers, metadata: MetadataCache, clock: Clock) -> None:
        super().__init__(clock)
        self._peers = peers
        self._metadata = metadata

    def broker_ids(self) -> list[int]:
        return list(self._metadata.brokers)

    def partitions(self, topic: str) -> Iterable[int]:
        cached = self._metadata.topics.get(topic)
        return list(cached.partitions) if cached else ()

    def leader(self, place: Place) -> int | None:
        if not (state := self._metadata.find(*place)):
            return None
        return -1 if is_offline(state, self._metadata) else state.leader

    async def _send(self, broker_id: int, request: Request[M]) -> M:
        return await self._peers.call(broker_id, request, TIMEOUT_MS)

    async def groups(self, broker_ids: Iterable[int]) -> list[GroupListing]:
        """The groups that these brokers coordinate."""
        found: dict[str, GroupListing] = {}

        async def ask_coordinator(broker_id: int) -> None:
            with self.noting(broker_id):
                response = await self.call(broker_id, ListGroupsRequest())
                self.accepts(broker_id, response.error_code)  # it lists what it has loaded
                async for one in self.in_slices(response.groups):
                    traits = one.group_state, one.group_type, one.protocol_type
                    found[one.group_id] = GroupListing(one.group_id, broker_id, *traits)

        if OFFSETS_TOPIC in self._metadata.topics:
            await asyncio.gather(*map(ask_coordinator, broker_ids))
        return list(found.values())

    async def members(self, group: GroupListing) -> list[MemberDescription]:
        coordinator, ids = group.coordinator, [group.id]
        with self.noting(coordinator):
            if group.type == "consumer":
                [new] = (
                    await self.call(coordinator, ConsumerGroupDescribeRequest(group_ids=ids))
                ).groups
                check(new.error_code)
                return [consumer_member(each) async for each in self.in_slices(new.members)]
            if group.type == SHARE:
                [shared] = (
                    await self.call(coordinator, ShareGroupDescribeRequest(group_ids=ids))
                ).groups
                check(shared.error_code)
                return [share_member(each) async for each in self.in_slices(shared.members)]
            [old] = (await self.call(coordinator, DescribeGroupsRequest(groups=ids))).groups
            if old.error_code != Code.GROUP_ID_NOT_FOUND:  # it has gone since it was listed
                check(old.error_code)
            return [classic_member(m, old.protocol_type) async for m in self.in_slices(old.members)]
        return []

    async def commits(self, groups: Sequence[GroupListing]) -> dict[str, Offsets]:
        """Each group's committed offsets. A group is left out if its coordinator does not tell."""
        found: dict[str, Offsets] = {}

        async def ask_coordinator(broker_id: int, group_ids: list[str]) -> None:
            with self.noting(broker_id):
                for some in portions(group_ids, _GROUPS_PER_REQUEST):
                    wanted = [OffsetFetchRequestGroup(group_id=name) for name in some]
                    response = await self.call(broker_id, OffsetFetchRequest(groups=wanted))
                    for group in response.groups:
                        if self.accepts(broker_id, group.error_code):
                            found[group.group_id] = await self._offsets_in(group.topics)

        coordinated = by_topic((group.coordinator, group.id) for group in groups)
        await asyncio.gather(*(ask_coordinator(*each) for each in coordinated))
        return found

    async def _offsets_in(self, topics: Sequence[OffsetFetchResponseTopic]) -> Offsets:
        every = self.in_slices((t.name, p) for t in topics for p in t.partitions)
        return {
            (topic, partition.partition_index): partition.committed_offset
            async for topic, partition in every
            if partition.committed_offset >= 0
        }

    async def share_offsets(
        self, groups: Sequence[GroupListing]
    ) -> dict[str, dict[Place, ShareOffset]]:
        """Each share group's start offsets and lags. A group is left out unless all are told."""
        found: dict[str, dict[Place, ShareOffset]] = {}

        async def ask_coordinator(broker_id: int, group_ids: list[str]) -> None:
            with self.noting(broker_id):
                for group_id in group_ids:
                    [group] = (await self.call(broker_id, offsets_request(group_id))).groups
                    codes = (p.error_code for topic in group.topics for p in topic.partitions)
                    if self.accepts(broker_id, group.error_code or max(codes, default=0, key=abs)):
                        every = self.in_slices(share_offsets(group))
                        found[group_id] = {place: offset async for place, offset in every}

        coordinated = by_topic((group.coordinator, group.id) for group in groups)
        await asyncio.gather(*(ask_coordinator(*each) for each in coordinated))
        return found

    async def lags(self, groups: Sequence[GroupListing]) -> dict[str, dict[str, int | None]]:
        """Each group's lag by topic. It is None if one of the partitions' ends is not known."""
        commits = await self.commits([group for group in groups if group.type != SHARE])
        places = self.in_slices(place for offsets in commits.values() for place in offsets)
        ends = await self.offsets({place: None async for place in places})
        lags: dict[str, dict[str, int | None]] = {}
        async for group in self.in_slices(list(commits)):
            offsets = commits.pop(group)  # a million offsets would take long to free at once
            own = lags[group] = {}
            async for place in self.in_slices(offsets):
                so_far, more = own.get(place[0], 0), lag(offsets, ends, place)
                own[place[0]] = None if so_far is None or more is None else so_far + more
        shared = await self.share_offsets([group for group in groups if group.type == SHARE])
        for group, starts in shared.items():
            own = lags[group] = {}
            async for (topic, _), (_, more) in self.in_slices(starts.items()):
                if more is None:
                    self.notes["A partition's leader does not tell its end."] = None
                so_far = own.get(topic, 0)
                own[topic] = None if so_far is None or more is None else so_far + more
        return lags

    async def directories(
        self, broker_id: int, places: Iterable[Place] = ()
    ) -> Sequence[DescribeLogDirsResult]:
        """A broker's log directories, with its replicas of these partitions."""
        topics = [DescribableLogDirTopic(topic=t, partitions=p) for t, p in by_topic(places)]
        with self.noting(broker_id):
            response = await self.call(broker_id, DescribeLogDirsRequest(topics=topics))
            check(response.error_code)
            return response.results
        return ()

    async def sizes(self, places: Iterable[Place]) -> dict[Place, int]:
        """The bytes of each partition's log on its leader."""
        found: dict[Place, int] = {}

        async def ask(leader: int, some: list[Place]) -> None:
            found.update(
                ((topic.name, stored.partition_index), stored.partition_size)
                for directory in await self.directories(leader, some)
                for topic in directory.topics
                for stored in topic.partitions
                if not stored.is_future_key
            )

        await self.ask_leaders(places, ask)
        return found


def lag(commits: Mapping[Place, int], ends: Mapping[Place, int], place: Place) -> int | None:
    """How far a group is behind, or None if that is not known.

    It is never negative, although a group may commit an offset beyond the end.
    """
    return max(ends[place] - commits[place], 0) if place in commits and place in ends else None
