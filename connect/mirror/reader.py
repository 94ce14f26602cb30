"""Fetches the source's committed batches, with one request under way at each leader.

The next request leaves before the last response is written to the target, so the source works
meanwhile. Memory is bounded by two responses for each broker.
"""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from client.consumer import leader_epochs
from client.consumer.batches import fetch_request, results
from client.consumer.consumer import list_offset
from client.network.cluster import ClusterClient, same_topic
from client.network.errors import is_retriable
from common.settings import MAX_INT
from connect.mirror.config import Flow
from connect.mirror.offset_map import Draft
from connect.mirror.problem_log import ProblemLog, explain
from connect.mirror.repack import Repacked, repack
from connect.mirror.topics import TopicRoute
from protocol.errors import Code, KafkaError
from protocol.messages.fetch import FetchPartition, FetchPartitionData
from protocol.messages.log_offsets import EARLIEST, LATEST
from protocol.names import TopicPartition

log = logging.getLogger(__name__)

_WAIT_MS = 500
_PARTITION_BYTES = 4 << 20
_NO_LEADER = -1


@dataclass(slots=True, eq=False)
class MirroredPartition:
    """One partition that is being copied."""

    source: TopicPartition
    target: TopicPartition
    route: TopicRoute
    draft: Draft
    problems: ProblemLog
    limit_bytes: int = MAX_INT  # halved whenever the target finds a batch too large
    is_halted: bool = False

    def halt(self, reason: str) -> None:
        self.is_halted = True
        self.problems.report(f"stuck at offset {self.draft.head.position}: {reason}")


class _Bounds(NamedTuple):
    start: int
    end: int
    leader_epoch: int


_Answer = tuple[MirroredPartition, int, FetchPartitionData | _Bounds | KafkaError]


class SourceReader:
    def __init__(self, flow: Flow, cluster: ClusterClient, topics_changed: asyncio.Event) -> None:
        self.partitions: dict[TopicPartition, MirroredPartition] = {}
        self._flow = flow
        self._cluster = cluster
        self._topics_changed = topics_changed
        self._problems = ProblemLog(f"{flow}: fetching from {flow.source}", cluster.host.clock)
        self._visits: dict[int, tuple[asyncio.Task[list[_Answer]], list[MirroredPartition]]] = {}

    async def read(self, timeout_ms: int) -> dict[MirroredPartition, Repacked]:
        """The lanes that have moved. Each one's cut must be dealt with before the next call."""
        self._start_visits({})
        if not self._visits:
            await asyncio.sleep(timeout_ms / 1000)
            return {}
        tasks = {task: leader for leader, (task, _) in self._visits.items()}
        await asyncio.wait(tasks, timeout=timeout_ms / 1000, return_when=asyncio.FIRST_COMPLETED)
        repacked = {}
        for task in [task for task in tasks if task.done()]:
            del self._visits[tasks[task]]
            for partition, position, answer in task.result():
                current = (
                    self.partitions.get(partition.source) is partition and not partition.is_halted
                )
                current &= position == partition.draft.head.position
                if current and (found := self._take(partition, answer)):
                    repacked[partition] = found
        self._start_visits(repacked)
        return repacked

    def close(self) -> None:
        for task, _ in self._visits.values():
            task.cancel()

    def _take(
        self, partition: MirroredPartition, answer: FetchPartitionData | _Bounds | KafkaError
    ) -> Repacked | None:
        head = partition.draft.head
        if isinstance(answer, KafkaError):
            partition.halt(f"{self._flow.source} answers {explain(answer)}")
            return None
        if isinstance(answer, _Bounds):
            return self._reposition(partition, answer)
        if diverging := answer.diverging_epoch:
            return self._rewind(partition, diverging.epoch, diverging.end_offset)
        if not answer.records:
            return None
        found = repack(answer, head.position, partition.limit_bytes)
        for epoch, offset in found.epochs.items():
            head.epochs = leader_epochs.extended(head.epochs, epoch, offset)
        if found.position > head.position:
            return found
        if found.damage:
            partition.halt(str(found.damage))
        return None

    def _reposition(self, partition: MirroredPartition, bounds: _Bounds) -> Repacked:
        head = partition.draft.head
        if head.position < 0:
            if head.position == EARLIEST:
                return Repacked(bounds.start)
            head.epochs = leader_epochs.extended((), bounds.leader_epoch, bounds.end)
            return Repacked(bounds.end)
        epoch = bounds.leader_epoch
        if head.position >= bounds.start and 0 <= epoch < self._last_epoch(
            partition, head.position
        ):
            # The log was restored from an older copy, so its present epoch is not the one we read.
            return self._rewind(partition, epoch - 1, head.position if epoch else bounds.start)
        if head.position > bounds.end:  # without epochs, any of its records may be new
            return self._rewind(partition, -1, bounds.start)
        head.epochs = ()  # the leader knows nothing of them
        if head.position < bounds.start:
            message = "%s: %s lost offsets %d to %d, which %s deleted before they were copied"
            lost = head.position, bounds.start - 1
            log.warning(message, self._flow, partition.source, *lost, self._flow.source)
        return Repacked(max(head.position, bounds.start))

    def _rewind(self, partition: MirroredPartition, epoch: int, end_offset: int) -> Repacked:
        """Go back to where the logs diverge, given where the leader's log ends an epoch."""
        head, old = partition.draft.head, partition.draft.head.position
        epochs, new = leader_epochs.diverged(head.epochs, old, epoch, end_offset)
        if new < old:
            message = "%s: %s was truncated from offset %d to %d on %s; its copy keeps those"
            log.warning(message, self._flow, partition.source, old, new, self._flow.source)
            partition.draft.rewind(new)
        head.epochs = epochs
        return Repacked(new)

    def _last_epoch(self, partition: MirroredPartition, position: int) -> int:
        return leader_epochs.epoch_before(partition.draft.head.epochs, position)

    def _start_visits(self, repacked: dict[MirroredPartition, Repacked]) -> None:
        busy = {partition for _, partitions in self._visits.values() for partition in partitions}
        shares: dict[int, dict[MirroredPartition, int]] = {}
        for partition in self.partitions.values():
            if partition in busy or partition.is_halted:
                continue
            if (leader := self._leader_of(partition)) not in self._visits:
                ahead = repacked.get(partition) or partition.draft.head
                shares.setdefault(leader, {})[partition] = ahead.position
        for leader, share in shares.items():
            task = self._cluster.host.tasks.spawn(self._visit(leader, share))
            self._visits[leader] = task, list(share)

    def _leader_of(self, partition: MirroredPartition) -> int:
        with suppress(KafkaError):
            leader, _ = self._cluster.leader(partition.source)
            if same_topic(
                self._cluster.topics[partition.source.topic].topic_id, partition.route.source_id
            ):
                return leader
            self._topics_changed.set()
        return _NO_LEADER

    async def _visit(self, leader: int, share: dict[MirroredPartition, int]) -> list[_Answer]:
        answers: list[_Answer] = []
        try:
            if leader == _NO_LEADER:
                await self._cluster.refresh()
                if all(self._leader_of(partition) == _NO_LEADER for partition in share):
                    await asyncio.sleep(_WAIT_MS / 1000)
            else:
                await self._fetch(leader, share, answers)
                self._problems.over()
        except (OSError, KafkaError) as error:
            if isinstance(error, OSError) or not is_retriable(error):
                self._problems.report(explain(error))
                await asyncio.sleep(_WAIT_MS / 1000)
            with suppress(KafkaError):
                await self._cluster.recover()
        return answers

    async def _fetch(
        self, leader: int, share: dict[MirroredPartition, int], answers: list[_Answer]
    ) -> None:
        if unplaced := [partition for partition, position in share.items() if position < 0]:
            await self._ask_bounds(unplaced, share, answers)
            return
        partitions = list(share)
        self._cluster.host.random.shuffle(partitions)  # whoever comes first may use up the response
        asked = {partition: self._wanted(partition, share[partition]) for partition in partitions}
        wanted = (
            ((partition.source.topic, partition.route.source_id), asked[partition])
            for partition in partitions
        )
        request = fetch_request(wanted, True, _WAIT_MS)
        by_name = {partition.source: partition for partition in partitions}
        outside, stale = [], None
        for name, result in results(request, await self._cluster.call(leader, request, _WAIT_MS)):
            partition, error = by_name[name], result.error_code and KafkaError(result.error_code)
            if result.error_code == Code.OFFSET_OUT_OF_RANGE:
                outside.append(partition)
            elif error and is_retriable(error):
                stale = error
            else:
                answers.append((partition, share[partition], error or result))
        if outside:  # a deposed leader, which lacks what its successor took, says so too
            epochs = [asked[partition].current_leader_epoch for partition in outside]
            await self._cluster.refresh_from_all()
            if any(map(self._cluster.has_epoch_after, (x.source for x in outside), epochs)):
                raise KafkaError(Code.NOT_LEADER_OR_FOLLOWER)
            await self._ask_bounds(outside, share, answers)
        if stale:
            raise stale

    def _wanted(self, partition: MirroredPartition, position: int) -> FetchPartition:
        return FetchPartition(
            partition=partition.source.partition,
            current_leader_epoch=self._cluster.leader(partition.source)[1],
            fetch_offset=position,
            last_fetched_epoch=self._last_epoch(partition, position),
            partition_max_bytes=_PARTITION_BYTES,
        )

    async def _ask_bounds(
        self,
        partitions: list[MirroredPartition],
        share: dict[MirroredPartition, int],
        answers: list[_Answer],
    ) -> None:
        async def bounds(partition: MirroredPartition) -> _Bounds | KafkaError:
            # A copy that starts at the end must not miss what open transactions have written.
            stable = share[partition] < 0
            try:
                _, epoch = self._cluster.leader(partition.source)
                start = await list_offset(self._cluster, partition.source, EARLIEST)
                end = await list_offset(self._cluster, partition.source, LATEST, stable)
            except KafkaError as error:
                if is_retriable(error):
                    raise
                return error
            return _Bounds(start.offset, end.offset, epoch)

        found = await asyncio.gather(*map(bounds, partitions))
        answers += (
            (partition, share[partition], each)
            for partition, each in zip(partitions, found, strict=True)
        )
