"""Records under a JSON Schema. They are JSON already, and are checked when they are written."""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urljoin

from jsonschema import Draft7Validator, validators
from jsonschema.exceptions import best_match
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from common.schema_vocabulary import SchemaVocabulary
from serdes.codecs import json_values
from serdes.formats.schema import ParsedSchema, shorten
from serdes.prefix import RecordFormatError


class JsonSchemaCodec:
    vocabulary = SchemaVocabulary(is_json=True)

    def __init__(self, schema: ParsedSchema, dependencies: Mapping[str, str]) -> None:
        root = json.loads(schema.canonical)
        kind = validators.validator_for(root, default=Draft7Validator)  # Confluent's default
        draft = specification_with(kind.META_SCHEMA["$schema"])
        base = draft.id_of(root) or ""
        # A registry of our own fetches nothing, unlike the one that jsonschema would use.
        known: Registry[Any] = Registry().with_resources(
            (uri, Resource.from_contents(json.loads(text), default_specification=draft))
            for name, text in dependencies.items()
            for uri in (name, urljoin(base, name))
        )
        self._validator = kind(root, registry=known)
        self.root = root
        self.resolver = known.resolver_with_root(draft.create_resource(root))  # of its `$ref`s

    def to_json(self, data: bytes) -> str:
        try:
            text = data.decode()
        except UnicodeDecodeError:
            raise RecordFormatError("it is not UTF-8") from None
        json_values.load(text)
        return json_values.on_one_line(text)

    def from_json(self, text: str, message: str | None = None) -> bytes:
        self.validate(json_values.load(text))
        return json_values.on_one_line(text).encode()

    def validate(self, value: Any) -> None:
        try:
            error = best_match(self._validator.iter_errors(value))
        except RecursionError:
            raise RecordFormatError(json_values.TOO_DEEP) from None
        except (Unresolvable, re.error) as fault:
            raise RecordFormatError(f"its schema cannot be applied: {shorten(fault)}") from None
        if error:
            raise RecordFormatError(f"at {shorten(error.json_path)}, {shorten(error.message)}")


make_codec = JsonSchemaCodec
