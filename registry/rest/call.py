"""One call of the REST API, as its handler sees it, and the parts that handlers use."""

import re
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from common.rest import JSON, RestRequest
from common.settings import MAX_INT
from host import Clock
from host.http import HttpError
from host.time_slice import in_slices
from registry.errors import ErrorCode, RegistryApiError
from registry.rest.access import RestCaller, Right
from registry.rest.bodies import checked_subject, read_body
from registry.service.deletion import Deletions
from registry.service.parser import SchemaParser
from registry.service.references import LATEST, source_of
from registry.service.registration import Registrar
from registry.service.scopes import ScopedSettings
from registry.storage.records import JsonObject, StoredVersion
from registry.storage.state import RegistryState
from registry.storage.store import SchemaStore
from serdes.formats.schema import SchemaType, shorten
from serdes.subjects import ANY_CONTEXT, referenced_subject, split_subject

T = TypeVar("T")

CONTENT_TYPES = (
    "application/vnd.schemaregistry.v1+json",
    "application/vnd.schemaregistry+json",
    JSON,
)

_INLINE_BODY_BYTES = 32 << 10  # a larger body is parsed by a helper process


@dataclass(frozen=True)
class RegistryServices:
    clock: Clock
    store: SchemaStore
    parser: SchemaParser
    settings: ScopedSettings
    registrar: Registrar
    deletions: Deletions


@dataclass(frozen=True)
class RegistryCall:
    request: RestRequest
    caller: RestCaller
    services: RegistryServices

    @property
    def state(self) -> RegistryState:
        return self.services.store.state

    def subject(self, right: Right) -> str:
        """Return the path's subject, or the one it is an alias of. The caller needs the right."""
        subject = self.scope(right) or ""
        if alias := self.state.configs.get(subject, {}).get("alias"):
            subject = referenced_subject(subject, str(alias))
            self.caller.require(right, subject)
        if not split_subject(subject)[1]:
            raise RegistryApiError(ErrorCode.INVALID_SUBJECT, "The subject's name is empty.")
        return subject

    def scope(self, right: Right) -> str | None:
        """Return the subject or context of a config or a mode. None means the global one."""
        subject = self.request.name if self.request.names else None
        if subject is not None and subject not in self.state.subjects:  # whatever its name is
            subject = checked_subject(subject) or None
        if subject is not None or right != Right.DESCRIBE:
            self.caller.require(right, subject)
        return subject

    def version_number(self) -> int:
        """Return the version in the path, which may be LATEST."""
        if (text := self.request.names[1].strip().lower()) in ("latest", "-1"):
            return LATEST
        if not re.fullmatch("[0-9]{1,10}", text) or not 0 < int(text) <= MAX_INT:
            raise RegistryApiError(
                ErrorCode.INVALID_VERSION,
                f"The specified version '{shorten(text)}' is not a valid version id. "
                'Give a number from 1 to 2^31-1, or "latest".',
            )
        return int(text)

    def flag(self, name: str) -> bool:
        return self.request.flag(name)

    def wanted_states(self) -> tuple[bool, ...]:
        """Return the values of `deleted` that the versions in a list may have."""
        if self.flag("deletedOnly") or self.flag("deleted_only"):
            return (True,)
        return (False, True) if self.flag("deleted") else (False,)

    async def body(self, read: Callable[[JsonObject], T]) -> T:
        """Return what `read` makes of the body. A form on a web site cannot send our types."""
        http = self.request.http
        if http.headers.get_content_type() not in (*CONTENT_TYPES, "application/octet-stream"):
            raise HttpError(415, f"Send the header Content-Type: {CONTENT_TYPES[0]}.")
        if len(http.body) > _INLINE_BODY_BYTES:
            return await self.services.parser.run(read_body, http.body, read)
        return read_body(None, http.body, read)

    def in_slices(self, items: Iterable[T]) -> AsyncIterator[T]:
        return in_slices(self.services.clock, items)

    async def visible(
        self, versions: Iterable[StoredVersion]
    ) -> AsyncGenerator[StoredVersion, None]:
        """Give those of the versions that the caller may see."""
        async for version in self.in_slices(versions):
            if self.caller.may(Right.DESCRIBE, version.subject):
                yield version

    async def subjects(self) -> AsyncIterator[str]:
        """Give, in order, the subjects with `subjectPrefix` that the caller may see."""
        prefix = self.request.parameter("subjectPrefix", ANY_CONTEXT)
        is_any = prefix.startswith(ANY_CONTEXT)
        wanted_context, start = split_subject(prefix.removeprefix(ANY_CONTEXT))
        async for subject in self.in_slices(sorted(self.state.subjects)):
            context, name = split_subject(subject)
            fits = (is_any or context == wanted_context) and name.startswith(start)
            if fits and self.caller.may(Right.DESCRIBE, subject):
                yield subject

    async def page(self, items: AsyncIterable[T]) -> list[T]:
        """Return the part of a list that `offset` and `limit` ask for. A negative limit is none."""
        offset, limit = max(self._number("offset", 0), 0), self._number("limit", -1)
        found = [item async for item in items]
        return found[offset : offset + limit if limit >= 0 else None]

    async def text(self, version: StoredVersion) -> str:
        """Return a schema's text in the `format` that was asked for. Only Protobuf has another."""
        is_serialized = self.request.parameter("format").lower() == "serialized"
        if not is_serialized or version.content.schema_type != SchemaType.PROTOBUF:
            return version.content.text
        source = source_of(self.state, version.subject, version.content)
        return await self.services.parser.serialize(source)

    async def described(self, version: StoredVersion) -> JsonObject:
        return describe(version) | {"schema": await self.text(version)}

    def _number(self, name: str, default: int) -> int:
        if not re.fullmatch("-?[0-9]{1,10}", text := self.request.parameter(name, str(default))):
            raise HttpError(400, f"{name} must be a whole number.")
        return int(text)


def describe(version: StoredVersion) -> JsonObject:
    """Return a version as a reply shows it."""
    place = {"subject": version.subject, "version": version.number, "id": version.id}
    reply = place | describe_schema(version)
    return reply | {"deleted": True} if version.deleted else reply


def describe_schema(version: StoredVersion) -> JsonObject:
    content = version.content
    return {"guid": version.guid, "schemaType": content.schema_type} | content.fields()
