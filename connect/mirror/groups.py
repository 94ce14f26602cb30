"""Carries groups' offsets over to the target. In MirrorMaker 2, MirrorCheckpointTask does this.

They are committed to the group of the same name there (KIP-545), and written as checkpoints. An
offset translates to the target's offset of the first record that the group has not read. If that
record has not been copied yet, it translates to the end of the copy, and moves on as the copy
grows. The source's offsets are remembered, so that this goes on when the source no longer answers.

A group that consumes a copy on the target has not read what the group of the same name has read on
the source. So by default the mirror moves only offsets that it has put there itself.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable

from client.admin.admin import Committed
from client.network.cluster import same_topic
from client.producer.producer import Producer
from connect.mirror import formats
from connect.mirror.config import matches
from connect.mirror.naming import checkpoints_topic
from connect.mirror.offset_map import PAGE_RUNS
from connect.mirror.problem_log import ProblemLog, explain
from connect.mirror.store import OffsetMapStore
from connect.mirror.topics import LEADERLESS, TopicSync, ensure
from protocol.errors import Code, KafkaError
from protocol.messages.log_offsets import EARLIEST
from protocol.names import TopicPartition

log = logging.getLogger(__name__)

_CONCURRENT_GROUPS = 16
_HAS_MEMBERS = (Code.UNKNOWN_MEMBER_ID, Code.ILLEGAL_GENERATION, Code.REBALANCE_IN_PROGRESS)

_Translated = dict[TopicPartition, tuple[Committed, int]]  # by copy: upstream and downstream


class GroupOffsetSync:
    def __init__(self, topics: TopicSync, store: OffsetMapStore, producer: Producer) -> None:
        """It serves the same flow as `topics`, through the same admin clients."""
        self._flow = flow = topics.flow
        self._clock = clock = topics.clock
        self._settings = flow.settings
        self._source, self._target = topics.source, topics.target
        self._topics = topics
        self._store = store
        self._producer = producer
        periods = filter(None, (flow.settings.sync_offsets_ms, flow.settings.checkpoint_ms))
        self._period_s = min(periods, default=0) / 1000  # of one round, or 0 if there is no work
        self._upstream: dict[str, dict[TopicPartition, Committed]] = {}
        self._checkpoints: dict[str, _Translated] = {}  # as last written
        self._carried: dict[tuple[str, TopicPartition], set[int]] = {}  # that it may have committed
        self._left_alone: set[str] = set()  # the groups that it has warned about
        self._done_ms: dict[str, int] = {}
        self._problems = {
            task: ProblemLog(f"{flow}: {task}", clock)
            for task in ("listing groups", "reading offsets", "writing offsets", "checkpoints")
        }
        self._guesses = ProblemLog(str(flow), clock)

    async def run(self) -> None:
        if not self._period_s:
            return
        reading = asyncio.create_task(self.read())
        try:
            while True:  # a source that does not answer must not hold up the writing
                await asyncio.wait([reading], timeout=self._period_s)
                await self.write()
                await asyncio.sleep(self._period_s)
                if reading.done():
                    reading.result()
                    reading = asyncio.create_task(self.read())
        finally:
            reading.cancel()

    async def read(self, *, last: bool = False) -> None:
        """Learn what groups have committed on the source. `last` does it even if it is not due."""
        if not self._period_s:
            return
        is_first = "listing groups" not in self._done_ms
        if is_first or self._is_due("listing groups", self._settings.refresh_groups_ms, last):
            await self._try("listing groups", self._list)
        await self._try("reading offsets", lambda: _for_each(list(self._upstream), self._fetch))

    async def write(self, *, last: bool = False) -> None:
        """Translate the offsets by the maps as they are now, and write them to the target."""
        if self._is_due("writing offsets", self._settings.sync_offsets_ms, last):
            await self._try("writing offsets", self._commit_all)
        if self._is_due("checkpoints", self._settings.checkpoint_ms, last):
            await self._try("checkpoints", self._emit)

    def _is_due(self, task: str, every_ms: int, last: bool) -> bool:
        if not every_ms:
            return False
        done_ms = self._done_ms.get(task)
        return last or done_ms is None or self._clock.monotonic_ms() - done_ms >= every_ms

    async def _try(self, task: str, work: Callable[[], Awaitable[None]]) -> None:
        """Do one task. If it fails, say so and leave it due, so that the next round repeats it."""
        began_ms = self._clock.monotonic_ms()
        try:
            await work()
        except (OSError, KafkaError) as error:
            self._problems[task].report(explain(error))
        else:
            self._problems[task].over()
            self._done_ms[task] = began_ms

    async def _list(self) -> None:
        settings = self._settings
        self._upstream = {
            group: self._upstream.get(group, {})
            for group in await self._source.list_groups()
            if matches(settings.groups, group) and not matches(settings.groups_exclude, group)
        }

    async def _fetch(self, group: str) -> None:
        self._upstream[group] = await self._source.fetch_offsets(group)

    async def _translate_all(self) -> dict[str, _Translated]:
        found: dict[str, _Translated] = {}
        for group, offsets in list(self._upstream.items()):
            for name, committed in offsets.items():
                if translation := await self._translate(group, name, committed.offset):
                    found.setdefault(group, {})[translation[0]] = committed, translation[1]
        # Below the start of the log, auto.offset.reset would decide, and might skip to the end.
        copies = {copy: None for translated in found.values() for copy in translated}
        starts = await self._target.list_offsets(copies, EARLIEST, skipped=LEADERLESS)
        return {
            group: {
                copy: (up, max(down, starts[copy]))
                for copy, (up, down) in translated.items()
                if copy in starts
            }
            for group, translated in found.items()
        }

    async def _translate(
        self, group: str, name: TopicPartition, offset: int
    ) -> tuple[TopicPartition, int] | None:
        """The copy of a partition and the offset in it, or None if it has no map yet."""
        offsets, routed = self._store.maps.get(name), self._topics.routes.get(name.topic)
        if not offsets or not routed:
            return None
        head, route = offsets.head, routed[0]
        if not head.target_id or not same_topic(head.target_id, route.target_id):
            return None
        if not same_topic(head.source_id, route.source_id):  # the map is of an earlier topic
            return None
        copy = name._replace(topic=route.copy)
        if (page := offsets.page_for(offset)) is None:
            if len(offsets.starts) >= self._settings.max_runs // PAGE_RUNS:
                self._guesses.report(
                    f"group {group} is further behind in {name} than offset.map.max.runs reaches, "
                    "and would start again from the oldest record"
                )
            return copy, head.floor
        target = (await self._store.page(page)).target_of(offset)
        return copy, head.end if target is None else target

    async def _commit_all(self) -> None:
        translated = await self._translate_all()
        await _for_each(translated, lambda group: self._commit(group, translated[group]))

    async def _commit(self, group: str, translated: _Translated) -> None:
        """Move a group's offsets on the target forward.

        The coordinator refuses this while the group has members there, so it cannot race with them.
        """
        present = await self._target.fetch_offsets(group)
        ahead = {
            copy: Committed(offset, upstream.metadata)
            for copy, (upstream, offset) in translated.items()
            if copy not in present or self._may_move(group, copy, present[copy], offset)
        }
        for copy, committed in ahead.items():
            kept = {present[copy].offset} if copy in present else set()
            self._carried[group, copy] = {*kept, committed.offset}
        try:
            if ahead:
                await self._target.commit_offsets(group, ahead)
        except KafkaError as error:
            if error.code not in _HAS_MEMBERS:
                raise

    def _may_move(self, group: str, copy: TopicPartition, present: Committed, offset: int) -> bool:
        """Whether to replace the offset that is `present` on the target by a later one.

        Unless the operator asks for it, an offset that a consumer has committed stays. Most
        consumers commit a leader epoch, which the mirror does not. The others show by an offset
        that the mirror has not written.
        """
        carried = self._carried.get((group, copy), {present.offset})
        if self._settings.overtakes_consumers or (
            present.leader_epoch < 0 and present.offset in carried
        ):
            self._carried[group, copy] = {present.offset}
            return present.offset < offset
        if present.offset < offset and group not in self._left_alone:
            self._left_alone.add(group)
            log.warning(
                "%s: group %r has read %s on %s itself, so its offsets there are left alone; to "
                "move them forward all the same, set sync.group.offsets.enabled = true",
                *(self._flow, group, copy.topic, self._flow.target),
            )
        return False

    async def _emit(self) -> None:
        """Write a checkpoint for each translation that has changed."""
        translated = await self._translate_all()
        records = [
            formats.checkpoint(group, copy, *offsets)
            for group, each in translated.items()
            for copy, offsets in each.items()
            if self._checkpoints.get(group, {}).get(copy) != offsets
        ]
        if records or "checkpoints" not in self._done_ms:
            topic, replicas = checkpoints_topic(self._flow), self._settings.checkpoint_replicas
            await ensure(self._target, topic, 1, replicas, {"cleanup.policy": "compact"})
            await (await self._producer.send_all(topic, records))
        self._checkpoints = translated


async def _for_each(groups: Iterable[str], work: Callable[[str], Awaitable[None]]) -> None:
    """Do some work for each group, several at a time, and raise the first error at the end.

    That way a group that is refused holds up no other.
    """
    waiting = iter(groups)
    errors: list[Exception] = []

    async def work_through() -> None:
        for group in waiting:
            try:
                await work(group)
            except KafkaError as error:
                errors.append(KafkaError(error.code, f"group {group}: {error}"))
            except OSError as error:
                errors.append(error)
                return

    await asyncio.gather(*(work_through() for _ in range(_CONCURRENT_GROUPS)))
    if errors:
        raise errors[0]
