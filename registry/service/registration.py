"""Looks schemas up, checks their compatibility, and registers them.

A schema is parsed and printed again before anything else, so white space never counts. Another
registry may have printed a stored version in its own way. So if no text is equal, the subject's
versions are parsed too, and compared by their fingerprints.
"""

from dataclasses import dataclass, field
from typing import NamedTuple
from uuid import UUID, uuid5

from common.settings import MAX_INT
from registry.errors import (
    ErrorCode,
    RegistryApiError,
    invalid_schema,
    not_permitted,
    subject_not_found,
)
from registry.service import contracts, references
from registry.service.jobs import PrintedSchema, SchemaSource
from registry.service.parser import SchemaParser
from registry.service.scopes import CompatibilityLevel, ScopedSettings
from registry.storage.records import SchemaContent, StoredVersion, to_json
from registry.storage.state import RegistryState
from registry.storage.store import Decision, SchemaStore
from serdes.subjects import context_of

_MAX_MESSAGES = 100


class Submission(NamedTuple):
    """A schema as a client has sent it for a subject."""

    subject: str
    content: SchemaContent
    normalize: bool = False
    id: int | None = None  # only IMPORT takes it, and the GUID
    number: int | None = None
    guid: str | None = None
    check: references.SubjectCheck = references.any_subject  # of what references lead to


@dataclass(eq=False)
class _Candidate:
    """One request's schema, with what has been found out about it so far."""

    subject: str
    content: SchemaContent  # printed by us, and with its references pinned
    source: SchemaSource
    printed: PrintedSchema
    normalize: bool
    check: references.SubjectCheck
    problems: dict[tuple[StoredVersion, CompatibilityLevel], list[str]] = field(
        default_factory=dict
    )


@dataclass(eq=False)
class Registrar:
    """Its methods raise RegistryApiError."""

    _store: SchemaStore
    _settings: ScopedSettings
    _parser: SchemaParser

    async def look_up(self, submission: Submission, deleted: bool) -> StoredVersion:
        """Return the subject's latest version that has this schema."""
        state, subject = self._store.state, submission.subject
        if not state.is_live(subject) and not (deleted and subject in state.subjects):
            raise subject_not_found(subject)
        if found := self._served_as_it_is(submission):
            return found
        candidate = await self._prepare(submission)
        if found := await self._find(state, candidate, candidate.content, deleted):
            return found
        raise RegistryApiError(ErrorCode.SCHEMA_NOT_FOUND, "Schema not found")

    async def check(self, submission: Submission, against: list[StoredVersion] | None) -> list[str]:
        """Return why a schema does not go with some versions, by default those of the level."""
        candidate = await self._prepare(submission)
        if candidate.printed.fault:
            raise invalid_schema(candidate.printed.fault)
        state = self._store.state
        if against is None:
            against = self._to_check(state, candidate.subject, self._completed(state, candidate))
        return await self._problems(state, candidate, against)

    async def register(self, submission: Submission) -> StoredVersion:
        """Return the subject's version with this schema, after adding it if there is none."""
        if (found := self._served_as_it_is(submission)) and _is_as_asked(found, submission):
            return found
        candidate = await self._prepare(submission)

        async def decide(state: RegistryState) -> Decision[StoredVersion]:
            if self._settings.is_importing(submission.subject) and submission.id:
                return await self._import(state, candidate, submission, submission.id)
            content = self._completed(state, candidate)
            for each in dict.fromkeys([candidate.content, content]):
                found = await self._find(state, candidate, each, deleted=False)
                if found and _is_as_asked(found, submission):
                    return Decision(found)
            return await self._add(state, candidate, submission, content)

        version = await self._store.change(decide)
        stored = self._store.state.find(version.subject, version.number)
        if stored and stored.content == candidate.content:
            self._parser.remember(stored, candidate.printed)
        return version

    def _served_as_it_is(self, submission: Submission) -> StoredVersion | None:
        """Find a live version with the very text that was sent, which saves parsing it."""
        versions = self._store.state.by_content[submission.content]
        own = (each for each in versions if each.subject == submission.subject and not each.deleted)
        return max(own, key=lambda version: version.number, default=None)

    async def _prepare(self, submission: Submission) -> _Candidate:
        state, subject = self._store.state, submission.subject
        content = references.pinned(state, subject, submission.content)
        source = references.source_of(state, subject, content, submission.check)
        printed = await self._parser.print(source)
        normalize = submission.normalize or self._settings.config(subject).get("normalize") is True
        content = content._replace(text=printed.normalized if normalize else printed.canonical)
        return _Candidate(subject, content, source, printed, normalize, submission.check)

    def _completed(self, state: RegistryState, candidate: _Candidate) -> SchemaContent:
        live = state.versions(candidate.subject)
        config = self._settings.config(candidate.subject)
        return contracts.completed(candidate.content, live[-1].content if live else None, config)

    async def _find(
        self, state: RegistryState, candidate: _Candidate, content: SchemaContent, deleted: bool
    ) -> StoredVersion | None:
        """Return the subject's latest version with this content. A live one is preferred."""
        versions = state.versions(candidate.subject, deleted=deleted)
        versions.sort(key=lambda version: version.deleted, reverse=True)
        return await self._last_equal(state, candidate, content, versions)

    async def _last_equal(
        self,
        state: RegistryState,
        candidate: _Candidate,
        content: SchemaContent,
        versions: list[StoredVersion],
    ) -> StoredVersion | None:
        alike = [each for each in reversed(versions) if each.content.equals_but_for_text(content)]
        if found := next((each for each in alike if each.content.text == content.text), None):
            return found
        own = candidate.printed.fingerprint
        async for version, other in self._parser.fingerprints(state, alike):
            if other and (
                other.canonical == own.canonical
                or (candidate.normalize and other.normalized == own.normalized)
            ):
                return version
        return None

    async def _add(
        self,
        state: RegistryState,
        candidate: _Candidate,
        submission: Submission,
        content: SchemaContent,
    ) -> Decision[StoredVersion]:
        subject = candidate.subject
        self._settings.check_writable(subject)
        if self._settings.is_importing(subject):
            raise not_permitted(f"Subject {subject} is in import mode, so a schema needs its id.")
        if submission.id:
            raise not_permitted(f"Subject {subject} is not in import mode, so it takes no id.")
        if candidate.printed.fault:
            raise invalid_schema(candidate.printed.fault)
        for reference in content.references:
            if references.target_of(state, subject, reference).deleted:
                raise references.missing_reference(reference)
        if submission.number not in (None, number := _next_number(state, subject)):
            raise invalid_schema(f"the next version is {number}, not {submission.number}.")
        against = self._to_check(state, subject, content)
        if problems := await self._problems(state, candidate, against):
            raise RegistryApiError(
                ErrorCode.INCOMPATIBLE,
                "Schema being registered is incompatible with an earlier schema for subject "
                f'"{subject}" ({self._settings.level(subject)}). {" ".join(problems)}',
            )
        twin = await self._find(state, candidate, content, deleted=True) or _twin(
            state, subject, content
        )
        if twin and _may_have_id(state, subject, twin.id, twin.content):
            return _added(StoredVersion.new(subject, number, twin.id, twin.content, twin.guid))
        if state.highest_id >= MAX_INT:
            raise not_permitted(f"No id is left, since {MAX_INT} has been given or imported.")
        guid = _free_guid(state, content)
        return _added(StoredVersion.new(subject, number, state.highest_id + 1, content, guid))

    async def _import(
        self, state: RegistryState, candidate: _Candidate, submission: Submission, schema_id: int
    ) -> Decision[StoredVersion]:
        """Add a version with a given id, unchecked. No id or version changes its meaning."""
        subject, content, guid = candidate.subject, candidate.content, submission.guid
        references.pinned(state, subject, content)  # they may have been deleted meanwhile
        holders = state.holders(schema_id, context_of(subject))
        if holders:
            if not (twin := await self._last_equal(state, candidate, content, holders[-1:])):
                raise not_permitted(f"Overwrite new schema with id {schema_id} is not permitted.")
            content, guid = twin.content, twin.guid
        elif guid and guid != content.guid() and state.by_guid[guid]:
            others = state.by_guid[guid][:1]
            if not await self._last_equal(state, candidate, content, others):
                raise not_permitted(f"The GUID {guid} belongs to another schema.")
        for each in holders:
            if each.subject == subject and not each.deleted and _is_as_asked(each, submission):
                return Decision(each)
        number = submission.number or _next_number(state, subject)
        if (old := state.find(subject, number)) and old.id != schema_id:
            raise not_permitted(f"Version {number} of subject {subject} exists, with another id.")
        guid = guid or _free_guid(state, content)
        return _added(StoredVersion.new(subject, number, schema_id, content, guid))

    def _to_check(
        self, state: RegistryState, subject: str, content: SchemaContent
    ) -> list[StoredVersion]:
        """Return the versions that a new one must go with, the latest first."""
        versions = state.versions(subject)[::-1]
        if group := self._settings.config(subject).get("compatibilityGroup"):
            own = content.properties().get(group)
            versions = [each for each in versions if each.content.properties().get(group) == own]
        return versions if self._settings.level(subject).is_transitive else versions[:1]

    async def _problems(
        self, state: RegistryState, candidate: _Candidate, versions: list[StoredVersion]
    ) -> list[str]:
        level, known = self._settings.level(candidate.subject), candidate.problems
        if level == CompatibilityLevel.NONE:
            return []
        unknown = [each for each in versions if (each, level) not in known]
        directions = level.is_backward, level.is_forward
        found = await self._parser.compare(
            state, candidate.source, unknown, *directions, candidate.check
        )
        known.update(((each, level), problems) for each, problems in found.items())
        for version in versions:
            if problems := known.get((version, level)):
                shown = problems[:_MAX_MESSAGES]
                return [f"Version {version.number} {each.removesuffix('.')}." for each in shown]
        return []


def _is_as_asked(version: StoredVersion, submission: Submission) -> bool:
    return submission.id in (None, version.id) and submission.number in (None, version.number)


def _next_number(state: RegistryState, subject: str) -> int:
    if (highest := max(state.subjects.get(subject, ()), default=0)) >= MAX_INT:
        raise not_permitted(f"Subject {subject} has version {highest}, and there is none after it.")
    return highest + 1


def _twin(state: RegistryState, subject: str, content: SchemaContent) -> StoredVersion | None:
    """Return a version of any subject whose id a new version with this content would share."""
    context = context_of(subject)
    twins = (each for each in state.by_content[content] if each.context == context)
    return next(twins, None)


def _may_have_id(
    state: RegistryState, subject: str, schema_id: int, content: SchemaContent
) -> bool:
    """Confluent's registry can import another schema over the id of a soft-deleted one."""
    holders = state.holders(schema_id, context_of(subject))
    return not holders or holders[-1].content == content


def _free_guid(state: RegistryState, content: SchemaContent) -> str:
    """Return the usual GUID, unless another schema has it. Records name their schema by that.

    The usual one leaves out the schema's type, and joins names and values without a separator.
    """
    guid = content.guid()
    while (holder := state.by_guid.last(guid)) and holder.content != content:
        guid = str(uuid5(UUID(guid), to_json(content.fields())))
    return guid


def _added(version: StoredVersion) -> Decision[StoredVersion]:
    return Decision(version, [(version.key, version.value)])
