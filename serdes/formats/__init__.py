"""Parses Avro, JSON Schema and Protobuf schemas.

Parsing takes time in proportion to the text, so a server does it in a helper process. Arguments,
results and errors can all be pickled.
"""

from collections.abc import Mapping
from dataclasses import replace

from serdes.formats.avro.parser import AvroSchema, parse_avro
from serdes.formats.json_schema.parser import JsonSchema, parse_json_schema
from serdes.formats.protobuf.model import ProtobufSchema
from serdes.formats.schema import (
    MAX_DEPENDENCIES,
    MAX_DEPENDENCY_BYTES,
    MAX_SCHEMA_BYTES,
    InvalidSchemaError,
    MissingExtraError,
    ParsedSchema,
    SchemaTooLargeError,
    SchemaType,
)

__all__ = [
    "AvroSchema",
    "InvalidSchemaError",
    "JsonSchema",
    "MissingExtraError",
    "ParsedSchema",
    "ProtobufSchema",
    "SchemaTooLargeError",
    "SchemaType",
    "parse",
]


def parse(
    schema_type: SchemaType,
    text: str,
    dependencies: Mapping[str, str] | None = None,
    *,
    strict: bool = True,
) -> ParsedSchema:
    """Parse and check a schema, or raise `InvalidSchemaError` or `MissingExtraError`.

    `dependencies` maps each reference's name to its schema's text. It includes the references of
    references, each before the schemas that use it. A Protobuf schema, and each of its
    dependencies, is the text of a .proto file or a FileDescriptorProto in base64.

    Pass `strict=False` for a schema that is registered already. Older registries accepted faults
    that do no harm to reading data, such as an Avro default of the wrong type.
    """
    dependencies = dependencies or {}
    if len(dependencies) > MAX_DEPENDENCIES:
        raise SchemaTooLargeError(f"The schema has more than {MAX_DEPENDENCIES} references")
    _check_size(text, "The schema")
    dependency_bytes = sum(map(_size_bytes, [*dependencies, *dependencies.values()]))
    if dependency_bytes > MAX_DEPENDENCY_BYTES:
        raise SchemaTooLargeError(
            f"The schema's references are larger than {MAX_DEPENDENCY_BYTES:,} bytes together"
        )
    dependencies = {name: each.removeprefix("\ufeff") for name, each in dependencies.items()}
    text = text.removeprefix("\ufeff")
    parsed: ParsedSchema
    match SchemaType(schema_type):
        case SchemaType.AVRO:
            parsed = parse_avro(text, dependencies, strict=strict)
        case SchemaType.JSON:
            parsed = parse_json_schema(text, dependencies, strict=strict)
        case SchemaType.PROTOBUF:
            parsed = _parse_protobuf(text, dependencies)
    _check_size(parsed.canonical, "The schema's canonical text")  # or it could not be read back
    return replace(parsed, size_bytes=_size_bytes(parsed.canonical) + dependency_bytes)


def _parse_protobuf(text: str, dependencies: Mapping[str, str]) -> ProtobufSchema:
    try:
        from serdes.formats.protobuf.parser import parse_protobuf
    except ModuleNotFoundError:
        raise MissingExtraError("Protobuf") from None
    return parse_protobuf(text, dependencies)


def _check_size(text: str, what: str) -> None:
    if _size_bytes(text) > MAX_SCHEMA_BYTES:
        raise SchemaTooLargeError(f"{what} is larger than {MAX_SCHEMA_BYTES:,} bytes")


def _size_bytes(text: str) -> int:
    try:
        return len(text.encode())
    except UnicodeEncodeError:
        raise InvalidSchemaError("The schema is not valid Unicode") from None
