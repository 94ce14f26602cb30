"""Checks records that resemble a sound one, in under half the time of the general walk.

A producer's records differ in the sizes of their keys and values, but nearly always have headers
of the same sizes, and timestamps of the same width. One `struct` call then reads a record's headers
together with the fixed fields of the next record, and only the value's length is left to look up:

    ... value | headers | length, attributes, timestamp, offset, key's length | key | value ...
              |<-------------------------- one call ------------------------->|

Nothing is refused here. The check stops at the first record that it cannot vouch for, and the
general walk judges that one.
"""

import struct
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import chain
from operator import length_hint
from typing import Any, NamedTuple, TypeAlias

from protocol.records.spans import HIGH_SPAN, LOW_SPAN, NULLABLE_SPAN, SPAN
from protocol.varint import read_unsigned

_Unpack: TypeAlias = Callable[..., tuple[Any, ...]]

_MAX_HEADER_BYTES = 1024  # of one record
_ONE_BYTE_OFFSETS = 64
MAX_OFFSETS = 8192  # a later record's offset takes three bytes, for which `struct` has no format

# By a timestamp's width: which of its bits say that another byte follows, and what they must be.
_TIMESTAMP_BITS = {1: (0x80, 0), 2: (0x8080, 0x80)}
_FORMATS = {1: "B", 2: "H"}  # by a number's width


class _SimilarShape(NamedTuple):
    """How to read the records that resemble a model. Positions count from the previous headers."""

    headers: bytes  # the model's, with their count
    lengths_in: _Unpack  # picks the count and the lengths out of as many bytes
    lengths: tuple[bytes, ...]  # what it finds in the model's
    unpack: _Unpack  # gives the headers, a length's two bytes, timestamp, offset and key's length
    unpack_short: _Unpack  # gives the last three of those, where the length takes one byte
    key_at: int  # where the length takes two bytes
    timestamp_mask: int
    timestamp_bits: int

    def fits(self, headers: bytes) -> bool:
        """Whether these have the model's count and lengths, and so are sound too."""
        return self.lengths_in(headers) == self.lengths


def walk_similar(
    body: bytes, model: int, start: int, first: int, count: int, keyed: bool, zigzags: list[int]
) -> tuple[int, int]:
    """Check the records that follow a sound one, which lies from `model` to `start`.

    They are numbered from `first` up to `count`, which is at most MAX_OFFSETS. Returns the number
    and the position of the first that has not passed. Adds the others' timestamps to `zigzags`.
    """
    timestamp_bytes, at = _measure(body, model)
    if timestamp_bytes not in _TIMESTAMP_BITS or start - at > _MAX_HEADER_BYTES:
        return first, start
    headers, keys = body[at:start], SPAN if keyed else NULLABLE_SPAN
    index, size = first, 0
    for offset_bytes, last in (1, min(count, _ONE_BYTE_OFFSETS)), (2, count):
        if index < last:
            shape, offsets = _shape(headers, timestamp_bytes, offset_bytes), _offsets()[index:last]
            left, at, size = _walk(body, at, size, shape, offsets, keys, zigzags)
            index = last - left
            if left:
                break
    end = at + len(headers)
    if end > len(body) or (body[at:end] != headers and not shape.fits(body[at:end])):
        return index - 1, end - size
    return index, end


def _walk(
    body: bytes,
    at: int,
    size: int,
    shape: _SimilarShape,
    offsets: tuple[int, ...],
    keys: tuple[int, ...],
    zigzags: list[int],
) -> tuple[int, int, int]:
    """Check a record for each of `offsets`, all but the headers of the last that passes.

    `at` is the position of the previous record's headers, and `size` is that record's. Returns
    how many records are left, and those two anew. The size is right if the headers do not fit.
    """
    usual_headers, lengths_in, usual_lengths, unpack, unpack_short, key_at, mask, bits = shape
    span, nullable, low, high = SPAN, NULLABLE_SPAN, LOW_SPAN, HIGH_SPAN
    previous, remaining = -1, iter(offsets)
    try:
        for wanted_offset in remaining:
            headers, byte, second, timestamp, offset, key = unpack(body, at)
            if headers != usual_headers and lengths_in(headers) != usual_lengths:
                break
            if byte < 128:
                timestamp, offset, key = unpack_short(body, at)
                size, value_at = span[byte], key_at - 1 + keys[key]
            else:
                size, value_at = low[byte] + high[second], key_at + keys[key]
            if offset != wanted_offset:
                break
            if (byte := body[position := at + value_at]) < 128:
                if value_at + nullable[byte] != size:
                    break
            elif value_at + low[byte] + high[body[position + 1]] != size:
                break
            if timestamp != previous:
                if timestamp & mask != bits:
                    break
                zigzags.append(timestamp & 127 | timestamp >> 8 << 7)
                previous = timestamp
            at += size
        else:
            return 0, at, size
    except (IndexError, struct.error):  # a length is too long for the tables, or the body ends
        pass
    return 1 + length_hint(remaining), at, size


def _measure(body: bytes, start: int) -> tuple[int, int]:
    """Return the width of a sound record's timestamp, and the position of its headers."""
    timestamp_at = read_unsigned(body, start)[1] + 1
    offset_at = read_unsigned(body, timestamp_at)[1]
    key, at = read_unsigned(body, read_unsigned(body, offset_at)[1])
    value, at = read_unsigned(body, at + key // 2)
    return offset_at - timestamp_at, at + value // 2


@lru_cache(maxsize=128)
def _shape(headers: bytes, timestamp_bytes: int, offset_bytes: int) -> _SimilarShape:
    at = read_unsigned(headers, 0)[1]
    lengths = f"{at}s"
    while at < len(headers):
        zigzag, after = read_unsigned(headers, at)
        lengths += f"{after - at}s{zigzag // 2}x"
        at = after + zigzag // 2
    lengths_in = struct.Struct(lengths).unpack
    fields = f"x{_FORMATS[timestamp_bytes]}{_FORMATS[offset_bytes]}B"
    return _SimilarShape(
        headers,
        lengths_in,
        lengths_in(headers),
        struct.Struct(f"<{len(headers)}sBB{fields}").unpack_from,
        struct.Struct(f"<{len(headers)}xx{fields}").unpack_from,
        len(headers) + 3 + timestamp_bytes + offset_bytes,
        *_TIMESTAMP_BITS[timestamp_bytes],
    )


@cache
def _offsets() -> tuple[int, ...]:
    """The encoded offset deltas 0, 1, 2 and so on, as `struct` reads them."""
    later = (range(256 * high + 128, 256 * high + 256, 2) for high in range(1, 128))
    return tuple(chain(range(0, 128, 2), *later))
