"""One partition's part in a search: it reads a window of offsets at a time, and keeps the matches.

A log can be fetched only forwards. So to go backwards, this fetches a range of offsets that ends
where the last one began, and has it scanned from its end. Offsets have gaps and records differ in
size, so each window's span is guessed from the one before. A window that turns out too large is
given up for one of half the span.
"""

import struct
from collections import deque
from typing import NamedTuple, cast

from client.consumer.batches import FetchLimits, fetch_request, fetched_partitions
from client.network.errors import check
from client.search.bounds import find_bounds
from client.search.logs import LogAccess, Scanner
from client.search.position import PartitionPosition, SearchScope
from client.search.scan import FetchedBatches, FoundRecord, ScanOrder, ScanResult
from host.disk import Region
from host.time_slice import Steps, finish_steps
from protocol.errors import Code, KafkaError, WireError
from protocol.messages.fetch import FetchPartition, FetchPartitionData
from protocol.names import TopicPartition
from protocol.records.batch import MAGIC, PREFIX_BYTES

# This much comes in one fetch, and few enough buffers are in use for the allocator to keep them.
WINDOW_BYTES = 900 << 10

_GROWTH = 8
_FIRST_SPAN = 64  # at most
_WAIT_MS = 1000  # a fetch below the log's end waits only while the leader reads its disk
_BATCH_HEAD = struct.Struct(">qi4xb6xi")  # base offset, length, magic and last offset delta
_SHORTEST_MESSAGE_BYTES = 26  # in the oldest format


class _Window(NamedTuple):
    fetched: list[FetchedBatches]
    start: int
    end: int
    size_bytes: int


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
        span = self._unread.span or min(most, _FIRST_SPAN)
        try:
            window = await self._fetch_window(span)
        except KafkaError as error:
            if error.code != Code.OFFSET_OUT_OF_RANGE:
                raise
            await self._fit_to_log()
            return
        start, end = self._unread[:2]
        if scope.newest_first and window.end < end:
            self._unread = self._unread._replace(span=max(min(span, end - window.end) // 2, 1))
            return
        wanted = scope.newest_first, scope.wanted, scope.from_ms, scope.with_aborted
        order = ScanOrder(self.name, window.fetched, range(start, end), *wanted, most, most_bytes)
        result = await scanner(order) if window.fetched else ScanResult([], None, None)
        self._full_reads += len(result.found) == most
        self._advance(window, result)

    def _advance(self, window: _Window, result: ScanResult) -> None:
        start, end, timestamp, _, offset_bytes = old = self._unread
        if self._scope.newest_first:
            end = min(max(window.start if result.reached is None else result.reached, start), end)
        else:
            start = min(max(window.end if result.reached is None else result.reached, start), end)
        covered = (old.end - old.start) - (end - start)
        span = covered * (_GROWTH if result.reached is None else 2)
        if window.size_bytes:
            offset_bytes = window.size_bytes // (window.end - window.start) + 1
            span = min(span, WINDOW_BYTES * (window.end - window.start) // window.size_bytes)
        timestamp = timestamp if result.timestamp is None else result.timestamp
        self._unread = PartitionPosition(start, end, timestamp, max(span, 1), offset_bytes)
        self.matches += result.found
        self.matches_bytes += sum(found.size_bytes for found in result.found)

    async def _fetch_window(self, span: int) -> _Window:
        """Fetch the next `span` offsets in whole batches, or less if that is far too much."""
        start, end, _, _, offset_bytes = self._unread
        if self._scope.newest_first:
            start = max(start, end - span)
        else:
            end = min(end, start + span)
        fetched, offset, size_bytes = list[FetchedBatches](), start, 0
        while offset < end and size_bytes < 4 * WINDOW_BYTES:
            expected_bytes = (end - offset) * offset_bytes * 9 // 8
            max_bytes = min(max(expected_bytes, size_bytes // 8) + 4096, WINDOW_BYTES * 9 // 8)
            data, aborted = await self._fetch(offset, max_bytes)
            if not data:
                self._notes.append(
                    f"The leader of {self.name} gives no records for offsets {offset} to {end - 1}."
                )
                return _Window(fetched, start, end, size_bytes)
            walk = _whole_batches(data, offset, end)
            first, offset, length = await finish_steps(self._logs.host.clock, walk)
            if length:
                fetched.append(
                    FetchedBatches(data[:length] if length < len(data) else data, aborted)
                )
                start, size_bytes = min(start, first), size_bytes + length
        return _Window(fetched, start, offset, size_bytes)

    async def _fetch(self, offset: int, max_bytes: int) -> FetchedBatches:
        """Fetch at an offset that the log is known to have reached."""
        result = await self._ask_leader(offset, max_bytes)
        if not result.records:
            result = await self._ask_leader(offset, max_bytes)
        stable = result.last_stable_offset if self._scope.read_committed else result.high_watermark
        if not result.records and stable <= offset:  # a new leader's high watermark may lag
            raise KafkaError(Code.OFFSET_OUT_OF_RANGE)
        aborted = [(a.producer_id, a.first_offset) for a in result.aborted_transactions or ()]
        if isinstance(records := result.records or memoryview(b""), memoryview):
            return FetchedBatches(bytes(records), aborted)
        region = cast(Region, records)  # a broker's own records, still in their file
        return FetchedBatches(region.read_cached() or await region.load(0, len(region)), aborted)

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


def _whole_batches(data: bytes | bytearray, offset: int, end: int) -> Steps[tuple[int, int, int]]:
    """Walk the batches that were fetched at `offset` and begin before `end`.

    Return the first one's base offset, the offset up to which they cover the log, and their length.
    """
    first, reached, position, count = offset, offset, 0, 0
    while reached < end and position + _SHORTEST_MESSAGE_BYTES <= len(data):
        head = data[position : position + _BATCH_HEAD.size].ljust(_BATCH_HEAD.size)
        base, length, magic, delta = _BATCH_HEAD.unpack(head)
        if magic < MAGIC:  # such a message has the offset of its last record, and not of its first
            base, delta = reached, base - reached
        if base >= end:
            return first, end, position
        if length <= 0 or position + PREFIX_BYTES + length > len(data):
            break
        first, reached = min(first, base), max(reached, base + delta + 1)
        position += PREFIX_BYTES + length
        if not (count := count + 1) % 200:
            yield
    if reached == offset:
        raise WireError(f"The batch at offset {offset} is damaged")
    return first, reached, position
