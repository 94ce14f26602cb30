"""What the records of `_schemas` add up to. Only applying a record changes it.

No schema is parsed here, so a large topic loads quickly, and one with a schema that we cannot parse
loads too. Records of other key types are passed over, and stay in the topic.
"""

import json
from collections.abc import Collection, Hashable, Iterator
from typing import Generic, TypeVar

from registry.storage.records import (
    JsonObject,
    SchemaContent,
    StoredVersion,
    StoreKey,
    StoreKeyType,
)
from serdes.subjects import referenced_subject

K = TypeVar("K", bound=Hashable)

HIGHEST_ID = "highestId"  # in the value of a NOOP record that klamm has written

_KEY_TYPES = frozenset(StoreKeyType)


class VersionIndex(Generic[K]):
    """Versions by something that several may have in common, each in the order of the log."""

    def __init__(self) -> None:
        self._groups: dict[K, dict[StoredVersion, None]] = {}

    def __getitem__(self, key: K) -> list[StoredVersion]:
        return list(self._groups.get(key, ()))

    def peek(self, key: K) -> Collection[StoredVersion]:
        """Return the versions without a copy, so they must not be kept across a pause."""
        return self._groups.get(key, ())

    def last(self, key: K) -> StoredVersion | None:
        return next(reversed(self._groups.get(key, {})), None)

    def add(self, key: K, version: StoredVersion) -> None:
        self._groups.setdefault(key, {})[version] = None

    def remove(self, key: K, version: StoredVersion) -> None:
        group = self._groups[key]
        del group[version]
        if not group:
            del self._groups[key]


class RegistryState:
    def __init__(self, highest_id: int = 0) -> None:
        self.highest_id = highest_id  # ever given, even if its schema has been deleted for good
        self.subjects: dict[str, dict[int, StoredVersion]] = {}  # each has a version at least
        self.configs: dict[str | None, JsonObject] = {}  # by subject; None is the global one
        self.modes: dict[str | None, JsonObject] = {}
        self.by_id = VersionIndex[int]()
        self.by_guid = VersionIndex[str]()
        self.by_content = VersionIndex[SchemaContent]()
        self.referrers = VersionIndex[tuple[str, int]]()  # by the subject and number they refer to
        self._old_spellings: dict[StoreKey, set[bytes]] = {}

    def find(self, subject: str, number: int) -> StoredVersion | None:
        return self.subjects.get(subject, {}).get(number)

    def versions(self, subject: str, *, deleted: bool = False) -> list[StoredVersion]:
        """Return a subject's live versions, oldest first. `deleted` adds the soft-deleted ones."""
        held = self.subjects.get(subject, {})
        return [each for each in map(held.__getitem__, sorted(held)) if deleted or not each.deleted]

    def is_live(self, subject: str) -> bool:
        versions = reversed(self.subjects.get(subject, {}).values())
        return any(not version.deleted for version in versions)

    def has_live(self, subject: str, schema: int | str) -> bool:
        """Say whether a live version of the subject has this id or GUID.

        A subject may have many versions, and many subjects may share a schema such as "string".
        """
        sharing = self.by_id.peek(schema) if isinstance(schema, int) else self.by_guid.peek(schema)
        return any(
            each.subject == subject and not each.deleted and schema in (each.id, each.guid)
            for each in min(sharing, self.subjects.get(subject, {}).values(), key=len)
        )

    def holders(self, schema_id: int, context: str) -> list[StoredVersion]:
        """Return the versions that have an id. The last of them says what the id means."""
        found = [each for each in self.by_id[schema_id] if each.context == context]
        found.sort(key=lambda version: not version.deleted)
        return found

    def old_spellings(self, key: StoreKey) -> list[bytes]:
        """Return the other bytes by which the topic holds a key, as early registries wrote it.

        To compaction those are other keys. Unless they are removed too, what they held comes back
        once the tombstone has been compacted away.
        """
        return sorted(self._old_spellings.get(key, ()))

    def apply(self, raw_key: bytes, raw_value: bytes | None) -> tuple[StoreKey, JsonObject | None]:
        """Take in a record, and return it decoded. Raises ValueError if it makes no sense."""
        try:
            key = StoreKey.decode(raw_key)
            if key.key_type not in _KEY_TYPES:
                return key, None
            value = None if raw_value is None else {**json.loads(raw_value)}
            self._apply(key, value)
        except (LookupError, TypeError, RecursionError) as error:
            raise ValueError(f"{type(error).__name__}: {error}") from None
        if value is not None and raw_key != key.encode():
            self._old_spellings.setdefault(key, set()).add(raw_key)
        elif value is None:
            self._old_spellings.get(key, set()).discard(raw_key)
        return key, value

    def _apply(self, key: StoreKey, value: JsonObject | None) -> None:
        if key.subject is not None and key.version is not None:
            self._put(key.subject, key.version, value)
        elif key.key_type in (StoreKeyType.CONFIG, StoreKeyType.MODE):
            held = self.configs if key.key_type == StoreKeyType.CONFIG else self.modes
            held.pop(key.subject, None)
            if value is not None:
                held[key.subject] = value
        elif value is not None and key.key_type == StoreKeyType.DELETE_SUBJECT:
            for version in self.subjects.get(key.subject or "", {}).values():
                version.deleted |= version.number <= value["version"]
        elif value is not None:
            self._note_id(value.get(HIGHEST_ID))

    def _put(self, subject: str, number: int, value: JsonObject | None) -> None:
        new = None
        if value is not None:
            self._note_id(value.get("id"))  # it was given, even if the rest cannot be read
            new = StoredVersion.read(subject, number, value)
        if old := self.find(subject, number):
            del self.subjects[subject][number]
            if not self.subjects[subject]:
                del self.subjects[subject]
            self.by_id.remove(old.id, old)
            self.by_guid.remove(old.guid, old)
            self.by_content.remove(old.content, old)
            for target in _targets(old):
                self.referrers.remove(target, old)
        if new:
            self.subjects.setdefault(subject, {})[number] = new
            self.by_id.add(new.id, new)
            self.by_guid.add(new.guid, new)
            self.by_content.add(new.content, new)
            for target in _targets(new):
                self.referrers.add(target, new)

    def _note_id(self, schema_id: object) -> None:
        if isinstance(schema_id, int):
            self.highest_id = max(self.highest_id, schema_id)


def _targets(version: StoredVersion) -> Iterator[tuple[str, int]]:
    yield from dict.fromkeys(
        (referenced_subject(version.subject, reference.subject), reference.version)
        for reference in version.content.references
    )
