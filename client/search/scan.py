"""Goes through fetched batches of one partition, and picks out the records that match.

It can be a helper process's job. Most batches are only unpacked, since the filter's clues
rule them out. Of the others, only the records that the clues leave are decoded.

A scan stops once it has enough matches or has done its share of work, even inside a batch. It says
which offset it has reached, so the next one neither misses a record nor repeats one.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple, TypeAlias

from client.consumer.batches import BatchIterator
from client.search.matcher import Decode, RecordMatcher, RecordSide
from client.search.record_filter import RecordFilter
from client.search.schema_marks import schema_marks
from common.schema_vocabulary import SchemaVocabulary
from host.disk import Disk, FileRange
from protocol.errors import WireError
from protocol.messages.fetch import AbortedTransaction, FetchPartitionData
from protocol.names import TopicPartition
from protocol.records import compression
from protocol.records.batch import HEADER_BYTES, Header
from protocol.records.record import BatchRecord, decode_record
from protocol.varint import read_signed

# Work is counted in unpacked bytes, of which each takes about a nanosecond.
MAX_WORK = 100_000_000
_BATCH_WORK = 3000
_WALK_WORK = 500  # to step over one record
_RECORD_WORK = 5000  # to decode and match one
_SCHEMA_WORK = 30_000  # to decode a key or value by its schema, and then a hundred for each byte

_RECORD_OVERHEAD_BYTES = 300
_UNKNOWN_VOCABULARY = SchemaVocabulary(is_open=True)

# Takes a mark of a key (if the flag is true) or value. It gives None if nothing that has this mark
# is decoded.
Describe: TypeAlias = Callable[[bytes, bool], SchemaVocabulary | None]

_Batch: TypeAlias = tuple[Header, memoryview, bool]  # and whether it is visible


class FetchedBatches(NamedTuple):
    """The batches of one fetch, and the aborted transactions among them."""

    data: bytes | memoryview | FileRange  # a broker leaves its own in their file
    possible: range  # from the offset that was asked for to the high watermark
    aborted: Sequence[tuple[int, int]] = ()  # each a producer id and a first offset


class ScanOrder(NamedTuple):
    name: TopicPartition
    fetched: Sequence[FetchedBatches]  # in the order of their offsets
    offsets: range  # only these count; newest first, the fetches must reach their end
    newest_first: bool
    wanted: RecordFilter
    from_ms: int | None  # older records do not count
    with_aborted: bool
    most_matches: int
    most_bytes: int  # of matches; the first may be larger


class FoundRecord(NamedTuple):
    """A match. If `unreadable` has a sentence, it stands for a batch that could not be searched."""

    name: TopicPartition
    record: BatchRecord
    aborted: bool = False
    unreadable: str = ""
    shown: str = ""  # a scanner may put its own rendering here, and empty the record

    @property
    def size_bytes(self) -> int:
        """Roughly the memory that it takes."""
        _, _, key, value, headers = self.record
        parts = [key, value, *(part for header in headers for part in header)]
        return _RECORD_OVERHEAD_BYTES + len(self.shown) + sum(50 + len(p or b"") for p in parts)


class ScanResult(NamedTuple):
    covered: range  # the offsets from the first fetched batch to the last
    found: Sequence[FoundRecord] = ()  # in the order of the search
    reached: int | None = None  # the boundary to the offsets that are left, if it has stopped early
    timestamp: int | None = None  # where in time it has got to, if it has met a record


def scan(
    disk: Disk,
    order: ScanOrder,
    decode: Decode | None = None,
    describe: Describe = lambda mark, is_key: _UNKNOWN_VOCABULARY,
) -> ScanResult:
    """Scan, unless the search goes newest first and the batches end too soon for it.

    Raises WireError if a batch is damaged, since its offsets are then unknown too. Raises OSError
    if a file has changed since the fetch.
    """
    batches = _read_batches(disk, order.fetched[-1])
    is_short = order.newest_first and batches[-1][0].last_offset + 1 < order.offsets.stop
    if not is_short:
        batches[:0] = [batch for each in order.fetched[:-1] for batch in _read_batches(disk, each)]
    covered = range(batches[0][0].base_offset, batches[-1][0].last_offset + 1)
    if is_short:
        return ScanResult(covered)
    in_order = batches[::-1] if order.newest_first else batches
    return _Scan(order, decode, describe).run(in_order, covered)


def _read_batches(disk: Disk, fetched: FetchedBatches) -> list[_Batch]:
    data = fetched.data.read(disk) if isinstance(fetched.data, FileRange) else fetched.data
    aborted = [AbortedTransaction(producer_id=p, first_offset=o) for p, o in fetched.aborted]
    result = FetchPartitionData(
        partition_index=0, high_watermark=0, aborted_transactions=aborted, records=memoryview(data)
    )
    if not (batches := list(BatchIterator(result))):
        raise WireError(f"The batch at offset {fetched.possible.start} is damaged")
    # A batch's checksum leaves out its base offset, so damage there shows only in their order.
    possible, least_base = fetched.possible, 0
    for header, _, _ in batches:
        if header.base_offset < least_base or header.last_offset not in possible:
            raise WireError(f"A batch near offset {max(least_base, possible.start)} is damaged")
        least_base = header.last_offset + 1
    return batches


class _Scan:
    def __init__(self, order: ScanOrder, decode: Decode | None, describe: Describe) -> None:
        self._order = order
        self._describe = cache(describe)
        self._matcher = RecordMatcher(order.wanted, decode and partial(self._decode, decode))
        self._found: list[FoundRecord] = []
        self._found_bytes = 0
        self._work = 0

    def run(self, batches: list[_Batch], covered: range) -> ScanResult:
        order, timestamp = self._order, None
        for header, batch, visible in batches:
            if header.last_offset < order.offsets.start or header.base_offset >= order.offsets.stop:
                continue
            if header.count_ and not header.is_control:
                is_too_old = order.from_ms is not None and header.max_timestamp < order.from_ms
                may_count = (visible or order.with_aborted) and not is_too_old
                if may_count and (last := self._search_batch(header, batch, not visible)):
                    reached = last.offset + (not order.newest_first)
                    return ScanResult(covered, self._found, reached, last.timestamp)
                timestamp = header.max_timestamp
            self._work += _BATCH_WORK
            if self._must_stop():
                reached = header.base_offset if order.newest_first else header.last_offset + 1
                return ScanResult(covered, self._found, reached, timestamp)
        return ScanResult(covered, self._found, None, timestamp)

    def _search_batch(self, header: Header, batch: memoryview, aborted: bool) -> BatchRecord | None:
        """Collect a batch's matches. If the scan must stop inside it, return the last record."""
        order = self._order
        try:
            body = compression.decompress(header.codec, batch[HEADER_BYTES:])
            self._work += len(body)
            for record in self._candidates(header, body):
                is_in_time = order.from_ms is None or record.timestamp >= order.from_ms
                if is_in_time and self._matcher.matches(record):
                    self._add(FoundRecord(order.name, record, aborted))
                if self._must_stop():
                    return record
        except (WireError, IndexError) as error:
            self._work += MAX_WORK
            cause = error if isinstance(error, WireError) else "A record is cut short"
            first = max(header.base_offset, order.offsets.start)
            last = min(header.last_offset, order.offsets.stop - 1)
            if self._found and first <= (shown := self._found[-1].record.offset) <= last:
                first, last = (first, shown - 1) if order.newest_first else (shown + 1, last)
            sentence = f"Offsets {first} to {last} of {order.name} cannot be read. {cause}."
            offset = last if order.newest_first else first
            stand_in = BatchRecord(offset, header.max_timestamp, None, None)
            self._add(FoundRecord(order.name, stand_in, aborted, sentence))
        return None

    def _candidates(self, header: Header, body: bytes) -> Iterator[BatchRecord]:
        """Yield those of a batch's records that are within the offsets and may match."""
        matcher, offsets = self._matcher, self._order.offsets
        vocabularies = partial(self._vocabularies, body, {})
        if not matcher.may_match(body, vocabularies):
            return
        bounds = _record_bounds(body)
        self._work += len(bounds) * _WALK_WORK
        indexes = range(len(bounds) - 1)
        is_whole = header.base_offset in offsets and header.last_offset in offsets
        for index in reversed(indexes) if self._order.newest_first else indexes:
            start, end = bounds[index], bounds[index + 1]
            if not is_whole and header.base_offset + _offset_delta(body, start) not in offsets:
                continue
            if matcher.may_match(body[start:end], vocabularies):
                self._work += _RECORD_WORK + 10 * (end - start)
                yield decode_record(header, body, start)

    def _vocabularies(
        self, body: bytes, known: dict[RecordSide, set[SchemaVocabulary]], sides: RecordSide
    ) -> set[SchemaVocabulary]:
        if sides not in known:
            marks = schema_marks(body, sides)
            self._work += 3 * len(body) + len(marks) * _RECORD_WORK
            known[sides] = {found for mark in marks if (found := self._describe(*mark))}
        return known[sides]

    def _decode(self, decode: Decode, record: BatchRecord, is_key: bool) -> str | None:
        if (text := decode(record, is_key)) is not None:
            self._work += _SCHEMA_WORK + 100 * len(text)
        return text

    def _add(self, found: FoundRecord) -> None:
        self._found.append(found)
        self._found_bytes += found.size_bytes

    def _must_stop(self) -> bool:
        return (
            self._work >= MAX_WORK
            or len(self._found) >= self._order.most_matches
            or self._found_bytes >= self._order.most_bytes
        )


def _record_bounds(body: bytes) -> list[int]:
    """Where each record starts, and where the last one ends."""
    bounds, position, size = [0], 0, len(body)
    while position < size:
        length, position = read_signed(body, position)
        if not 0 < length <= size - position:
            raise WireError(f"A record has the impossible length {length}")
        bounds.append(position := position + length)
    return bounds


def _offset_delta(body: bytes, start: int) -> int:
    _, position = read_signed(body, start)
    _, position = read_signed(body, position + 1)
    return read_signed(body, position)[0]
