"""The survey of a client, by which commands and tests find the same figures as the console.

Its functions retry until their timeout, and then raise KafkaError or OSError.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import TypeVar

from client.admin.admin import Admin
from client.admin.group_descriptions import GroupDescription
from client.admin.share_groups import GROUP_RESOURCE, SHARE, ShareGroupAdmin
from client.network.cluster import ClusterClient
from client.survey.group_lags import group_lags
from client.survey.lag import GroupPosition, PartitionLag
from client.survey.next_records import fetch_next_record
from client.survey.survey import DENIED_NOTE, NO_LEADER_NOTE, NextRecord, Offsets, Place, Survey
from common.backoff import Backoff
from protocol.errors import Code, KafkaError
from protocol.names import TopicPartition
from protocol.wire import M, Request

T = TypeVar("T")

_LASTING = {NO_LEADER_NOTE, DENIED_NOTE}


class ClientSurvey(Survey):
    """It knows the topics that the client has last refreshed."""

    def __init__(self, cluster: ClusterClient) -> None:
        super().__init__(cluster.host.clock)
        self._cluster = cluster

    def broker_ids(self) -> list[int]:
        return list(self._cluster.brokers)

    def partitions(self, topic: str) -> Iterable[int]:
        known = self._cluster.topics.get(topic)
        return [each.partition_index for each in known.partitions] if known else ()

    def leader(self, place: Place) -> int | None:
        known, name = self._cluster.topics.get(place[0]), TopicPartition(*place)
        if not known or not 0 <= name.partition < len(known.partitions):
            return None
        return self._cluster.leader(name)[0] if self._cluster.has_leader(name) else -1

    async def _send(self, broker_id: int, request: Request[M]) -> M:
        return await self._cluster.call(broker_id, request)

    async def next_records(
        self, wanted: Collection[tuple[Place, int]]
    ) -> dict[tuple[Place, int], NextRecord]:
        """What the leaders do not tell, as Apache Kafka's do not, is fetched."""
        found = await super().next_records(wanted)
        left: dict[Place, list[int]] = {}
        for place, offset in set(wanted) - found.keys():
            left.setdefault(place, []).append(offset)

        async def fetch(leader: int, some: list[Place]) -> None:
            for name in map(TopicPartition._make, some):
                topic_id = self._cluster.topics[name.topic].topic_id
                with self.noting(leader):
                    for at in left[name]:
                        found[name, at] = await fetch_next_record(self, leader, name, topic_id, at)

        await self.ask_leaders(left, fetch)
        return found


async def run_survey(
    cluster: ClusterClient,
    topics: Collection[str],
    timeout_ms: int,
    work: Callable[[Survey], Awaitable[T]],
) -> tuple[T, list[str]]:
    """Repeat work while its gaps may close. Returns its result, and the notes on those left."""
    clock, backoff = cluster.host.clock, Backoff()
    deadline_ms = clock.monotonic_ms() + timeout_ms
    while True:
        await cluster.retry(lambda: cluster.refresh(topics), timeout_ms)
        found = await work(survey := ClientSurvey(cluster))
        if survey.notes.keys() <= _LASTING or clock.monotonic_ms() >= deadline_ms:
            return found, list(survey.notes)
        await backoff.wait()


async def read_position(
    cluster: ClusterClient, name: str, group: GroupDescription, timeout_ms: int
) -> GroupPosition:
    admin = Admin(cluster, timeout_ms)
    if group.protocol != SHARE:
        committed = await admin.fetch_offsets(name)
        commits: Offsets = {place: at.offset for place, at in committed.items()}
        return GroupPosition(group.members, commits)
    offsets = await ShareGroupAdmin(cluster, name, timeout_ms).offsets()
    try:
        described = (await admin.describe_configs([name], GROUP_RESOURCE)).get(name, ())
    except KafkaError as error:
        if error.code != Code.GROUP_AUTHORIZATION_FAILED:
            raise
        described = ()  # then it counts as a group whose consumers choose for themselves
    settings = {each.name: each.value for each in described}
    return GroupPosition.of_share_group(group.members, offsets, settings)


def topics_of(position: GroupPosition) -> set[str]:
    """The topics that a client must know to find a group's lag."""
    assigned = (place for member in position.members for place in member.partitions)
    return {*position.topics(), *(topic for topic, _ in (*position.commits, *assigned))}


async def lag_of(cluster: ClusterClient, name: str, timeout_ms: int) -> dict[Place, PartitionLag]:
    """The lag in each partition of a group of any kind. One that does not exist has none."""
    group = await Admin(cluster, timeout_ms).describe_group(name)
    if not (group := group or await ShareGroupAdmin(cluster, name, timeout_ms).describe()):
        return {}
    position = await read_position(cluster, name, group, timeout_ms)

    async def work(survey: Survey) -> dict[Place, PartitionLag]:
        [found] = [lag async for _, lag in group_lags(survey, {name: position})]
        return found.partitions

    return (await run_survey(cluster, topics_of(position), timeout_ms, work))[0]
