"""Copies a flow's records: read, write, and commit them together with their offset maps.

A session lasts for one producer epoch. Whatever goes wrong in it, the cure is a new one: that
aborts or completes the open transaction, and carries on from the maps that the target then holds.
"""

import asyncio
import logging
from collections.abc import Collection
from contextlib import closing

from client.admin.admin import Admin
from client.network.cluster import ClusterClient, is_retriable, same_topic
from client.producer.producer import TOO_LARGE
from client.producer.transaction_manager import FENCED, TransactionManager
from common.settings import MAX_INT
from connect.mirror import store
from connect.mirror.config import Flow, period_ms
from connect.mirror.naming import map_topic
from connect.mirror.offset_map import Draft, Head
from connect.mirror.pieces import Cut, cut
from connect.mirror.reader import Lane, Reader
from connect.mirror.topics import Route, Topics, ensure, led_offsets
from connect.mirror.trouble import Trouble, explain
from connect.mirror.writer import Load, Writer
from protocol.errors import Code, KafkaError
from protocol.messages.log_offsets import EARLIEST, LATEST
from protocol.names import TopicPartition

log = logging.getLogger(__name__)

PATIENCE_MS = 10_000  # how long a request is repeated before the session is given up

_TRANSACTION_TIMEOUT_MS = 60_000
_LONGEST_TRANSACTION_MS = 10_000
_CHORES_MS = 10_000
_IDLE_MS = 100
_LEADERS_MS = 500  # how old the news of the target's leaders may be
_RETRY_MS = 1000


class Copier:
    def __init__(
        self, flow: Flow, source: ClusterClient, target: ClusterClient, topics: Topics
    ) -> None:
        self.store = store.Store(target, map_topic(flow), PATIENCE_MS)
        self.has_started = self.is_stopping = False
        self._flow = flow
        self._source = source
        self._target = target
        self._topics = topics
        self._clock = target.host.clock
        self._admin = Admin(target, PATIENCE_MS)
        self._trouble = Trouble(f"{flow}: writing to {flow.target}", self._clock)
        self._transactions = TransactionManager(
            target, f"mm2-{flow.source}->{flow.target}", _TRANSACTION_TIMEOUT_MS, PATIENCE_MS
        )
        self._target_cuts: dict[TopicPartition, int] = {}  # where the target has lost records
        self._routes: dict[str, tuple[Route, int]] | None = None
        self._reader = Reader(flow, source, topics.changed)
        self._writer = Writer(target, self._transactions, PATIENCE_MS)
        self._touched: dict[Lane, None] = {}
        self._leaderless = Trouble(str(flow), self._clock)
        self._leaders_ms = 0

    async def run(self) -> None:
        """Until `is_stopping`. Raises SupersededError, or KafkaError if it cannot even start."""
        while not self.is_stopping:
            try:
                await self._open_session()
                if not self.has_started:
                    log.info("%s is running", self._flow)
                self.has_started = True
                self._trouble.over()
                with closing(self._reader):
                    await self._copy()
            except (OSError, KafkaError) as error:
                if isinstance(error, KafkaError) and error.code in FENCED:
                    log.info("%s: its transaction was ended from outside", self._flow)
                    continue
                if not self.has_started and not is_retriable(error):
                    raise
                self._trouble.report(explain(error))
                self._topics.changed.set()
                await asyncio.sleep(_RETRY_MS / 1000)

    async def _open_session(self) -> None:
        replicas = self._flow.settings.map_replicas
        await ensure(self._admin, self.store.topic, store.PARTITIONS, replicas, store.SETTINGS)
        await self.store.claim()
        await self._transactions.init()
        await self.store.load()
        self._reader = Reader(self._flow, self._source, self._topics.changed)
        self._writer = Writer(self._target, self._transactions, PATIENCE_MS)
        self._routes, self._touched = None, {}

    async def _copy(self) -> None:
        settings, clock = self._flow.settings, self._clock
        interval_ms = min(settings.commit_interval_ms, _LONGEST_TRANSACTION_MS)
        chores_ms = min(_CHORES_MS, period_ms(True, settings.refresh_topics_s) or _CHORES_MS)
        commit_at_ms, chores_at_ms = 0, clock.monotonic_ms() + chores_ms
        while not self.is_stopping:
            if not self._touched and self._routes is not self._topics.routes:
                await self._follow_routes()
                await self._check_copies()
            wait_ms = commit_at_ms - clock.monotonic_ms() if self._touched else _IDLE_MS
            await self._write(await self._reader.read(max(0, min(wait_ms, _IDLE_MS))))
            if self._touched and clock.monotonic_ms() >= commit_at_ms:
                await self._commit()
                commit_at_ms = clock.monotonic_ms() + interval_ms
            if not self._touched and clock.monotonic_ms() >= chores_at_ms:
                await self._do_chores()
                chores_at_ms = clock.monotonic_ms() + chores_ms
        await self._commit()

    async def _write(self, cuts: dict[Lane, Cut]) -> None:
        await self._halt_leaderless([lane for lane, each in cuts.items() if each.pieces])
        cuts = {lane: each for lane, each in cuts.items() if not lane.is_halted}
        loads = {lane: Load(lane.target, each.pieces) for lane, each in cuts.items() if each.pieces}
        await self._writer.write(list(loads.values()))
        smaller = {}
        for lane, each in cuts.items():
            self._touched[lane] = None
            if load := loads.get(lane):
                self._note_offsets(lane, load)
            if load and load.refusal:
                self._note_refusal(lane, load, load.refusal)
                if each.fetched and not lane.is_halted:
                    smaller[lane] = cut(each.fetched, lane.draft.head.position, lane.limit_bytes)
            else:
                lane.draft.head.position = each.position
                lane.trouble.over()
        if smaller:
            await self._write(smaller)

    async def _halt_leaderless(self, lanes: Collection[Lane]) -> None:
        """Once such a partition is in the transaction, that cannot end, and no other can begin."""
        target, enrolled = self._target, self._transactions.partitions
        if not (new := [lane for lane in lanes if lane.target not in enrolled]):
            return
        now_ms = self._clock.monotonic_ms()
        if now_ms >= self._leaders_ms or not all(target.has_leader(x.target) for x in new):
            topics = [lane.target.topic for lane in new]
            await target.retry(lambda: target.refresh(topics), PATIENCE_MS)
            self._leaders_ms = now_ms + _LEADERS_MS
        for lane in new:
            if not target.has_leader(lane.target):
                lane.halt(f"{lane.target} has no leader on {self._flow.target}")

    def _note_offsets(self, lane: Lane, load: Load) -> None:
        for piece, offset in zip(load.pieces, load.offsets, strict=False):
            if offset < lane.draft.head.end:
                raise self._note_truncation(lane, offset)
            for first, count in piece.spans:
                lane.draft.add(first, offset, count)
                offset += count

    def _note_truncation(self, lane: Lane, end: int) -> KafkaError:
        """The error ends the session, and the next one copies the lost records again."""
        self._target_cuts[lane.source] = end
        problem = f"{lane.target} has lost its records from offset {end} on."
        return KafkaError(Code.OFFSET_OUT_OF_RANGE, problem)

    async def _check_copies(self) -> None:
        """A write shows that a copy has been truncated, but an idle partition gets none."""
        if await self._short_copies():
            await self._target.refresh_from_all()  # a deposed leader's log is short too
            if errors := [self._note_truncation(*each) for each in await self._short_copies()]:
                raise errors[0]

    async def _short_copies(self) -> list[tuple[Lane, int]]:
        """Those that end before the last record that was copied, each with its end."""
        target = self._target
        lanes = [lane for lane in self._reader.lanes.values() if lane.draft.head.end]
        try:
            await target.refresh(lane.target.topic for lane in lanes)
            lanes = [lane for lane in lanes if target.has_leader(lane.target)]
            ends = await Admin(target, 0).list_offsets([lane.target for lane in lanes], LATEST)
        except (OSError, KafkaError):
            return []  # the next check follows within seconds
        return [
            (lane, ends[lane.target])
            for lane in lanes
            if ends[lane.target] < lane.draft.head.end
            and same_topic(target.topics[lane.target.topic].topic_id, lane.route.target_id)
        ]

    def _note_refusal(self, lane: Lane, load: Load, refusal: KafkaError) -> None:
        header, payload, spans = load.pieces[len(load.offsets)]
        lane.draft.head.position = spans[0][0]
        if refusal.code not in TOO_LARGE:
            lane.halt(f"{lane.target} refuses its next batch with {explain(refusal)}")
        elif header.count_ > 1:
            lane.limit_bytes = min(lane.limit_bytes, len(payload)) // 2
        else:
            lane.halt(
                f"a record of {len(payload)} bytes is too large for {lane.target.topic}; raise "
                f"its max.message.bytes on {self._flow.target} ({explain(refusal)})"
            )

    async def _commit(self) -> None:
        if touched := self._touched:
            drafts = ((lane.source, lane.draft) for lane in touched)
            entries = await self.store.write(self._writer, drafts)
            await self._transactions.end(commit=True)
            self.store.apply(entries)
            self._touched = {}
            for lane in touched:
                self._target_cuts.pop(lane.source, None)

    async def _follow_routes(self) -> None:
        """Between transactions, so that a new lane's map is all there is."""
        routes, old = self._topics.routes, self._reader.lanes
        lanes: dict[TopicPartition, Lane] = {}
        new: dict[TopicPartition, TopicPartition] = {}
        for topic, (route, count) in routes.items():
            names = [TopicPartition(topic, index) for index in range(count)]
            lanes.update((n, old[n]) for n in names if n in old and old[n].route == route)
            new.update((n, n._replace(topic=route.copy)) for n in names if n not in lanes)
        ends = await led_offsets(self._admin, new.values(), LATEST)
        for name, copy in new.items():
            route, count = routes[name.topic]
            if copy not in ends:
                self._leaderless.report(f"{copy} has no leader on {self._flow.target}")
                continue
            if name.partition == count - 1:
                message = "%s: copying %s to %s (partitions: %d)"
                log.info(message, self._flow, name.topic, route.copy, count)
            trouble = Trouble(f"{self._flow}: {name}", self._clock)
            draft = await self._draft(name, route, ends[copy])
            lanes[name] = Lane(name, copy, route, draft, trouble)
        self._reader.lanes, self._routes = lanes, routes

    async def _draft(self, name: TopicPartition, route: Route, target_end: int) -> Draft:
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
        if (lost_from := self._target_cuts.get(name, head.end)) < head.end:
            page = await self.store.page(committed.page_with(lost_from))
            draft.rewind(page.source_after(lost_from))
            draft.head.floor, draft.head.end = min(head.floor, lost_from), lost_from
        return draft

    def _is_added(self, name: TopicPartition, route: Route) -> bool:
        """Whether a partition is newer than the flow, so that none of its records are history."""
        has_been_copied = bool(self.store.maps[name._replace(partition=0)].head.source_id)
        is_old = self._topics.is_from_before_the_start(name.topic, route.source_id)
        return has_been_copied or not is_old

    async def _do_chores(self) -> None:
        """Notice a successor, give halted and missing lanes another try, and prune the maps."""
        await self.store.claim()
        self._routes = None
        lanes = self._reader.lanes.values()
        paged = {lane.target: lane for lane in lanes if self.store.maps[lane.source].starts}
        for lane in lanes:
            lane.is_halted, lane.limit_bytes = False, MAX_INT
        for copy, start in (await led_offsets(self._admin, paged, EARLIEST)).items():
            if paged[copy].draft.prune(start, self._flow.settings.max_runs):
                self._touched[paged[copy]] = None
