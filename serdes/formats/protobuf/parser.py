"""Parses a Protobuf schema: protoc makes descriptors of it, and they are printed as text."""

from collections.abc import Mapping

from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError

from serdes.formats.protobuf.descriptors import (
    drop_implied_json_names,
    fields_by_message,
    messages_of,
)
from serdes.formats.protobuf.model import ProtobufSchema
from serdes.formats.protobuf.options import OptionPrinter
from serdes.formats.protobuf.printer import ProtoPrinter
from serdes.formats.protobuf.protoc import compile_files, is_serialized
from serdes.formats.schema import InvalidSchemaError, SchemaType, shorten


def parse_protobuf(text: str, dependencies: Mapping[str, str]) -> ProtobufSchema:
    if not text.strip():
        raise InvalidSchemaError("The schema is empty")
    files, canonical, normalized = _compile_and_print(text, dependencies)
    if is_serialized(text):
        # A descriptor can hold what no text can say, and it is the text that is stored.
        files, canonical, normalized = _compile_and_print(canonical, dependencies)
    own = files[-1]
    return ProtobufSchema(
        SchemaType.PROTOBUF,
        canonical,
        normalized,
        files=tuple(file.SerializeToString() for file in files),
        package=own.package,
        messages={name: each for file in files for name, each in fields_by_message(file).items()},
        declared=tuple(name for name, each in messages_of(own) if not each.options.map_entry),
    )


def _compile_and_print(
    text: str, dependencies: Mapping[str, str]
) -> tuple[list[FileDescriptorProto], str, str]:
    try:
        files = compile_files(text, dependencies)
        for file in files:
            drop_implied_json_names(file)
        options = OptionPrinter(files)
        canonical = ProtoPrinter(files[-1], options, normalize=False).text()
        return files, canonical, ProtoPrinter(files[-1], options, normalize=True).text()
    except (DecodeError, TypeError) as error:  # a pool refuses a file with TypeError
        raise InvalidSchemaError(f"protobuf cannot load the schema: {shorten(error)}") from None
