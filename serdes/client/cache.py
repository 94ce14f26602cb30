"""The schemas that records name, each fetched and parsed once, with its codec."""

from functools import lru_cache
from typing import NamedTuple

from serdes.client.client import NO_SCHEMA, RegisteredSchema, SchemaRegistryClient
from serdes.client.transport import RegistryRefusalError
from serdes.codecs import RecordCodec, codec_for
from serdes.formats import InvalidSchemaError, ParsedSchema, parse
from serdes.prefix import RecordFormatError, SchemaKey

MAX_CACHED_SCHEMAS = 1000  # as in Confluent's clients


class UsableSchema(NamedTuple):
    registered: RegisteredSchema
    parsed: ParsedSchema
    codec: RecordCodec


class SchemaCache:
    def __init__(self, client: SchemaRegistryClient) -> None:
        self.client = client
        self._fetch = lru_cache(MAX_CACHED_SCHEMAS)(self._fetch_anew)

    def get(self, key: SchemaKey) -> UsableSchema:
        """Return the schema of an id or a GUID, or raise RecordFormatError if it is unknown.

        That it is unknown is not remembered, since the schema may be registered or imported later.
        """
        return self._fetch(key)

    def prepare(self, schema: RegisteredSchema) -> UsableSchema:
        """Parse a schema with its references. Raises InvalidSchemaError or MissingExtraError."""
        dependencies = self.client.dependencies(schema.references)
        parsed = parse(schema.schema_type, schema.text, dependencies, strict=False)
        return UsableSchema(schema, parsed, codec_for(parsed, dependencies))

    def _fetch_anew(self, key: SchemaKey) -> UsableSchema:
        try:
            return self.prepare(self.client.schema(key))
        except InvalidSchemaError as error:
            raise RecordFormatError(f"its schema, {key}, cannot be used: {error}") from None
        except RegistryRefusalError as error:
            if error.code != NO_SCHEMA:
                raise
            raise RecordFormatError(f"the registry has no schema {key}") from None
