"""Finds which schemas the records of a batch may name, without decoding the records.

A mark is the byte 0 and an id, at the start of a key or value or in a header. In a header it may
also be the byte 1 and a GUID. `serdes.prefix` reads marks.
"""

import re

from client.search.matcher import RecordSide
from protocol.varint import read_signed

_ID_BYTES = 5
_KEY_HEADER, _VALUE_HEADER = (
    re.compile(rb"__%s_schema_id(?=[\x80-\xff]*[\0-\x7f](\0.{4}|\x01.{16}))" % side, re.DOTALL)
    for side in (b"key", b"value")
)


def schema_marks(body: bytes, sides: RecordSide) -> list[tuple[bytes, bool]]:
    """Each distinct mark on these sides, and whether it is a key's. Some may be marks by chance.

    Where there is a registry, this steps over every record of a search. So it reads the usual
    lengths without a call, which makes it three times as fast.
    """
    of_keys, of_values = RecordSide.KEY in sides, RecordSide.VALUE in sides
    has_headers = b"_schema_id" in body
    key_marks = set(_KEY_HEADER.findall(body) if of_keys and has_headers else ())
    value_marks = set(_VALUE_HEADER.findall(body) if of_values and has_headers else ())
    end, size = 0, len(body)
    while end < size:
        if (byte := body[end]) < 0x80:
            length, at = byte >> 1, end + 1
        elif (second := body[end + 1]) < 0x80:
            length, at = (byte & 0x7F) >> 1 | second << 6, end + 2
        else:
            length, at = read_signed(body, end)
        end = at + abs(length)
        at += 1  # past the attributes
        while body[at] > 0x7F:  # the timestamp
            at += 1
        at += 1
        while body[at] > 0x7F:  # the offset
            at += 1
        if (byte := body[at + 1]) < 0x80:
            length, at = 0 if byte & 1 else byte >> 1, at + 2
        else:
            length, at = read_signed(body, at + 1)
        if of_keys and length >= _ID_BYTES and not body[at]:
            key_marks.add(body[at : at + _ID_BYTES])
        if of_values:
            length, at = read_signed(body, at + length)
            if length >= _ID_BYTES and not body[at]:
                value_marks.add(body[at : at + _ID_BYTES])
    return [(mark, True) for mark in key_marks] + [(mark, False) for mark in value_marks]
