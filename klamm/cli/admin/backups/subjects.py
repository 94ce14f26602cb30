"""Saves the subjects that some topics need, and restores them into any registry.

A schema keeps its id where that is free, by way of the mode IMPORT. Otherwise it is registered as
usual, and the records get the id that this gives. No id or version that the target has is
changed. Every call waits for the registry, so the commands make them on a thread.
"""

import shlex
from argparse import Namespace
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

from klamm.cli.admin.backups.contents import BackupContents, SavedSubject, SavedTopic
from klamm.cli.admin.backups.schema_marks import MarkChanges, MarkTally, TopicMarks
from klamm.cli.admin.failures import CommandError, ExitStatus
from klamm.cli.admin.registry_access import explained, open_registry
from serdes.client.client import SchemaRegistryClient
from serdes.client.transport import RegistryRefusalError
from serdes.prefix import SchemaKey, write_mark

_Version: TypeAlias = dict[str, Any]  # as the REST API gives it

_CONTENT = ("schemaType", "schema", "metadata", "ruleSet")
_PAGE_VERSIONS = 500


def _found(registry: SchemaRegistryClient, method: str, *path: object, **more: Any) -> Any:
    """The answer, or None. A 404 without one of the registry's codes means a wrong URL."""
    try:
        return registry.call(method, *path, **more)
    except RegistryRefusalError as error:
        if error.code // 100 != 404:
            raise
        return None


def _own_level(registry: SchemaRegistryClient, subject: str) -> str | None:
    return (_found(registry, "GET", "config", subject) or {}).get("compatibilityLevel")


class SubjectSaver:
    def __init__(self, args: Namespace) -> None:
        """It calls the registry once, so that a wrong URL fails before any record is read."""
        self._registry = open_registry(args)
        self._subjects: dict[str, SavedSubject] = {}
        self._guids: dict[str, list[str]] | None = None
        with explained():
            self._registry.call("GET", "subjects", limit=1)

    def save(self, contents: BackupContents, marks: Mapping[str, TopicMarks]) -> list[str]:
        """Add the subjects to the contents, and return a sentence on what each topic lacks."""
        omissions = []
        with explained():
            for topic in contents.topics:
                found = marks[topic.name]
                topic.value_schemas, unknown = self._add_side(topic, "value", found.values)
                topic.key_schemas, unknown_keys = self._add_side(topic, "key", found.keys)
                if unknown := unknown + unknown_keys:
                    more = f" and {len(unknown) - 1} more" * (len(unknown) > 1)
                    omissions.append(
                        f"Records of {topic.name!r} seem to name schema {unknown[0]}{more}, which "
                        "the registry does not have."
                    )
        contents.subjects = list(self._subjects.values())
        return omissions

    def _add_side(
        self, topic: SavedTopic, side: str, tally: MarkTally
    ) -> tuple[list[int], list[SchemaKey]]:
        """Returns the ids that count in a prefix, and the schemas that cannot be found."""
        versions = self._add_subject(topic, f"{topic.name}-{side}")
        ids, guids = {each["id"] for each in versions}, {each.get("guid") for each in versions}
        # Keys are often binary, and changing one that only looks like an id would spoil it.
        likely = {} if side == "key" and tally.has_unmarked else tally.likely_ids()
        unknown = []
        for schema in sorted({*likely, *tally.in_headers} - ids - guids, key=str):
            if subjects := self._subjects_of(schema):
                ranked = (
                    (s not in topic.subjects, not s.startswith(topic.name), s) for s in subjects
                )
                self._add_subject(topic, min(ranked)[-1])
                ids |= {schema} & likely.keys()
            else:
                unknown.append(schema)
        return sorted(ids), unknown

    def _subjects_of(self, schema: SchemaKey) -> list[str]:
        if isinstance(schema, int):
            places = _found(
                self._registry, "GET", "schemas", "ids", schema, "versions", deleted=True
            )
            return [each["subject"] for each in places or ()]
        if self._guids is None:  # no route leads from a GUID to its subjects
            self._guids, offset = {}, 0
            while page := self._registry.call(
                "GET", "schemas", deleted=True, offset=offset, limit=_PAGE_VERSIONS
            ):
                offset += len(page)
                for each in page:
                    self._guids.setdefault(each.get("guid"), []).append(each["subject"])
        return self._guids.get(schema, [])

    def _add_subject(self, topic: SavedTopic, name: str) -> list[_Version]:
        """Save a subject if it exists, and those that it refers to. Returns its versions."""
        due = [name]
        while due:
            subject = self._fetch(due.pop())
            if subject and subject.name not in topic.subjects:
                topic.subjects.append(subject.name)
                due += (r["subject"] for v in subject.versions for r in v.get("references") or ())
        return self._subjects[name].versions if name in self._subjects else []

    def _fetch(self, name: str) -> SavedSubject | None:
        """Live versions are asked for last, or one that is added meanwhile would seem deleted."""
        registry, path = self._registry, ("subjects", name, "versions")
        if name not in self._subjects and (numbers := _found(registry, "GET", *path, deleted=True)):
            live = _found(registry, "GET", *path) or ()
            versions = [
                registry.call("GET", *path, number, deleted=True) | {"deleted": number not in live}
                for number in sorted(numbers)
            ]
            self._subjects[name] = SavedSubject(name, _own_level(registry, name), versions)
        return self._subjects.get(name)


class SubjectRestorer:
    """Running it again changes nothing, and it mends what a killed run has left."""

    def __init__(
        self, args: Namespace, contents: BackupContents, topic_names: Mapping[str, str]
    ) -> None:
        """`contents` has only the chosen topics, and `topic_names` their names on the target."""
        self._registry = open_registry(args)
        self._subjects = {each.name: each for each in contents.subjects}
        self._names = {name: name for name in self._subjects}
        for old, new in topic_names.items():
            self._names |= {f"{old}-{side}": f"{new}-{side}" for side in ("key", "value")}
        self._restored: dict[tuple[str, int], _Version] = {}  # the target's, by the source's place
        self._changed: set[str] = set()  # the target's subjects to which this run has added
        self._ours: set[str] = set()  # the subjects that have only versions from the backup

    def restore(self, note: Callable[[str], None]) -> None:
        with explained():
            subjects = self._subjects.values()
            every = sorted((v["id"], s.name, v["version"]) for s in subjects for v in s.versions)
            for _, name, number in every:  # in this order, the ids of a registry follow one another
                try:
                    self._restore(self._subjects[name], number)
                except (KeyError, TypeError, RecursionError):
                    raise CommandError(
                        f"In the backup, version {number} of the subject {name!r} refers to itself "
                        "or to a schema that is missing. --no-schemas restores the rest.",
                        ExitStatus.USAGE,
                    ) from None
            for subject in self._subjects.values():
                self._complete(subject)
            self._delete_versions(note)

    def changes(self, topic: SavedTopic) -> MarkChanges:
        """What must change in a topic's records, for them to name the same schemas as before."""
        changed: dict[SchemaKey, SchemaKey] = {}
        for name in topic.subjects:
            for old in self._subjects[name].versions:
                new = self._restored[name, old["version"]]
                changed[old["id"]] = new["id"]
                if old.get("guid"):
                    changed[old["guid"]] = new.get("guid") or new["id"]

        def marks(schemas: Collection[SchemaKey]) -> dict[bytes, bytes]:
            pairs = ((old, changed.get(old, old)) for old in schemas)
            return {write_mark(old): write_mark(new) for old, new in pairs if old != new}

        return MarkChanges(marks(topic.key_schemas), marks(topic.value_schemas), marks(changed))

    def _restore(self, subject: SavedSubject, number: int) -> _Version:
        """Restore a version, after its subject's earlier ones and those that it refers to."""
        for version in subject.versions:
            place = subject.name, version["version"]
            if version["version"] <= number and place not in self._restored:
                references = []
                for each in version.get("references") or ():
                    there = self._restore(self._subjects[each["subject"]], each["version"])
                    references.append(each | {key: there[key] for key in ("subject", "version")})
                body = {key: version[key] for key in _CONTENT if key in version}
                self._restored[place] = self._place(
                    subject, version, body | {"references": references}
                )
        return self._restored[subject.name, number]

    def _place(self, subject: SavedSubject, version: _Version, body: _Version) -> _Version:
        registry, name = self._registry, self._names[subject.name]
        path = "subjects", name
        if there := _found(registry, "POST", *path, body=body, deleted=version["deleted"]):
            return dict(there)
        numbers = _found(registry, "GET", *path, "versions", deleted=True) or []
        self._changed.add(name)
        try:
            is_live = _found(registry, "GET", *path, "versions")
            problems = self._incompatibilities(name, body) if is_live else []
            if problems and set(numbers) - self._numbers_of(subject):
                raise CommandError(
                    f"The subject {name!r} has other schemas here, and refuses the backup's "
                    f"version {version['version']}. {problems[0]} Restore the topic under another "
                    f"name, or for now: klamm schemas level {shlex.quote(name)} --set NONE"
                )
            if not self._import(name, version, body, max(numbers, default=0)):
                if problems:  # the source took this history, perhaps under another level
                    registry.call("PUT", "config", name, body={"compatibility": "NONE"})
                registry.call("POST", *path, "versions", body=body)
        except RegistryRefusalError as error:
            error.add_note(f"That was version {version['version']} of the subject {name!r}.")
            raise
        return dict(registry.call("POST", *path, body=body))

    def _numbers_of(self, subject: SavedSubject) -> set[int]:
        """The versions on the target that are known to be this subject's."""
        places = ((subject.name, each["version"]) for each in subject.versions)
        return {self._restored[place]["version"] for place in places if place in self._restored}

    def _incompatibilities(self, name: str, body: _Version) -> list[str]:
        path = "compatibility", "subjects", name, "versions"
        verdict = self._registry.call("POST", *path, body=body, verbose=True)
        return [] if verdict["is_compatible"] else verdict.get("messages") or [""]

    def _import(self, name: str, version: _Version, body: _Version, highest: int) -> bool:
        """Add a version with its own id, if that is free and the registry allows it."""
        registry = self._registry
        with suppress(RegistryRefusalError):
            self._end_import(name)
            mode = registry.call("GET", "mode", name, defaultToGlobal=True)["mode"]
            if mode.startswith("READONLY") or _found(
                registry, "GET", "schemas", "ids", version["id"]
            ):
                return False
            place: _Version = {key: version[key] for key in ("id", "guid") if key in version}
            place["version"] = max(version["version"], highest + 1)
            with self._importing(name):
                registry.call("POST", "subjects", name, "versions", body=body | place)
            return True
        return False

    @contextmanager
    def _importing(self, name: str) -> Iterator[None]:
        own = _found(self._registry, "GET", "mode", name)
        self._registry.call("PUT", "mode", name, body={"mode": "IMPORT"}, force=True)
        try:
            yield
        finally:
            self._registry.call("PUT" if own else "DELETE", "mode", name, body=own)

    def _end_import(self, name: str) -> None:
        """A killed run may have left a subject in the mode IMPORT."""
        if (_found(self._registry, "GET", "mode", name) or {}).get("mode") == "IMPORT":
            self._registry.call("DELETE", "mode", name)

    def _complete(self, subject: SavedSubject) -> None:
        """Give a subject the backup's level, unless it has one, or has versions of others too."""
        registry, name = self._registry, self._names[subject.name]
        with suppress(RegistryRefusalError):  # a user who may not see modes has not changed any
            self._end_import(name)
        if set(registry.versions(name, deleted=True)) - self._numbers_of(subject):
            return
        self._ours.add(subject.name)
        level, wanted = _own_level(registry, name), subject.compatibility
        if level != wanted and (not level or (level == "NONE" and name in self._changed)):
            body = {"compatibility": wanted} if wanted else None
            registry.call("PUT" if wanted else "DELETE", "config", name, body=body)

    def _delete_versions(self, note: Callable[[str], None]) -> None:
        """Delete softly what was so on the source. A version goes before its references."""
        saved = {(s.name, v["version"]): v for s in self._subjects.values() for v in s.versions}
        there = {p: (new["subject"], new["version"]) for p, new in self._restored.items()}
        live = {there[place] for place in there if not saved[place]["deleted"]}
        for place, (name, number) in reversed(there.items()):
            if place[0] in self._ours and (name, number) not in live:
                try:
                    _found(self._registry, "DELETE", "subjects", name, "versions", number)
                except RegistryRefusalError as error:
                    note(f"Version {number} of {name!r} is not deleted as it was: {error}")
