"""Fills shards from their logs, one after another: Kafka's CoordinatorLoader.

A load reads the log to its end, and not just to the high watermark, because a new leader keeps all
that it has. It replays only the latest record of each key.

Loading all shards side by side would make every group wait for the last. So only one load of a
coordinator goes on at a time, and the order is decided anew before each read.
"""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from broker.coordinators.runtime.latest_records import LatestRecords
from broker.coordinators.runtime.shard import CoordinatorShard
from broker.coordinators.runtime.work_queue import STEP_ITEMS
from broker.replication.partition import Partition
from host import Clock
from host.time_slice import TimeSlice
from protocol.errors import WireError
from protocol.records.record import BatchRecord

READ_BYTES = 256 * 1024  # how much is read at a time, and searched for keys without a pause
# Records are replayed once this many keys are found or this much is read, to bound the memory.
MAX_KEYS = 50_000
MAX_UNREPLAYED_BYTES = 32 << 20

log = logging.getLogger(__name__)


class LoadQueue:
    """Lets those loads go first that a client is waiting for, and among equals the shortest."""

    def __init__(self) -> None:
        self._loads: dict[ShardLoad, asyncio.Event] = {}

    @contextmanager
    def holding(self, load: "ShardLoad") -> Iterator[None]:
        self._loads[load] = asyncio.Event()
        try:
            yield
        finally:
            del self._loads[load]
            if self._loads:
                self._loads[self._first()].set()

    async def wait_for_turn(self, load: "ShardLoad") -> None:
        while (first := self._first()) is not load:
            self._loads[first].set()
            self._loads[load].clear()
            await self._loads[load].wait()

    def _first(self) -> "ShardLoad":
        return min(self._loads, key=lambda load: (not load.is_wanted, load.unread_bytes))


class ShardLoad:
    """The load of one partition."""

    def __init__(self, clock: Clock, queue: LoadQueue, partition: Partition) -> None:
        self.is_wanted = False
        self.unread_bytes = partition.log.size_bytes
        self._queue = queue
        self._partition = partition
        self._time_slice = TimeSlice(clock)

    def note_request(self) -> None:
        self.is_wanted = True

    async def fill(self, shard: CoordinatorShard) -> None:
        """Replay the log, while the queue is holding this load. Raises KafkaError.

        Markers may be appended meanwhile. When this returns, the shard has had all of them.
        """
        offsets, found = self._partition.log.offsets, LatestRecords(self._report_damage)
        offset = offsets.log_start_offset
        await asyncio.sleep(0)  # so that all partitions of one election are in the queue
        while offset < offsets.log_end_offset:
            stop_at_bytes = self.unread_bytes - MAX_UNREPLAYED_BYTES
            while offset < offsets.log_end_offset:
                await self._queue.wait_for_turn(self)
                offset = await self._read(found, offset)
                if len(found) >= MAX_KEYS or self.unread_bytes < stop_at_bytes:
                    break
            await self._replay(shard, found.take(), -1)
            if offset >= offsets.log_end_offset:
                for producer_id, records in found.take_open():
                    await self._replay(shard, records, producer_id)
            while found.markers:
                shard.replay_marker(*found.markers.pop(0))

    async def _read(self, found: LatestRecords, offset: int) -> int:
        """Search the next part of the log, and return the offset after it."""
        source = self._partition.log
        end_offset = source.offsets.log_end_offset
        data = await source.load(max(offset, source.offsets.log_start_offset), READ_BYTES)
        self.unread_bytes -= len(data)
        return found.add(data) if data else end_offset  # or else compaction has left only a gap

    async def _replay(
        self, shard: CoordinatorShard, records: Iterator[BatchRecord], producer_id: int
    ) -> None:
        time_slice = self._time_slice
        while some := list(islice(records, STEP_ITEMS)):
            for record in shard.replay_simple(some) if producer_id < 0 else some:
                try:
                    shard.replay(record, record.offset, producer_id)
                except WireError as error:
                    self._report_damage(record.offset, error)
                if len(record.value or b"") > STEP_ITEMS:
                    await time_slice.pause_if_over()
            await time_slice.pause_if_over()

    def _report_damage(self, offset: int, error: Exception) -> None:
        log.error("Skipped the damaged record %d of %s: %s", offset, self._partition.name, error)
