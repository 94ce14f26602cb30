"""Turns what a fetch brought into batches for the target. No I/O.

A batch goes on unopened, since all that the target needs is a new header. It is opened only if it
has gaps, starts before the position, bears the broker's time or is too large; or if it is one of
several tiny ones, which cost less to merge than to send one by one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from client.fetched import stored_batches
from client.gathering import Gathering
from protocol.batch import HEADER_BYTES, Header
from protocol.errors import WireError
from protocol.messages.fetch import FetchedPartition
from protocol.records import Record, read_records

_GATHERED_BYTES = 256 << 10
_TINY_RECORDS, _TINY_BYTES = 8, 4096


class Piece(NamedTuple):
    """One batch for the target, and its records' offsets on the source as (first, count)."""

    header: Header
    payload: bytes | memoryview
    spans: Sequence[Sequence[int]]


class Packer:
    """Makes pieces of at most `limit_bytes`, unless a single record has more."""

    def __init__(self, limit_bytes: int = _GATHERED_BYTES) -> None:
        self._pieces: list[Piece] = []
        self._room = min(limit_bytes, _GATHERED_BYTES) - HEADER_BYTES
        self._gathering = Gathering()
        self._spans: list[list[int]] = []
        self._codec = 0

    def add(self, record: Record, codec: int = 0) -> None:
        offset, timestamp, key, value, headers = record
        if codec != self._codec:
            self._flush()
            self._codec = codec
        while not self._gathering.add(timestamp, key, value, headers, self._room):
            self._flush()
        if self._spans and sum(self._spans[-1]) == offset:
            self._spans[-1][1] += 1
        else:
            self._spans.append([offset, 1])

    def add_whole(self, header: Header, batch: memoryview) -> None:
        self._flush()
        spans = [(header.base_offset, header.count_)]
        self._pieces.append(Piece(header, batch[HEADER_BYTES:], spans))

    def finish(self) -> list[Piece]:
        self._flush()
        return self._pieces

    def _flush(self) -> None:
        if self._spans:
            self._pieces.append(Piece(*self._gathering.finish(self._codec), self._spans))
            self._gathering, self._spans = Gathering(), []


@dataclass(slots=True)
class Cut:
    position: int  # on the source, after the pieces and whatever was left out
    fetched: FetchedPartition | None = None
    pieces: list[Piece] = field(default_factory=list)
    epochs: dict[int, int] = field(default_factory=dict)  # where each leader epoch was first seen
    damage: WireError | None = None  # what stands at `position`


def cut(fetched: FetchedPartition, position: int, limit_bytes: int) -> Cut:
    result, packer = Cut(position, fetched), Packer(limit_bytes)
    fetched_bytes = len(fetched.records or b"")
    try:
        for header, batch, visible in stored_batches(fetched):
            first, count, size_bytes = header.base_offset, header.count_, len(batch)
            end = first + header.last_offset_delta + 1
            if end <= result.position:
                continue
            tiny = count < _TINY_RECORDS and size_bytes < min(_TINY_BYTES, fetched_bytes)
            whole = count == end - first and first >= result.position and size_bytes <= limit_bytes
            if visible and whole and not tiny and not header.has_log_append_time:
                packer.add_whole(header, batch)
            elif visible:
                for record in _records_from(batch, result.position, end):
                    packer.add(record, header.codec)
            result.epochs.setdefault(header.leader_epoch, max(first, result.position))
            result.position = end
    except WireError as damage:
        result.damage = damage
    result.pieces = packer.finish()
    return result


def _records_from(batch: memoryview, position: int, end: int) -> list[Record]:
    """All or nothing. Some old producers gave every record of a batch the same offset."""
    records, least = [], position
    for record in read_records(batch):
        if record.offset >= position:
            if not least <= record.offset < end:
                raise WireError("The offsets of a batch's records are out of order")
            records.append(record)
            least = record.offset + 1
    return records
