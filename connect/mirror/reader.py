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
from client.network.cluster import ClusterClient, is_retriable, same_topic
from common.settings import MAX_INT
from connect.mirror.config import Flow
from connect.mirror.offset_map import Draft
from connect.mirror.pieces import Cut, cut
from connect.mirror.topics import Route
from connect.mirror.trouble import Trouble, explain
from protocol.errors import Code, KafkaError
from protocol.messages.fetch import FetchPartition, FetchPartitionData
from protocol.messages.log_offsets import EARLIEST, LATEST
from protocol.names import TopicPartition

log = logging.getLogger(__name__)

_WAIT_MS = 500
_PARTITION_BYTES = 4 << 20
_NO_LEADER = -1


@dataclass(slots=True, eq=False)
class Lane:
    """One partition that is being copied."""

    source: TopicPartition
    target: TopicPartition
    route: Route
    draft: Draft
    trouble: Trouble
    limit_bytes: int = MAX_INT  # halved whenever the target finds a batch too large
    is_halted: bool = False

    def halt(self, reason: str) -> None:
        self.is_halted = True
        self.trouble.report(f"stuck at offset {self.draft.head.position}: {reason}")


class _Bounds(NamedTuple):
    start: int
    end: int
    leader_epoch: int


_Answer = tuple[Lane, int, FetchPartitionData | _Bounds | KafkaError]


class Reader:
    def __init__(self, flow: Flow, cluster: ClusterClient, topics_changed: asyncio.Event) -> None:
        self.lanes: dict[TopicPartition, Lane] = {}
        self._flow = flow
        self._cluster = cluster
        self._topics_changed = topics_changed
        self._trouble = Trouble(f"{flow}: fetching from {flow.source}", cluster.host.clock)
        self._visits: dict[int, tuple[asyncio.Task[list[_Answer]], list[Lane]]] = {}

    async def read(self, timeout_ms: int) -> dict[Lane, Cut]:
        """The lanes that have moved. Each one's cut must be dealt with before the next call."""
        self._start_visits({})
        if not self._visits:
            await asyncio.sleep(timeout_ms / 1000)
            return {}
        tasks = {task: leader for leader, (task, _) in self._visits.items()}
        await asyncio.wait(tasks, timeout=timeout_ms / 1000, return_when=asyncio.FIRST_COMPLETED)
        cuts = {}
        for task in [task for task in tasks if task.done()]:
            del self._visits[tasks[task]]
            for lane, position, answer in task.result():
                current = self.lanes.get(lane.source) is lane and not lane.is_halted
                current &= position == lane.draft.head.position
                if current and (found := self._take(lane, answer)):
                    cuts[lane] = found
        self._start_visits(cuts)
        return cuts

    def close(self) -> None:
        for task, _ in self._visits.values():
            task.cancel()

    def _take(self, lane: Lane, answer: FetchPartitionData | _Bounds | KafkaError) -> Cut | None:
        head = lane.draft.head
        if isinstance(answer, KafkaError):
            lane.halt(f"{self._flow.source} answers {explain(answer)}")
            return None
        if isinstance(answer, _Bounds):
            return self._reposition(lane, answer)
        if diverging := answer.diverging_epoch:
            return self._rewind(lane, diverging.epoch, diverging.end_offset)
        if not answer.records:
            return None
        found = cut(answer, head.position, lane.limit_bytes)
        for epoch, offset in found.epochs.items():
            head.epochs = leader_epochs.extended(head.epochs, epoch, offset)
        if found.position > head.position:
            return found
        if found.damage:
            lane.halt(str(found.damage))
        return None

    def _reposition(self, lane: Lane, bounds: _Bounds) -> Cut:
        head = lane.draft.head
        if head.position < 0:
            if head.position == EARLIEST:
                return Cut(bounds.start)
            head.epochs = leader_epochs.extended((), bounds.leader_epoch, bounds.end)
            return Cut(bounds.end)
        epoch = bounds.leader_epoch
        if head.position >= bounds.start and 0 <= epoch < self._last_epoch(lane, head.position):
            # The log was restored from an older copy, so its present epoch is not the one we read.
            return self._rewind(lane, epoch - 1, head.position if epoch else bounds.start)
        if head.position > bounds.end:  # without epochs, any of its records may be new
            return self._rewind(lane, -1, bounds.start)
        head.epochs = ()  # the leader knows nothing of them
        if head.position < bounds.start:
            message = "%s: %s lost offsets %d to %d, which %s deleted before they were copied"
            lost = head.position, bounds.start - 1
            log.warning(message, self._flow, lane.source, *lost, self._flow.source)
        return Cut(max(head.position, bounds.start))

    def _rewind(self, lane: Lane, epoch: int, end_offset: int) -> Cut:
        """Go back to where the logs diverge, given where the leader's log ends an epoch."""
        head, old = lane.draft.head, lane.draft.head.position
        epochs, new = leader_epochs.diverged(head.epochs, old, epoch, end_offset)
        if new < old:
            message = "%s: %s was truncated from offset %d to %d on %s; its copy keeps those"
            log.warning(message, self._flow, lane.source, old, new, self._flow.source)
            lane.draft.rewind(new)
        head.epochs = epochs
        return Cut(new)

    def _last_epoch(self, lane: Lane, position: int) -> int:
        return leader_epochs.epoch_before(lane.draft.head.epochs, position)

    def _start_visits(self, cuts: dict[Lane, Cut]) -> None:
        busy = {lane for _, lanes in self._visits.values() for lane in lanes}
        shares: dict[int, dict[Lane, int]] = {}
        for lane in self.lanes.values():
            if lane in busy or lane.is_halted:
                continue
            if (leader := self._leader_of(lane)) not in self._visits:
                ahead = cuts.get(lane) or lane.draft.head
                shares.setdefault(leader, {})[lane] = ahead.position
        for leader, share in shares.items():
            task = self._cluster.host.tasks.spawn(self._visit(leader, share))
            self._visits[leader] = task, list(share)

    def _leader_of(self, lane: Lane) -> int:
        with suppress(KafkaError):
            leader, _ = self._cluster.leader(lane.source)
            if same_topic(self._cluster.topics[lane.source.topic].topic_id, lane.route.source_id):
                return leader
            self._topics_changed.set()
        return _NO_LEADER

    async def _visit(self, leader: int, share: dict[Lane, int]) -> list[_Answer]:
        answers: list[_Answer] = []
        try:
            if leader == _NO_LEADER:
                await self._cluster.refresh()
                if all(self._leader_of(lane) == _NO_LEADER for lane in share):
                    await asyncio.sleep(_WAIT_MS / 1000)
            else:
                await self._fetch(leader, share, answers)
                self._trouble.over()
        except (OSError, KafkaError) as error:
            if isinstance(error, OSError) or not is_retriable(error):
                self._trouble.report(explain(error))
                await asyncio.sleep(_WAIT_MS / 1000)
            with suppress(KafkaError):
                await self._cluster.recover()
        return answers

    async def _fetch(self, leader: int, share: dict[Lane, int], answers: list[_Answer]) -> None:
        if unplaced := [lane for lane, position in share.items() if position < 0]:
            await self._ask_bounds(unplaced, share, answers)
            return
        lanes = list(share)
        self._cluster.host.random.shuffle(lanes)  # whoever comes first may use up the response
        asked = {lane: self._wanted(lane, share[lane]) for lane in lanes}
        wanted = (((lane.source.topic, lane.route.source_id), asked[lane]) for lane in lanes)
        request = fetch_request(wanted, True, _WAIT_MS)
        by_name = {lane.source: lane for lane in lanes}
        outside, stale = [], None
        for name, result in results(request, await self._cluster.call(leader, request, _WAIT_MS)):
            lane, error = by_name[name], result.error_code and KafkaError(result.error_code)
            if result.error_code == Code.OFFSET_OUT_OF_RANGE:
                outside.append(lane)
            elif error and is_retriable(error):
                stale = error
            else:
                answers.append((lane, share[lane], error or result))
        if outside:  # a deposed leader, which lacks what its successor took, says so too
            epochs = [asked[lane].current_leader_epoch for lane in outside]
            await self._cluster.refresh_from_all()
            if any(map(self._cluster.has_epoch_after, (x.source for x in outside), epochs)):
                raise KafkaError(Code.NOT_LEADER_OR_FOLLOWER)
            await self._ask_bounds(outside, share, answers)
        if stale:
            raise stale

    def _wanted(self, lane: Lane, position: int) -> FetchPartition:
        return FetchPartition(
            partition=lane.source.partition,
            current_leader_epoch=self._cluster.leader(lane.source)[1],
            fetch_offset=position,
            last_fetched_epoch=self._last_epoch(lane, position),
            partition_max_bytes=_PARTITION_BYTES,
        )

    async def _ask_bounds(
        self, lanes: list[Lane], share: dict[Lane, int], answers: list[_Answer]
    ) -> None:
        async def bounds(lane: Lane) -> _Bounds | KafkaError:
            # A copy that starts at the end must not miss what open transactions have written.
            stable = share[lane] < 0
            try:
                _, epoch = self._cluster.leader(lane.source)
                start = await list_offset(self._cluster, lane.source, EARLIEST)
                end = await list_offset(self._cluster, lane.source, LATEST, stable)
            except KafkaError as error:
                if is_retriable(error):
                    raise
                return error
            return _Bounds(start.offset, end.offset, epoch)

        found = await asyncio.gather(*map(bounds, lanes))
        answers += ((lane, share[lane], each) for lane, each in zip(lanes, found, strict=True))
