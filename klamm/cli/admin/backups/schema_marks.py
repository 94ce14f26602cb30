"""Finds the schemas that records name, and gives records the ids of another registry.

A header names a schema beyond doubt. A prefix does not, since other binary data may begin with a
zero too. Numbers of eight bytes nearly always do.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from protocol.records.batch import HEADER_BYTES, Header, batches
from protocol.records.compression import decompress
from protocol.records.record import BatchRecord, decode_records, read_records, rebuild_batch
from protocol.varint import read_signed
from serdes import prefix
from serdes.prefix import RecordFormatError, SchemaKey

_PREFIX_BYTES, _NUMBER_BYTES = 5, 8
_MOST_CANDIDATES = 10_000
_USUAL_IDS = 1 << 24  # a registry counts from 1, so a higher id that is seen once is chance
_HEADERS_END = b"_schema_id"


@dataclass(slots=True)
class MarkTally:
    """What the keys of a topic, or its values, begin with."""

    in_headers: set[SchemaKey] = field(default_factory=set)
    has_unmarked: bool = False
    are_numbers: bool = True
    _prefixes: Counter[bytes] = field(default_factory=Counter)

    def add(self, data: bytes, start: int, size_bytes: int) -> None:
        if size_bytes != _NUMBER_BYTES:
            self.are_numbers = False
        if size_bytes < _PREFIX_BYTES or data[start]:
            self.has_unmarked = True
            return
        head = data[start + 1 : start + _PREFIX_BYTES]
        if head in self._prefixes or len(self._prefixes) < _MOST_CANDIDATES:
            self._prefixes[head] += 1

    def likely_ids(self) -> dict[int, int]:
        """The prefixes that may well be ids, each with how often it was seen."""
        seen = {int.from_bytes(head, signed=True): n for head, n in self._prefixes.items()}
        likely = {i: n for i, n in seen.items() if i > 0 and (n > 1 or i < _USUAL_IDS)}
        return {} if self.are_numbers else likely

    def suspected(self) -> SchemaKey | None:
        """One schema that the data seems to name, as far as that can be told without a registry."""
        ids = (i for i, count in self.likely_ids().items() if count > 1 or not self.has_unmarked)
        return next(iter(self.in_headers), None) or next(ids, None)


@dataclass(slots=True)
class TopicMarks:
    keys: MarkTally = field(default_factory=MarkTally)
    values: MarkTally = field(default_factory=MarkTally)

    def scan(self, header: Header, batch: memoryview, most_records: int) -> None:
        """Look at the first records of a batch. Raises WireError or IndexError if it is damaged."""
        body = decompress(header.codec, batch[HEADER_BYTES:])
        if _HEADERS_END in body:
            self._scan_whole(islice(decode_records(header, body), most_records))
            return
        add_key, add_value, end = self.keys.add, self.values.add, 0
        for _ in range(min(header.count_, most_records)):
            length, position = read_signed(body, end)
            end, position = position + length, position + 1
            while body[position] > 0x7F:  # the timestamp
                position += 1
            position += 1
            while body[position] > 0x7F:  # the offset
                position += 1
            size_bytes, position = read_signed(body, position + 1)
            if size_bytes >= 0:
                add_key(body, position, size_bytes)
                position += size_bytes
            size_bytes, position = read_signed(body, position)
            if size_bytes >= 0:
                add_value(body, position, size_bytes)

    def _scan_whole(self, records: Iterable[BatchRecord]) -> None:
        for record in records:
            for tally, data in (self.keys, record.key), (self.values, record.value):
                with suppress(RecordFormatError):
                    if mark := prefix.read_mark(b"", record.headers, is_key=tally is self.keys):
                        if len(tally.in_headers) < _MOST_CANDIDATES:
                            tally.in_headers.add(mark.schema)
                    elif data is not None:
                        tally.add(data, 0, len(data))


class MarkChanges(NamedTuple):
    """For one topic, the old marks and the new ones, as `prefix.write_mark` gives them."""

    in_keys: Mapping[bytes, bytes]
    in_values: Mapping[bytes, bytes]
    in_headers: Mapping[bytes, bytes]

    def apply(self, data: memoryview) -> memoryview:
        """The same batches, with each record's marks changed."""
        if not any(self):
            return data
        rebuilt = []
        for header, batch in batches(data):
            old = list(read_records(batch))
            new = list(map(self._change, old))
            rebuilt.append(batch if new == old else memoryview(rebuild_batch(header, new)))
        return memoryview(b"".join(rebuilt))

    def _change(self, record: BatchRecord) -> BatchRecord:
        offset, timestamp, key, value, headers = record
        named = {name for name, content in headers if content}  # the data then has no prefix
        if prefix.KEY_HEADER not in named:
            key = _changed(key, self.in_keys)
        if prefix.VALUE_HEADER not in named:
            value = _changed(value, self.in_values)
        marks = prefix.KEY_HEADER, prefix.VALUE_HEADER
        headers = tuple((n, _changed(c, self.in_headers) if n in marks else c) for n, c in headers)
        return BatchRecord(offset, timestamp, key, value, headers)


def _changed(data: bytes | None, marks: Mapping[bytes, bytes]) -> bytes | None:
    if not data:
        return data
    size_bytes = 17 if data[0] else _PREFIX_BYTES  # a GUID follows a 1, and an id a 0
    new = marks.get(data[:size_bytes])
    return new + data[size_bytes:] if new else data
