"""How a record names the schema that wrote it. This is Confluent's wire format.

Either the key or value starts with the byte 0 and a four-byte id, or a header holds the byte 1 and
a 16-byte GUID. With Protobuf, the path to the message within its file follows the id or the GUID.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from protocol import varint
from protocol.errors import WireError
from protocol.names import dashed_uuid

Headers: TypeAlias = Iterable[tuple[bytes, bytes | None]]
SchemaKey: TypeAlias = int | str  # an id, or a GUID as text

KEY_HEADER = b"__key_schema_id"
VALUE_HEADER = b"__value_schema_id"

_BY_ID, _BY_GUID = b"\0", b"\1"
_ID_END, _GUID_END = 5, 17
_LONGEST_PATH = 100


class RecordFormatError(ValueError):
    """A key or value does not fit its schema, or names none. The message says how."""


class SchemaMark(NamedTuple):
    """The schema that a key or value names, and the bytes after that name."""

    schema: SchemaKey
    rest: bytes  # for Protobuf, this begins with the path to the message


def header_name(is_key: bool) -> bytes:
    return KEY_HEADER if is_key else VALUE_HEADER


def read_mark(data: bytes, headers: Headers = (), *, is_key: bool = False) -> SchemaMark | None:
    """Return what the last such header says, or else the prefix. None if there is neither."""
    name = header_name(is_key)
    if found := [value for each, value in headers if each == name and value]:
        if (mark := _read(found[-1], guid_allowed=True)) is None:
            raise RecordFormatError(f"the header {name.decode()} holds no schema's id or GUID")
        return mark._replace(rest=mark.rest + data)
    return _read(data, guid_allowed=False)


def named_schema(mark: bytes) -> SchemaKey | None:
    """Return the schema that a prefix or a header's value names, if it names one."""
    found = _read(mark, guid_allowed=True)
    return found.schema if found else None


def _read(data: bytes, *, guid_allowed: bool) -> SchemaMark | None:
    if data[:1] == _BY_ID and len(data) >= _ID_END:
        schema_id = int.from_bytes(data[1:_ID_END], signed=True)
        return SchemaMark(schema_id, data[_ID_END:]) if schema_id > 0 else None
    if data[:1] == _BY_GUID and len(data) >= _GUID_END and guid_allowed:
        return SchemaMark(dashed_uuid(data[1:_GUID_END]), data[_GUID_END:])
    return None


def write_mark(schema: SchemaKey) -> bytes:
    """Return the prefix for an id, or the header's value for a GUID."""
    if isinstance(schema, int):
        return _BY_ID + schema.to_bytes(4)
    return _BY_GUID + bytes.fromhex(schema.replace("-", ""))


def read_message_path(data: bytes) -> tuple[tuple[int, ...], bytes]:
    """Split off a Protobuf message's index in its file, and its indexes in enclosing messages."""
    try:
        count, position = varint.read_signed(data, 0)
        indexes = []
        for _ in range(min(count, _LONGEST_PATH)):
            index, position = varint.read_signed(data, position)
            indexes.append(index)
    except (IndexError, WireError):
        raise RecordFormatError("the path to its Protobuf message is cut off") from None
    if len(indexes) != count or min(indexes, default=0) < 0:
        raise RecordFormatError("the path to its Protobuf message is not valid")
    return tuple(indexes or [0]), data[position:]


def write_message_path(indexes: Sequence[int]) -> bytes:
    numbers = [0] if list(indexes) == [0] else [len(indexes), *indexes]
    return b"".join(map(varint.signed, numbers))
