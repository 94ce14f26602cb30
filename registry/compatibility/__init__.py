"""Whether one schema can read the data that was written with another. No I/O."""

from registry.compatibility.avro import avro_incompatibilities
from registry.compatibility.json_schema import json_incompatibilities
from registry.compatibility.protobuf import protobuf_incompatibilities
from registry.compatibility.search import TooManyStepsError
from serdes.formats import AvroSchema, JsonSchema, ParsedSchema, ProtobufSchema


def incompatibilities(reader: ParsedSchema, writer: ParsedSchema) -> list[str]:
    """Why `reader` cannot read `writer`'s data, as "CODE at PATH: reason". Empty if it can.

    For BACKWARD the reader is the new schema, and for FORWARD the old one.
    """
    try:
        if isinstance(reader, AvroSchema) and isinstance(writer, AvroSchema):
            return avro_incompatibilities(reader, writer)
        if isinstance(reader, JsonSchema) and isinstance(writer, JsonSchema):
            return json_incompatibilities(reader, writer)
        if isinstance(reader, ProtobufSchema) and isinstance(writer, ProtobufSchema):
            return protobuf_incompatibilities(reader, writer)
    except TooManyStepsError as error:
        return [f"TOO_COMPLEX: {error}"]
    return [
        f"SCHEMA_TYPE_CHANGED: the reader is {reader.schema_type}, "
        f"and the writer is {writer.schema_type}"
    ]
