"""Encoding as a job for a broker's helper process, since a schema can make it take any time."""

from collections.abc import Mapping

from serdes.codecs import codec_for
from serdes.formats import SchemaType, parse


def encode_json(
    disk: object,
    schema_type: SchemaType,
    schema: str,
    dependencies: Mapping[str, str],
    text: str,
    message: str | None,
) -> bytes:
    """Return the bytes that follow the schema's id."""
    parsed = parse(schema_type, schema, dependencies, strict=False)
    return codec_for(parsed, dependencies).from_json(text, message)
