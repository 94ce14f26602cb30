"""The records of `_schemas`, in the format of Confluent's registry. Keys and values are JSON.

    {"keytype":"SCHEMA","subject":"a","version":1,"magic":1}   one version of a subject
    {"keytype":"CONFIG","subject":"a","magic":0}               a config; without a subject, global
    {"keytype":"MODE","subject":"a","magic":0}                 a mode, likewise
    {"keytype":"DELETE_SUBJECT","subject":"a","magic":0}       soft-deletes the versions up to one
    {"keytype":"NOOP","magic":0}                               passed over by Confluent's registry

A null value removes what the key stands for. Compaction compares keys as bytes, so their fields
must stand in this order.
"""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, Self, TypeAlias

from common.settings import MAX_INT
from protocol.names import dashed_uuid
from serdes.subjects import context_of

JsonObject: TypeAlias = dict[str, Any]

DEFAULT_TYPE = "AVRO"
RULE_LISTS = ("migrationRules", "domainRules", "encodingRules")  # the fields of a rule set

_RULE_DEFAULTS = {"kind": "TRANSFORM", "mode": "WRITEREAD"}
_RULE_FIELDS = (
    *("name", "doc", "kind", "mode", "type", "tags", "params"),
    *("expr", "onSuccess", "onFailure", "disabled"),
)

to_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


class StoreKeyType(StrEnum):
    SCHEMA = "SCHEMA"
    CONFIG = "CONFIG"
    MODE = "MODE"
    DELETE_SUBJECT = "DELETE_SUBJECT"
    NOOP = "NOOP"


class StoreKey(NamedTuple):
    key_type: str
    subject: str | None = None
    version: int | None = None

    @classmethod
    def decode(cls, data: bytes) -> Self:
        """Raises ValueError, or LookupError or TypeError, if this is no registry's key."""
        key = json.loads(data)
        key_type, subject = _typed(key["keytype"], str), key.get("subject")
        if key_type == StoreKeyType.SCHEMA:
            return cls(key_type, _typed(subject, str), _typed(key["version"], int))
        return cls(key_type, None if subject is None else _typed(subject, str))

    def encode(self) -> bytes:
        key: JsonObject = {"keytype": self.key_type}
        if self.subject is not None or self.key_type in (StoreKeyType.CONFIG, StoreKeyType.MODE):
            key["subject"] = self.subject
        if self.version is not None:
            key["version"] = self.version
        return to_json(key | {"magic": int(self.key_type == StoreKeyType.SCHEMA)}).encode()


Write: TypeAlias = tuple[StoreKey, JsonObject | None]


class StoredReference(NamedTuple):
    name: str  # what the schema's text calls it: a full name, a `$ref` or an import
    subject: str
    version: int


class SchemaContent(NamedTuple):
    """All that an id stands for. Equal contents share an id."""

    schema_type: str
    text: str
    references: tuple[StoredReference, ...] = ()
    metadata: str = ""  # as `tidy_json` gives it, like the next
    rule_set: str = ""

    def fields(self) -> JsonObject:
        """Return its fields for a record or a reply, without those that are empty."""
        fields: JsonObject = {}
        if self.schema_type != DEFAULT_TYPE:
            fields["schemaType"] = self.schema_type
        if self.references:
            fields["references"] = [reference._asdict() for reference in self.references]
        if self.metadata:
            fields["metadata"] = json.loads(self.metadata)
        if self.rule_set:
            fields["ruleSet"] = json.loads(self.rule_set)
        return fields | {"schema": self.text}

    def equals_but_for_text(self, other: "SchemaContent") -> bool:
        return self.schema_type == other.schema_type and self[2:] == other[2:]

    def properties(self) -> JsonObject:
        """Return the properties in its metadata."""
        return dict(json.loads(self.metadata).get("properties", {})) if self.metadata else {}

    def guid(self) -> str:
        """Return the MD5 of the content, spelled as a UUID."""
        digest = hashlib.md5(self.text.encode(), usedforsecurity=False)
        for name, subject, version in self.references:
            digest.update(f"{name}{subject}".encode() + (version & MAX_INT).to_bytes(4))
        if self.metadata or self.rule_set:
            digest.update("".join(self._hashed_words()).encode())
        return dashed_uuid(digest.digest())

    def _hashed_words(self) -> Iterator[str]:
        """The names and values of its metadata and rules, in the order of Confluent's clients."""
        metadata, rule_set = json.loads(self.metadata or "{}"), json.loads(self.rule_set or "{}")
        yield from _words([metadata.get(name) for name in ("tags", "properties", "sensitive")])
        for rule in (rule for name in RULE_LISTS for rule in rule_set.get(name, ())):
            whole = _RULE_DEFAULTS | rule
            yield from _words([whole.get(name) for name in _RULE_FIELDS])


@dataclass(slots=True, eq=False, weakref_slot=True)
class StoredVersion:
    """One version of a subject."""

    subject: str
    context: str
    number: int
    id: int
    content: SchemaContent
    guid: str
    deleted: bool  # softly: it is left out of lists, but its id still resolves
    value: JsonObject  # its record's, so that fields unknown to us survive when it is rewritten

    @classmethod
    def read(cls, subject: str, number: int, value: JsonObject) -> Self:
        """Raises ValueError, or LookupError or TypeError, if the value is not a version's."""
        references = tuple(
            StoredReference(
                _typed(each["name"], str),
                _typed(each["subject"], str),
                _typed(each["version"], int),
            )
            for each in value.get("references") or ()
        )
        content = SchemaContent(
            _typed(value.get("schemaType") or DEFAULT_TYPE, str),
            _typed(value["schema"], str),
            references,
            tidy_json(value.get("metadata")),
            tidy_json(value.get("ruleSet")),
        )
        guid = _typed(value.get("guid") or content.guid(), str)
        schema_id, deleted = _typed(value["id"], int), value.get("deleted") is True
        return cls(subject, context_of(subject), number, schema_id, content, guid, deleted, value)

    @classmethod
    def new(
        cls, subject: str, number: int, schema_id: int, content: SchemaContent, guid: str | None
    ) -> Self:
        """`guid` is given for a schema whose GUID another registry has chosen."""
        value: JsonObject = {"subject": subject, "version": number, "id": schema_id}
        if guid and guid != content.guid():
            value["guid"] = guid
        return cls.read(subject, number, value | content.fields() | {"deleted": False})

    @property
    def key(self) -> StoreKey:
        return StoreKey(StoreKeyType.SCHEMA, self.subject, self.number)


def tidy_json(value: object) -> str:
    """Spell metadata or a rule set so that equal ones give equal text, and an empty one none.

    Clients differ in whether they send the fields that they have not set.
    """
    if not value or not (tidied := _without_unset(_typed(value, dict))):
        return ""
    return json.dumps(tidied, ensure_ascii=False, separators=(",", ":"), sort_keys=True)


def _without_unset(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_unset, value))
    if not isinstance(value, dict):
        return value
    pairs = ((name, _without_unset(item)) for name, item in value.items())
    return {name: item for name, item in pairs if item not in (None, [], {}) and item is not False}


def _words(value: object) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _words(item)
    elif value is not None:
        yield "\x01" if value is True else str(value)


def _typed(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}, not {type(value).__name__}")
    return value
