"""Decodes keys and values in a helper process, by schemas that the broker has fetched for it.

A job cannot reach the registry. It notes the schemas that it lacks, and is run again with them.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from common.schema_vocabulary import SchemaVocabulary
from protocol.records.record import BatchRecord
from serdes import prefix
from serdes.codecs import RecordCodec, codec_for
from serdes.formats import InvalidSchemaError, MissingExtraError, SchemaType, parse
from serdes.prefix import RecordFormatError, SchemaKey

MAX_SCHEMAS = 200  # of keys, and again of values, for one request

_TOO_MANY = f"The records here name over {MAX_SCHEMAS} schemas."


class FetchedSchema(NamedTuple):
    schema_type: SchemaType
    text: str
    dependencies: tuple[tuple[str, str], ...]


SchemaUse: TypeAlias = tuple[SchemaKey, bool]  # and whether it is a key that names the schema
KnownSchemas: TypeAlias = Mapping[SchemaUse, FetchedSchema | str]  # or why there is none


class DecodedField(NamedTuple):
    schema: SchemaKey | None
    json: str | None
    problem: str = ""  # a sentence, if there is no JSON


class FieldDecoder:
    """`known` is None if the console has no registry."""

    def __init__(self, known: KnownSchemas | None) -> None:
        self.missing: set[SchemaUse] = set()
        self.problem = ""  # with the first value that could not be decoded
        self._known = known
        self._room = {
            is_key: MAX_SCHEMAS - sum(use[1] == is_key for use in known or ())
            for is_key in (False, True)
        }

    def json(self, record: BatchRecord, is_key: bool) -> str | None:
        if not (decoded := self.decode(record, is_key)):
            return None
        if not is_key:  # a binary key, such as a number, may begin like a schema's id by chance
            self.problem = self.problem or decoded.problem
        return decoded.json

    def vocabulary(self, mark: bytes, is_key: bool) -> SchemaVocabulary | None:
        if (schema := prefix.named_schema(mark)) is None:
            return None
        if not isinstance(codec := self._codec(schema, is_key), str):
            return codec.vocabulary
        if not is_key:
            self.problem = self.problem or codec
        return None

    def decode(self, record: BatchRecord, is_key: bool) -> DecodedField | None:
        """Return None for a key or value that names no schema."""
        data, schema = record.key if is_key else record.value, None
        try:
            if data is None or not (mark := prefix.read_mark(data, record.headers, is_key=is_key)):
                return None
            if isinstance(codec := self._codec(schema := mark.schema, is_key), str):
                return DecodedField(schema, None, codec)
            return DecodedField(schema, codec.to_json(mark.rest))
        except RecordFormatError as error:
            return DecodedField(schema, None, f"{str(error)[:1].upper()}{str(error)[1:]}.")

    def _codec(self, schema: SchemaKey, is_key: bool) -> RecordCodec | str:
        if self._known is None:
            return f"It may have the schema {schema}, but the console has no schema registry."
        if (source := self._known.get(use := (schema, is_key))) is None:
            if use not in self.missing and self._room[is_key] > 0:
                self._room[is_key] -= 1
                self.missing.add(use)
            return _TOO_MANY
        return source if isinstance(source, str) else _compile(source)


@lru_cache(MAX_SCHEMAS)
def _compile(source: FetchedSchema) -> RecordCodec | str:
    """A helper keeps these from job to job. They go by their text, so no user gains by that."""
    dependencies = dict(source.dependencies)
    try:
        parsed = parse(source.schema_type, source.text, dependencies, strict=False)
        return codec_for(parsed, dependencies)
    except (InvalidSchemaError, MissingExtraError) as error:
        return f"Its schema cannot be used: {error}."
