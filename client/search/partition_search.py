"""One partition's part in a search: it reads a window of offsets at a time, and keeps the matches.

A log can be fetched only forwards. So to go backwards, this fetches a range of offsets that ends
where the last one began, and has it scanned from its end. Offsets have gaps and records differ in
size, so each window's span is guessed from the one before. A window that turns out too large is
given up for one of half the span.
"""

from collections import deque
from functools import partial
from typing import cast

from client.consumer.batches import FetchLimits, fetch_request, fetched_partitions
from client.network.errors import check
from client.search.bounds import find_bounds
from client.search.logs import LogAccess, Scanner
from client.search.position import PartitionPosition, SearchScope
from client.search.scan import FetchedBatches, FoundRecord, ScanOrder, ScanResult
from host.disk import Region
from protocol.errors import Code, KafkaError
from protocol.messages.fetch import FetchPartition, FetchPartitionData
from protocol.names import TopicPartition

WINDOW_BYTES = 900 << 10  # with a margin, this is what a leader gives in one fetch of old records

_GROWTH = 8
_FIRST_SPAN = 64  # at most
_WAIT_MS = 1000  # a fetch below the log's end waits only while the leader reads its disk


class PartitionSearch:
    """What it has to tell a person, such as that retention has overtaken it, goes into `notes`."""

    def __init__(
        self,
        logs: LogAccess,
        scope: SearchScope,
        name: TopicPartition,
        position: PartitionPosition,
        notes: list[str],
    ) -> None:
        self.name = name
        self.matches: deque[FoundRecord] = deque()
        self.matches_bytes = 0
        self._logs = logs
        self._scope = scope
        self._notes = notes
        self._unread = position
        self._full_reads = 0  # that have found as many matches as they were allowed

    @property
    def has_unread(self) -> bool:
        return self._unread.start < self._unread.end

    @property
    def timestamp(self) -> int | None:
        """That of the next match, or else the time that the reading has got to."""
        return self.matches[0].record.timestamp if self.matches else self._unread.timestamp

    @property
    def position(self) -> PartitionPosition:
        """Matches that have not been taken count as unread."""
        if not self.matches:
            return self._unread
        offset, timestamp = self.matches[0].record[:2]
        if self._scope.newest_first:
            return self._unread._replace(end=offset + 1, timestamp=timestamp)
        return self._unread._replace(start=offset, timestamp=timestamp)

    def take(self) -> FoundRecord:
        found = self.matches.popleft()
        self.matches_bytes -= found.size_bytes
        return found

    def forget_matches(self) -> None:
        """Free their memory. They will be read again."""
        self._unread = self.position
        self.matches.clear()
        self.matches_bytes = 0

    async def read(self, scanner: Scanner, share: int, most_bytes: int) -> None:
        """Read one window, for `share` matches, or more if it has had its share before.

        Raises OSError or KafkaError, and has then not moved.
        """
        scope, most = self._scope, share << min(self._full_reads, 10)
        wanted = scope.newest_first, scope.wanted, scope.from_ms, scope.with_aborted
        order = ScanOrder(self.name, (), range(*self._unread[:2]), *wanted, most, most_bytes)
        span = self._unread.span or min(most, _FIRST_SPAN)
        window = order.offsets[-span:] if scope.newest_first else order.offsets[:span]
        try:
            await self._read_window(scanner, order, window)
        except KafkaError as error:
            if error.code != Code.OFFSET_OUT_OF_RANGE:
                raise
            await self._fit_to_log()
        self._full_reads += len(self.matches) == most

    async def _read_window(self, scanner: Scanner, order: ScanOrder, window: range) -> None:
        """Forwards any one fetch will do. Backwards, the fetches have to reach the window's end."""
        offset, size_bytes, offset_bytes = window.start, 0, self._unread.offset_bytes
        regions: list[Region] = []
        scanner = partial(_scan_unchanged, scanner, regions)
        while size_bytes < 4 * WINDOW_BYTES:
            expected_bytes = max((window.stop - offset) * offset_bytes, size_bytes // 4)
            max_bytes = min(expected_bytes, WINDOW_BYTES) * 9 // 8 + 4096
            fetched, length = await self._fetch(offset, max_bytes, regions)
            if not length:
                await self._pass_gap(scanner, order, window, offset)
                return
            size_bytes += length
            result = await scanner(order := order._replace(fetched=[*order.fetched, fetched]))
            reached = result.covered.stop
            offset_bytes = size_bytes // (reached - min(window.start, result.covered.start)) + 1
            if not order.newest_first or reached >= window.stop:
                self._advance(window, result, offset_bytes)
                return
            offset = reached
        self._unread = self._unread._replace(span=max((window.stop - offset) // 2, 1))

    async def _pass_gap(
        self, scanner: Scanner, order: ScanOrder, window: range, offset: int
    ) -> None:
        """The log has nothing from `offset` on, although it ends later."""
        result = ScanResult(window)
        if order.fetched:
            result = await scanner(order._replace(offsets=range(order.offsets.start, offset)))
        lacking = f"offsets {offset} to {window.stop - 1}"
        self._notes.append(f"The leader of {self.name} gives no records for {lacking}.")
        self._advance(window, result, 1)

    def _advance(self, window: range, result: ScanResult, offset_bytes: int) -> None:
        start, end, timestamp = (old := self._unread)[:3]
        if self._scope.newest_first:
            whole = min(window.start, result.covered.start)
            end = min(max(whole if result.reached is None else result.reached, start), end)
        else:
            whole = result.covered.stop
            start = min(max(whole if result.reached is None else result.reached, start), end)
        done = (old.end - old.start) - (end - start)
        span = min(done * (_GROWTH if result.reached is None else 2), WINDOW_BYTES // offset_bytes)
        timestamp = timestamp if result.timestamp is None else result.timestamp
        self._unread = PartitionPosition(start, end, timestamp, max(span, 1), offset_bytes)
        self.matches += result.found
        self.matches_bytes += sum(found.size_bytes for found in result.found)

    async def _fetch(
        self, offset: int, max_bytes: int, regions: list[Region]
    ) -> tuple[FetchedBatches, int]:
        """Fetch at an offset that the log is known to have reached. Also return the length.

        If the batches are left in their file, their region is added to `regions`.
        """
        result = await self._ask_leader(offset, max_bytes)
        if not result.records:
            result = await self._ask_leader(offset, max_bytes)
        stable = result.last_stable_offset if self._scope.read_committed else result.high_watermark
        if not result.records and stable <= offset:  # a new leader's high watermark may lag
            raise KafkaError(Code.OFFSET_OUT_OF_RANGE)
        aborted = [(a.producer_id, a.first_offset) for a in result.aborted_transactions or ()]
        records = result.records or memoryview(b"")
        possible = range(offset, result.high_watermark)
        if isinstance(records, memoryview):
            return FetchedBatches(records, possible, aborted), len(records)
        regions.append(cast(Region, records))
        return FetchedBatches(regions[-1].locate(), possible, aborted), len(records)

    async def _ask_leader(self, offset: int, max_bytes: int) -> FetchPartitionData:
        logs, (topic, index) = self._logs, self.name
        wanted = FetchPartition(partition=index, fetch_offset=offset, partition_max_bytes=max_bytes)
        ids, limits = {topic: logs.topic_id(topic)}, FetchLimits(wait_ms=_WAIT_MS)
        request = fetch_request({self.name: wanted}, ids, self._scope.read_committed, limits)
        response = await logs.call(logs.leader(self.name), request, _WAIT_MS)
        for _, result in fetched_partitions(request, response):
            check(result.error_code)
            return result
        raise KafkaError(Code.REQUEST_TIMED_OUT, "A quota holds back its records.")

    async def _fit_to_log(self) -> None:
        """Give up the offsets that the log has lost since the search began, and say which."""
        found, failures = await find_bounds(self._logs, self._scope, [self.name])
        if failures:
            raise failures[self.name]
        old, bounds = self._unread, found[self.name]
        start = min(max(old.start, bounds.log_start), old.end)
        end = max(min(old.end, bounds.high_watermark), start)
        if (start, end) == old[:2]:
            raise KafkaError(Code.OFFSET_NOT_AVAILABLE)
        for first, after, how in (old.start, start, "deleted"), (end, old.end, "truncated"):
            if first < after:
                lost = f"Offsets {first} to {after - 1} of {self.name}"
                self._notes.append(f"{lost} were {how} before the search got to them.")
        self._unread = old._replace(start=start, end=end)


async def _scan_unchanged(scanner: Scanner, regions: list[Region], order: ScanOrder) -> ScanResult:
    """Scan, and raise OSError if one of the regions' files has been truncated meanwhile.

    Such a file may have grown again, with other batches in the same place, and only its regions can
    tell. They also keep a deleted file's id from being given to a new file.
    """
    try:
        return await scanner(order)
    finally:
        for region in regions:
            region.locate()
