"""Checks that a consumer can parse every record of a batch, without building any record.

This is the only work that a broker does in Python for each record, so it gives up some looks for
speed. `_walk` decodes varints in line, through tables that turn a negative length into one so large
that the next read fails. It can judge any record, and two quicker ways take the usual ones from it:

- Records whose headers have the same sizes as their predecessor's go to `walk_similar`.
- Many records in a row with the same size and the same shape go to `_run`, which checks them
  together. A slice with the record's size as its step gives one byte of every record, a column,
  and comparing columns runs in C.

Kafka's LogValidator simply iterates over the records.
"""

from functools import cache
from typing import NamedTuple

from protocol.errors import Code, KafkaError, WireError
from protocol.records.similar_records import MAX_OFFSETS, walk_similar
from protocol.records.spans import HIGH_SPAN, LOW_SPAN, NULLABLE_SPAN, SPAN
from protocol.steps import Steps
from protocol.varint import read_signed, read_unsigned, unsigned

MAX_HEADERS = 1 << 19  # in a batch, since a few KB can decompress to enough to stall the loop

_NULL = 1  # the zigzag encoding of -1
_MAX_LENGTH_BYTES = 5  # Java refuses a longer varint, even for a small number
_MIN_RUN = 32  # fewer records are quicker one by one
_MAX_COLUMNS = 64
_MIN_SIMILAR = 32  # fewer hardly pay for measuring their model

# What one step takes on: records in a run, records one by one, and those records' headers.
_RUN_IN_A_STEP = 16384
_RECORDS_IN_A_STEP = 2000
_HEADERS_IN_A_STEP = 8000
_FIRST_STEP_BYTES = 16 << 10  # so that a usual batch, with a run or two and a rest, takes one step

_BYTES = bytes(range(256))
_OFFSET_WIDTHS = ((64, 1), (8192, 2), (65536, 3))  # an offset delta below it takes so many bytes

_SECOND = tuple(128 * byte - 128 for byte in range(256))  # what a varint's second byte adds


class _RecordShape(NamedTuple):
    """The positions of one record's fields, counted from its start."""

    timestamp_at: int
    offset_at: int
    offset_bytes: int
    fixed: list[int]  # the bytes that a run shares: lengths, counts, and a timestamp's later bytes


class _ManyHeadersError(Exception):
    """A walk has stopped before a record's headers, since they would take it past its limit."""

    def __init__(self, index: int, at: int, end: int, zigzag_count: int, excess: int) -> None:
        self.index = index  # of the record
        self.at = at  # where its first header begins
        self.end = end  # where the record says that it ends
        self.zigzag_count = zigzag_count
        self.excess = excess  # by how many headers the limit would be passed


def timestamp_deltas(
    body: bytes, count: int, keyed: bool, max_headers: int = MAX_HEADERS
) -> list[int] | None:
    """Check that `body` is exactly `count` sound records, numbered from 0.

    Returns their timestamp deltas, in which repeats may be left out. Returns None if a record is
    malformed, or if `keyed` is true and one has no key. Raises KafkaError rather than go through
    more than `max_headers` headers one by one.
    """
    zigzags: list[int] = []
    position = index = 0
    try:
        while count - index >= _MIN_RUN:
            run, run_bytes = _run(body, position, index, count, keyed, zigzags)
            index += run
            position += run_bytes
            if run < _MIN_RUN:
                break
        walk = _walk if count - index < _MIN_SIMILAR else _walk_many
        if walk(body, position, index, count, keyed, zigzags, max_headers)[0] != len(body):
            return None
    except (IndexError, WireError):
        return None
    except _ManyHeadersError:
        raise _too_many_headers(max_headers) from None
    return zigzags if zigzags == [0] else _unzigzag(zigzags)


def timestamp_deltas_in_steps(
    body: bytes, count: int, keyed: bool, max_headers: int = MAX_HEADERS
) -> Steps[list[int] | None]:
    """Do what `timestamp_deltas` does, in steps."""
    deltas: list[int] = []
    position = index = headers = 0
    run = _MIN_RUN
    try:
        while index < count and position >= 0:
            if position >= _FIRST_STEP_BYTES:
                yield
            zigzags: list[int] = []
            if run >= _MIN_RUN and count - index >= _MIN_RUN:
                last = min(count, index + _RUN_IN_A_STEP)
                run, run_bytes = _run(body, position, index, last, keyed, zigzags)
                index, position = index + run, position + run_bytes
            else:
                last = min(count, index + _RECORDS_IN_A_STEP)
                room = min(max_headers - headers, _HEADERS_IN_A_STEP)
                try:
                    position, left = _walk_many(body, position, index, last, keyed, zigzags, room)
                    index, headers = last, headers + room - left
                except _ManyHeadersError as stop:
                    index, headers = stop.index + 1, headers + room + stop.excess
                    if headers > max_headers:
                        raise _too_many_headers(max_headers) from None
                    position = yield from _walk_headers(body, stop)
            deltas += _unzigzag(zigzags)
    except (IndexError, WireError):
        return None
    return deltas if position == len(body) else None


def _unzigzag(zigzags: list[int]) -> list[int]:
    return [(value >> 1) ^ -(value & 1) for value in zigzags]


def _too_many_headers(max_headers: int) -> KafkaError:
    return KafkaError(Code.MESSAGE_TOO_LARGE, f"A batch has over {max_headers} headers")


def _walk_headers(body: bytes, stop: _ManyHeadersError) -> Steps[int]:
    """Check the headers before which a walk has stopped. Returns their end position, or -1."""
    at = stop.at
    for left in range(stop.zigzag_count // 2, 0, -1):
        at = at + SPAN[byte] if (byte := body[at]) < 128 else _skip(body, at)
        at = at + NULLABLE_SPAN[byte] if (byte := body[at]) < 128 else _skip(body, at)
        if not left % _HEADERS_IN_A_STEP:
            yield
    return at if at == stop.end and not stop.zigzag_count & 1 else -1


def _walk_many(
    body: bytes, at: int, first: int, count: int, keyed: bool, zigzags: list[int], max_headers: int
) -> tuple[int, int]:
    """Do what `_walk` does, but leave to `walk_similar` the records that follow a similar one.

    It stops trying once too few have been similar to pay for the tries.
    """
    last = min(count, MAX_OFFSETS)
    gain = (last - first) // 64  # in records; a long batch can afford a second try in vain
    while gain >= 0 and last - first >= _MIN_SIMILAR:
        start, left = _walk(body, at, first, first + 1, keyed, zigzags, max_headers)
        if not 0 <= start <= len(body):
            return -1, 0
        first, each = first + 1, max_headers - left
        allowed = min(last, first + left // each) if each else last
        index, at = walk_similar(body, at, start, first, allowed, keyed, zigzags)
        gain += index - first - _MIN_SIMILAR
        first, max_headers = index, left - each * (index - first)
        if first == count:
            return at, max_headers
        # The record that differs may be a rare one, so its successor is the better model.
        at, max_headers = _walk(body, at, first, first + 1, keyed, zigzags, max_headers)
        if at < 0:
            return -1, 0
        first += 1
    return _walk(body, at, first, count, keyed, zigzags, max_headers)


def _walk(
    body: bytes, at: int, first: int, count: int, keyed: bool, zigzags: list[int], max_headers: int
) -> tuple[int, int]:
    """Check records one by one, from `first` up to `count`. Raises _ManyHeadersError.

    Returns their end position, or -1, and how many of `max_headers` are left. It adds their
    timestamp deltas, still zigzag-encoded, to `zigzags`.
    """
    span, nullable, low, high, second = SPAN, NULLABLE_SPAN, LOW_SPAN, HIGH_SPAN, _SECOND
    previous, header_room = -1, 2 * max_headers
    for offset in range(2 * first, 2 * count, 2):
        if (number := body[at]) < 128:  # the record's length, then its unused byte
            end = at + span[number]
            at += 2
        elif (byte := body[at + 1]) < 128:
            end = at + low[number] + high[byte]
            at += 3
        else:
            end = _skip(body, at)
            at = read_unsigned(body, at)[1] + 1

        if (number := body[at]) < 128:  # its timestamp
            at += 1
        elif (byte := body[at + 1]) < 128:
            number += second[byte]
            at += 2
        else:
            number, at = read_unsigned(body, at)
        if number != previous:
            zigzags.append(previous := number)

        if (number := body[at]) < 128:  # its offset
            at += 1
        elif (byte := body[at + 1]) < 128:
            number += second[byte]
            at += 2
        elif (third := body[at + 2]) < 128:
            number += second[byte] + 128 * second[third]
            at += 3
        else:
            number = offset if body.startswith(unsigned(offset), at) else -1
            at += 4
        if number != offset:
            return -1, 0

        if (number := body[at]) < 128:  # its key
            if keyed and number == _NULL:
                return -1, 0
            at += nullable[number]
        else:
            at = at + low[number] + high[byte] if (byte := body[at + 1]) < 128 else _skip(body, at)

        if (number := body[at]) < 128:  # its value
            at += nullable[number]
        else:
            at = at + low[number] + high[byte] if (byte := body[at + 1]) < 128 else _skip(body, at)

        if number := body[at]:  # its headers
            if number < 128:
                at += 1
            else:
                _skip(body, at)
                number, at = read_unsigned(body, at)
            if (header_room := header_room - number) < 0:
                raise _ManyHeadersError(offset // 2, at, end, number, -(header_room // 2))
            while number > 0:
                at = at + span[byte] if (byte := body[at]) < 128 else _skip(body, at)
                at = at + nullable[byte] if (byte := body[at]) < 128 else _skip(body, at)
                number -= 2
            if number:
                return -1, 0
        else:
            at += 1
        if at != end:
            return -1, 0
    return at, header_room // 2


def _skip(body: bytes, position: int) -> int:
    """The position after a field whose length takes several bytes."""
    zigzag, start = read_unsigned(body, position)
    if zigzag & 1 or start - position > _MAX_LENGTH_BYTES:
        raise WireError("A record holds an impossible length")
    return start + zigzag // 2


def _run(
    body: bytes, start: int, index: int, count: int, keyed: bool, zigzags: list[int]
) -> tuple[int, int]:
    """Check together the records from `start` on that have the same shape as the first.

    The first is checked in full. Another is then sound too if it has the same lengths and counts in
    the same places, and the next offset. Returns how many records pass, and their size in bytes.
    """
    length, position = read_signed(body, start)
    size = position - start + length
    limit, width = next((pair for pair in _OFFSET_WIDTHS if index < pair[0]), (0, 0))
    if length <= 0 or limit - index < _MIN_RUN:
        return 0, 0
    if body[start : start + _MIN_RUN * size : size] != body[start : start + 1] * _MIN_RUN:
        return 0, 0
    try:
        if _walk(body, start, index, index + 1, keyed, zigzags, _MAX_COLUMNS)[0] < 0:
            return 0, 0
    except _ManyHeadersError:
        return 0, 0
    shape = _shape(body, start)
    if len(shape.fixed) > _MAX_COLUMNS or shape.offset_bytes != width:
        return 0, 0
    run = min(limit - index, count - index, (len(body) - start) // size)
    for at in shape.fixed:
        column = body[start + at : start + run * size : size]
        if column != column[:1] * run:
            run -= len(column.lstrip(column[:1]))
    end = start + run * size
    for at, expected in enumerate(_offset_columns()[:width], start + shape.offset_at):
        if body[at:end:size] != expected[index : index + run]:
            return 0, 0
    column = body[start + shape.timestamp_at : end : size]
    if column != column[:1] * run:
        firsts = _BYTES.translate(None, _BYTES.translate(None, column))  # sorted, each once
        if (firsts[0] ^ firsts[-1]) & 0x80:
            return 0, 0
        rest = zigzags[-1] - column[0]
        zigzags += [rest + byte for byte in firsts]
    return run, run * size


def _shape(body: bytes, start: int) -> _RecordShape:
    """Find the shape of a record that is known to be sound. It stops at too many columns."""
    length, position = read_signed(body, start)
    end = position + length
    timestamp_at = position + 1
    offset_at = read_unsigned(body, timestamp_at)[1]
    position = key_at = read_unsigned(body, offset_at)[1]
    fixed = [*range(timestamp_at - 1 - start), *range(timestamp_at + 1 - start, offset_at - start)]
    field = 0
    while position < end and len(fixed) <= _MAX_COLUMNS:
        length, after = read_signed(body, position)
        fixed += range(position - start, after - start)
        field += 1
        position = after if length < 0 or field == 3 else after + length  # field 3 counts headers
    return _RecordShape(timestamp_at - start, offset_at - start, key_at - offset_at, fixed)


@cache
def _offset_columns() -> tuple[bytes, bytes, bytes]:
    """The first, second and third bytes of the offset deltas 0, 1, 2 and so on."""
    blocks = _OFFSET_WIDTHS[-1][0] // 64
    return (
        bytes(range(0, 128, 2)) + bytes(range(128, 256, 2)) * (blocks - 1),
        b"".join(bytes([n if n < 128 else n % 128 + 128]) * 64 for n in range(blocks)),
        b"".join(bytes([n // 128]) * 64 for n in range(blocks)),
    )
