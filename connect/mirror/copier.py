"""Copies a flow's records: read, write, and commit them together with their offset maps.

A session lasts for one producer epoch. Whatever goes wrong in it, the cure is a new one: that
aborts or completes the open transaction, and carries on from the maps that the target then holds.
"""

import asyncio
import logging
from collections.abc import Collection
from contextlib import closing

from client.admin.admin import Admin
from client.network.cluster import ClusterClient, same_topic
from client.network.errors import TOO_LARGE, is_retriable
from client.producer.transaction_manager import FENCED, TransactionManager
from common.settings import MAX_INT
from connect.mirror import store
from connect.mirror.config import Flow, period_ms
from connect.mirror.naming import map_topic
from connect.mirror.offset_map import Draft, Head
from connect.mirror.problem_log import ProblemLog, explain
from connect.mirror.reader import MirroredPartition, SourceReader
from connect.mirror.repack import Repacked, repack
from connect.mirror.topics import TopicRoute, TopicSync, ensure, led_offsets
from connect.mirror.writer import Load, Writer
from protocol.errors import Code, KafkaError
from protocol.messages.log_offsets import EARLIEST, LATEST
from protocol.names import TopicPartition

log = logging.getLogger(__name__)

RETRY_TIMEOUT_MS = 10_000  # how long a request is repeated before the session is given up

_TRANSACTION_TIMEOUT_MS = 60_000
_LONGEST_TRANSACTION_MS = 10_000
_MAINTENANCE_MS = 10_000
_IDLE_MS = 100
_LEADERS_MS = 500  # how old the news of the target's leaders may be
_RETRY_MS = 1000


class Copier:
    def __init__(
        self, flow: Flow, source: ClusterClient, target: ClusterClient, topics: TopicSync
    ) -> None:
        self.store = store.OffsetMapStore(target, map_topic(flow), RETRY_TIMEOUT_MS)
        self.has_started = self.is_stopping = False
        self._flow = flow
        self._source = source
        self._target = target
        self._topics = topics
        self._clock = target.host.clock
        self._admin = Admin(target, RETRY_TIMEOUT_MS)
        self._problems = ProblemLog(f"{flow}: writing to {flow.target}", self._clock)
        self._transactions = TransactionManager(
            target, f"mm2-{flow.source}->{flow.target}", _TRANSACTION_TIMEOUT_MS, RETRY_TIMEOUT_MS
        )
        self._target_truncations: dict[
            TopicPartition, int
        ] = {}  # where the target has lost records
        self._routes: dict[str, tuple[TopicRoute, int]] | None = None
        self._reader = SourceReader(flow, source, topics.changed)
        self._writer = Writer(target, self._transactions, RETRY_TIMEOUT_MS)
        self._touched: dict[MirroredPartition, None] = {}
        self._leaderless = ProblemLog(str(flow), self._clock)
        self._leaders_ms = 0

    async def run(self) -> None:
        """Until `is_stopping`. Raises SupersededError, or KafkaError if it cannot even start."""
        while not self.is_stopping:
            try:
                await self._open_session()
                if not self.has_started:
                    log.info("%s is running", self._flow)
                self.has_started = True
                self._problems.over()
                with closing(self._reader):
                    await self._copy()
            except (OSError, KafkaError) as error:
                if isinstance(error, KafkaError) and error.code in FENCED:
                    log.info("%s: its transaction was ended from outside", self._flow)
                    continue
                if not self.has_started and not is_retriable(error):
                    raise
                self._problems.report(explain(error))
                self._topics.changed.set()
                await asyncio.sleep(_RETRY_MS / 1000)

    async def _open_session(self) -> None:
        replicas = self._flow.settings.map_replicas
        await ensure(self._admin, self.store.topic, store.PARTITIONS, replicas, store.SETTINGS)
        await self.store.claim()
        await self._transactions.init()
        await self.store.load()
        self._reader = SourceReader(self._flow, self._source, self._topics.changed)
        self._writer = Writer(self._target, self._transactions, RETRY_TIMEOUT_MS)
        self._routes, self._touched = None, {}

    async def _copy(self) -> None:
        settings, clock = self._flow.settings, self._clock
        interval_ms = min(settings.commit_interval_ms, _LONGEST_TRANSACTION_MS)
        maintenance_ms = min(
            _MAINTENANCE_MS, period_ms(True, settings.refresh_topics_s) or _MAINTENANCE_MS
        )
        commit_at_ms, maintain_at_ms = 0, clock.monotonic_ms() + maintenance_ms
        while not self.is_stopping:
            if not self._touched and self._routes is not self._topics.routes:
                await self._follow_routes()
                await self._check_copies()
            wait_ms = commit_at_ms - clock.monotonic_ms() if self._touched else _IDLE_MS
            await self._write(await self._reader.read(max(0, min(wait_ms, _IDLE_MS))))
            if self._touched and clock.monotonic_ms() >= commit_at_ms:
                await self._commit()
                commit_at_ms = clock.monotonic_ms() + interval_ms
            if not self._touched and clock.monotonic_ms() >= maintain_at_ms:
                await self._do_maintenance()
                maintain_at_ms = clock.monotonic_ms() + maintenance_ms
        await self._commit()

    async def _write(self, repacked: dict[MirroredPartition, Repacked]) -> None:
        await self._halt_leaderless(
            [partition for partition, each in repacked.items() if each.batches]
        )
        repacked = {
            partition: each for partition, each in repacked.items() if not partition.is_halted
        }
        loads = {
            partition: Load(partition.target, each.batches)
            for partition, each in repacked.items()
            if each.batches
        }
        await self._writer.write(list(loads.values()))
        smaller = {}
        for partition, each in repacked.items():
            self._touched[partition] = None
            if load := loads.get(partition):
                self._note_offsets(partition, load)
            if load and load.refusal:
                self._note_refusal(partition, load, load.refusal)
                if each.fetched and not partition.is_halted:
                    smaller[partition] = repack(
                        each.fetched, partition.draft.head.position, partition.limit_bytes
                    )
            else:
                partition.draft.head.position = each.position
                partition.problems.over()
        if smaller:
            await self._write(smaller)

    async def _halt_leaderless(self, partitions: Collection[MirroredPartition]) -> None:
        """Once such a partition is in the transaction, that cannot end, and no other can begin."""
        target, enrolled = self._target, self._transactions.partitions
        if not (new := [partition for partition in partitions if partition.target not in enrolled]):
            return
        now_ms = self._clock.monotonic_ms()
        if now_ms >= self._leaders_ms or not all(target.has_leader(x.target) for x in new):
            topics = [partition.target.topic for partition in new]
            await target.retry(lambda: target.refresh(topics), RETRY_TIMEOUT_MS)
            self._leaders_ms = now_ms + _LEADERS_MS
        for partition in new:
            if not target.has_leader(partition.target):
                partition.halt(f"{partition.target} has no leader on {self._flow.target}")

    def _note_offsets(self, partition: MirroredPartition, load: Load) -> None:
        for batch, offset in zip(load.batches, load.offsets, strict=False):
            if offset < partition.draft.head.end:
                raise self._note_truncation(partition, offset)
            for first, count in batch.spans:
                partition.draft.add(first, offset, count)
                offset += count

    def _note_truncation(self, partition: MirroredPartition, end: int) -> KafkaError:
        """The error ends the session, and the next one copies the lost records again."""
        self._target_truncations[partition.source] = end
        problem = f"{partition.target} has lost its records from offset {end} on."
        return KafkaError(Code.OFFSET_OUT_OF_RANGE, problem)

    async def _check_copies(self) -> None:
        """A write shows that a copy has been truncated, but an idle partition gets none."""
        if await self._short_copies():
            await self._target.refresh_from_all()  # a deposed leader's log is short too
            if errors := [self._note_truncation(*each) for each in await self._short_copies()]:
                raise errors[0]

    async def _short_copies(self) -> list[tuple[MirroredPartition, int]]:
        """Those that end before the last record that was copied, each with its end."""
        target = self._target
        partitions = [
            partition for partition in self._reader.partitions.values() if partition.draft.head.end
        ]
        try:
            await target.refresh(partition.target.topic for partition in partitions)
            partitions = [
                partition for partition in partitions if target.has_leader(partition.target)
            ]
            ends = await Admin(target, 0).list_offsets(
                [partition.target for partition in partitions], LATEST
            )
        except (OSError, KafkaError):
            return []  # the next check follows within seconds
        return [
            (partition, ends[partition.target])
            for partition in partitions
            if ends[partition.target] < partition.draft.head.end
            and same_topic(
                target.topics[partition.target.topic].topic_id, partition.route.target_id
            )
        ]

    def _note_refusal(self, partition: MirroredPartition, load: Load, refusal: KafkaError) -> None:
        header, payload, spans = load.batches[len(load.offsets)]
        partition.draft.head.position = spans[0][0]
        if refusal.code not in TOO_LARGE:
            partition.halt(f"{partition.target} refuses its next batch with {explain(refusal)}")
        elif header.count_ > 1:
            partition.limit_bytes = min(partition.limit_bytes, len(payload)) // 2
        else:
            partition.halt(
                f"a record of {len(payload)} bytes is too large for {partition.target.topic}; raise "
                f"its max.message.bytes on {self._flow.target} ({explain(refusal)})"
            )

    async def _commit(self) -> None:
        if touched := self._touched:
            drafts = ((partition.source, partition.draft) for partition in touched)
            entries = await self.store.write(self._writer, drafts)
            await self._transactions.end(commit=True)
            self.store.apply(entries)
            self._touched = {}
            for partition in touched:
                self._target_truncations.pop(partition.source, None)

    async def _follow_routes(self) -> None:
        """Between transactions, so that a new lane's map is all there is."""
        routes, old = self._topics.routes, self._reader.partitions
        partitions: dict[TopicPartition, MirroredPartition] = {}
        new: dict[TopicPartition, TopicPartition] = {}
        for topic, (route, count) in routes.items():
            names = [TopicPartition(topic, index) for index in range(count)]
            partitions.update((n, old[n]) for n in names if n in old and old[n].route == route)
            new.update((n, n._replace(topic=route.copy)) for n in names if n not in partitions)
        ends = await led_offsets(self._admin, new.values(), LATEST)
        for name, copy in new.items():
            route, count = routes[name.topic]
            if copy not in ends:
                self._leaderless.report(f"{copy} has no leader on {self._flow.target}")
                continue
            if name.partition == count - 1:
                message = "%s: copying %s to %s (partitions: %d)"
                log.info(message, self._flow, name.topic, route.copy, count)
            problems = ProblemLog(f"{self._flow}: {name}", self._clock)
            draft = await self._draft(name, route, ends[copy])
            partitions[name] = MirroredPartition(name, copy, route, draft, problems)
        self._reader.partitions, self._routes = partitions, routes

    async def _draft(self, name: TopicPartition, route: TopicRoute, target_end: int) -> Draft:
        committed = self.store.maps[name]
        head = committed.head
        ids = route.source_id, route.target_id
        if not (same_topic(head.source_id, ids[0]) and same_topic(head.target_id, ids[1])):
            start = EARLIEST
            if head.source_id:
                log.warning("%s: %s or its copy was made anew; starting over", self._flow, name)
            elif self._flow.settings.reset == "latest" and not self._is_added(name, route):
                start = LATEST
            return Draft(committed, Head(*ids, start, target_end, target_end))
        draft = Draft(committed)
        draft.head.source_id, draft.head.target_id = ids
        if (lost_from := self._target_truncations.get(name, head.end)) < head.end:
            page = await self.store.page(committed.page_with(lost_from))
            draft.rewind(page.source_after(lost_from))
            draft.head.floor, draft.head.end = min(head.floor, lost_from), lost_from
        return draft

    def _is_added(self, name: TopicPartition, route: TopicRoute) -> bool:
        """Whether a partition is newer than the flow, so that none of its records are history."""
        has_been_copied = bool(self.store.maps[name._replace(partition=0)].head.source_id)
        is_old = self._topics.is_from_before_the_start(name.topic, route.source_id)
        return has_been_copied or not is_old

    async def _do_maintenance(self) -> None:
        """Notice a successor, try halted and missing partitions again, and prune the maps."""
        await self.store.claim()
        self._routes = None
        partitions = self._reader.partitions.values()
        paged = {
            partition.target: partition
            for partition in partitions
            if self.store.maps[partition.source].starts
        }
        for partition in partitions:
            partition.is_halted, partition.limit_bytes = False, MAX_INT
        for copy, start in (await led_offsets(self._admin, paged, EARLIEST)).items():
            if paged[copy].draft.prune(start, self._flow.settings.max_runs):
                self._touched[paged[copy]] = None
