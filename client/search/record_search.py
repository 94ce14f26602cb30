"""Searches many partitions at once, and gives the matches merged by timestamp, in steps.

    search = RecordSearch(logs, scanner, scope)
    while not search.is_done:
        found = await search.step(most=100, within_ms=200)

Each partition is read strictly in the order of its offsets, and timestamps only decide which
partition comes next. So a position is one range of offsets for each partition, and no record is
missed or given twice, whatever its timestamp. If each partition's timestamps are in order, so is
the result: a match is given only once every other partition has been read past its time.

A partition that cannot be read is named in `unavailable`, and the search goes on without it. Its
offsets stay in the position, so a search that is resumed tries it again.
"""

import asyncio
import heapq
import math
from typing import TypeAlias

from client.network.errors import is_retriable
from client.search.bounds import Failures, PartitionBounds, find_bounds
from client.search.logs import LogAccess, Scanner
from client.search.partition_search import PartitionSearch
from client.search.position import PartitionPosition, SearchPosition, SearchScope
from client.search.scan import FoundRecord
from protocol.errors import KafkaError
from protocol.names import TopicPartition

MAX_KEPT_BYTES = 32 << 20  # of the matches that wait for their turn, and again of one step's
PARALLEL_READS = 3

_Turn: TypeAlias = tuple[float, TopicPartition]  # the lowest comes first
_Read: TypeAlias = asyncio.Task[Exception | None]


class RecordSearch:
    def __init__(
        self,
        logs: LogAccess,
        scanner: Scanner,
        scope: SearchScope,
        position: SearchPosition | None = None,
    ) -> None:
        """`position` resumes an earlier search of the same scope."""
        self.notes: list[str] = []  # sentences on offsets that were lost before they were read
        self.unavailable: dict[TopicPartition, Exception] = {}
        self.bounds: dict[TopicPartition, PartitionBounds] = {}  # those that this object asked for
        self._logs = logs
        self._scanner = scanner
        self._scope = scope
        self._resumed = position or SearchPosition({})
        self._total_offsets = self._resumed.total_offsets
        self._failed = set(self._resumed.failed)
        self._windows_read = 0  # in the present step
        self._has_begun = False
        self._partitions: dict[TopicPartition, PartitionSearch] = {}
        # A partition that has more to give is in one of these three.
        self._ready: list[_Turn] = []  # a heap of those that have a match
        self._unread: list[_Turn] = []  # a heap of those that have to be read
        self._reading: dict[_Read, _Turn] = {}
        self._kept_bytes = 0
        self._patience_ends_ms: dict[TopicPartition, int] = {}  # of those that are being retried
        self._impatient_until_ms = -math.inf

    @property
    def is_done(self) -> bool:
        return self._has_begun and not (self._ready or self._unread or self._reading)

    @property
    def position(self) -> SearchPosition:
        """Where to go on after the records that `step` has returned. It tells the progress too."""
        places = {name: partition.position for name, partition in self._partitions.items()}
        return SearchPosition(places, self._total_offsets, frozenset(self._failed))

    async def begin(self) -> None:
        """Find where the partitions start and end. The first step does so if need be."""
        if self._has_begun:
            return
        for name, position in self._resumed.partitions.items():
            self._add(name, position)
        names = [name for name in self._scope.names if name not in self._partitions]
        while names:
            found, failures = await find_bounds(self._logs, self._scope, names)
            self.bounds |= found
            for name, bounds in found.items():
                self._note_answer(name)
                self._total_offsets += bounds.end - bounds.start
                self._add(name, PartitionPosition(bounds.start, bounds.end))
            if names := self._worth_a_retry(failures):
                await self._logs.recover()
        self._has_begun = True

    async def step(self, most: int, within_ms: int) -> list[FoundRecord]:
        """Return the next matches, once there are `most` of them or the time is over.

        That may be none, but the search always gets further. Nothing runs between two steps.
        """
        clock, found = self._logs.host.clock, list[FoundRecord]()
        await self.begin()
        end_ms, room_bytes = clock.monotonic_ms() + within_ms, MAX_KEPT_BYTES
        self._windows_read = 0
        try:
            while True:
                while len(found) < most and room_bytes > 0 and self._has_next():
                    found.append(self._take())
                    room_bytes -= found[-1].size_bytes
                self._keep_less()
                # A retry is seen through, since a resumed search would begin its wait again.
                may_end = self._windows_read and not self._patience_ends_ms
                is_late = may_end and clock.monotonic_ms() >= end_ms
                if len(found) < most and room_bytes > 0 and not is_late:
                    self._start_reads(most)
                if not self._reading:
                    return found
                await self._finish_reads()
        finally:
            for read in self._reading:
                read.cancel()

    def _add(self, name: TopicPartition, position: PartitionPosition) -> None:
        partition = PartitionSearch(self._logs, self._scope, name, position, self.notes)
        self._partitions[name] = partition
        self._enqueue(partition)

    def _enqueue(self, partition: PartitionSearch) -> None:
        timestamp, sign = partition.timestamp, -1 if self._scope.newest_first else 1
        turn = -math.inf if timestamp is None else sign * timestamp, partition.name
        if partition.matches or partition.has_unread:
            heapq.heappush(self._ready if partition.matches else self._unread, turn)

    def _has_next(self) -> bool:
        """Whether there is a match that no unread record can come before."""
        others = (*self._unread[:1], *self._reading.values())
        return bool(self._ready) and all(self._ready[0][0] <= turn[0] for turn in others)

    def _take(self) -> FoundRecord:
        partition = self._partitions[heapq.heappop(self._ready)[1]]
        found = partition.take()
        self._kept_bytes -= found.size_bytes
        self._enqueue(partition)
        return found

    def _keep_less(self) -> None:
        """While the matches take too much memory, forget those whose turn is furthest off."""
        if self._kept_bytes > MAX_KEPT_BYTES:
            self._ready.sort()
            while self._kept_bytes > MAX_KEPT_BYTES * 3 // 4 and len(self._ready) > 1:
                partition = self._partitions[self._ready.pop()[1]]
                self._kept_bytes -= partition.matches_bytes
                partition.forget_matches()
                self._enqueue(partition)

    def _start_reads(self, most: int) -> None:
        """Read the partitions that may have something ahead of the next match."""
        while self._unread and len(self._reading) < PARALLEL_READS:
            if self._ready and self._ready[0][0] <= self._unread[0][0]:
                return
            turn = heapq.heappop(self._unread)
            read = self._read(self._partitions[turn[1]], most)
            self._reading[self._logs.host.tasks.spawn(read)] = turn

    async def _read(self, partition: PartitionSearch, most: int) -> Exception | None:
        """Return any error that is not the partition's own, for `step` to raise."""
        name, count = partition.name, len(self._partitions)
        share, most_bytes = min(2 * most // count + 1, most), MAX_KEPT_BYTES // max(2 * count, 8)
        try:
            await partition.read(self._scanner, share, most_bytes)
            self._note_answer(name)
            self._windows_read += 1
        except (OSError, KafkaError) as error:
            if self._worth_a_retry({name: error}):
                await self._logs.recover()
        except Exception as error:
            return error
        return None

    async def _finish_reads(self) -> None:
        done, _ = await asyncio.wait(self._reading, return_when=asyncio.FIRST_COMPLETED)
        for read in [read for read in self._reading if read in done]:
            partition = self._partitions[self._reading.pop(read)[1]]
            if error := read.result():
                raise error
            if partition.name not in self.unavailable:
                self._kept_bytes += partition.matches_bytes
                self._enqueue(partition)

    def _note_answer(self, name: TopicPartition) -> None:
        self._patience_ends_ms.pop(name, None)
        self._failed.discard(name)

    def _worth_a_retry(self, failures: Failures) -> list[TopicPartition]:
        """Give up on the partitions that have failed for too long, and return the others.

        One that fails just after another was given up is not waited for. Otherwise a dead broker
        would cost the whole wait for each of its partitions.
        """
        now_ms, patience_ms = self._logs.host.clock.monotonic_ms(), self._logs.patience_ms
        for name, error in failures.items():
            end_ms = self._patience_ends_ms.setdefault(name, now_ms + patience_ms)
            if is_late := now_ms >= end_ms or now_ms < self._impatient_until_ms:
                self._impatient_until_ms = now_ms + patience_ms
            if is_late or name in self._failed or not is_retriable(error):
                self.unavailable[name] = error
                self._failed.add(name)
                del self._patience_ends_ms[name]
        return [name for name in failures if name not in self.unavailable]
