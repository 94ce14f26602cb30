"""Reads and writes Avro's binary encoding with fastavro, and loses nothing on the way.

fastavro would convert logical types, fail on a date beyond Python's years, and forget which branch
of a union a value took. So it is given another schema that has the same encoding, and the values
here are bare ones:

    a record          a dict by field name          an enum      its symbol's index
    a logical type    its underlying type's value   a union      see `branch` and `in_branch`
"""

import io
from typing import Any

import fastavro
from fastavro.schema import SchemaParseException

from serdes.formats import AvroSchema, InvalidSchemaError
from serdes.formats.avro.model import AvroType, resolve
from serdes.prefix import RecordFormatError

# An array of nulls takes no bytes for its items, so ten bytes could ask for endless work.
MAX_EMPTY_VALUES = 100_000

_BRANCH_FIELD = "value"
_MALFORMED = (EOFError, ValueError, LookupError, OverflowError, MemoryError, StopIteration)


class _EmptyValues:
    """Counts the values of one record that take no bytes. fastavro calls `count` for each."""

    left = 0

    @staticmethod
    def count(value: None, schema: Any, reader_schema: object) -> None:
        schema["counter"].left -= 1
        if schema["counter"].left < 0:
            raise RecordFormatError(f"it has over {MAX_EMPTY_VALUES:,} values that take no bytes")


fastavro.read.LOGICAL_READERS["null-klamm-counted"] = _EmptyValues.count


class AvroBinary:
    """Only one thread may use it at a time."""

    def __init__(self, schema: AvroSchema) -> None:
        self._root_is_bytes = resolve(schema.root, schema.named).kind == "bytes"
        self._plain = _PlainSchema(schema)
        try:
            self._parsed = fastavro.parse_schema(self._plain.of(schema.root))
        except RecursionError:
            raise InvalidSchemaError("The schema is nested too deeply to encode data") from None
        except SchemaParseException as error:
            raise InvalidSchemaError(f"fastavro cannot use the schema: {error}") from None

    def read(self, data: bytes) -> Any:
        if self._root_is_bytes:  # Confluent's serializers leave out its length
            return data
        stream = io.BytesIO(data)
        self._plain.empty_values.left = MAX_EMPTY_VALUES + len(data)
        try:
            value = fastavro.schemaless_reader(
                stream, self._parsed, return_record_name=True, return_record_name_override=True
            )
        except RecordFormatError:
            raise
        except _MALFORMED:
            raise RecordFormatError("it does not fit its Avro schema") from None
        if rest := len(data) - stream.tell():
            raise RecordFormatError(f"it is {rest} bytes longer than its Avro schema allows")
        return value

    def write(self, value: Any) -> bytes:
        """The caller must have checked the value against the schema."""
        if self._root_is_bytes:
            return bytes(value)
        stream = io.BytesIO()
        try:
            fastavro.schemaless_writer(stream, self._parsed, value)
        except UnicodeEncodeError:
            raise RecordFormatError("a string holds half of a surrogate pair") from None
        return stream.getvalue()

    def branch(self, union: AvroType, value: Any) -> tuple[int, Any]:
        """Return the index of the branch that a union's value took, and the value within it."""
        kinds = [each.kind for each in union.children]
        if value is None:
            return kinds.index("null"), None
        if union in self._plain.branch_names:
            return int(value[0].rpartition("_")[2]), value[1][_BRANCH_FIELD]
        return int(kinds[0] == "null"), value

    def in_branch(self, union: AvroType, index: int, value: Any) -> Any:
        """Return the value of a union that takes this branch."""
        if value is not None and (names := self._plain.branch_names.get(union)):
            return names[index], {_BRANCH_FIELD: value}
        return value


class _PlainSchema:
    """Makes the schema for fastavro, in which each named type has a name of our own."""

    def __init__(self, schema: AvroSchema) -> None:
        self.empty_values = _EmptyValues()
        self.branch_names: dict[AvroType, list[str]] = {}  # of the unions with several values
        self._schema = schema
        self._names: dict[AvroType, str] = {}

    def of(self, avro_type: AvroType) -> Any:
        avro_type = resolve(avro_type, self._schema.named)
        if avro_type in self._names:
            return self._names[avro_type]
        match avro_type.kind:
            case "enum":
                return "int"
            case "null":
                return self._empty_value()
            case "array":
                return {"type": "array", "items": self.of(avro_type.children[0])}
            case "map":
                return {"type": "map", "values": self.of(avro_type.children[0])}
            case "union":
                return self._union(avro_type)
            case "fixed":
                return {"type": "fixed", "name": self._name(avro_type), "size": avro_type.size}
            case "record":
                name = self._name(avro_type)
                fields = [{"name": f.name, "type": self.of(f.type)} for f in avro_type.fields]
                fields = fields or [{"name": "empty", "type": self._empty_value(), "default": None}]
                return {"type": "record", "name": name, "fields": fields}
        return avro_type.kind

    def _name(self, avro_type: AvroType) -> str:
        return self._names.setdefault(avro_type, f"type{len(self._names)}")

    def _empty_value(self) -> Any:
        return {"type": "null", "logicalType": "klamm-counted", "counter": self.empty_values}

    def _union(self, union: AvroType) -> list[Any]:
        """With several values, each goes into a record of one field, whose name fastavro tells."""
        if sum(each.kind != "null" for each in union.children) < 2:
            return ["null" if each.kind == "null" else self.of(each) for each in union.children]
        prefix = f"union{len(self.branch_names)}"
        names = [f"{prefix}_{index}" for index in range(len(union.children))]
        self.branch_names[union] = names
        return [
            "null"
            if each.kind == "null"
            else {
                "type": "record",
                "name": name,
                "fields": [{"name": _BRANCH_FIELD, "type": self.of(each)}],
            }
            for name, each in zip(names, union.children, strict=True)
        ]
