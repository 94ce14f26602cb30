"""The survey by which the console and the metrics ask the cluster's brokers, this one included.

It sends the admin client's requests over the broker's own links, and so with the broker's rights.
"""

import asyncio
from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import NamedTuple, TypeAlias

from broker.cluster.metadata_cache import MetadataCache
from broker.cluster.peers import Peers
from broker.coordinators.groups.config import GroupConfigManager
from broker.coordinators.runtime.runtime import coordinator_of
from broker.http.health import is_offline
from client.admin.group_descriptions import MemberDescription, classic_member, consumer_member
from client.admin.share_groups import (
    SHARE,
    offsets_request,
    share_member,
    share_offsets,
)
from client.network.errors import check
from client.survey.lag import SHARE_SETTINGS, GroupPosition
from client.survey.survey import COORDINATOR_MOVING_NOTE, Survey, portions
from client.survey.survey import Place as Place
from controller.metadata.acls import Operation
from host import Clock
from protocol.errors import Code
from protocol.messages.groups.consumer_groups import (
    ConsumerGroupDescribeRequest,
    DescribedConsumerGroup,
)
from protocol.messages.groups.group_admin import (
    DescribedGroup,
    DescribeGroupsRequest,
    ListedGroup,
    ListGroupsRequest,
)
from protocol.messages.groups.group_offsets import (
    OffsetFetchRequest,
    OffsetFetchRequestGroup,
)
from protocol.messages.metadata import DescribeClusterRequest
from protocol.messages.share.share_groups import DescribedShareGroup, ShareGroupDescribeRequest
from protocol.names import OFFSETS_TOPIC, by_topic
from protocol.wire import M, Request

TIMEOUT_MS = 3000
MOVING = "Moving"  # stands for the state of a group whose coordinator fails over or loads
_GROUPS_PER_REQUEST = 20
_NO_RIGHTS = "Other brokers' groups may be missing, since the brokers' user is not a super user."

_Members: TypeAlias = dict[str, list[MemberDescription]]
_Described: TypeAlias = DescribedGroup | DescribedConsumerGroup | DescribedShareGroup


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
        self.lists_all_groups = True  # until `groups` may have missed some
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
            is_whole = False
            with self.noting(broker_id):
                sees_all = await self._may_list_all(broker_id)
                response = await self.call(broker_id, ListGroupsRequest())  # it lists what it has
                is_whole = self.accepts(broker_id, response.error_code) and sees_all
                async for one in self.in_slices(response.groups):
                    found[one.group_id] = _listing(one, broker_id)
            self.lists_all_groups &= is_whole

        if OFFSETS_TOPIC in self._metadata.topics:
            await asyncio.gather(*map(ask_coordinator, broker_ids))
        return list(found.values())

    async def _may_list_all(self, broker_id: int) -> bool:
        """ListGroups leaves out what its caller may not describe, and does not say so."""
        if broker_id == self._metadata.broker_id:
            return True
        request = DescribeClusterRequest(include_cluster_authorized_operations=True)
        allowed = (await self.call(broker_id, request)).cluster_authorized_operations
        if not (may := bool(allowed >> Operation.DESCRIBE & 1)):
            self.notes[_NO_RIGHTS] = None
        return may

    async def all_groups(self, broker_ids: Iterable[int]) -> list[GroupListing]:
        """Like `groups`, but it also notes if some groups have no coordinator at all."""
        shards = [(OFFSETS_TOPIC, index) for index in self.partitions(OFFSETS_TOPIC)]
        if -1 in map(self.leader, shards):
            self.notes[COORDINATOR_MOVING_NOTE] = None
            self.lists_all_groups = False
        return await self.groups(broker_ids)

    async def find_group(self, name: str) -> GroupListing | None:
        """None if there is no such group. If its coordinator cannot tell, its state is MOVING."""
        coordinator = coordinator_of(self._metadata, OFFSETS_TOPIC, name)
        if coordinator is None:
            return None
        moving = GroupListing(name, coordinator, MOVING, "", "")
        if coordinator not in self._metadata.brokers:
            self.notes[COORDINATOR_MOVING_NOTE] = None
            return moving
        # A broker lists nothing of a shard that it lacks, but refuses to describe its groups.
        with self.noting(coordinator):
            [group] = (await self.call(coordinator, DescribeGroupsRequest(groups=[name]))).groups
            if group.error_code != Code.GROUP_ID_NOT_FOUND:
                check(group.error_code)
            response = await self.call(coordinator, ListGroupsRequest())
            async for one in self.in_slices(response.groups):
                if one.group_id == name:
                    return _listing(one, coordinator)
            return None
        return moving

    async def positions(
        self, groups: Sequence[GroupListing], configs: GroupConfigManager
    ) -> dict[str, GroupPosition]:
        """Each group's members and offsets. A group is left out unless all of that is told."""
        found: dict[str, GroupPosition] = {}

        async def ask_coordinator(broker_id: int, coordinated: list[GroupListing]) -> None:
            with self.noting(broker_id):
                for kind, alike in by_topic((group.type, group) for group in coordinated):
                    for some in portions(alike, _GROUPS_PER_REQUEST):
                        members = await self._members(broker_id, kind, some)
                        if kind == SHARE:
                            found.update(await self._share_positions(broker_id, members, configs))
                        elif members:
                            found.update(await self._commits(broker_id, members))

        known = [(g.coordinator, g) async for g in self.in_slices(groups) if g.state != MOVING]
        await asyncio.gather(*(ask_coordinator(*each) for each in by_topic(known)))
        return found

    async def _members(self, broker_id: int, kind: str, groups: list[GroupListing]) -> _Members:
        found: _Members = {group.id: [] for group in groups if group.state == "Empty"}
        if not (ids := [group.id for group in groups if group.id not in found]):
            return found

        async def take(group: _Described, members: Iterable[MemberDescription]) -> None:
            if group.error_code == Code.GROUP_ID_NOT_FOUND:  # it has gone since it was listed
                found[group.group_id] = []
            elif self.accepts(broker_id, group.error_code):
                found[group.group_id] = [member async for member in self.in_slices(members)]

        if kind == "consumer":
            request = ConsumerGroupDescribeRequest(group_ids=ids)
            for new in (await self.call(broker_id, request)).groups:
                await take(new, map(consumer_member, new.members))
        elif kind == SHARE:
            response = await self.call(broker_id, ShareGroupDescribeRequest(group_ids=ids))
            for shared in response.groups:
                await take(shared, map(share_member, shared.members))
        else:
            for old in (await self.call(broker_id, DescribeGroupsRequest(groups=ids))).groups:
                await take(old, map(classic_member, old.members, repeat(old.protocol_type)))
        return found

    async def _commits(self, broker_id: int, members: _Members) -> dict[str, GroupPosition]:
        wanted = [OffsetFetchRequestGroup(group_id=name) for name in members]
        found = {}
        for group in (await self.call(broker_id, OffsetFetchRequest(groups=wanted))).groups:
            if self.accepts(broker_id, group.error_code):
                every = self.in_slices((t.name, p) for t in group.topics for p in t.partitions)
                commits = {
                    (topic, partition.partition_index): partition.committed_offset
                    async for topic, partition in every
                    if partition.committed_offset >= 0
                }
                found[group.group_id] = GroupPosition(members[group.group_id], commits)
        return found

    async def _share_positions(
        self, broker_id: int, members: _Members, configs: GroupConfigManager
    ) -> dict[str, GroupPosition]:
        found = {}
        for name in members:
            [group] = (await self.call(broker_id, offsets_request(name))).groups
            codes = (p.error_code for topic in group.topics for p in topic.partitions)
            if self.accepts(broker_id, group.error_code or max(codes, default=0, key=abs)):
                offsets = {place: at async for place, at in self.in_slices(share_offsets(group))}
                config = configs.of(name)
                settings = {setting: config.text(setting) for setting in SHARE_SETTINGS}
                found[name] = GroupPosition.of_share_group(members[name], offsets, settings)
        return found


def _listing(group: ListedGroup, coordinator: int) -> GroupListing:
    traits = group.group_state, group.group_type, group.protocol_type
    return GroupListing(group.group_id, coordinator, *traits)
