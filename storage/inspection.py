"""Describes stored files for `klamm dump`, and says whether they are sound. It changes nothing.

Kafka's tool is DumpLogSegments. Each kind of file has a function that yields lines for people, with
a `Damage` among them for each fault. An index is checked against its segment in one pass over both,
so memory does not grow with the size of a segment.
"""

import posixpath
import re
import struct
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple, TypeAlias

from host.disk import Disk, File
from protocol.errors import WireError
from protocol.records import compression
from protocol.records.batch import (
    HEADER_BYTES,
    MAGIC,
    MAGIC_POSITION,
    NO_TIMESTAMP,
    Header,
    checksum,
    crc_matches,
    read_header,
)
from protocol.records.record import BatchRecord, read_marker, read_records
from storage.checkpoint_file import CHECKSUM, checksum_line
from storage.producer_state.entries import SNAPSHOT_ENTRY, SNAPSHOT_HEADER
from storage.segment.index import ABORT_ENTRY, OFFSET_ENTRY, TIME_ENTRY
from storage.segment.segment import MAX_RELATIVE_OFFSET

_SEGMENT_FILE = r"([0-9]{20})\.(log|index|timeindex|txnindex|snapshot)"
_SNAPSHOT_CHECKED_POSITION = 6


class Damage(NamedTuple):
    """A fault, with its position in the file that is being described."""

    position: int
    cause: str


Line: TypeAlias = str | Damage


def find_files(disk: Disk, path: str, depth: int = 2) -> list[str]:
    """The files that `inspect` can read: `path` itself, or those in a folder or log directory."""
    if not disk.is_directory(path):
        name = posixpath.basename(path)
        return [path] if re.fullmatch(_SEGMENT_FILE, name) or name.endswith("-checkpoint") else []
    names = disk.list(path) if depth else []
    return [
        file for name in names for file in find_files(disk, posixpath.join(path, name), depth - 1)
    ]


def inspect(disk: Disk, path: str, *, with_records: bool = False) -> Iterator[Line]:
    """Describe a file that `find_files` has listed. Raises OSError if it cannot be read."""
    match = re.fullmatch(_SEGMENT_FILE, posixpath.basename(path))
    if not match:
        yield from _checkpoint(disk.read(path), path.endswith("leader-epoch-checkpoint"))
        return
    base_offset, kind = int(match[1]), match[2]
    if kind == "snapshot":
        yield from _snapshot(disk.read(path), base_offset)
        return
    with closing(disk.open(path.removesuffix(kind) + "log")) as segment:
        if kind == "log":
            yield from _segment(segment, base_offset, with_records)
        else:
            reader = {"index": _offset_index, "timeindex": _time_index, "txnindex": _abort_index}
            yield from reader[kind](disk.read(path), base_offset, _Cursor(segment))


def _headers(segment: File) -> Iterator[tuple[int, Header | str]]:
    """Yield each batch's position and header. Where the batches break off, yield the reason."""
    position, size = 0, segment.size()
    while position < size:
        data = segment.read(position, HEADER_BYTES)
        if cause := _why_no_batch(data, size - position):
            yield position, f"{cause}; the last {size - position} bytes cannot be read"
            return
        header = read_header(data)
        yield position, header
        position += header.size_bytes


def _why_no_batch(data: bytes, left_bytes: int) -> str | None:
    if not any(data):
        return "there are zeros where a batch should start"
    if len(data) > MAGIC_POSITION and data[MAGIC_POSITION] != MAGIC:
        return f"the message format is {data[MAGIC_POSITION]}, not {MAGIC}"
    if len(data) < HEADER_BYTES:
        return "the file ends inside the header of a batch"
    size = read_header(data).size_bytes
    return None if HEADER_BYTES <= size <= left_bytes else f"a batch claims {size} bytes"


def _segment(segment: File, base_offset: int, with_records: bool) -> Iterator[Line]:
    next_offset = base_offset
    for position, header in _headers(segment):
        if isinstance(header, str):
            yield Damage(position, header)
            return
        yield f"position={position} {_describe_batch(header)}"
        batch = segment.read(position, header.size_bytes)
        if not crc_matches(batch):
            yield Damage(position, "the batch does not match its CRC")
            continue
        if header.base_offset < next_offset:
            yield Damage(position, f"the batch should start at offset {next_offset} or later")
        elif header.last_offset - base_offset > MAX_RELATIVE_OFFSET:
            yield Damage(position, "the batch's offsets are too far from the segment's")
        next_offset = header.last_offset + 1
        try:
            yield from _records(header, batch, with_records)
        except WireError as error:
            yield Damage(position, str(error))


def _describe_batch(header: Header) -> str:
    names = dict(enumerate(compression.NAMES))
    clock = "log_append_time" if header.has_log_append_time else "max_timestamp"
    text = (
        f"offsets={header.base_offset}..{header.last_offset} records={header.count_} "
        f"bytes={header.size_bytes} codec={names.get(header.codec, header.codec)} "
        f"leader_epoch={header.leader_epoch} {clock}={header.max_timestamp}"
    )
    if header.producer_id >= 0:
        text += f" producer={header.producer_id} producer_epoch={header.producer_epoch}"
    if header.base_sequence >= 0:
        text += f" sequences={header.base_sequence}..{header.last_sequence}"
    if header.delete_horizon_ms is not None:
        text += f" delete_horizon={header.delete_horizon_ms}"
    return text + " transactional" * header.is_transactional + " control" * header.is_control


def _records(header: Header, batch: bytes, with_records: bool) -> Iterator[str]:
    for record in read_records(batch):
        if header.is_control and header.is_transactional:
            commit, epoch = read_marker(batch)
            yield f"  {'commit' if commit else 'abort'} coordinator_epoch={epoch}"
        elif with_records:
            yield f"  {_describe_record(record)}"


def _describe_record(record: BatchRecord) -> str:
    text = f"offset={record.offset} timestamp={record.timestamp}"
    text += f" key={_quote(record.key)} value={_quote(record.value)}"
    return text + "".join(f" {_quote(name)}:{_quote(content)}" for name, content in record.headers)


def _quote(data: bytes | None) -> str:
    """Show text in quotes and anything else as a bytes literal, with no raw control characters."""
    try:
        return "null" if data is None else repr(data.decode())
    except UnicodeDecodeError:
        return repr(data)


class _Cursor:
    """A place among a segment's batches that only moves forward. At the end `header` is None."""

    def __init__(self, segment: File) -> None:
        self._rest = _headers(segment)
        self.max_timestamp = NO_TIMESTAMP  # up to and including this batch
        self._step()

    def _step(self) -> None:
        self.position, header = next(self._rest, (-1, ""))
        self.header = None if isinstance(header, str) else header
        if self.header:
            self.max_timestamp = max(self.max_timestamp, self.header.max_timestamp)

    def to_position(self, position: int) -> bool:
        """Move on to a position, and return whether a batch starts there."""
        while self.header and self.position < position:
            self._step()
        return self.header is not None and self.position == position

    def to_offset(self, offset: int) -> Header | None:
        """Move on to the batch that holds `offset`, and return its header if there is one."""
        while self.header and self.header.last_offset < offset:
            self._step()
        return self.header if self.header and self.header.base_offset <= offset else None


def _entries(data: bytes, entry: struct.Struct) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Yield each whole entry with its position, up to the zeros that end Kafka's open indexes."""
    end = min(len(data.rstrip(b"\0")), len(data) - entry.size + 1)
    return ((at, entry.unpack_from(data, at)) for at in range(0, end, entry.size))


def _partial_entry(data: bytes, entry: struct.Struct) -> Iterator[Line]:
    if extra := len(data) % entry.size:
        yield Damage(len(data) - extra, "the file ends inside an entry")


def _offset_index(data: bytes, base_offset: int, cursor: _Cursor) -> Iterator[Line]:
    for at, (relative_offset, position) in _entries(data, OFFSET_ENTRY):
        offset = base_offset + relative_offset
        yield f"offset={offset} position={position}"
        if not cursor.to_position(position):
            yield Damage(at, f"the segment has no further batch that starts at byte {position}")
            return
        if not cursor.to_offset(offset):  # Kafka may index several batches by their last offset
            yield Damage(at, f"the segment has no offset {offset} from byte {position} on")
            return
    yield from _partial_entry(data, OFFSET_ENTRY)


def _time_index(data: bytes, base_offset: int, cursor: _Cursor) -> Iterator[Line]:
    previous = NO_TIMESTAMP
    for at, (timestamp, relative_offset) in _entries(data, TIME_ENTRY):
        offset = base_offset + relative_offset
        yield f"timestamp={timestamp} offset={offset}"
        if timestamp <= previous:
            yield Damage(at, "the timestamps do not rise")
            return
        if not cursor.to_offset(offset) or cursor.max_timestamp != timestamp:
            yield Damage(at, f"the segment does not reach that timestamp at offset {offset}")
            return
        previous = timestamp
    yield from _partial_entry(data, TIME_ENTRY)


def _abort_index(data: bytes, base_offset: int, cursor: _Cursor) -> Iterator[Line]:
    for at, (version, producer_id, first, last, stable) in _entries(data, ABORT_ENTRY):
        yield f"producer={producer_id} offsets={first}..{last} last_stable_offset={stable}"
        if version != 0 or first > last or last < base_offset:
            yield Damage(at, "the entry is not an aborted transaction of this segment")
            return
        marker = cursor.to_offset(last)
        if not marker or not marker.is_control or marker.producer_id != producer_id:
            yield Damage(at, f"the segment has no marker of that producer at offset {last}")
            return
    yield from _partial_entry(data, ABORT_ENTRY)


def _snapshot(data: bytes, until_offset: int) -> Iterator[Line]:
    if len(data) < SNAPSHOT_HEADER.size:
        yield Damage(0, "the file ends inside its header")
        return
    version, crc, count = SNAPSHOT_HEADER.unpack_from(data)
    if version != 1:
        yield Damage(0, f"the snapshot has the unknown version {version}")
    elif crc != checksum(data[_SNAPSHOT_CHECKED_POSITION:]):
        yield Damage(0, "the snapshot does not match its CRC")
    elif len(data) != SNAPSHOT_HEADER.size + count * SNAPSHOT_ENTRY.size:
        yield Damage(0, f"the snapshot does not hold the {count} producers that it declares")
    else:
        for at in range(SNAPSHOT_HEADER.size, len(data), SNAPSHOT_ENTRY.size):
            fields = SNAPSHOT_ENTRY.unpack_from(data, at)
            producer_id, epoch, sequence, offset, _, timestamp, coordinator, open_since = fields
            yield (
                f"producer={producer_id} producer_epoch={epoch} last_sequence={sequence} "
                f"last_offset={offset} timestamp={timestamp} coordinator_epoch={coordinator}"
                + (f" transaction_from={open_since}" if open_since >= 0 else "")
            )
            if max(offset, open_since) >= until_offset:
                yield Damage(at, "the producer is ahead of the snapshot's own offset")


def _checkpoint(data: bytes, of_epochs: bool) -> Iterator[Line]:
    if not data:
        return
    lines = data.decode("latin-1").removesuffix("\n").split("\n")
    if lines[:2] != ["0", str(len(lines) - 2)]:
        yield Damage(0, "the file does not open with version 0 and its number of entries")
        return
    position = len(lines[0]) + len(lines[1]) + 2
    for line in lines[2:]:
        if of_epochs and (match := re.fullmatch(r"([0-9]+) ([0-9]+)", line)):
            yield f"leader_epoch={match[1]} start_offset={match[2]}"
        elif not of_epochs and line.startswith(f"{CHECKSUM} "):
            if line != checksum_line(lines[3:]):
                yield Damage(position, "the file does not match its checksum")
        elif not of_epochs and (match := re.fullmatch(r"([!-~]+) ([0-9]+) (-?[0-9]+)", line)):
            yield f"partition={match[1]}-{match[2]} offset={match[3]}"
        else:
            yield Damage(position, f"the line {line[:80]!r} is not an entry")
        position += len(line) + 1
