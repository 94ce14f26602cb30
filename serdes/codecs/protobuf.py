"""Protobuf records, through the protobuf library. Their JSON is Protobuf's own mapping.

It has the fields' names as in the schema, and also the fields that hold their default.
"""

from collections.abc import Mapping
from functools import cached_property

from google.protobuf import json_format, message_factory
from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto
from google.protobuf.message import DecodeError, EncodeError, Message

from common.schema_vocabulary import SchemaVocabulary
from serdes.codecs import json_values
from serdes.formats import ProtobufSchema
from serdes.formats.schema import shorten
from serdes.prefix import RecordFormatError, read_message_path, write_message_path

# The JSON of the first may be that of any other message, and that of the second is in camel case.
_OPEN_MESSAGES = ("google.protobuf.Any", "google.protobuf.FieldMask")


class ProtobufCodec:
    def __init__(self, schema: ProtobufSchema, dependencies: Mapping[str, str]) -> None:
        self.file = schema.file_descriptor()
        self.by_path: dict[tuple[int, ...], Descriptor] = {}
        # Only the file's own description keeps its messages in the order that paths count in.
        listed = FileDescriptorProto.FromString(self.file.serialized_pb).message_type
        pending: list[tuple[tuple[int, ...], DescriptorProto, Mapping[str, Descriptor]]]
        pending = [((n,), each, self.file.message_types_by_name) for n, each in enumerate(listed)]
        while pending:
            path, proto, siblings = pending.pop()
            found = self.by_path[path] = siblings[proto.name]
            nested = enumerate(proto.nested_type)
            pending += [((*path, n), each, found.nested_types_by_name) for n, each in nested]
        self._paths = {each.full_name: path for path, each in self.by_path.items()}

    @cached_property
    def vocabulary(self) -> SchemaVocabulary:
        names, has_bytes, waiting = set[str](), False, list(self.by_path.values())
        seen = set(waiting)
        while waiting:
            message = waiting.pop()
            if message.full_name in _OPEN_MESSAGES or message.extension_ranges:
                return SchemaVocabulary(is_open=True)
            for field in message.fields:
                names.update(
                    [field.name], field.enum_type.values_by_name if field.enum_type else ()
                )
                has_bytes |= field.type == field.TYPE_BYTES
                if field.message_type and field.message_type not in seen:
                    seen.add(field.message_type)
                    waiting.append(field.message_type)
        return SchemaVocabulary(frozenset(map(str.lower, names)), has_bytes)

    def descriptor(self, name: str | None = None) -> Descriptor:
        """Return the message that has this name, with or without its package, or the first."""
        qualified = self._paths.get(name or "") or self._paths.get(f"{self.file.package}.{name}")
        if found := self.by_path.get((qualified or ()) if name else (0,)):
            return found
        raise RecordFormatError(f"its schema has no message {name or 'at all'}")

    def read(self, data: bytes) -> Message:
        path, payload = read_message_path(data)
        if path not in self.by_path:
            raise RecordFormatError(f"its schema has no message at the path {list(path)}")
        try:
            return message_factory.GetMessageClass(self.by_path[path]).FromString(payload)
        except DecodeError as error:
            raise RecordFormatError(f"it does not fit its schema: {error}") from None

    def write(self, message: Message) -> bytes:
        path = self._paths[message.DESCRIPTOR.full_name]
        try:
            return write_message_path(path) + message.SerializeToString()
        except EncodeError as error:
            raise RecordFormatError(shorten(error)) from None

    def to_json(self, data: bytes) -> str:
        message = self.read(data)
        try:
            document = json_format.MessageToDict(
                message,
                always_print_fields_with_no_presence=True,
                preserving_proto_field_name=True,
                descriptor_pool=self.file.pool,
            )
        except (json_format.Error, DecodeError, ValueError, TypeError, RecursionError) as error:
            raise RecordFormatError(f"it has no form in JSON: {shorten(error)}") from None
        return json_values.dump(document)

    def from_json(self, text: str, message: str | None = None) -> bytes:
        empty = message_factory.GetMessageClass(self.descriptor(message))()
        document = json_values.load(text)
        if not isinstance(document, dict):
            raise RecordFormatError("a Protobuf message must be a JSON object")
        try:
            filled = json_format.ParseDict(document, empty, descriptor_pool=self.file.pool)
        except (json_format.Error, ValueError, TypeError, OverflowError) as error:
            raise RecordFormatError(shorten(" ".join(str(error).split())).rstrip(".")) from None
        return self.write(filled)


make_codec = ProtobufCodec
