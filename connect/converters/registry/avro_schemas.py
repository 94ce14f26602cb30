"""Writes a Connect schema as an Avro schema, with the properties that Confluent's converter uses.

What Avro cannot say, such as an int8 or the name of a Debezium type, goes into `connect.*`.
"""

import json
import math
from typing import Any

from connect.converters.json_writing import expect, parts
from connect.converters.logical import DECIMAL
from connect.converters.registry import mapping
from connect.converters.registry.mapping import LOGICAL_TYPE, PRECISION, SchemaText
from klamm.connector import DataError, Schema

NAMESPACE = "io.confluent.connect.avro"
UNION, ENUM, MAP_ENTRY, ANYTHING, UNNAMED = (
    f"{NAMESPACE}.{name}" for name in ("Union", "Enum", "MapEntry", "Anything", "ConnectDefault")
)
FIXED_SIZE = "connect.fixed.size"
DEFAULT_PRECISION = 64

AVRO_KINDS = {
    "int8": "int",
    "int16": "int",
    "int32": "int",
    "int64": "long",
    "float32": "float",
    "float64": "double",
    **{name: name for name in ("boolean", "string", "bytes")},
}
LOGICAL_TYPES = {
    "date": Schema.DATE,
    "time-millis": Schema.TIME,
    "timestamp-millis": Schema.TIMESTAMP,
}


def _anything() -> SchemaText:
    """The record for values without a schema. It has an optional field for each kind of value."""
    pair = [{"name": name, "type": ANYTHING} for name in ("key", "value")]
    scalars = "boolean", "bytes", "double", "float", "int", "long", "string"
    kinds: dict[str, object] = {
        **{name: name for name in scalars},
        "array": {"type": "array", "items": ANYTHING},
        "map": {"type": "array", "items": {"type": "record", "name": MAP_ENTRY, "fields": pair}},
    }
    fields = [{"name": n, "type": ["null", kind], "default": None} for n, kind in kinds.items()]
    return SchemaText(json.dumps({"type": "record", "name": ANYTHING, "fields": fields}), ANYTHING)


def describe(schema: Schema | None, options: mapping.ConverterOptions) -> SchemaText:
    if schema is None:
        return _anything()
    writer = _AvroSchemaWriter(options)
    text = json.dumps(writer.type_of(schema))
    return SchemaText(text, next(iter(writer.defined)) if schema.type == "struct" else None)


def _has_text_keys(schema: Schema) -> bool:
    keys = parts(schema)[0]
    return keys.type == "string" and not keys.optional


def _is_fixed(schema: Schema) -> bool:
    return schema.type == "bytes" and FIXED_SIZE in schema.parameters and bool(schema.name)


def _is_union(schema: Schema) -> bool:
    """Only a struct whose fields are named after their types comes back from a union as it was."""

    def names(branch: Schema) -> tuple[str | None, ...]:
        if branch.type == "struct" or ENUM in branch.parameters or _is_fixed(branch):
            name = branch.parameters.get(ENUM) or branch.name or ""
            return name, name.rpartition(".")[2]
        if branch.type == "map" and not _has_text_keys(branch):
            return ("array",)
        return (AVRO_KINDS.get(branch.type, branch.type),)

    fits = (name in names(each) and each.name != UNION for name, each in schema.fields.items())
    return schema.name == UNION and len(schema.fields) > 1 and all(fits)


class _AvroSchemaWriter:
    def __init__(self, options: mapping.ConverterOptions) -> None:
        self.defined: dict[str, Schema] = {}  # the named types so far, by full name
        self._namespaces = [""]  # of the records that are being written, the innermost last
        self._keeps_details: bool = options["connect.meta.data"]
        self._writes_enums: bool = options["enhanced.avro.schema.support"]
        self._scrubs: bool = options["scrub.invalid.names"]

    def type_of(self, schema: Schema) -> Any:
        """A union's default belongs to its first branch, so null comes last if there is one."""
        if _is_union(schema):
            branches = [self._plain(each, as_enum=True) for each in schema.fields.values()]
            return ["null"] * schema.optional + branches
        plain = self._plain(schema, self._writes_enums)
        if not schema.optional:
            return plain
        return ["null", plain] if _default(schema) is None else [plain, "null"]

    def _plain(self, schema: Schema, as_enum: bool) -> Any:
        node: dict[str, Any]
        is_enum = as_enum and schema.type == "string" and ENUM in schema.parameters
        if schema.type == "struct" or is_enum or _is_fixed(schema):
            name, is_new = self._define(schema.parameters.get(ENUM) or schema.name, schema)
            if not is_new and "." not in name and self._namespaces[-1]:
                # Within a namespace, Avro cannot refer to a type that has none.
                name, is_new = self._define(f"{self._namespaces[-1]}.{name}", schema)
            if not is_new:
                return name
            namespace, _, own = name.rpartition(".")
            self._namespaces.append(namespace)
            node = {"name": own, "namespace": namespace, **self._named(schema)}
            self._namespaces.pop()
        elif schema.type == "array":
            node = {"type": "array", "items": self.type_of(parts(schema)[0])}
        elif schema.type == "map":
            node = self._map(schema)
        else:
            node = {"type": AVRO_KINDS[schema.type]}
        node |= _logical(schema) | (_details(schema) if self._keeps_details else {})
        return node if len(node) > 1 else node["type"]

    def _define(self, wanted: str | None, schema: Schema) -> tuple[str, bool]:
        """Return a named type's full name, and whether it has yet to be defined."""
        base = name = ".".join(map(mapping.scrub, (wanted or UNNAMED).split(".")))
        number = 1
        while name in self.defined or name in ("null", *AVRO_KINDS.values()):
            if name in self.defined and mapping.is_same_type(self.defined[name], schema):
                return name, False
            number += 1
            name = f"{base}{number}"
        self.defined[name] = schema
        return name, True

    def _named(self, schema: Schema) -> dict[str, Any]:
        if schema.type == "bytes":
            return {"type": "fixed", "size": int(schema.parameters[FIXED_SIZE])}
        if schema.type == "string":
            symbols = [v for k, v in schema.parameters.items() if k.startswith(f"{ENUM}.")]
            return {"type": "enum", "symbols": symbols}
        names = mapping.field_names(schema, self._scrubs)
        return {"type": "record", "fields": list(map(self._field, names, schema.fields.values()))}

    def _field(self, name: str, schema: Schema) -> dict[str, Any]:
        field = {"name": name, "type": self.type_of(schema)}
        if (default := _default(schema)) is not None or schema.optional:
            field["default"] = default
        return field

    def _map(self, schema: Schema) -> dict[str, Any]:
        keys, values = parts(schema)
        if _has_text_keys(schema):
            return {"type": "map", "values": self.type_of(values)}
        entry = Schema("map", keys=keys, values=values)
        name, is_new = self._define(MAP_ENTRY, entry)
        if not is_new:
            return {"type": "array", "items": name}
        self._namespaces.append(NAMESPACE)
        fields = [self._field("key", keys), self._field("value", values)]
        self._namespaces.pop()
        mark = {} if name == MAP_ENTRY else {"connect.internal.type": "MapEntry"}
        return {"type": "array", "items": {"type": "record", "name": name, "fields": fields} | mark}


def _logical(schema: Schema) -> dict[str, Any]:
    if schema.name == DECIMAL:
        scale = int(schema.parameters.get("scale", 0))
        precision = int(schema.parameters.get(PRECISION, DEFAULT_PRECISION))
        if not 0 <= scale <= precision:  # Avro has no such decimal, so only `connect.*` tells of it
            return {"connect.name": DECIMAL, "connect.parameters": dict(schema.parameters)}
        return {"scale": scale, "precision": precision, LOGICAL_TYPE: "decimal"}
    known = (name for name, each in LOGICAL_TYPES.items() if each.name == schema.name)
    name = next(known, schema.parameters.get(LOGICAL_TYPE))
    return {LOGICAL_TYPE: name} if name else {}


def _details(schema: Schema) -> dict[str, Any]:
    details = {
        "connect.doc": schema.doc,
        "connect.version": schema.version,
        "connect.parameters": dict(schema.parameters) or None,
        "connect.default": _default(schema),
        "connect.name": schema.name,
        "connect.type": schema.type if schema.type in ("int8", "int16") else None,
    }
    return {name: value for name, value in details.items() if value is not None}


class _NoSuchDefaultError(Exception):
    """Avro has no way to write this default."""


def _default(schema: Schema) -> Any:
    try:
        return None if schema.default is None else _as_json(schema, schema.default)
    except _NoSuchDefaultError:
        return None
    except DataError as error:
        raise DataError(f"a default does not fit its schema: {error}") from None


def _as_json(schema: Schema, value: Any) -> Any:
    def part(inner: Schema, item: Any) -> Any:
        item = inner.default if item is None and not inner.optional else item
        if inner.optional and (item is None) != (_default(inner) is None):
            raise _NoSuchDefaultError
        return None if item is None and inner.optional else _as_json(inner, item)

    if _is_union(schema):
        raise _NoSuchDefaultError
    if schema.type == "array":
        return [part(parts(schema)[0], item) for item in mapping.items_of(value)]
    if schema.type == "map":
        keys, values = parts(schema)
        pairs = [(part(keys, k), part(values, v)) for k, v in expect(value, dict, "map").items()]
        return dict(pairs) if _has_text_keys(schema) else [{"key": k, "value": v} for k, v in pairs]
    if schema.type == "struct":
        given = expect(value, dict, "struct")
        return {mapping.scrub(n): part(each, given.get(n)) for n, each in schema.fields.items()}
    plain = mapping.scalar(schema).write(value)
    if isinstance(plain, float) and not math.isfinite(plain):
        raise _NoSuchDefaultError
    return plain.decode("latin-1") if isinstance(plain, bytes) else plain
