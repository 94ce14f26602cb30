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

# A length is a zigzag varint, so twice its value. By its first byte these give a record's size,
# less what a second byte adds, and a short key's length. Looking them up is quicker than computing.
_SIZES = tuple(1 + byte // 2 if byte < 128 else 2 + (byte - 128) // 2 for byte in range(256))
_KEY_LENGTHS = tuple(byte // 2 if byte < 128 and byte != 1 else -1 for byte in range(256))


def body_of(header: Header, batch: memoryview) -> bytes:
    """A batch's records, uncompressed."""
    return compression.decompress(header.codec, batch[HEADER_BYTES:])


def read_keys(header: Header, body: bytes) -> Iterator[tuple[list[Key], list[int]]]:
    """Yield a batch's keys in lists, each with the places in it that belong to tombstones."""
    end = 0
    try:
        for first in range(0, header.count_, _CHUNK_RECORDS):
            keys: list[Key] = []
            tombstones: list[int] = []
            for _ in range(min(_CHUNK_RECORDS, header.count_ - first)):
                if (number := body[end]) < 128:
                    at = end + 2  # past the length and the unused byte
                    end += _SIZES[number]
                elif (byte := body[end + 1]) < 128:
                    at = end + 3
                    end += _SIZES[number] + byte * 64
                else:
                    number, at = read_unsigned(body, end)
                    end, at = at + (number >> 1), at + 1
                while body[at] > 127:  # the timestamp
                    at += 1
                at += 1
                while body[at] > 127:  # the offset
                    at += 1
                if (length := _KEY_LENGTHS[body[at + 1]]) >= 0:
                    at += 2
                    keys.append(body[at : (at := at + length)])
                else:
                    key, at = _unusual_key(body, at + 1)
                    keys.append(key)
                if body[at] == 1:
                    tombstones.append(len(keys) - 1)
            yield keys, tombstones
    except IndexError:
        end = -1
    if end != len(body):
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
                end += _SIZES[number]
            elif (byte := body[start + 1]) < 128:
                end += _SIZES[number] + byte * 64
            else:
                number, end = read_unsigned(body, start)
                end += number >> 1
            if is_wanted:
                records.append(body[start:end])
        yield records
