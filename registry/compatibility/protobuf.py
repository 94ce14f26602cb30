"""Protobuf's rules. Messages are paired by name, and their fields by number."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice

from registry.compatibility.search import MAX_MESSAGES, message
from serdes.formats import ProtobufSchema
from serdes.formats.protobuf.model import ProtobufField
from serdes.formats.schema import shorten

Fields = Mapping[int, ProtobufField]

# The types within one group have the same encoding.
_GROUP_OF = {
    **dict.fromkeys(("int32", "int64", "uint32", "uint64", "bool", "enum"), "varint"),
    **dict.fromkeys(("sint32", "sint64"), "zigzag"),
    **dict.fromkeys(("string", "bytes"), "bytes"),
    **dict.fromkeys(("fixed32", "sfixed32"), "fixed32"),
    **dict.fromkeys(("fixed64", "sfixed64"), "fixed64"),
    "float": "float",
    "double": "double",
}


def protobuf_incompatibilities(reader: ProtobufSchema, writer: ProtobufSchema) -> list[str]:
    if reader.package != writer.package:
        text = f"the reader's is '{reader.package}', and the writer's is '{writer.package}'"
        return [message("PACKAGE_CHANGED", "the package", text)]
    return list(islice(_ProtobufRules(reader, writer).compare(), MAX_MESSAGES))


class _ProtobufRules:
    def __init__(self, reader: ProtobufSchema, writer: ProtobufSchema) -> None:
        self._reader = reader
        self._writer = writer
        self._names = list(writer.declared)  # the imported messages that both use are added
        self._listed = set(self._names)

    def compare(self) -> Iterator[str]:
        for name in self._names:
            if name in self._reader.messages:
                yield from self._message(name)
            else:
                yield message("MESSAGE_REMOVED", name, "the reader lacks this message")

    def _message(self, name: str) -> Iterator[str]:
        read, written = self._reader.messages[name], self._writer.messages[name]
        for number in sorted(read.keys() | written.keys()):
            field = read.get(number) or written[number]
            path = f"{shorten(name)}.{shorten(field.name)} (field {number})"
            if number in read and number in written:
                yield from self._field(path, field, written[number])
            elif field.label == "required" and number in read:
                yield message("REQUIRED_FIELD_ADDED", path, "the writer lacks this required field")
            elif field.label == "required":
                text = "the reader lacks this required field"
                yield message("REQUIRED_FIELD_REMOVED", path, text)
        yield from _compare_oneofs(shorten(name), read, written)

    def _field(self, path: str, reader: ProtobufField, writer: ProtobufField) -> Iterator[str]:
        group = _GROUP_OF.get(reader.type)
        change = f"the reader's {_title(reader)} cannot read the writer's {_title(writer)}"
        if group and writer.type in _GROUP_OF:
            if group != _GROUP_OF[writer.type]:
                yield message("FIELD_SCALAR_KIND_CHANGED", path, change)
            elif group != "bytes" and "" != reader.label != writer.label != "":
                text = f"the reader's field is {reader.label}, and the writer's is {writer.label}"
                yield message("FIELD_NUMERIC_LABEL_CHANGED", path, text)
        elif reader.type != writer.type:
            yield message("FIELD_KIND_CHANGED", path, change)
        elif reader.type == "map":
            read = self._reader.messages[reader.type_name]
            for number, written in self._writer.messages[writer.type_name].items():
                yield from self._field(f"{path}, its {written.name}", read[number], written)
        elif reader.type_name != writer.type_name:
            yield message("FIELD_NAMED_TYPE_CHANGED", path, change)
        elif writer.type_name not in self._listed:
            self._listed.add(writer.type_name)
            self._names.append(writer.type_name)


def _compare_oneofs(name: str, read: Fields, written: Fields) -> Iterator[str]:
    # For each of the reader's oneofs, one field from each set that the writer may fill at once.
    joined: dict[str, dict[str | int, str]] = defaultdict(dict)
    for number, field in read.items():
        if field.oneof:
            members = joined[field.oneof]
            if number in written:
                members.setdefault(written[number].oneof or number, field.name)
    for oneof, members in joined.items():
        if len(members) > 1:
            text = f"the writer may set {shorten(', '.join(members.values()))} at the same time"
            yield message("MULTIPLE_FIELDS_MOVED_TO_ONEOF", f"{name}.{oneof}", text)
    for number, field in written.items():
        if field.oneof in joined and (number not in read or read[number].oneof != field.oneof):
            text = f"the reader's oneof {shorten(field.oneof)} lacks this field"
            yield message("ONEOF_FIELD_REMOVED", f"{name}.{field.name} (field {number})", text)


def _title(field: ProtobufField) -> str:
    is_named = field.type_name and field.type != "map"
    return f"{field.type} {shorten(field.type_name)}" if is_named else field.type
