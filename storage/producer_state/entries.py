"""What a log knows of one producer: as an object, packed into bytes, and in a snapshot file.

A log may know a million producers, of which few are writing. The others are kept packed. That takes
less than half of the memory, gives the garbage collector nothing to visit, and makes a snapshot
cheap to take: packed bytes never change, and they end with the producer's rows of the file.

The file has Kafka's format, but with a row for each remembered batch, so that retries are still
recognised after a restart. Kafka reads it too, and keeps each producer's last row.
"""

from collections.abc import Iterable, Iterator, Mapping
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
_SMALL_SNAPSHOT_PRODUCERS = 5000  # so many are encoded and written in about a millisecond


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
    """A log's producers as they were at one offset, from which a file can be made later.

    A large one shares the log's dictionaries of packed entries until it has encoded them. So taking
    it costs little, but it must be told of each entry that is about to change.
    """

    def __init__(self, shards: Mapping[int, dict[int, bytes]], others: list[bytes]) -> None:
        self.is_small = len(others) + sum(map(len, shards.values())) <= _SMALL_SNAPSHOT_PRODUCERS
        self._shards = dict(shards)  # those that are not encoded yet, by number
        # What has since been replaced in each of them. It is empty for an entry that was added.
        self._replaced: dict[int, dict[int, bytes]] = {number: {} for number in shards}
        self._rows = [_rows_of(others)]
        if self.is_small:
            self._encode_all()
            self._rows = [b"".join(self._rows)]

    @property
    def is_encoded(self) -> bool:
        return not self._shards

    def before_change(self, number: int, producer_id: int) -> None:
        if (shard := self._shards.get(number)) is not None:
            self._replaced[number].setdefault(producer_id, shard.get(producer_id, b""))

    def pieces(self) -> Iterator[tuple[int, bytes]]:
        """Yield the file's content as positions and bytes, with little work before each.

        Some are empty, and the header comes last.
        """
        while self._shards:
            self._encode_one()
            yield 0, b""
        count = sum(map(len, self._rows)) // SNAPSHOT_ENTRY.size
        crc, position = checksum(count.to_bytes(4)), SNAPSHOT_HEADER.size
        for rows in self._rows:
            yield position, rows
            crc, position = checksum(rows, crc), position + len(rows)
        yield 0, SNAPSHOT_HEADER.pack(1, crc, count)

    def __bytes__(self) -> bytes:
        *rows, header = (piece for _, piece in self.pieces())
        return b"".join([header, *rows])

    def __getstate__(self) -> dict[str, object]:
        """Encode it before it goes to another process, which then has few objects to take in."""
        self._encode_all()
        return vars(self)

    def _encode_all(self) -> None:
        while self._shards:
            self._encode_one()

    def _encode_one(self) -> None:
        number, shard = self._shards.popitem()
        replaced = self._replaced.pop(number)
        self._rows.append(_rows_of((shard | replaced if replaced else shard).values()))


def _rows_of(packed: Iterable[bytes]) -> bytes:
    return b"".join([each[_PREFIX.size :] for each in packed])
