"""Truncates logs without holding the loop, many at a time. Kafka's is LogManager.truncateTo.

A log takes no appends until its truncation is durable. Otherwise a power loss could bring dropped
batches back among those that took their place. The logs of a batch go through three steps together,
so that one write of a directory's checkpoints serves them all:

1. Find where the log will end, and stop counting anything above as committed, flushed or compacted.
2. Once the checkpoints say so too, remove the batches, and sync.
3. Save a log start offset that has fallen, and rebuild the producer state.

A crash at any point leaves a sound log that ends somewhere between the old end and the new one.
One that was dropping everything may end earlier than both.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Protocol

from host.time_slice import TimeSlice, finish_steps
from protocol.errors import KafkaError
from storage import files
from storage.errors import DamageError
from storage.log.changes import LogChange
from storage.log.leader_epochs import LeaderEpochCache
from storage.log.offsets import LogOffsets
from storage.log.repair import RepairedLog, repair
from storage.producer_state.manager import ProducerStateManager
from storage.producer_state.rebuilding import ProducerRebuild
from storage.segment.segment import LogSegment

_LOGS_AT_ONCE = 16
_CUT_STEP_BYTES = 8 << 20  # the kernel frees this much of a file in a few milliseconds


class TruncatedLog(RepairedLog, Protocol):
    """What a truncation needs of a Log."""

    offsets: LogOffsets
    epochs: LeaderEpochCache
    producer_state: ProducerStateManager


class Truncation:
    """One log's truncation. The log is out of use from now on, until `run_truncations` ends it.

    It drops the batch that holds `offset` and all after it. With `fully` it drops everything, and
    the log goes on from `offset`. `then` is called at its end, before anyone else has used the log.
    """

    def __init__(
        self,
        log: TruncatedLog,
        offset: int,
        *,
        fully: bool = False,
        then: Callable[[], object] | None = None,
    ) -> None:
        self._log, self._local, self._segments = log, log.local, log.local.segments
        self.host = log.local.host
        self._offset, self._fully, self._then = offset, fully, then
        self._change: LogChange | None = log.local.changes.add(LogChange(truncates=True))
        # The segment in which the log will end, with its size and its end offset then.
        self._point: tuple[LogSegment, int, int] | None = None
        self._damage: DamageError | None = None  # which the cut has met below that point

    async def attempt(self, step: Callable[["Truncation"], Awaitable[None]]) -> None:
        """Take a step, unless the truncation has ended. If the log closes or fails, it ends."""
        if self._change:
            try:
                with self._local.changing():
                    await step(self)
            except KafkaError:
                self._end()

    def abandon(self) -> None:
        """Close a log whose truncation was interrupted, as its parts may not agree."""
        if self._change:
            self._local.close()
            self._end()

    def _end(self) -> None:
        if change := self._change:
            self._change = None
            self._local.changes.end(change)

    # The first step

    async def prepare_if_quick(self) -> bool:
        """Take the first step, unless that must wait for another change or for a repair."""
        if not (self._change and self._local.changes.has_turn(self._change)):
            return False
        try:
            await self.attempt(Truncation._prepare)
        except DamageError:
            return False
        return True

    async def prepare(self) -> None:
        assert self._change
        await self._local.changes.turn(self._change)
        while True:
            try:
                return await self._prepare()
            except DamageError as damage:
                await repair(self._log, damage)

    async def _prepare(self) -> None:
        local, offset = self._local, self._offset
        local.check_open()
        local.raise_version()
        self._fully |= offset < self._segments[0].base_offset
        if self._fully:
            self._log.offsets.begin_truncation(0)
        elif offset < self._log.offsets.log_end_offset:
            segment = next(self._segments.since(offset))
            position, end_offset = await local.when_cached(lambda: segment.truncation_point(offset))
            self._point = segment, position, end_offset
            self._log.offsets.begin_truncation(end_offset)
        local.raise_version()
        local.changes.hold_flushes(True)

    # The second step

    async def cut(self) -> None:
        await self._correct_checkpoints()
        if self._fully:
            await self._drop_all()
        elif self._point:
            await self._cut(*self._point)
        # Even if no batch went, the leader may not have an epoch in which nothing was written.
        self._log.epochs.truncate_from_end(self._log.offsets.log_end_offset)

    async def _correct_checkpoints(self) -> None:
        await self._local.directory.correct_checkpoints(self._local.partition)
        self._local.check_open()

    async def _cut(self, segment: LogSegment, position: int, end_offset: int) -> None:
        local, time_slice = self._local, TimeSlice(self.host.clock)
        retired = await self._retire_above(segment, end_offset)
        await local.sync([], with_folder=True)
        for size_bytes in range(segment.size_bytes - _CUT_STEP_BYTES, position, -_CUT_STEP_BYTES):
            segment.file.truncate(min(size_bytes, segment.file.size()))
            await time_slice.pause_if_over()
            local.check_open()
        try:
            await local.when_cached(partial(segment.truncate, position, end_offset))
        except DamageError as damage:
            # The batches are cut, but the indexes or the headers before them are not to be trusted.
            segment.end_offset = end_offset
            self._damage = damage
        await local.sync([file.path for file in (segment.file, *segment.write_indexes())])
        self._log.offsets.end_truncation(end_offset)
        local.delete_later(retired)

    async def _drop_all(self) -> None:
        log, local = self._log, self._local
        retired = await self._retire_above(self._segments[0], -1)
        # The log is never without a segment while others can see it.
        retired += local.retire_newest()
        log.flusher.forget_removed_segments()
        self.host.disk.remove(f"{local.folder}/{files.EPOCHS}")
        local.add_segment(self._offset)
        await local.sync([], with_folder=True)
        # The epochs and the offsets change in one step, so that they always describe the same log.
        log.epochs.clear()
        log.offsets.start_at(self._offset)
        local.delete_later(retired)

    async def _retire_above(self, last: LogSegment, end_offset: int) -> list[str]:
        """Remove what other files say about the batches that go, and then the later segments."""
        log, local, retired = self._log, self._local, []
        time_slice, state = TimeSlice(self.host.clock), log.producer_state
        for offset in [*reversed(state.unwritten), *reversed(state.written)]:
            if offset > end_offset:
                state.drop_snapshot(offset)
                await time_slice.pause_if_over()
                local.check_open()
        log.flusher.remove_start_offset_above(max(end_offset, 0))
        while self._segments[-1] is not last:
            retired += local.retire_newest()
            await time_slice.pause_if_over()
            local.check_open()
        log.flusher.forget_removed_segments()
        return retired

    # The third step

    async def finish(self, helper_slots: asyncio.Semaphore) -> None:
        log, local = self._log, self._local
        await self._correct_checkpoints()
        local.changes.hold_flushes(False)
        if self._damage:
            await repair(log, self._damage)
        if self._fully or log.producer_state.producers.end_offset > log.offsets.log_end_offset:
            await self._rebuild_producers(helper_slots)
        log.offsets.update_last_stable_offset(log.producer_state.producers)
        lost_offset = log.damage.from_offset
        if lost_offset is not None and (self._fully or self._offset <= lost_offset):
            log.damage.forget()
            await local.sync([], with_folder=True)
        log.flusher.plan()
        local.raise_version()
        self._end()
        if self._then:
            self._then()

    async def _rebuild_producers(self, helper_slots: asyncio.Semaphore) -> None:
        log, state = self._log, self._log.producer_state
        while True:
            rebuild = ProducerRebuild(self._local, state, log.offsets.high_watermark, helper_slots)
            try:
                producers = await rebuild.run()
                break
            except DamageError as damage:
                await repair(log, damage)
        former = state.adopt(producers)
        if rebuild.was_long or not (self._fully or self._segments[-1].size_bytes):
            log.flusher.take_snapshot()
        await finish_steps(self.host.clock, former.free())
        self._local.check_open()


async def run_truncations(truncations: Sequence[Truncation]) -> None:
    """Carry out truncations. One that has to wait for a repair goes on in a task of its own.

    A log that cannot be truncated is closed, and its directory has reported why.
    """
    batch = dict.fromkeys(truncations)

    async def prepare(truncation: Truncation) -> None:
        if not await truncation.prepare_if_quick():
            del batch[truncation]
            truncation.host.tasks.spawn(run_truncation(truncation))

    try:
        await _for_each(truncations, prepare)
        await _complete(list(batch))
    finally:
        for truncation in batch:
            truncation.abandon()


async def run_truncation(truncation: Truncation) -> None:
    try:
        await truncation.attempt(Truncation.prepare)
        await _complete([truncation])
    finally:
        truncation.abandon()


async def _complete(batch: Sequence[Truncation]) -> None:
    if batch:
        slots = asyncio.Semaphore(batch[0].host.helpers.cores)
        finish = partial(Truncation.finish, helper_slots=slots)
        await _for_each(batch, lambda truncation: truncation.attempt(Truncation.cut))
        await _for_each(batch, lambda truncation: truncation.attempt(finish))


async def _for_each(
    batch: Sequence[Truncation], step: Callable[[Truncation], Awaitable[None]]
) -> None:
    """Take a step for each, a few at a time, so that their waits for the disk overlap."""
    waiting = iter(batch)

    async def work() -> None:
        for truncation in waiting:
            await step(truncation)
            await asyncio.sleep(0)

    async with asyncio.TaskGroup() as workers:
        for _ in batch[:_LOGS_AT_ONCE]:
            workers.create_task(work())
