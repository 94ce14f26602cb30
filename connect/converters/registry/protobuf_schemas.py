"""Writes a Connect schema as a .proto file, laid out as Confluent's converter does it.

A struct is a message, which is nested in the one that first uses it. A map is a repeated message of
a key and a value. Protobuf cannot repeat a list or a null, or tell a null list from an empty one.
Such a value goes into a message of one field, which is marked so that reading takes it out again.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count

from connect.converters.json_writing import parts
from connect.converters.logical import DECIMAL
from connect.converters.registry import mapping
from connect.converters.registry.mapping import PRECISION, SchemaText
from klamm.connector import DataError, Schema

NAMESPACE = "io.confluent.connect.protobuf"
UNION, ENUM, TAG, TYPE = (f"{NAMESPACE}.{name}" for name in ("Union", "Enum", "Tag", "Type"))
WRAPPED = "connect.wrapped"
UNNAMED = "ConnectDefault"

KEYWORDS = {
    "int8": "int32",
    "int16": "int32",
    "int32": "int32",
    "int64": "int64",
    "float32": "float",
    "float64": "double",
    "boolean": "bool",
    "string": "string",
    "bytes": "bytes",
}
# The integers that Connect has no type for, each with the type that holds them.
OTHER_INTEGERS = {
    **dict.fromkeys(("sint32", "sfixed32"), "int32"),
    **dict.fromkeys(("uint32", "fixed32", "sint64", "sfixed64", "uint64", "fixed64"), "int64"),
}
WRAPPERS = {
    "double": "DoubleValue",
    "float": "FloatValue",
    "int64": "Int64Value",
    "uint64": "UInt64Value",
    "int32": "Int32Value",
    "uint32": "UInt32Value",
    "bool": "BoolValue",
    "string": "StringValue",
    "bytes": "BytesValue",
}
_LOGICAL = {
    DECIMAL: ("confluent.type.Decimal", "confluent/type/decimal.proto"),
    Schema.DATE.name: ("google.type.Date", "google/type/date.proto"),
    Schema.TIME.name: ("google.type.TimeOfDay", "google/type/timeofday.proto"),
    Schema.TIMESTAMP.name: ("google.protobuf.Timestamp", "google/protobuf/timestamp.proto"),
}
_RESERVED_TAGS = range(19_000, 20_000)


def oneof_field(name: str, index: int, options: mapping.ConverterOptions) -> str:
    """The name of the field that stands for a oneof in a struct."""
    return f"{name}_{index}" if options["generate.index.for.unions"] else name


def describe(schema: Schema | None, options: mapping.ConverterOptions) -> SchemaText:
    if schema is None:
        raise DataError(
            "Protobuf needs a schema; give the value one, or register one and set the converter's "
            "auto.register.schemas=false and use.latest.version=true"
        )
    keyword = KEYWORDS.get(schema.type)
    is_plain = keyword and not schema.name and schema.type not in ("int8", "int16")
    if keyword and is_plain and not schema.parameters and options["wrapper.for.raw.primitives"]:
        lines = [f"message {name} {{ {kind} value = 1; }}" for kind, name in WRAPPERS.items()]
        text = "\n".join(['syntax = "proto3";', "package google.protobuf;", *lines])
        return SchemaText(text, f"google.protobuf.{WRAPPERS[keyword]}")
    name = schema.name if schema.type == "struct" else None
    package = ".".join(map(mapping.scrub, (name or "").split(".")[:-1]))
    writer, scope = _ProtoWriter(options), _ProtoScope(f".{package}" if package else "")
    declare = writer.struct if schema.type == "struct" else writer.wrapper
    full_name = declare(replace(schema, optional=False), scope)
    lines = ['syntax = "proto3";', *[f"package {package};"] * bool(package)]
    lines += [f'import "{path}";' for path in sorted(writer.imports)]
    return SchemaText("\n".join(lines + scope.lines), full_name[1:])


@dataclass
class _ProtoScope:
    """A message or a package, with what is declared in it so far."""

    full_name: str
    taken: set[str] = field(default_factory=set)
    lines: list[str] = field(default_factory=list)

    def declare(self, wanted: str) -> str:
        self.taken.add(name := mapping.unused(mapping.scrub(wanted), self.taken))
        return name


class _ProtoWriter:
    def __init__(self, options: mapping.ConverterOptions) -> None:
        self.imports: set[str] = set()
        self._options = options
        self._keeps_nulls = options["optional.for.nullables"]
        self._unnamed = (f"{UNNAMED}{number}" for number in count(1))
        self._structs: dict[str | None, list[tuple[Schema, str]]] = {}  # with their full names
        self._enums: dict[tuple[tuple[str, str], ...], str] = {}

    def struct(self, schema: Schema, scope: _ProtoScope) -> str:
        """Return the full name of a struct's message, after declaring it if need be."""
        namesakes = self._structs.setdefault(schema.name, [])
        for other, full_name in namesakes:
            if other.fields is schema.fields or mapping.is_same_type(other, schema):
                return full_name
        wanted = (schema.name or next(self._unnamed)).rpartition(".")[2]
        if wanted.endswith("Entry") and list(schema.fields) == ["key", "value"]:
            wanted += "Struct"  # or a list of them would be read as a map
        name = scope.declare(wanted)
        namesakes.append((schema, f"{scope.full_name}.{name}"))
        names = mapping.field_names(schema, self._options["scrub.invalid.names"])
        return self._message(name, dict(zip(names, schema.fields.values(), strict=True)), scope)

    def wrapper(self, schema: Schema, scope: _ProtoScope) -> str:
        mark = f"option (confluent.message_meta) = {self._meta(None, {WRAPPED: 'true'})};"
        return self._message(scope.declare(next(self._unnamed)), {"value": schema}, scope, mark)

    def _message(
        self, name: str, fields: Mapping[str, Schema], outer: _ProtoScope, mark: str = ""
    ) -> str:
        scope = _ProtoScope(f"{outer.full_name}.{name}", set(fields))
        oneofs: dict[str, str] = {}
        for label, each in fields.items():
            oneof = (each.name or "").removeprefix(f"{UNION}.")
            is_union = each.fields and oneof != (each.name or "")
            if is_union and label == oneof_field(oneof, len(oneofs), self._options):
                oneofs[label] = oneof
        members = [
            m for n, f in fields.items() for m in (f.fields.values() if n in oneofs else [f])
        ]
        tags, lines = _tags(members), [mark]
        for label, each in fields.items():
            if label in oneofs:
                inner = [
                    f"{self._single(member, scope)} {self._ending(own, member, next(tags))}"
                    for own, member in each.fields.items()
                ]
                lines += [f"oneof {oneofs[label]} {{", *inner, "}"]
            else:
                kind, described = self._labelled(each, scope)
                lines.append(f"{kind} {self._ending(label, described, next(tags))}")
        outer.lines += [f"message {name} {{", *lines, *scope.lines, "}"]
        return scope.full_name

    def _labelled(self, schema: Schema, scope: _ProtoScope) -> tuple[str, Schema]:
        """Return a field's label and type, and the schema that its options are to describe."""
        is_nullable = schema.optional and self._keeps_nulls
        if schema.type == "map" and not is_nullable:
            name = scope.declare(f"{next(self._unnamed)}Entry")
            entry = dict(zip(("key", "value"), parts(schema), strict=True))
            return f"repeated {self._message(name, entry, scope)}", Schema("map")
        if schema.type == "array" and not is_nullable:
            [item] = parts(schema)
            if item.optional and self._keeps_nulls:
                return f"repeated {self.wrapper(item, scope)}", Schema("array")
            return f"repeated {self._single(item, scope)}", item
        kind = self._single(schema, scope)
        if schema.optional and kind in WRAPPERS and self._options["wrapper.for.nullables"]:
            self.imports.add("google/protobuf/wrappers.proto")
            return f".google.protobuf.{WRAPPERS[kind]}", schema
        is_message = schema.type not in KEYWORDS or schema.name in _LOGICAL
        return f"optional {kind}" if is_nullable and not is_message else kind, schema

    def _single(self, schema: Schema, scope: _ProtoScope) -> str:
        """Return the type that holds one value of the schema."""
        if schema.type == "struct":
            return self.struct(schema, scope)
        if schema.type in ("array", "map"):
            return self.wrapper(replace(schema, optional=False), scope)
        if schema.name in _LOGICAL:
            name, path = _LOGICAL[schema.name]
            self.imports.add(path)
            return f".{name}"
        symbols = tuple((k, v) for k, v in schema.parameters.items() if k.startswith(f"{ENUM}."))
        if symbols and symbols[0][1] == "0" and ENUM in schema.parameters:
            if symbols not in self._enums:
                name = scope.declare(schema.parameters[ENUM].rpartition(".")[2])
                values = [f"{key.removeprefix(f'{ENUM}.')} = {int(tag)};" for key, tag in symbols]
                scope.lines += [f"enum {name} {{", *values, "}"]
                self._enums[symbols] = f"{scope.full_name}.{name}"
            return self._enums[symbols]
        exact = schema.parameters.get(TYPE, "")
        return exact if OTHER_INTEGERS.get(exact) == schema.type else KEYWORDS[schema.type]

    def _ending(self, name: str, schema: Schema, tag: int) -> str:
        """Return a field's name, number and options. These hold what its type cannot say."""
        if schema.type in ("array", "map"):
            return f"{name} = {tag};"
        given = {k: v for k, v in schema.parameters.items() if not k.startswith(NAMESPACE)}
        if schema.name == DECIMAL and PRECISION in given:
            given["precision"] = given.pop(PRECISION)
        if schema.type in ("int8", "int16"):
            given["connect.type"] = schema.type
        is_implied = schema.type == "struct" and "." not in (schema.name or "")
        if schema.name and schema.name not in _LOGICAL and not is_implied:
            given["connect.name"] = schema.name
            given |= {"connect.version": str(schema.version)} if schema.version else {}
        if not given and not schema.doc:
            return f"{name} = {tag};"
        return f"{name} = {tag} [(confluent.field_meta) = {self._meta(schema.doc, given)}];"

    def _meta(self, doc: str | None, parameters: Mapping[str, str]) -> str:
        self.imports.add("confluent/meta.proto")
        pairs = [f"params {{ key: {_text(k)} value: {_text(v)} }}" for k, v in parameters.items()]
        return f"{{ {' '.join([f'doc: {_text(doc)}'] * bool(doc) + pairs)} }}"


def _text(value: object) -> str:
    return json.dumps(str(value), ensure_ascii=False)


def _tags(fields: list[Schema]) -> Iterator[int]:
    """Give each field the number that it was read with, or else the lowest that is free."""
    wanted = [int(each.parameters.get(TAG, 0)) for each in fields]
    taken, given = set(wanted), set[int]()
    free = (tag for tag in count(1) if tag not in taken and tag not in _RESERVED_TAGS)
    for tag in wanted:
        yield tag if tag and tag not in given else next(free)
        given.add(tag)
