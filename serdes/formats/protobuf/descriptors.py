"""What a FileDescriptorProto says only indirectly: full names, labels, maps and JSON names."""

from collections.abc import Iterable, Iterator

from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    FeatureSet,
    FieldDescriptorProto,
    FileDescriptorProto,
)

from serdes.formats.protobuf.model import ProtobufField


def messages_of(file: FileDescriptorProto) -> Iterator[tuple[str, DescriptorProto]]:
    """Each message with its full name, the nested ones too."""
    return _walk(f"{file.package}." if file.package else "", file.message_type)


def _walk(
    prefix: str, messages: Iterable[DescriptorProto]
) -> Iterator[tuple[str, DescriptorProto]]:
    for message in messages:
        yield prefix + message.name, message
        yield from _walk(f"{prefix}{message.name}.", message.nested_type)


def type_keyword(field: FieldDescriptorProto) -> str:
    return FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()


def oneof_of(field: FieldDescriptorProto) -> int | None:
    """The index of the field's oneof, unless that only stands for proto3's `optional`."""
    is_member = field.HasField("oneof_index") and not field.proto3_optional
    return field.oneof_index if is_member else None


def written_label(field: FieldDescriptorProto, syntax: str) -> str:
    if field.label == field.LABEL_REPEATED:
        return "repeated"
    if field.label == field.LABEL_REQUIRED:
        return "required"
    is_proto2 = syntax in ("", "proto2")
    return "optional" if field.proto3_optional or (is_proto2 and oneof_of(field) is None) else ""


def drop_implied_json_names(file: FileDescriptorProto) -> None:
    """protoc writes a JSON name for every field, where generated code has only the declared."""
    fields = list(file.extension)
    for _, message in messages_of(file):
        fields += [*message.field, *message.extension]
    for field in fields:
        first, *rest = field.name.split("_")
        if field.json_name == first + "".join(word[:1].upper() + word[1:] for word in rest):
            field.ClearField("json_name")


def fields_by_message(file: FileDescriptorProto) -> dict[str, dict[int, ProtobufField]]:
    messages = dict(messages_of(file))
    entries = {name for name, message in messages.items() if message.options.map_entry}
    return {
        name: {field.number: _summary(field, message, file, entries) for field in message.field}
        for name, message in messages.items()
    }


def _summary(
    field: FieldDescriptorProto,
    message: DescriptorProto,
    file: FileDescriptorProto,
    entries: set[str],
) -> ProtobufField:
    keyword, type_name = type_keyword(field), field.type_name.removeprefix(".")
    label = written_label(field, file.syntax)
    # Editions say with features what proto2 says with `required` and `group`.
    features = field.options.features
    if features.field_presence == FeatureSet.LEGACY_REQUIRED:
        label = "required"
    encoding = features.message_encoding or file.options.features.message_encoding
    if type_name in entries:
        keyword = "map"
    elif keyword == "message" and encoding == FeatureSet.DELIMITED:
        keyword = keyword if message.options.map_entry else "group"
    index = oneof_of(field)
    oneof = "" if index is None else message.oneof_decl[index].name
    return ProtobufField(field.name, keyword, type_name, label, oneof)
