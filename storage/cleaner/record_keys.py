"""Reads of a batch's records only what compaction needs: their keys, or where each one lies.

Nearly all of a pass's time goes into these two loops, so they decode short varints in line.
"""

from collections.abc import Iterator
from hashlib import blake2b
from typing import TypeAlias

from protocol.errors import WireError
from protocol.records import compression
from protocol.records.batch import HEADER_BYTES, Header
from protocol.varint import read_unsigned

# A record's key, or None if it has none. A key of 64 bytes or more is given as its 512-bit digest,
# which is too long to equal a shorter key, and for which nobody can find a second key.
Key: TypeAlias = bytes | None

_CHUNK_RECORDS = 4096  # bounds the memory for a batch of very many records
_DIGEST_BYTES = 64


def body_of(header: Header, batch: memoryview) -> bytes:
    """A batch's records, uncompressed."""
    return compression.decompress(header.codec, batch[HEADER_BYTES:])


def read_keys(header: Header, body: bytes) -> Iterator[tuple[list[Key], list[int]]]:
    """Yield a batch's keys in lists, each with the places in it that belong to tombstones."""
    at = 0
    try:
        for first in range(0, header.count_, _CHUNK_RECORDS):
            keys: list[Key] = []
            tombstones: list[int] = []
            for _ in range(min(_CHUNK_RECORDS, header.count_ - first)):
                # A length is a zigzag varint, so twice its value. The unused byte is skipped too.
                if (number := body[at]) < 128:
                    end = at + 1 + (number >> 1)
                    at += 2
                elif (byte := body[at + 1]) < 128:
                    end = at + (number >> 1) + byte * 64 - 62
                    at += 3
                else:
                    number, at = read_unsigned(body, at)
                    end = at + (number >> 1)
                    at += 1
                while body[at] > 127:  # the timestamp
                    at += 1
                at += 1
                while body[at] > 127:  # the offset
                    at += 1
                if (number := body[at + 1]) < 128 and number != 1:
                    value_at = at + 2 + (number >> 1)
                    key: Key = body[at + 2 : value_at]
                else:
                    key, value_at = _unusual_key(body, at + 1)
                if body[value_at] == 1:
                    tombstones.append(len(keys))
                keys.append(key)
                at = end
            yield keys, tombstones
    except IndexError:
        at = -1
    if at != len(body):
        raise WireError(f"The records of the batch at offset {header.base_offset} are malformed")


def _unusual_key(body: bytes, at: int) -> tuple[Key, int]:
    """Read a key that is null or long. Also returns the position after it."""
    number, at = read_unsigned(body, at)
    if number == 1:
        return None, at
    key = body[at : at + (number >> 1)]
    return key if len(key) < _DIGEST_BYTES else blake2b(key).digest(), at + len(key)


def select_records(body: bytes, wanted: bytes) -> Iterator[list[bytes]]:
    """Yield in lists the encoded records whose byte in `wanted` is not 0.

    `read_keys` must have accepted the body.
    """
    end = 0
    for first in range(0, len(wanted.rstrip(b"\0")), _CHUNK_RECORDS):
        records = []
        for is_wanted in wanted[first : first + _CHUNK_RECORDS]:
            start = end
            if (number := body[start]) < 128:
                end += 1 + (number >> 1)
            elif (byte := body[start + 1]) < 128:
                end += (number >> 1) + byte * 64 - 62
            else:
                number, end = read_unsigned(body, start)
                end += number >> 1
            if is_wanted:
                records.append(body[start:end])
        yield records
