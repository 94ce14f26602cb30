"""Writes a Connect schema as a JSON Schema, with the keywords that Confluent's converter uses."""

import json
from typing import Any

from connect.converters.json_writing import JsonWriter, parts
from connect.converters.logical import DECIMAL
from connect.converters.registry import mapping
from connect.converters.registry.mapping import SchemaText
from klamm.connector import DataError, Schema

ONE_OF = "io.confluent.connect.json.OneOf"
ENUM = "io.confluent.connect.json.Enum"

JSON_TYPES = {
    **dict.fromkeys(("int8", "int16", "int32", "int64"), "integer"),
    **dict.fromkeys(("float32", "float64"), "number"),
    "boolean": "boolean",
    "string": "string",
    "bytes": "string",
}

_MAX_TYPES = 50_000  # a struct is written out at each use, so a small schema could grow hugely


def branch_name(index: int) -> str:
    return f"{ONE_OF}.field.{index}"


def describe(schema: Schema | None, options: mapping.ConverterOptions) -> SchemaText:
    if schema is None:
        return SchemaText("{}", None)
    writer = _JsonSchemaWriter(options)
    root = writer.type_of(schema)
    if writer.definitions:
        root["definitions"] = writer.definitions
    return SchemaText(json.dumps(root), schema.name if schema.type == "struct" else None)


class _JsonSchemaWriter:
    def __init__(self, options: mapping.ConverterOptions) -> None:
        self.definitions: dict[str, Any] = {}  # of the structs that contain themselves
        self._is_open: bool = options["object.additional.properties"]
        self._numeric_decimals = options["decimal.format"] == "NUMERIC"
        self._enclosing: dict[int, str | None] = {}  # each one's definition, by its fields' id
        self._count = 0

    def type_of(self, schema: Schema) -> dict[str, Any]:
        self._count += 1
        if self._count > _MAX_TYPES:
            raise DataError(f"its schema has more than {_MAX_TYPES:,} parts")
        null = [{"type": "null"}] * schema.optional
        labels = list(map(branch_name, range(len(schema.fields))))
        if schema.name == ONE_OF and len(labels) > 1 and list(schema.fields) == labels:
            return {"oneOf": null + list(map(self._plain, schema.fields.values()))}
        return {"oneOf": [*null, self._plain(schema)]} if null else self._plain(schema)

    def _plain(self, schema: Schema) -> dict[str, Any]:
        if schema.type == "struct":
            return self._struct(schema)
        node: dict[str, Any]
        if schema.type == "array":
            node = {"type": "array", "items": self.type_of(parts(schema)[0])}
        elif schema.type == "map":
            node = self._map(*parts(schema)) | {"connect.type": "map"}
        else:
            is_number = schema.name == DECIMAL and self._numeric_decimals
            node = {"type": "number" if is_number else JSON_TYPES[schema.type]}
            if schema.type not in ("boolean", "string"):
                node["connect.type"] = schema.type
            if schema.type == "string" and ENUM in schema.parameters:
                node["enum"] = [v for k, v in schema.parameters.items() if k.startswith(f"{ENUM}.")]
        return node | self._details(schema)

    def _map(self, keys: Schema, values: Schema) -> dict[str, Any]:
        if keys.type == "string" and not keys.optional:
            return {"type": "object", "additionalProperties": self.type_of(values)}
        return {"type": "array", "items": self._object({"key": keys, "value": values})}

    def _object(self, fields: dict[str, Schema]) -> dict[str, Any]:
        properties = {
            name: self.type_of(each) | {"connect.index": index}
            for index, (name, each) in enumerate(fields.items())
        }
        closed = {} if self._is_open else {"additionalProperties": False}
        return {"type": "object", "properties": properties, **closed}

    def _struct(self, schema: Schema) -> dict[str, Any]:
        key = id(schema.fields)
        if key in self._enclosing:
            name = self._enclosing[key] or f"struct{len(self.definitions) + 1}"
            self._enclosing[key], self.definitions[name] = name, None
            return {"$ref": f"#/definitions/{name}"}
        self._enclosing[key] = None
        node = self._object(dict(schema.fields)) | self._details(schema)
        if not (defined := self._enclosing.pop(key)):
            return node
        self.definitions[defined] = node
        return {"$ref": f"#/definitions/{defined}"}

    def _details(self, schema: Schema) -> dict[str, Any]:
        details = {
            "title": schema.name,
            "description": schema.doc,
            "connect.version": schema.version,
            "connect.parameters": dict(schema.parameters) or None,
        }
        if schema.default is not None:  # a decimal stays in base64 here, since a float would round
            writer = JsonWriter(numeric_decimals=False, null_is_default=False)
            details["default"] = json.loads(writer.for_schema(schema)(schema.default))
        return {name: value for name, value in details.items() if value is not None}
