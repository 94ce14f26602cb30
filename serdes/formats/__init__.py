"""Parses Avro, JSON Schema and Protobuf schemas.

Parsing takes time in proportion to the text, so a server does it in a helper process. Arguments,
results and errors can all be pickled.
"""

from collections.abc import Mapping

from serdes.formats.avro.parser import AvroSchema, parse_avro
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
    "MissingExtraError",
    "ParsedSchema",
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
    references, each before the schemas that use it.

    Pass `strict=False` for a schema that is registered already. Older registries accepted faults
    that do no harm to reading data, such as an Avro default of the wrong type.
    """
    dependencies = dependencies or {}
    if len(dependencies) > MAX_DEPENDENCIES:
        raise SchemaTooLargeError(f"The schema has more than {MAX_DEPENDENCIES} references")
    if _size_bytes(text) > MAX_SCHEMA_BYTES:
        raise SchemaTooLargeError(f"The schema is larger than {MAX_SCHEMA_BYTES:,} bytes")
    if sum(map(_size_bytes, [*dependencies, *dependencies.values()])) > MAX_DEPENDENCY_BYTES:
        raise SchemaTooLargeError(
            f"The schema's references are larger than {MAX_DEPENDENCY_BYTES:,} bytes together"
        )
    dependencies = {name: each.removeprefix("\ufeff") for name, each in dependencies.items()}
    return _PARSERS[schema_type](text.removeprefix("\ufeff"), dependencies, strict=strict)


_PARSERS = {SchemaType.AVRO: parse_avro}


def _size_bytes(text: str) -> int:
    try:
        return len(text.encode())
    except UnicodeEncodeError:
        raise InvalidSchemaError("The schema is not valid Unicode") from None
