"""Copies subjects from one schema registry to another, with their ids, versions and GUIDs.

Every method blocks, so `SchemaSync` calls them on a thread. Nothing is stored: after a restart the
two registries are compared again. A subject is in the mode IMPORT only while it is being changed,
so the target is writable whenever the mirror stops.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

from connect.mirror.config import Flow
from connect.mirror.naming import copied_subject, subject_name
from serdes.client.client import RegisteredSchema, SchemaRegistryClient
from serdes.client.transport import RegistryRefusalError
from serdes.formats import InvalidSchemaError, MissingExtraError, parse
from serdes.formats.schema import MAX_DEPENDENCIES

T = TypeVar("T")

_PAGE_SUBJECTS = 200
_IMPORT = "IMPORT"


class SchemaConflictError(Exception):
    """The target has something else in a version's place. The message is for the operator."""


class _SubjectState(NamedTuple):
    """What is compared with the last round, to see whether a subject has changed."""

    versions: list[int]
    live: list[int]
    level: str | None  # its own compatibility level


def _if_found(call: Callable[[], T]) -> T | None:
    """A 404 without one of the registry's codes means a wrong URL, and is raised."""
    try:
        return call()
    except RegistryRefusalError as error:
        if error.code // 100 != 404:
            raise
        return None


def _state(registry: SchemaRegistryClient, subject: str) -> _SubjectState:
    """Ask for live versions last, or one that is added meanwhile would seem to be deleted."""
    versions = _if_found(lambda: registry.versions(subject, deleted=True)) or []
    live = _if_found(lambda: registry.versions(subject)) or []
    config = _if_found(lambda: registry.call("GET", "config", subject)) or {}
    return _SubjectState(sorted(versions), sorted(live), config.get("compatibilityLevel"))


def _meaning(registry: SchemaRegistryClient, reply: dict[str, Any]) -> str:
    """Return a schema's text as we print it, since each registry prints in its own way."""
    schema = RegisteredSchema.from_json(reply)
    with suppress(InvalidSchemaError, MissingExtraError):
        dependencies = registry.dependencies(schema.references)
        return parse(schema.schema_type, schema.text, dependencies, strict=False).canonical
    return schema.text


class SubjectCopier:
    def __init__(
        self, flow: Flow, source: SchemaRegistryClient, target: SchemaRegistryClient
    ) -> None:
        self.imported = 0  # the versions that it has added to the target
        self._flow = flow
        self._source = source
        self._target = target
        self._highest_id = 0  # up to which the source's ids have been dealt with
        self._surveyed_id = 0  # the highest that the current round has seen
        self._states: dict[str, _SubjectState] = {}  # of the subjects whose copies are complete
        self._ids: dict[str, dict[int, int]] = {}  # of the versions that the target has
        self._importing: dict[str, str | None] = {}  # the copies in IMPORT, with their own modes

    def survey(self, offset: int) -> tuple[list[str], int | None]:
        """Return a page of the subjects to copy, and the next page's offset if there may be one."""
        self.restore_modes()
        if not offset:
            present = set(self._target.subjects(deleted=True))
            for subject in [s for s in self._ids if subject_name(self._flow, s) not in present]:
                self._forget(subject)
        page = self._source.call(
            "GET", "schemas", deleted=True, latestOnly=True, offset=offset, limit=_PAGE_SUBJECTS
        )
        following = offset + len(page) if len(page) == _PAGE_SUBJECTS else None
        page = [each for each in page if not each["subject"].startswith(":.")]  # other contexts
        for each in page:
            self._note_version(each["subject"], each["version"], each["id"])
            self._surveyed_id = max(self._surveyed_id, each["id"])
        chosen = [each["subject"] for each in page if copied_subject(self._flow, each["subject"])]
        return chosen, following

    def end_round(self) -> None:
        """Call it once all the subjects of a survey have been tried."""
        self._highest_id, self._surveyed_id = max(self._highest_id, self._surveyed_id), 0

    def subjects_of_next_id(self) -> list[str] | None:
        """Return the subjects to copy for the id after the highest, or None if it is not given yet.

        Ids count upwards, so this one request tells whether a registry has any new schema.
        """
        wanted = self._highest_id + 1
        path = "schemas", "ids", wanted, "versions"
        try:
            places = _if_found(lambda: self._source.call("GET", *path, deleted=True))
        except RegistryRefusalError as error:
            if error.status != 403:
                raise
            return None  # the next round finds what the mirror's user may see
        if not places:
            return None
        self._highest_id = wanted
        for each in places:
            self._note_version(each["subject"], each["version"], wanted)
        return [each["subject"] for each in places if copied_subject(self._flow, each["subject"])]

    def copy(self, subject: str) -> None:
        """Bring a subject's copy up to date. A version that fails holds up no other."""
        state, before = _state(self._source, subject), self._states.get(subject)
        if state == before or not state.versions:
            return
        name, problems = subject_name(self._flow, subject), []
        there = _state(self._target, name)
        with self._restoring_modes():
            if not before and self._own_mode(name) == _IMPORT:  # a crash has left it so
                self._importing[name] = None
            for number in state.versions:
                try:
                    is_new = self._copy_version(subject, number, 0)
                    if number not in state.live and (is_new or number in there.live):
                        self._begin_import(name)
                        self._target.call("DELETE", "subjects", name, "versions", number)
                except (RegistryRefusalError, SchemaConflictError) as error:
                    problems.append(f"version {number}: {error}")
            self._copy_level(name, state.level, there.level, before)
        if problems:
            more = f" {len(problems) - 1} more versions fail too." * (len(problems) > 1)
            raise SchemaConflictError(problems[0] + more)
        self._states[subject] = state

    def restore_modes(self) -> None:
        for name, mode in list(self._importing.items()):
            if mode:
                self._target.call("PUT", "mode", name, body={"mode": mode})
            elif self._own_mode(name):
                self._target.call("DELETE", "mode", name)
            del self._importing[name]

    @contextmanager
    def _restoring_modes(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.restore_modes()

    def _note_version(self, subject: str, number: int, schema_id: int) -> None:
        """A subject that was deleted for good can come back with the same numbers and other ids."""
        if self._ids.get(subject, {}).get(number, schema_id) != schema_id:
            self._forget(subject)

    def _forget(self, subject: str) -> None:
        self._ids.pop(subject, None)
        self._states.pop(subject, None)

    def _own_mode(self, name: str) -> str | None:
        reply = _if_found(lambda: self._target.call("GET", "mode", name))
        return reply["mode"] if reply else None

    def _begin_import(self, name: str) -> None:
        if name not in self._importing:
            mode = self._own_mode(name)
            self._importing[name] = None if mode == _IMPORT else mode
            self._target.call("PUT", "mode", name, body={"mode": _IMPORT}, force=True)

    def _copy_level(
        self, name: str, level: str | None, there: str | None, before: _SubjectState | None
    ) -> None:
        """A subject that keeps its name may be the target's own, and so may its level."""
        is_ours = not self._flow.settings.keeps_names or (before and before.level)
        if level and level != there:
            self._begin_import(name)
            self._target.call("PUT", "config", name, body={"compatibility": level})
        elif there and not level and is_ours:
            self._begin_import(name)
            self._target.call("DELETE", "config", name)

    def _copy_version(self, subject: str, number: int, depth: int) -> bool:
        """Copy a version after those that it refers to. Return False if the target had it."""
        if number in self._ids.get(subject, ()):
            return False
        if depth > MAX_DEPENDENCIES:
            raise SchemaConflictError("its references go in a circle")
        name = subject_name(self._flow, subject)
        own = self._source.call("GET", "subjects", subject, "versions", number, deleted=True)
        path = "subjects", name, "versions", number
        there = _if_found(lambda: self._target.call("GET", *path, deleted=True))
        if there and there["id"] != own["id"]:
            raise SchemaConflictError(
                f"{name!r} on {self._flow.target} has that version with the id {there['id']}, and "
                f"it is not overwritten. Records with the id {own['id']} may be unreadable there "
                "until that version is deleted permanently."
            )
        if there:
            self._check_same(own, there)
        else:
            self._import(name, own, depth)
        self._ids.setdefault(subject, {})[number] = own["id"]
        return not there

    def _import(self, name: str, own: dict[str, Any], depth: int) -> None:
        if twin := _if_found(lambda: self._target.call("GET", "schemas", "ids", own["id"])):
            self._check_same(own, twin)
        references = []
        for each in own.get("references") or ():
            self._copy_version(each["subject"], each["version"], depth + 1)
            references.append(each | {"subject": subject_name(self._flow, each["subject"])})
        kept = ("id", "version", "guid", "schemaType", "schema", "metadata", "ruleSet")
        body = {key: own[key] for key in kept if key in own}
        if twin and twin.get("guid") and twin["guid"] == own.get("guid"):
            references = twin.get("references") or []  # the id has its references there already
        self._begin_import(name)
        self._target.call(
            "POST", "subjects", name, "versions", body=body | {"references": references}
        )
        self.imported += 1

    def _check_same(self, own: dict[str, Any], other: dict[str, Any]) -> None:
        if own["schema"] == other["schema"] or own.get("guid", 0) == other.get("guid"):
            return
        if _meaning(self._source, own) != _meaning(self._target, other):
            raise SchemaConflictError(
                f"the id {own['id']} means another schema on {self._flow.target}, and is not "
                "overwritten. Consumers there will misread the copied records that have this id. "
                "Mirror into a registry that gives no ids of its own."
            )
