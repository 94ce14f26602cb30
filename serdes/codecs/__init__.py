"""Encodes and decodes the keys and values of records, with the libraries of the extra `registry`.

A codec belongs to one schema, and deals with the bytes that follow the schema's id. It turns them
into JSON and back, and raises `RecordFormatError` for data that does not fit.
"""

from collections.abc import Mapping
from importlib import import_module
from typing import Protocol

from common.schema_vocabulary import SchemaVocabulary
from serdes.formats import MissingExtraError, ParsedSchema, SchemaType

_MODULES = {
    SchemaType.AVRO: "avro",
    SchemaType.JSON: "json_schema",
    SchemaType.PROTOBUF: "protobuf",
}
_LIBRARIES = ("fastavro", "google", "jsonschema", "referencing")


class RecordCodec(Protocol):
    @property
    def vocabulary(self) -> SchemaVocabulary: ...

    def to_json(self, data: bytes) -> str:
        """Return the data as one line of JSON."""

    def from_json(self, text: str, message: str | None = None) -> bytes:
        """Return the data for a JSON text. `message` names one of a Protobuf file's messages."""


def codec_for(schema: ParsedSchema, dependencies: Mapping[str, str]) -> RecordCodec:
    """Raises MissingExtraError if the format's library is not installed."""
    try:
        module = import_module(f"{__name__}.{_MODULES[schema.schema_type]}")
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _LIBRARIES:
            raise
        raise MissingExtraError("Reading or writing records with a schema") from None
    codec: RecordCodec = module.make_codec(schema, dependencies)
    return codec
