"""The work on schemas' texts, which runs in helper processes. Only texts go in and come out."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from host.disk import Disk
from registry.compatibility import incompatibilities
from serdes.formats import InvalidSchemaError, ParsedSchema, ProtobufSchema, SchemaType, parse


class SchemaSource(NamedTuple):
    """All that it takes to parse a schema."""

    schema_type: SchemaType
    text: str
    dependencies: tuple[tuple[str, str], ...]  # names and texts, each before those that use it

    @property
    def size(self) -> int:
        return len(self.text) + sum(len(name) + len(text) for name, text in self.dependencies)

    def parse(self, *, strict: bool = False) -> ParsedSchema:
        return parse(self.schema_type, self.text, dict(self.dependencies), strict=strict)


class SchemaFingerprint(NamedTuple):
    """Digests of a schema's two printed forms. They tell equal schemas whoever has printed them."""

    canonical: bytes
    normalized: bytes

    @staticmethod
    def of(schema: ParsedSchema) -> "SchemaFingerprint":
        texts = schema.canonical, schema.normalized
        return SchemaFingerprint(*(hashlib.sha256(text.encode()).digest() for text in texts))


class PrintedSchema(NamedTuple):
    canonical: str
    normalized: str
    fingerprint: SchemaFingerprint
    fault: str  # why it may not be registered anew, although older registries took it


def print_schema(disk: Disk, source: SchemaSource) -> PrintedSchema:
    try:
        schema, fault = source.parse(strict=True), ""
    except InvalidSchemaError as error:
        schema, fault = source.parse(), str(error)
    return PrintedSchema(schema.canonical, schema.normalized, SchemaFingerprint.of(schema), fault)


def serialize(disk: Disk, source: SchemaSource) -> str:
    """Return a Protobuf schema as a descriptor in base64."""
    schema = source.parse()
    assert isinstance(schema, ProtobufSchema)
    return schema.serialized


def fingerprints(disk: Disk, sources: Sequence[SchemaSource]) -> list[SchemaFingerprint | None]:
    """None stands for a stored schema that cannot be parsed."""
    found: list[SchemaFingerprint | None] = []
    for source in sources:
        try:
            found.append(SchemaFingerprint.of(source.parse()))
        except InvalidSchemaError:
            found.append(None)
    return found


def compare(
    disk: Disk, source: SchemaSource, older: Sequence[SchemaSource], backward: bool, forward: bool
) -> list[list[str]]:
    """Return, for each older schema, the ways in which a new one does not go with it."""
    new = source.parse()
    found: list[list[str]] = []
    for each in older:
        try:
            old = each.parse()
        except InvalidSchemaError as error:
            found.append([f"cannot be parsed: {error}"])
            continue
        unread = incompatibilities(new, old) if backward else []
        unreadable = incompatibilities(old, new) if forward else []
        found.append(
            [f"has data that the new schema cannot read: {cause}" for cause in unread]
            + [f"cannot read the new schema's data: {cause}" for cause in unreadable]
        )
    return found
