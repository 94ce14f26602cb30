"""Maps the messages of a registered .proto file to Connect schemas, and converts their values.

A value is read from a message of the protobuf library, and written as the dict from which that
library makes one. The Connect schema of a recursive message contains itself.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, cast

from google.protobuf import message_factory
from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto

from connect.converters.json_writing import expect
from connect.converters.registry import mapping
from connect.converters.registry import protobuf_schemas as names
from connect.converters.registry.mapping import Convert, TypeMapping
from connect.converters.registry.options import writes_own_schemas
from connect.converters.registry.protobuf_times import logical_message
from klamm.connector import DataError, Schema, Struct
from serdes.client.cache import UsableSchema
from serdes.codecs.protobuf import ProtobufCodec
from serdes.prefix import RecordFormatError

_TYPES = {keyword: name for name, keyword in names.KEYWORDS.items()} | names.OTHER_INTEGERS
_UNSIGNED_BITS = {"uint32": 32, "fixed32": 32, "uint64": 64, "fixed64": 64}
_WRAPPERS = {f"google.protobuf.{name}" for name in names.WRAPPERS.values()}
_JSON_MESSAGES = ("google.protobuf.Struct", "google.protobuf.ListValue")


class ProtobufValues:
    def __init__(self, usable: UsableSchema, options: mapping.ConverterOptions) -> None:
        self._codec = cast(ProtobufCodec, usable.codec)
        self._options = options
        self._structs: dict[str, TypeMapping] = {}  # by the message's full name
        self._roots: dict[str, TypeMapping] = {}
        self._declarations = cache(_declarations)

    def read(self, data: bytes) -> tuple[Any, Schema | None]:
        message = self._codec.read(data)
        root = self._root(message.DESCRIPTOR)
        return root.read(message), root.schema

    def writer(self, name: str | None) -> tuple[Callable[[Any], bytes], Schema | None]:
        """Write the message of this name, or the file's first if it has none such."""
        try:
            descriptor = self._codec.descriptor(name)
        except RecordFormatError:
            descriptor = self._codec.descriptor()
        root, make = self._root(descriptor), message_factory.GetMessageClass(descriptor)
        return (lambda value: self._codec.write(make(**root.write(value)))), root.schema

    def _root(self, message: Any) -> TypeMapping:
        if not (root := self._roots.get(message.full_name)):
            unwraps = self._options["wrapper.for.raw.primitives"]
            try:
                root = self._roots[message.full_name] = self._message(message, {}, unwraps)
            except Exception:
                self._structs = {}  # some of them are unfinished
                raise
        return root

    def _message(self, message: Any, given: Mapping[str, str], unwraps: bool) -> TypeMapping:
        """`given` are the parameters in the options of the field that has this type."""
        if logical := logical_message(message.full_name, given):
            return logical
        is_marked = names.WRAPPED in _meta(message, "message")[1]
        if not is_marked and not (unwraps and message.full_name in _WRAPPERS):
            return self._struct(message)
        schema, read, write = self._field(message.fields[0], given)
        untagged = {k: v for k, v in schema.parameters.items() if k != names.TAG}
        name = message.fields[0].name
        return TypeMapping(replace(schema, parameters=untagged), read, lambda v: {name: write(v)})

    def _struct(self, message: Any) -> TypeMapping:
        if known := self._structs.get(message.full_name):
            return known
        fields: dict[str, Schema] = {}
        readers: dict[str, Convert] = {}
        writers: dict[str, Convert] = {}
        oneofs: set[str] = set()
        is_full = self._options["enhanced.protobuf.schema.support"]
        name = message.full_name if is_full else message.name
        is_unnamed = message.name.rstrip("0123456789") == names.UNNAMED
        schema = Schema("struct", name=None if is_unnamed else name, fields=fields)
        # With a schema from elsewhere, a field that is left out has Protobuf's default.
        scrubs, needs_all = self._options["scrub.invalid.names"], writes_own_schemas(self._options)

        def read(value: Any) -> Struct:
            struct = mapping.struct_of(schema, {})
            try:
                for label, convert in readers.items():
                    struct[label] = convert(value)
            except DataError as error:
                raise mapping.in_field(label, error) from None
            return struct

        def write(value: Any) -> dict[str, Any]:
            members: dict[str, Any] = {}
            given = mapping.fields_of(value, fields, scrubs)
            for label in fields if needs_all else given:
                item = given.get(label)
                try:
                    if label in oneofs:
                        members |= writers[label](item)
                    else:
                        members[label] = writers[label](item)
                except DataError as error:
                    raise mapping.in_field(label, error) from None
            return members

        result = self._structs[message.full_name] = TypeMapping(schema, read, write)
        labels = self._oneof_labels(message)
        for field in message.fields:
            oneof = field.containing_oneof
            if not oneof or oneof.name not in labels:
                fields[field.name], readers[field.name], writers[field.name] = self._field(field)
            elif (label := labels[oneof.name]) not in oneofs:
                oneofs.add(label)
                fields[label], readers[label], writers[label] = self._oneof(oneof)
        return result

    def _oneof_labels(self, message: Any) -> dict[str, str]:
        """Name the field of each oneof, but for those that protoc makes of an `optional` field."""
        proto = DescriptorProto()
        message.CopyToProto(proto)
        made = {field.oneof_index for field in proto.field if field.proto3_optional}
        real = [each.name for index, each in enumerate(proto.oneof_decl) if index not in made]
        return {
            name: mapping.unused(
                names.oneof_field(name, index, self._options), message.fields_by_name
            )
            for index, name in enumerate(real)
        }

    def _oneof(self, oneof: Any) -> TypeMapping:
        """Its `read` takes the enclosing message, and its `write` gives a field of that."""
        branches = {field.name: self._field(field) for field in oneof.fields}
        fields = {name: each.schema for name, each in branches.items()}
        schema = Schema("struct", name=f"{names.UNION}.{oneof.name}", optional=True, fields=fields)

        def read(message: Any) -> Struct | None:
            name = message.WhichOneof(oneof.name)
            return Struct(schema, {name: branches[name].read(message)}) if name else None

        def write(value: Any) -> dict[str, Any]:
            given = {} if value is None else mapping.fields_of(value, fields, scrubs=False)
            chosen = mapping.chosen_branch(given)
            return {chosen[0]: branches[chosen[0]].write(chosen[1])} if chosen else {}

        return TypeMapping(schema, read, write)

    def _field(self, field: Any, inherited: Mapping[str, str] | None = None) -> TypeMapping:
        """Its `read` takes the enclosing message. A wrapper's field inherits the outer options."""
        doc, given = _meta(field, "field")
        given, name = {**(inherited or {}), **given}, field.name
        label = self._declarations(field.containing_type)[field.number].label
        if label == FieldDescriptorProto.LABEL_REPEATED:
            schema, convert, write = self._repeated(field, given)
        else:
            schema, convert, write = self._single(field, given)
        is_optional = field.has_presence and label != FieldDescriptorProto.LABEL_REQUIRED
        takes_null = is_optional or not self._options["optional.for.nullables"]
        default = convert(field.default_value) if field.has_default_value else None
        parameters = {**schema.parameters, names.TAG: str(field.number)}
        schema = replace(
            schema, optional=is_optional, default=default, doc=doc or None, parameters=parameters
        )

        def read(message: Any) -> Any:
            if is_optional and not message.HasField(name):
                return default
            return convert(getattr(message, name))

        return TypeMapping(schema, read, lambda v: None if v is None and takes_null else write(v))

    def _repeated(self, field: Any, given: Mapping[str, str]) -> TypeMapping:
        entry = field.message_type
        is_pair = entry and [each.name for each in entry.fields] == ["key", "value"]
        if is_pair and entry.GetOptions().map_entry:
            keys, values = (self._single(each, {}) for each in entry.fields)
            return TypeMapping(
                Schema("map", keys=keys.schema, values=values.schema),
                lambda found: {k: values.read(v) for k, v in found.items()},
                lambda value: {
                    keys.write(k): values.write(v) for k, v in expect(value, dict, "map").items()
                },
            )
        if is_pair and entry.name.endswith("Entry") and entry.containing_type:
            keys, values = map(self._field, entry.fields)
            return TypeMapping(
                Schema("map", keys=keys.schema, values=values.schema),
                lambda found: mapping.as_map((keys.read(e), values.read(e)) for e in found),
                lambda value: [
                    {"key": keys.write(k), "value": values.write(v)}
                    for k, v in expect(value, dict, "map").items()
                ],
            )
        items, read, write = self._single(field, given)
        return TypeMapping(
            Schema("array", items=items),
            lambda found: list(map(read, found)),
            lambda value: list(map(write, mapping.items_of(value))),
        )

    def _single(self, field: Any, given: Mapping[str, str]) -> TypeMapping:
        """Map one value of a field's type."""
        if field.message_type:
            result = self._message(
                field.message_type, given, self._options["wrapper.for.nullables"]
            )
            if field.message_type.full_name in _JSON_MESSAGES:
                result = _as_message(result, field.message_type)
            if result.schema.type != "struct" or not given:
                return result
            return result._replace(schema=_described(result.schema, given))
        if field.enum_type:
            return self._enum(field.enum_type)
        keyword = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
        own_type = _TYPES[keyword]
        if own_type == "int32" and given.get("connect.type") in ("int8", "int16"):
            own_type = given["connect.type"]
        exact = {names.TYPE: keyword} if keyword in names.OTHER_INTEGERS else {}
        result = mapping.scalar(_described(Schema(own_type, parameters=exact), given))
        if not (bits := _UNSIGNED_BITS.get(keyword)):
            return result

        def unsigned(value: Any) -> Any:
            if not 0 <= expect(value, int, keyword) < 1 << bits:
                raise DataError(f"the number does not fit in a {keyword}")
            return value

        return result._replace(write=unsigned)

    def _enum(self, enum: Any) -> TypeMapping:
        numbers = {each.name: each.number for each in enum.values}
        symbols = {number: name for name, number in reversed(numbers.items())}
        parameters = {f"{names.ENUM}.{name}": str(number) for name, number in numbers.items()}
        schema = Schema("string", name=enum.name, parameters={names.ENUM: enum.name, **parameters})
        if self._options["int.for.enums"]:
            return mapping.scalar(replace(schema, type="int32"))

        def read(number: int) -> str:
            if number not in symbols:
                raise DataError(f"{enum.name} has no name for {number}; int.for.enums reads it")
            return str(symbols[number])

        def write(value: Any) -> Any:
            if expect(value, str, "string") not in numbers:
                raise DataError(f"it is not one of the names in {enum.name}")
            return numbers[value]

        return TypeMapping(schema, read, write)


def _as_message(inner: TypeMapping, message: Any) -> TypeMapping:
    """Write a finished message, since the library would take a dict for the JSON that it holds."""
    make = message_factory.GetMessageClass(message)
    return inner._replace(write=lambda value: make(**inner.write(value)))


def _declarations(message: Any) -> dict[int, FieldDescriptorProto]:
    """Versions of the library tell a field's label in different ways, but all of them have this."""
    proto = DescriptorProto()
    message.CopyToProto(proto)
    return {each.number: each for each in proto.field}


def _meta(descriptor: Any, kind: str) -> tuple[str, dict[str, str]]:
    """Return the doc and the parameters in Confluent's option of a field or a message."""
    if descriptor.has_options:
        with suppress(KeyError):  # the file does not import that option
            option = descriptor.file.pool.FindExtensionByName(f"confluent.{kind}_meta")
            make = message_factory.GetMessageClass(option.containing_type)
            options: Any = make.FromString(descriptor.GetOptions().SerializeToString())
            meta = options.Extensions[option]
            return meta.doc, dict(sorted(meta.params.items()))
    return "", {}


def _described(schema: Schema, given: Mapping[str, str]) -> Schema:
    own = ("connect.name", "connect.version", "connect.type")
    version = given.get("connect.version", "")
    return replace(
        schema,
        name=given.get("connect.name", schema.name),
        version=int(version) if version.isdecimal() else None,
        parameters={**schema.parameters, **{k: v for k, v in given.items() if k not in own}},
    )


make_binding = ProtobufValues
