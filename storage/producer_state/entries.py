"""What a log knows of one producer: as an object, packed into bytes, and in a snapshot file.

A log may know a million producers, of which few are writing. The others are kept packed. That takes
less than half of the memory, gives the garbage collector nothing to visit, and makes a snapshot
cheap to take: packed bytes never change, and they end with the producer's rows of the file.

The file has Kafka's format, but with a row for each remembered batch, so that retries are still
recognised after a restart. Kafka reads it too, and keeps each producer's last row.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from struct import Struct
from typing import NamedTuple

from protocol.records.batch import checksum

SNAPSHOT_HEADER = Struct(">hIi")  # version, CRC of the rest, count
SNAPSHOT_ENTRY = Struct(">qhiqiqiq")

UNDATED = -1  # the `seen_ms` of a producer that is known only from a snapshot or a replay
SEQUENCE_MASK = (1 << 31) - 1

# What a packed entry holds besides its rows: `seen_ms`, `marker_offset`, the timestamp of its last
# batch, and `account`.
_PREFIX = Struct(">qqqi")
_PRODUCERS_PER_PIECE = 2000  # a piece of a snapshot takes well under a millisecond to make


class BatchMetadata(NamedTuple):
    """One of a producer's latest batches, kept so that a retry of it can be recognised."""

    first_sequence: int
    last_sequence: int
    base_offset: int
    end_offset: int
    timestamp: int


_NO_BATCHES = [BatchMetadata(-1, -1, -1, 0, -1)]  # gives the row of a producer that has none


@dataclass(slots=True)
class ProducerStateEntry:
    """What one partition knows of one producer."""

    epoch: int
    last_timestamp: int = -1
    coordinator_epoch: int = -1  # of its last marker, which fences older coordinators
    transaction_offset: int = -1  # where its open transaction starts, or -1
    marker_offset: int = -1  # of its last marker, or -1 if that is known only from a snapshot
    seen_ms: int = UNDATED  # when it last appended, by the broker's clock and not by its own
    account: int = 0  # the number of the PrincipalAccount that it counts against, if any
    batches: list[BatchMetadata] = field(default_factory=list)

    @property
    def last_sequence(self) -> int:
        return self.batches[-1].last_sequence if self.batches else -1

    @property
    def last_offset(self) -> int:
        """The last offset of its last batch of data in this epoch, or -1."""
        return self.batches[-1].end_offset - 1 if self.batches else -1


def pack(producer_id: int, entry: ProducerStateEntry) -> bytes:
    batches, epoch, pack_row = entry.batches or _NO_BATCHES, entry.epoch, SNAPSHOT_ENTRY.pack
    coordinator_epoch, first_offset = entry.coordinator_epoch, entry.transaction_offset
    last = batches[-1]
    packed = _PREFIX.pack(entry.seen_ms, entry.marker_offset, last.timestamp, entry.account)
    for batch in batches:
        _, sequence, base, end, timestamp = batch
        at_ms, delta = entry.last_timestamp if batch is last else timestamp, end - 1 - base
        packed += pack_row(
            producer_id, epoch, sequence, end - 1, delta, at_ms, coordinator_epoch, first_offset
        )
    return packed


def unpack(packed: bytes) -> ProducerStateEntry:
    seen_ms, marker_offset, batch_timestamp, account = _PREFIX.unpack_from(packed)
    rows, batches = list(SNAPSHOT_ENTRY.iter_unpack(packed[_PREFIX.size :])), []
    for row in rows:
        _, epoch, sequence, last, delta, timestamp, coordinator_epoch, transaction_offset = row
        if sequence >= 0:
            sent_ms = batch_timestamp if row is rows[-1] else timestamp
            fields = (sequence - delta) & SEQUENCE_MASK, sequence, last - delta, last + 1, sent_ms
            batches.append(tuple.__new__(BatchMetadata, fields))  # twice as fast as a call
    state = (coordinator_epoch, transaction_offset, marker_offset, seen_ms, account)
    return ProducerStateEntry(epoch, timestamp, *state, batches)


def seen_ms_of(packed: bytes) -> int:
    seen_ms: int = _PREFIX.unpack_from(packed)[0]
    return seen_ms


class SnapshotRow(NamedTuple):
    """One producer in a snapshot file."""

    producer_id: int
    coordinator_epoch: int
    transaction_offset: int
    packed: bytes


def parse_snapshot(data: bytes) -> Iterator[SnapshotRow]:
    """Yield each producer of a snapshot file. Raises ValueError if the file is damaged."""
    if len(data) < SNAPSHOT_HEADER.size:
        raise ValueError("it is too short")
    version, crc, count = SNAPSHOT_HEADER.unpack_from(data)
    view, width, start = memoryview(data), SNAPSHOT_ENTRY.size, SNAPSHOT_HEADER.size
    if (version, crc, len(data)) != (1, checksum(view[6:]), start + count * width):
        raise ValueError("its version, checksum or size is wrong")
    end = start
    for row in SNAPSHOT_ENTRY.iter_unpack(view[start:]):
        end += width
        if data[end : end + 8] != data[start : start + 8]:  # the next row is another producer's
            packed = _PREFIX.pack(UNDATED, -1, row[5], 0) + data[start:end]
            yield SnapshotRow(row[0], row[6], row[7], packed)
            start = end


class ProducerSnapshot:
    """A log's producers as they were at one offset, from which a file can be made later."""

    def __init__(self, packed: list[list[bytes]]) -> None:
        self._packed = packed

    @property
    def is_small(self) -> bool:
        return sum(map(len, self._packed)) <= _PRODUCERS_PER_PIECE

    def pieces(self) -> Iterator[tuple[int, bytes]]:
        """Yield the file's content as positions and bytes, with little work before each.

        Some are empty, and the header comes last.
        """
        size_bytes = 0
        for part in self._parts():
            yield 0, b""
            size_bytes += sum(map(len, part)) - len(part) * _PREFIX.size
        count = size_bytes // SNAPSHOT_ENTRY.size
        crc, position = checksum(count.to_bytes(4)), SNAPSHOT_HEADER.size
        for part in self._parts():
            rows = b"".join([packed[_PREFIX.size :] for packed in part])
            yield position, rows
            crc, position = checksum(rows, crc), position + len(rows)
        yield 0, SNAPSHOT_HEADER.pack(1, crc, count)

    def __bytes__(self) -> bytes:
        *rows, header = (piece for _, piece in self.pieces())
        return b"".join([header, *rows])

    def _parts(self) -> Iterator[list[bytes]]:
        for group in self._packed:
            for start in range(0, len(group), _PRODUCERS_PER_PIECE):
                yield group[start : start + _PRODUCERS_PER_PIECE]
