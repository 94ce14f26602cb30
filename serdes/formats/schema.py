"""What the three formats share: their names, their errors, the limits and a parsed schema."""

from dataclasses import dataclass, field
from enum import StrEnum

MAX_SCHEMA_BYTES = 1_000_000  # a schema has to fit in one record of `_schemas`
MAX_DEPENDENCIES = 200  # direct and transitive references together
MAX_DEPENDENCY_BYTES = 5_000_000  # of all those together
MAX_DEPTH = 128  # of JSON's objects and arrays


class SchemaType(StrEnum):
    AVRO = "AVRO"
    JSON = "JSON"
    PROTOBUF = "PROTOBUF"


class InvalidSchemaError(ValueError):
    """The text is not a schema of its type. The message says why."""


class SchemaTooLargeError(InvalidSchemaError):
    """The schema is past a limit of size, depth or count of references."""


class MissingExtraError(Exception):
    """A library of the extra `registry` is not installed."""

    def __init__(self, feature: str) -> None:
        super().__init__(feature)

    def __str__(self) -> str:
        return f"{self.args[0]} needs the extra 'registry': pip install 'klamm[registry]'"


@dataclass(frozen=True, eq=False)
class ParsedSchema:
    """A valid schema. Each format has a subclass, and all of them can be pickled."""

    schema_type: SchemaType
    canonical: str  # what the registry stores and serves; parsing it gives the same text again
    normalized: str  # likewise, with everything sorted whose order means nothing
    size_bytes: int = field(default=0, kw_only=True)  # of the text and its dependencies


def shorten(value: object) -> str:
    """A part of a user's schema, cut to a length that suits an error message."""
    text = str(value)
    return text if len(text) <= 200 else f"{text[:100]}...{text[-97:]}"
