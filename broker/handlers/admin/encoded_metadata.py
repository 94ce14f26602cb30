"""Keeps the partitions of Metadata responses encoded, for as long as they do not change.

After a change of leaders, every client asks for the same thousands of partitions. They are encoded
once for each view, which is all that their bytes depend on but their own states: the version of the
response, and which brokers are alive and can be reached on the client's listener.

Partitions are kept in runs, each with the states that it was made from. A run is used only while
those are the metadata cache's, so nothing has to tell it of a change, and one change costs one run.
Nothing here depends on who asks. The handler applies the ACLs to each request.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from broker.cluster.metadata_cache import CachedTopic, MetadataCache
from controller.metadata.cluster import NO_LEADER, PartitionInfo
from host.time_slice import LOOP_CLOCK, Steps, finish_steps
from protocol import apis, codec
from protocol.errors import Code
from protocol.messages.metadata import MetadataResponsePartition, MetadataResponseTopic
from protocol.names import INTERNAL_TOPICS

MAX_VIEWS = 8  # each takes about 70 bytes for a partition, and 400 for a topic
PARTITIONS_IN_A_RUN = 64


class _EncodedRun(NamedTuple):
    states: list[PartitionInfo]
    data: bytes


class TopicList(NamedTuple):
    """All topics, encoded one after another."""

    names: list[str]
    ends: list[int]  # where each one ends in `data`
    data: bytes
    stamp: tuple[int, int]  # the version of the metadata cache at which its making began


@dataclass(eq=False, repr=False)
class MetadataView:
    version: int
    reachable: frozenset[int]
    alive: frozenset[int]

    def __post_init__(self) -> None:
        self.flexible = self.version >= apis.METADATA.first_flexible
        self.runs: dict[str, list[_EncodedRun]] = {}  # by topic
        self.topic_list: TopicList | None = None
        self.listing = asyncio.Lock()  # held while a list is made, so that it is made only once

    def partitions(
        self, name: str, topic: CachedTopic
    ) -> Steps[Sequence[MetadataResponsePartition]]:
        """Return a topic's partitions as they are at the first step, encoded."""
        states, runs = list(topic.partitions.values()), self.runs.setdefault(name, [])
        pieces = []
        for number, start in enumerate(range(0, len(states), PARTITIONS_IN_A_RUN)):
            some = states[start : start + PARTITIONS_IN_A_RUN]
            is_stale = number == len(runs) or runs[number].states != some
            if is_stale:
                runs[number : number + 1] = [_EncodedRun(some, b"".join(map(self._encode, some)))]
            pieces.append(runs[number].data)
            if number and (is_stale or not number % 100):
                yield
        return codec.encoded_array(
            MetadataResponsePartition, self.version, self.flexible, len(states), b"".join(pieces)
        )

    def topics(self, count: int, data: bytes) -> Sequence[MetadataResponseTopic]:
        return codec.encoded_array(MetadataResponseTopic, self.version, self.flexible, count, data)

    def _encode(self, state: PartitionInfo) -> bytes:
        result = MetadataResponsePartition(
            partition_index=state.partition_index,
            leader_id=state.leader,
            leader_epoch=state.leader_epoch,
            replica_nodes=state.replicas,
            isr_nodes=state.isr,
            offline_replicas=[
                r for r in state.replicas if r not in self.reachable or r in state.offline_replicas
            ],
        )
        if state.leader not in self.reachable:
            is_alive = state.leader in self.alive
            result.error_code = Code.LISTENER_NOT_FOUND if is_alive else Code.LEADER_NOT_AVAILABLE
            result.leader_id = NO_LEADER
        return codec.encode(result, self.version, flexible=self.flexible)


class EncodedMetadata:
    def __init__(self, metadata: MetadataCache) -> None:
        self._metadata = metadata
        self._views: dict[object, MetadataView] = {}  # the least recently used first
        self._updates = 0
        metadata.on_update.append(self._updated)
        metadata.on_topics_deleted.append(self._forget_topics)

    def view(self, version: int, reachable: frozenset[int]) -> MetadataView:
        key = version, reachable, frozenset(self._metadata.brokers)
        known = self._views.pop(key, None)
        view = self._views[key] = known or MetadataView(*key)
        if len(self._views) > MAX_VIEWS:
            del self._views[next(iter(self._views))]
        return view

    def current_list(self, view: MetadataView) -> TopicList | None:
        """Return the list of all topics, if nothing has changed since it was made."""
        kept = view.topic_list
        return kept if kept and kept.stamp == self._stamp() else None

    async def new_list(self, view: MetadataView) -> TopicList:
        """Return a list of all topics that is no older than this call."""
        asked_at = self._stamp()
        async with view.listing:
            if not view.topic_list or view.topic_list.stamp < asked_at:
                view.topic_list = await finish_steps(LOOP_CLOCK, self._list(view))
            return view.topic_list

    def _list(self, view: MetadataView) -> Steps[TopicList]:
        names, ends, data, stamp = [], [], bytearray(), self._stamp()
        for name in list(self._metadata.topics):
            if cached := self._metadata.topics.get(name):
                topic = MetadataResponseTopic(
                    name=name,
                    topic_id=cached.id,
                    is_internal=name in INTERNAL_TOPICS,
                    partitions=(yield from view.partitions(name, cached)),
                )
                data += codec.encode(topic, view.version, flexible=view.flexible)
                names.append(name)
                ends.append(len(data))
            yield
        return TopicList(names, ends, bytes(data), stamp)

    def _stamp(self) -> tuple[int, int]:
        return self._updates, self._metadata.topics_version

    def _updated(self) -> None:
        self._updates += 1

    def _forget_topics(self, names: list[str]) -> None:
        for view in self._views.values():
            for name in names:
                view.runs.pop(name, None)
