"""Copies a flow's records exactly once. In MirrorMaker 2, this is MirrorSourceTask's work.

It reads batches from the source, writes them to the target in a transaction, and commits them
together with the offset maps that say how far it has come.

A session lasts for one producer epoch. Whatever goes wrong in it, the cure is a new session. That
aborts or completes the open transaction, and carries on from the maps that the target then holds.
"""

import logging
from collections.abc import Collection
from contextlib import closing

from client.admin.admin import Admin
from client.network.cluster import ClusterClient, same_topic
from client.network.errors import TOO_LARGE, is_retriable
from client.producer.producer import Producer
from client.producer.repack import TargetBatch, repack
from client.producer.transaction_manager import FENCED
from common.backoff import SLOW_MS, Backoff
from connect.mirror import store
from connect.mirror.config import Flow, period_ms
from connect.mirror.naming import map_topic
from connect.mirror.offset_map import Draft, Head
from connect.mirror.problem_log import ProblemLog, explain
from connect.mirror.reader import Fetched, MirroredPartition, SourceReader
from connect.mirror.schemas import SchemaSync
from connect.mirror.topics import LEADERLESS, Routes, TopicRoute, TopicSync, ensure
from protocol.errors import Code, KafkaError
from protocol.messages.log_offsets import EARLIEST, LATEST
from protocol.names import TopicPartition

log = logging.getLogger(__name__)

RETRY_TIMEOUT_MS = 10_000  # how long a request is repeated before the session is given up

_LONGEST_TRANSACTION_MS = 10_000  # well within the producer's transaction timeout of a minute
_MAINTENANCE_MS = 10_000
_IDLE_MS = 100  # how long it waits for the source, before it looks for other work
_LEADERS_MS = 500  # how old its knowledge of the target's leaders may be


class Copier:
    def __init__(
        self,
        flow: Flow,
        source: ClusterClient,
        target: ClusterClient,
        topics: TopicSync,
        schemas: SchemaSync | None = None,
    ) -> None:
        self.store = store.OffsetMapStore(target, map_topic(flow), RETRY_TIMEOUT_MS)
        self.has_started = self._is_stopping = False
        self._flow = flow
        self._target = target
        self._topics = topics
        self._schemas = schemas
        self._clock = target.host.clock
        self._admin = Admin(target, RETRY_TIMEOUT_MS)
        self._reader = SourceReader(flow, source, topics.sync_soon)
        self._producer = Producer(
            target, delivery_timeout_ms=RETRY_TIMEOUT_MS, transactional_id=f"mm2-{flow}"
        )
        self._problems = ProblemLog(f"{flow}: writing to {flow.target}", self._clock)
        self._leaderless = ProblemLog(str(flow), self._clock)
        self._backoff = Backoff(SLOW_MS)
        self._routes: Routes | None = None  # that `_partitions` follows
        self._partitions: dict[TopicPartition, MirroredPartition] = {}  # by their source
        self._touched: dict[MirroredPartition, None] = {}  # their maps have uncommitted changes
        self._truncations: dict[TopicPartition, int] = {}  # from where the target has lost a copy
        self._leaders_due_ms = 0

    async def run(self) -> None:
        """Copy until `stop`. Raises SupersededError, or KafkaError if it cannot even start."""
        while not self._is_stopping:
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
                self._topics.sync_soon()
                await self._backoff.wait()

    def stop(self) -> None:
        """Make `run` commit what it has written, and return."""
        self._is_stopping = True

    async def _open_session(self) -> None:
        replicas = self._flow.settings.map_replicas
        await ensure(self._admin, self.store.topic, store.PARTITIONS, replicas, store.SETTINGS)
        await self.store.claim()
        await self._producer.init_transactions()
        await self.store.load()
        self._producer.begin()
        self._routes, self._partitions, self._touched = None, {}, {}

    async def _copy(self) -> None:
        """Read, write and commit in turn. All other work is done between two transactions."""
        settings, clock = self._flow.settings, self._clock
        interval_ms = min(settings.commit_interval_ms, _LONGEST_TRANSACTION_MS)
        refresh_ms = period_ms(True, settings.refresh_topics_s)
        maintenance_ms = min(_MAINTENANCE_MS, refresh_ms or _MAINTENANCE_MS)
        commit_at_ms, maintain_at_ms = 0, clock.monotonic_ms() + maintenance_ms
        while not self._is_stopping:
            if not self._touched and self._routes is not self._topics.routes:
                await self._follow_routes()
                await self._check_copies()
            wait_ms = commit_at_ms - clock.monotonic_ms() if self._touched else _IDLE_MS
            wait_ms = max(0, min(wait_ms, _IDLE_MS))
            fetched = await self._reader.read(self._partitions, wait_ms)
            if self._schemas and fetched:
                await self._schemas.catch_up(part.source.topic for part in fetched)
            await self._write(fetched)
            if self._touched and clock.monotonic_ms() >= commit_at_ms:
                await self._commit()
                commit_at_ms = clock.monotonic_ms() + interval_ms
            if not self._touched and clock.monotonic_ms() >= maintain_at_ms:
                await self._do_maintenance()
                maintain_at_ms = clock.monotonic_ms() + maintenance_ms
        await self._commit()

    async def _write(self, fetched: Fetched) -> None:
        """Send batches to the target, and enter the offsets that they get into the maps."""
        await self._halt_leaderless([part for part, each in fetched.items() if each.batches])
        fetched = {part: each for part, each in fetched.items() if not part.is_halted}
        deliveries = await self._producer.send_batches(
            {part.target: each.batches for part, each in fetched.items() if each.batches}
        )
        smaller = {}
        for part, each in fetched.items():
            self._touched[part] = None
            if delivery := deliveries.get(part.target):
                self._note_offsets(part, each.batches, delivery.offsets)
            if delivery and delivery.refusal:
                self._note_refusal(part, each.batches[len(delivery.offsets)], delivery.refusal)
                if each.fetched and not part.is_halted:
                    smaller[part] = repack(each.fetched, part.draft.head.position, part.limit_bytes)
            else:
                part.draft.move_to(each.position)
                part.problems.over()
        if smaller:
            await self._write(smaller)

    async def _halt_leaderless(self, partitions: Collection[MirroredPartition]) -> None:
        """Keep partitions without a leader out of the transaction.

        Their markers could not be written. So the transaction could not end, and no other begin.
        """
        target = self._target
        if not (new := [p for p in partitions if not self._producer.is_in_transaction(p.target)]):
            return
        now_ms = self._clock.monotonic_ms()
        if now_ms >= self._leaders_due_ms or not all(target.has_leader(p.target) for p in new):
            topics = [part.target.topic for part in new]
            await target.retry(lambda: target.refresh(topics), RETRY_TIMEOUT_MS)
            self._leaders_due_ms = now_ms + _LEADERS_MS
        for part in new:
            if not target.has_leader(part.target):
                part.halt(f"{part.target} has no leader on {self._flow.target}")

    def _note_offsets(
        self, part: MirroredPartition, batches: list[TargetBatch], base_offsets: list[int]
    ) -> None:
        for batch, offset in zip(batches, base_offsets, strict=False):
            if offset < part.draft.head.end:
                raise self._note_truncation(part, offset)
            for first, count in batch.spans:
                part.draft.add(first, offset, count)
                offset += count

    def _note_refusal(self, part: MirroredPartition, batch: TargetBatch, error: KafkaError) -> None:
        part.draft.move_to(batch.spans[0][0])
        if error.code not in TOO_LARGE:
            part.halt(f"{part.target} refuses its next batch with {explain(error)}")
        elif len(batch) > 1:
            part.halve_limit(batch.size_bytes)
        else:
            part.halt(
                f"a record of {batch.size_bytes} bytes is too large for {part.target.topic}; "
                f"raise its max.message.bytes on {self._flow.target} ({explain(error)})"
            )

    def _note_truncation(self, part: MirroredPartition, end: int) -> KafkaError:
        """Return an error that ends the session. The next session copies the lost records again."""
        self._truncations[part.source] = end
        problem = f"{part.target} has lost its records from offset {end} on."
        return KafkaError(Code.OFFSET_OUT_OF_RANGE, problem)

    async def _check_copies(self) -> None:
        """Look for truncated copies. A write would show one, but an idle partition gets none."""
        if await self._short_copies():
            await self._target.refresh_from_all()  # a deposed leader's log is short too
            if errors := [self._note_truncation(*each) for each in await self._short_copies()]:
                raise errors[0]

    async def _short_copies(self) -> list[tuple[MirroredPartition, int]]:
        """The copies that end before the last record that was copied, each with its end."""
        copies = {part.target: part for part in self._partitions.values() if part.draft.head.end}
        skipped = [*LEADERLESS, Code.UNKNOWN_TOPIC_OR_PARTITION]
        try:
            ends = await Admin(self._target, 0).list_offsets(copies, LATEST, skipped=skipped)
        except (OSError, KafkaError):
            return []  # the next check follows within seconds
        return [
            (copies[name], end)
            for name, end in ends.items()
            if end < copies[name].draft.head.end
            and same_topic(self._target.topics[name.topic].topic_id, copies[name].route.target_id)
        ]

    async def _commit(self) -> None:
        if touched := self._touched:
            entries = await self.store.write(self._producer, {p.source: p.draft for p in touched})
            await self._producer.commit()
            self._producer.begin()
            self.store.apply(entries)
            self._touched = {}
            self._backoff.reset()
            for part in touched:
                self._truncations.pop(part.source, None)

    async def _follow_routes(self) -> None:
        """Start and stop copying partitions, as the topics' routes say now."""
        routes, old = self._topics.routes, self._partitions
        partitions: dict[TopicPartition, MirroredPartition] = {}
        new: dict[TopicPartition, TopicPartition] = {}
        for topic, (route, count) in routes.items():
            names = [TopicPartition(topic, index) for index in range(count)]
            partitions.update((n, old[n]) for n in names if n in old and old[n].route == route)
            new.update((n, n._replace(topic=route.copy)) for n in names if n not in partitions)
        ends = await self._admin.list_offsets(new.values(), LATEST, skipped=LEADERLESS)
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
        self._partitions, self._routes = partitions, routes

    async def _draft(self, name: TopicPartition, route: TopicRoute, target_end: int) -> Draft:
        """The map to go on with: the committed one, or an empty one if either topic is new."""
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
        draft.note_topic_ids(*ids)
        if (lost_from := self._truncations.get(name, head.end)) < head.end:
            draft.truncate_copy(lost_from, await self.store.page(committed.page_with(lost_from)))
        return draft

    def _is_added(self, name: TopicPartition, route: TopicRoute) -> bool:
        """Whether a partition is newer than the flow, so that `latest` must skip nothing of it."""
        has_been_copied = bool(self.store.maps[name._replace(partition=0)].head.source_id)
        is_old = self._topics.is_from_before_the_start(name.topic, route.source_id)
        return has_been_copied or not is_old

    async def _do_maintenance(self) -> None:
        """Notice a successor, try halted and missing partitions again, and prune the maps."""
        await self.store.claim()
        self._routes = None
        for part in self._partitions.values():
            part.resume()
        paged = {
            p.target: p for name, p in self._partitions.items() if self.store.maps[name].starts
        }
        starts = await self._admin.list_offsets(paged, EARLIEST, skipped=LEADERLESS)
        for copy, start in starts.items():
            if paged[copy].draft.prune(start, self._flow.settings.max_runs):
                self._touched[paged[copy]] = None
