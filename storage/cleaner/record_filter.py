"""Decides what compaction keeps of each batch. Kafka's counterpart is RecordFilter in Cleaner.

A record stays unless a later one has its key. A tombstone, which is a record without a value, has
to stay long enough for consumers to see it. So a pass gives its batch a delete horizon, a time
delete.retention.ms ahead, and a pass after that time removes it (KIP-534). The same holds for a
marker once its transaction has no batch left. Aborted records supersede nothing and go at once.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from host import Blocking
from host.time_slice import TimeSlice
from protocol.errors import WireError
from protocol.records import compression
from protocol.records.batch import DELETE_HORIZON, HEADER_BYTES, Buffer, Header, assemble
from protocol.records.record import empty_batch, read_records, rebuild_batch, wrap
from protocol.varint import read_unsigned, signed
from storage.cleaner.offset_map import OffsetMap

_CHUNK_RECORDS = 50  # so many are handled between two looks at the time slice
_MAX_INLINE_CODEC_BYTES = 8 << 10

# A record's offset, timestamp, key, and whether it is a tombstone. Then three positions among the
# batch's records: its start, that of its offset, and its end. A plain tuple is quickest to build.
_Outline: TypeAlias = tuple[int, int, bytes | None, bool, int, int, int]


class AbortedTxnTracker:
    """Tells which batches belong to aborted transactions, when it is shown a log's in order.

    It is given the producer id and first offset of each such transaction.
    """

    def __init__(self, transactions: list[tuple[int, int]]) -> None:
        self._ahead = sorted(transactions, key=lambda transaction: -transaction[1])
        self._open: set[int] = set()

    def is_aborted(self, header: Header) -> bool:
        """Whether the next batch belongs to an aborted transaction. The marker counts as part."""
        if not header.is_transactional:
            return False
        while self._ahead and self._ahead[-1][1] <= header.last_offset:
            self._open.add(self._ahead.pop()[0])
        aborted = header.producer_id in self._open
        if header.is_control:
            self._open.discard(header.producer_id)
        return aborted


@dataclass(eq=False, repr=False)
class RecordFilter:
    """Sees a log's batches twice, in order: the dirty ones in `map_keys`, then all in `filter`."""

    _offset_map: OffsetMap
    _blocking: Blocking
    _time_slice: TimeSlice
    _now_ms: int
    _horizon_ms: int

    def __post_init__(self) -> None:
        self.mapped_offset = self._offset_map.base_offset  # all dirty keys below it are mapped
        self.last_horizon_ms: int | None = None  # the latest delete horizon of what has stayed
        self._awaiting_marker: set[int] = set()  # producers whose transaction has kept a batch

    def skip_to(self, offset: int) -> None:
        """Note that there are no more batches to map below `offset`."""
        self.mapped_offset = offset

    async def map_keys(self, header: Header, batch: memoryview, aborted: bool) -> bool:
        """Put a batch's keys into the offset map. Returns False once the map is full."""
        if header.last_offset >= self.mapped_offset and not aborted and not header.is_control:
            put, first = self._offset_map.put, self.mapped_offset
            for chunk in _outlines(header, await self._body(header, batch)):
                for offset, _, key, _, _, _, _ in chunk:
                    if key is not None and offset >= first and not put(key, offset):
                        self.mapped_offset = offset
                        return False
                await self._time_slice.pause_if_over()
        self.mapped_offset = max(self.mapped_offset, header.last_offset + 1)
        return True

    async def filter(
        self, header: Header, batch: memoryview, aborted: bool, must_stay: bool
    ) -> Buffer | None:
        """What stays of a batch: `batch` itself if all does, a new batch, or None.

        With `must_stay`, a batch that loses all of its records is left as a bare header.
        """
        if header.is_control:
            return self._filter_marker(header, batch, must_stay)
        kept = None if aborted else await self._filter_records(header, batch)
        if kept is None and must_stay:
            kept = empty_batch(header) if header.count_ else batch
        if kept is not None and header.is_transactional:
            self._awaiting_marker.add(header.producer_id)
        return kept

    def _filter_marker(self, header: Header, batch: memoryview, must_stay: bool) -> Buffer | None:
        if header.producer_id in self._awaiting_marker:
            self._awaiting_marker.remove(header.producer_id)
            return batch
        if not header.count_ or self._has_expired(header):
            return batch if must_stay else None
        self._note_horizon(header)
        if header.delete_horizon_ms is not None:
            return batch
        return rebuild_batch(header, read_records(batch), delete_horizon_ms=self._horizon_ms)

    async def _filter_records(self, header: Header, batch: memoryview) -> Buffer | None:
        # A tombstone gets its horizon only once it is mapped, so that what it deletes goes first.
        mapped = header.last_offset < self.mapped_offset
        expired = mapped and self._has_expired(header)
        body = await self._body(header, batch)
        latest = self._offset_map.get
        kept: list[_Outline] = []
        has_tombstones = False
        for chunk in _outlines(header, body):
            for outline in chunk:
                offset, _, key, is_tombstone, _, _, _ = outline
                if key is not None and not (is_tombstone and expired) and latest(key) <= offset:
                    kept.append(outline)
                    has_tombstones |= is_tombstone
            await self._time_slice.pause_if_over()
        if not kept:
            return None
        if has_tombstones and mapped:
            self._note_horizon(header)
            if header.delete_horizon_ms is None:
                return await self._rewrite(header, body, kept, self._horizon_ms)
        return batch if len(kept) == header.count_ else await self._rewrite(header, body, kept)

    async def _rewrite(
        self, header: Header, body: bytes, kept: list[_Outline], horizon_ms: int | None = None
    ) -> bytearray:
        """Build a batch of the records that stay.

        They are copied as they are, unless the batch gets a delete horizon. That is stored in place
        of the base timestamp, so each record's timestamp then has to be encoded anew.
        """
        records = bytearray()
        max_timestamp = kept[0][1]
        for first in range(0, len(kept), _CHUNK_RECORDS):
            chunk = kept[first : first + _CHUNK_RECORDS]
            for _, timestamp, _, _, start, offset_at, end in chunk:
                if timestamp > max_timestamp:
                    max_timestamp = timestamp
                if horizon_ms is None:
                    records += body[start:end]
                else:
                    fields = b"\0" + signed(wrap(timestamp - horizon_ms)) + body[offset_at:end]
                    records += signed(len(fields)) + fields
            await self._time_slice.pause_if_over()
        if horizon_ms is not None:
            attributes = header.attributes | DELETE_HORIZON
            header = header._replace(attributes=attributes, base_timestamp=horizon_ms)
        if not header.has_log_append_time:
            header = header._replace(max_timestamp=max_timestamp)
        payload = await self._through_codec(compression.compress, header.codec, records)
        return assemble(header._replace(count_=len(kept)), payload)

    def _has_expired(self, header: Header) -> bool:
        return header.delete_horizon_ms is not None and header.delete_horizon_ms <= self._now_ms

    def _note_horizon(self, header: Header) -> None:
        """Note that this batch stays until its delete horizon, or the one that it gets now."""
        due_ms = self._horizon_ms if header.delete_horizon_ms is None else header.delete_horizon_ms
        if self.last_horizon_ms is None or due_ms > self.last_horizon_ms:
            self.last_horizon_ms = due_ms

    async def _body(self, header: Header, batch: memoryview) -> bytes:
        payload = batch[HEADER_BYTES:]
        return bytes(await self._through_codec(compression.decompress, header.codec, payload))

    async def _through_codec(
        self, convert: Callable[[int, Buffer], Buffer], codec: int, data: Buffer
    ) -> Buffer:
        """Compress or decompress. The codecs release the GIL, so large data goes to a thread."""
        if codec == compression.NONE:
            return data
        if len(data) > _MAX_INLINE_CODEC_BYTES:
            return await self._blocking(partial(convert, codec, data))
        await self._time_slice.pause_if_over()
        return convert(codec, data)


def _outlines(header: Header, body: bytes) -> Iterator[list[_Outline]]:
    """Yield a batch's records a few at a time, without reading their values or headers.

    Short varints are decoded in line, which takes a third off the time of a pass.
    """
    base_offset, timestamp = header.base_offset, header.base_timestamp
    end = delta = 0
    try:
        for first in range(0, header.count_, _CHUNK_RECORDS):
            chunk: list[_Outline] = []
            for _ in range(min(_CHUNK_RECORDS, header.count_ - first)):
                start = end
                if (number := body[start]) < 128:
                    at = start + 1
                elif (byte := body[start + 1]) < 128:
                    number, at = number + 128 * byte - 128, start + 2
                else:
                    number, at = read_unsigned(body, start)
                end = at + (number >> 1)
                if (number := body[at + 1]) < 128:
                    offset_at = at + 2
                else:
                    number, offset_at = read_unsigned(body, at + 1)
                if number != delta:
                    delta = number
                    timestamp = wrap(header.base_timestamp + ((delta >> 1) ^ -(delta & 1)))
                if (number := body[offset_at]) < 128:
                    at = offset_at + 1
                elif (byte := body[offset_at + 1]) < 128:
                    number, at = number + 128 * byte - 128, offset_at + 2
                else:
                    number, at = read_unsigned(body, offset_at)
                offset = base_offset + (number >> 1)
                number, at = (body[at], at + 1) if body[at] < 128 else read_unsigned(body, at)
                value_at = at + (number >> 1)
                key = None if number == 1 else body[at:value_at]
                chunk.append((offset, timestamp, key, body[value_at] == 1, start, offset_at, end))
            yield chunk
    except IndexError:
        end = -1
    if end != len(body):
        raise WireError(f"The records of the batch at offset {base_offset} are malformed")
