"""Reads a flow's committed batches from the source, with the client's `Fetcher`.

The positions are those in the offset maps. The next fetch leaves before the last one's batches are
written to the target, so that the source works meanwhile. Memory is bounded by two responses for
each broker.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from client.consumer.batches import FetchLimits
from client.consumer.fetcher import CompletedFetch, Fetcher, FetchPosition, Positions
from client.network.cluster import ClusterClient, same_topic
from client.network.errors import is_retriable
from client.producer.repack import Repacked, repack
from common.settings import MAX_INT
from connect.mirror.config import Flow
from connect.mirror.offset_map import Draft
from connect.mirror.problem_log import ProblemLog, explain
from connect.mirror.topics import TopicRoute
from protocol.errors import KafkaError
from protocol.names import TopicPartition

log = logging.getLogger(__name__)

_PARTITION_BYTES = 4 << 20


@dataclass(slots=True, eq=False)
class MirroredPartition:
    """One partition that is being copied."""

    source: TopicPartition
    target: TopicPartition
    route: TopicRoute
    draft: Draft
    problems: ProblemLog
    limit_bytes: int = MAX_INT  # of a batch for the target
    is_halted: bool = False

    def halt(self, reason: str) -> None:
        """Stop copying this partition until `resume`, so that it holds up no other."""
        self.is_halted = True
        self.problems.report(f"stuck at offset {self.draft.head.position}: {reason}")

    def resume(self) -> None:
        self.is_halted, self.limit_bytes = False, MAX_INT

    def halve_limit(self, refused_bytes: int) -> None:
        """Send smaller batches from now on, since the target has found one too large."""
        self.limit_bytes = min(self.limit_bytes, refused_bytes) // 2


Fetched = dict[MirroredPartition, Repacked]


class SourceReader:
    def __init__(
        self, flow: Flow, cluster: ClusterClient, on_new_topic: Callable[[], None]
    ) -> None:
        """`on_new_topic` is called when a topic has been deleted and created again."""
        self._flow = flow
        self._on_new_topic = on_new_topic
        self._problems = ProblemLog(f"{flow}: fetching from {flow.source}", cluster.host.clock)
        self._fetcher = Fetcher(
            cluster, self._note_outcome, read_committed=True, limits=FetchLimits(_PARTITION_BYTES)
        )

    async def read(
        self, partitions: dict[TopicPartition, MirroredPartition], timeout_ms: int
    ) -> Fetched:
        """What is new in these partitions. It must be written or dropped before the next call."""
        fetched: Fetched = {}
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_ms / 1000):
                fetches = await self._fetcher.poll(_positions(partitions, {}))
            for name, fetch in fetches.items():
                if repacked := self._take(partitions[name], fetch):
                    fetched[partitions[name]] = repacked
            self._fetcher.send(_positions(partitions, fetched))
        return fetched

    def close(self) -> None:
        self._fetcher.cancel()

    def _note_outcome(self, error: OSError | KafkaError | None) -> None:
        if not error:
            self._problems.over()
        elif isinstance(error, OSError) or not is_retriable(error):
            self._problems.report(explain(error))

    def _take(self, partition: MirroredPartition, fetch: CompletedFetch) -> Repacked | None:
        """What a fetch means for the copy, or None if its position stays where it is."""
        draft, (offset, epochs, topic_id) = partition.draft, fetch.position
        if fetch.error:
            partition.halt(f"{self._flow.source} answers {explain(fetch.error)}")
            return None
        if not same_topic(topic_id, partition.route.source_id):
            self._on_new_topic()  # which leads to a new route, and with it to a new map
            return None
        old = draft.head.position
        if fetch.reset_cause:
            self._note_reset(partition, old, offset)
        repacked = Repacked(offset, epochs)
        if fetch.data:
            repacked = repack(fetch.data, offset, partition.limit_bytes, epochs)
        draft.note_epochs(repacked.epochs)
        if repacked.position == old and repacked.damage:
            partition.halt(str(repacked.damage))
        return None if repacked.position == old else repacked

    def _note_reset(self, partition: MirroredPartition, old: int, new: int) -> None:
        flow, name = self._flow, partition.source
        if new < old:
            message = "%s: %s was truncated from offset %d to %d on %s; its copy keeps those"
            log.warning(message, flow, name, old, new, flow.source)
            partition.draft.rewind(new)
        else:
            message = "%s: %s lost offsets %d to %d, which %s deleted before they were copied"
            log.warning(message, flow, name, old, new - 1, flow.source)


def _positions(partitions: dict[TopicPartition, MirroredPartition], ahead: Fetched) -> Positions:
    """Where each partition is to be read, once what has been read `ahead` is written."""
    return {
        name: FetchPosition(
            (ahead.get(each) or each.draft.head).position,
            each.draft.head.epochs,
            each.route.source_id,
        )
        for name, each in partitions.items()
        if not each.is_halted
    }
