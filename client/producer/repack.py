"""Turns the batches that were fetched from a source into batches for a target. It does no I/O.

Most batches go on unopened, since all that the target needs is a new header. That is what makes the
mirror and a restore fast. A batch is opened only if compaction has left gaps in it, if it starts
before the position, if it bears the broker's time, or if it is too large. Tiny batches are opened
too, since they cost less to merge than to send one by one.
"""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from crc32c import crc32c

from client.consumer import leader_epochs
from client.consumer.batches import BatchIterator
from client.consumer.leader_epochs import Epochs
from client.producer.batch_builder import BatchBuilder, WholeBatch
from protocol.errors import WireError
from protocol.messages.fetch import FetchPartitionData
from protocol.records.batch import (
    CHECKED_POSITION,
    CODEC_MASK,
    HEADER_BYTES,
    LOG_APPEND_TIME,
    MAGIC,
    PREFIX_BYTES,
    Header,
)
from protocol.records.compression import decompress
from protocol.records.record import wrap
from protocol.varint import read_signed, signed

_MERGED_BYTES = 256 << 10  # the size up to which records are merged into one batch
_TINY_RECORDS, _TINY_BYTES = 16, 8192  # a batch with fewer of both is worth merging

# A header's offset, length, leader epoch with magic, checksum, attributes with last delta, time.
_SINGLE = struct.Struct(">qi5sI6sq")
_COUNT_POSITION = HEADER_BYTES - 4


@dataclass(slots=True, eq=False)
class TargetBatch(WholeBatch):
    """One batch for the target, and where its records were on the source."""

    spans: Sequence[Sequence[int]]  # runs of offsets, each as its first offset and its length


class BatchPacker:
    """Packs records into batches of at most `limit_bytes`, unless a single record has more."""

    def __init__(self, limit_bytes: int = _MERGED_BYTES) -> None:
        self._batches: list[TargetBatch] = []
        self._room = min(limit_bytes, _MERGED_BYTES) - HEADER_BYTES
        self._builder = BatchBuilder()
        self._spans: list[list[int]] = []
        self._codec = 0

    def add(self, offset: int, timestamp: int, content: bytes, codec: int = 0) -> None:
        if codec != self._codec:
            self._flush()
            self._codec = codec
        while not self._builder.add(timestamp, content, self._room):
            self._flush()
        self._note(offset, 1)

    def add_all(self, records: list[tuple[int, int, bytes]], codec: int) -> None:
        """Add records with rising offsets, each given as for `add`."""
        if len(records) >= _TINY_RECORDS and records[-1][0] - records[0][0] == len(records) - 1:
            self.add(*records[0], codec)
            offsets, timestamps, contents = map(list[Any], zip(*records[1:], strict=True))
            self.add_run(offsets[0], timestamps, contents)
            return
        for offset, timestamp, content in records:
            self.add(offset, timestamp, content, codec)

    def add_run(self, offset: int, timestamps: list[int], contents: list[bytes]) -> None:
        """Add records with consecutive offsets. They get the codec of the record before them."""
        start = 0
        while start < len(contents):
            if count := self._builder.fill(timestamps, contents, start, self._room):
                self._note(offset + start, count)
                start += count
            else:
                self._flush()

    def add_whole(self, header: Header, batch: memoryview) -> None:
        """Add a batch of the source as it is, without opening it."""
        self._flush()
        spans = [(header.base_offset, header.count_)]
        self._batches.append(TargetBatch(header, batch[HEADER_BYTES:], spans))

    def finish(self) -> list[TargetBatch]:
        self._flush()
        return self._batches

    def _note(self, offset: int, count: int) -> None:
        if (spans := self._spans) and spans[-1][0] + spans[-1][1] == offset:
            spans[-1][1] += count
        else:
            spans.append([offset, count])

    def _flush(self) -> None:
        if self._spans:
            whole = self._builder.finish(self._codec)
            self._batches.append(TargetBatch(whole.header, whole.payload, self._spans))
            self._builder, self._spans = BatchBuilder(), []


@dataclass(slots=True)
class Repacked:
    """What one fetch of one partition means for the target, and how far it has come."""

    position: int  # on the source, after the batches and any markers or aborted records
    epochs: Epochs  # the source's leader epochs up to there
    fetched: FetchPartitionData | None = None
    batches: list[TargetBatch] = field(default_factory=list)
    damage: WireError | None = None  # what is wrong with the batch at `position`


def is_tiny(header: Header) -> bool:
    return header.count_ < _TINY_RECORDS and header.length + PREFIX_BYTES < _TINY_BYTES


def repack(
    fetched: FetchPartitionData,
    position: int,
    limit_bytes: int,
    epochs: Epochs = (),
    is_worth_merging: Callable[[Header], bool] = is_tiny,
) -> Repacked:
    """Repack the visible records from `position` on, and stop at a damaged batch.

    `epochs` has the source's leader epochs before `position`.
    """
    result, packer = Repacked(position, epochs, fetched), BatchPacker(limit_bytes)
    stored, raw, last_epoch = BatchIterator(fetched), b"", None
    try:
        for header, batch, visible in stored:
            first, count, size_bytes = header.base_offset, header.count_, len(batch)
            end = first + header.last_offset_delta + 1
            if end <= result.position:
                continue
            merged = size_bytes < len(stored.data) and is_worth_merging(header)  # not a lone one
            whole = count == end - first and first >= result.position and size_bytes <= limit_bytes
            if visible and whole and not merged and not header.has_log_append_time:
                packer.add_whole(header, batch)
            elif visible:
                packer.add_all(_open(header, batch, result.position), header.codec)
                if count == 1 and merged and not header.attributes:
                    raw = raw or bytes(stored.data)
                    after, timestamps, contents = _singles(raw, stored.position, header)
                    stored.skip_to(after)
                    packer.add_run(end, timestamps, contents)
                    end += len(contents)
            if header.leader_epoch != last_epoch:
                last_epoch, start = header.leader_epoch, max(first, result.position)
                result.epochs = leader_epochs.extended(result.epochs, last_epoch, start)
            result.position = end
    except WireError as damage:
        result.damage = damage
    result.batches = packer.finish()
    return result


def _singles(data: bytes, position: int, last: Header) -> tuple[int, list[int], list[bytes]]:
    """Read the plain one-record batches that follow `last` in `data`, from byte `position` on.

    It returns the byte at which they end, and the records' timestamps and contents. Producers that
    do not linger write little else, and this loop takes a third of the time of the general way. It
    stops at anything unusual, such as a gap or damage, and leaves that to `repack`.
    """
    timestamps: list[int] = []
    contents: list[bytes] = []
    wanted, plain = last.last_offset + 1, bytes(6)
    same = last.leader_epoch.to_bytes(4, signed=True) + MAGIC.to_bytes()
    unpack, size_bytes = _SINGLE.unpack_from, len(data)
    while position + HEADER_BYTES < size_bytes:
        offset, length, origin, crc, form, timestamp = unpack(data, position)
        end = position + PREFIX_BYTES + length
        if offset != wanted or origin != same or form != plain or not 0 < length < _TINY_BYTES:
            break
        opening = _opening(length)
        if (
            not opening
            or end > size_bytes
            or not data.startswith(opening, position + _COUNT_POSITION)
        ):
            break
        if crc != crc32c(data[position + CHECKED_POSITION : end]):
            break
        timestamps.append(timestamp)
        contents.append(data[position + _COUNT_POSITION + len(opening) : end])
        position, wanted = end, wanted + 1
    return position, timestamps, contents


@cache
def _opening(length: int) -> bytes:
    """The bytes from the count up to the content, in a one-record batch of this length.

    They are empty if no such batch has this length.
    """
    body_bytes = PREFIX_BYTES + length - HEADER_BYTES
    for size_bytes in body_bytes - 1, body_bytes - 2:
        if size_bytes > 3 and size_bytes + len(signed(size_bytes)) == body_bytes:
            return (1).to_bytes(4) + signed(size_bytes) + bytes(3)
    return b""


def _open(header: Header, batch: memoryview, position: int) -> list[tuple[int, int, bytes]]:
    """The offset, timestamp and content of each record from `position` on.

    The contents are not parsed, since the target checks them anyway.
    """
    base_offset, _, _, _, _, attributes, last_delta, base_ms, max_ms, _, _, _, count = header
    codec, payload = attributes & CODEC_MASK, batch[HEADER_BYTES:]
    body = decompress(codec, payload) if codec else bytes(payload)
    records, end, last = [], 0, -1
    try:
        for _ in range(count):
            length, start = read_signed(body, end)
            end = start + length
            delta_ms, start = read_signed(body, start + 1)
            delta, start = read_signed(body, start)
            if not (last < delta <= last_delta and start < end):
                break
            if base_offset + (last := delta) >= position:
                timestamp = max_ms if attributes & LOG_APPEND_TIME else wrap(base_ms + delta_ms)
                records.append((base_offset + delta, timestamp, body[start:end]))
        else:
            if end == len(body):
                return records
    except IndexError:
        pass
    raise WireError(f"The records of the batch at offset {base_offset} are damaged")
