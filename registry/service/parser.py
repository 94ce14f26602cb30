"""Has helper processes parse and compare schemas, each job within a time limit.

Many clients send the same schema, so recent results are kept. What is found about a stored version
is kept for as long as the version is.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Generic, TypeVar, TypeVarTuple
from weakref import WeakKeyDictionary

from host import Host
from host.disk import Disk
from host.helpers import HelperDiedError
from host.time_slice import in_slices
from registry.errors import ErrorCode, RegistryApiError, invalid_schema
from registry.service import jobs
from registry.service.jobs import PrintedSchema, SchemaFingerprint, SchemaSource
from registry.service.references import SubjectCheck, any_subject, source_of
from registry.storage.records import StoredVersion
from registry.storage.state import RegistryState
from serdes.formats import InvalidSchemaError, MissingExtraError, SchemaTooLargeError

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

JOB_TIMEOUT_S = 20

_CACHE_CHARACTERS = 4 << 20
_ENTRY_CHARACTERS = 500  # what an entry costs beside its texts
_JOB_SCHEMAS = 20  # protoc takes a tenth of a second for each
_JOB_CHARACTERS = 200_000  # of the stored schemas in one job, unless a single one has more


class RecentResults(Generic[T]):
    """Forgets the results that were used longest ago, to stay within _CACHE_CHARACTERS."""

    def __init__(self) -> None:
        self._entries: dict[SchemaSource, tuple[T, int]] = {}
        self._size = 0

    def get(self, source: SchemaSource) -> T | None:
        if entry := self._entries.pop(source, None):
            self._entries[source] = entry
        return entry[0] if entry else None

    def put(self, source: SchemaSource, result: T, size: int) -> None:
        if source not in self._entries:
            self._entries[source] = result, size + _ENTRY_CHARACTERS
            self._size += size + _ENTRY_CHARACTERS
        while self._size > _CACHE_CHARACTERS:
            self._size -= self._entries.pop(next(iter(self._entries)))[1]


class SchemaParser:
    """Its methods raise RegistryApiError."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._places = asyncio.Semaphore(host.helpers.cores)  # the time limit starts with a place
        self._printed = RecentResults[PrintedSchema]()
        self._serialized = RecentResults[str]()
        self._fingerprints = WeakKeyDictionary[StoredVersion, SchemaFingerprint | None]()

    async def print(self, source: SchemaSource) -> PrintedSchema:
        if not (printed := self._printed.get(source)):
            printed = await self.run(jobs.print_schema, source)
            size = len(source.text) + len(printed.canonical) + len(printed.normalized)
            self._printed.put(source, printed, size)
        return printed

    async def serialize(self, source: SchemaSource) -> str:
        if (text := self._serialized.get(source)) is None:
            text = await self.run(jobs.serialize, source)
            self._serialized.put(source, text, len(text))
        return text

    def remember(self, version: StoredVersion, printed: PrintedSchema) -> None:
        """Note the fingerprint of a version that has just been registered with this text."""
        if version.content.text == printed.canonical:
            self._fingerprints[version] = printed.fingerprint

    async def fingerprints(
        self, state: RegistryState, versions: list[StoredVersion]
    ) -> AsyncIterator[tuple[StoredVersion, SchemaFingerprint | None]]:
        """Give each version with its fingerprint, or with None if it cannot be parsed."""
        clock, known = self._host.clock, self._fingerprints
        unknown = [each async for each in in_slices(clock, versions) if each not in known]
        async for sources in self._shares(state, unknown, lambda each, _: known.setdefault(each)):
            found = await self.run(jobs.fingerprints, list(sources.values()))
            known.update(dict(zip(sources, found, strict=True)))
        async for version in in_slices(clock, versions):
            yield version, known[version]

    async def compare(
        self,
        state: RegistryState,
        source: SchemaSource,
        versions: Iterable[StoredVersion],
        backward: bool,
        forward: bool,
        check: SubjectCheck,
    ) -> dict[StoredVersion, list[str]]:
        """Return the problems of a new schema with each version, up to the first that has some."""
        problems: dict[StoredVersion, list[str]] = {}

        def note_unresolved(version: StoredVersion, error: Exception) -> None:
            problems[version] = [f"cannot be parsed: {error}"]

        async for sources in self._shares(state, versions, note_unresolved, check):
            found = await self.run(jobs.compare, source, list(sources.values()), backward, forward)
            problems.update(zip(sources, found, strict=True))
            if any(found):
                break
        return problems

    async def run(self, job: Callable[[Disk, *Arguments], T], *arguments: *Arguments) -> T:
        try:
            async with self._places, asyncio.timeout(JOB_TIMEOUT_S):
                return await self._host.helpers.run(job, *arguments)
        except TimeoutError:
            problem = f"Parsing or comparing the schema takes more than {JOB_TIMEOUT_S} s."
            raise RegistryApiError(ErrorCode.TOO_LARGE, problem) from None
        except SchemaTooLargeError as error:
            raise RegistryApiError(ErrorCode.TOO_LARGE, str(error)) from None
        except InvalidSchemaError as error:
            raise invalid_schema(error) from None
        except MissingExtraError as error:
            raise RegistryApiError(ErrorCode.INVALID_SCHEMA, str(error)) from None
        except HelperDiedError as error:
            problem = f"The process that parses schemas has failed: {error}"
            raise RegistryApiError(ErrorCode.STORE, problem) from None

    async def _shares(
        self,
        state: RegistryState,
        versions: Iterable[StoredVersion],
        on_unresolved: Callable[[StoredVersion, Exception], object],
        check: SubjectCheck = any_subject,
    ) -> AsyncIterator[dict[StoredVersion, SchemaSource]]:
        """Give the versions' sources, as many at a time as suit one job."""
        share: dict[StoredVersion, SchemaSource] = {}
        size = 0
        async for version in in_slices(self._host.clock, versions):
            try:
                share[version] = source_of(state, version.subject, version.content, check)
            except RegistryApiError as error:
                if error.code == ErrorCode.FORBIDDEN:
                    raise
                on_unresolved(version, error)
                continue
            size += share[version].size
            if size >= _JOB_CHARACTERS or len(share) >= _JOB_SCHEMAS:
                yield share
                share, size = {}, 0
        if share:
            yield share
