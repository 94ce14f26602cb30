"""The schema registry, as far as the user of one request to the console may see it.

The registry is the one at `http.schema.registry.url`, or else the one in this broker. The latter is
called without a socket, in the user's name. The former knows only the console's login, so the rule
of klamm's registry is applied here: a subject takes Describe on its topic.

Every failure is an HttpError in words for people: 403, 404, or 503 if asking later may help.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from email.message import Message
from typing import Any
from urllib.parse import parse_qs

from broker.http.api.request import ConsoleRequest
from broker.security.acl.authorizer import Operation, Resource
from common.settings import ConfigError
from host.http import HttpError, HttpRequest
from serdes.client.client import (
    LATEST_VERSION,
    NO_VERSION,
    RegisteredSchema,
    SchemaReference,
    SchemaRegistryClient,
    request_target,
)
from serdes.client.config import RegistryClientConfig
from serdes.client.transport import RegistryRefusalError, RegistryUnavailableError
from serdes.formats.schema import MAX_DEPENDENCIES, shorten
from serdes.prefix import SchemaKey
from serdes.subjects import referenced_subject, topic_of

TIMEOUT_S = 3
_INVALID_VERSION = 42202
_SCHEMAS_PER_REQUEST = 500  # so that no reply takes long to parse

_NEEDS_LOGIN = (
    "The registry asks for a login, and the console has none. To show its schemas to all who reach "
    "the console, give the registry's URL and login in http.schema.registry.url."
)


def has_registry(request: ConsoleRequest) -> bool:
    return bool(request.config.console_registry.url) or request.config.registry.port is not None


@asynccontextmanager
async def open_registry(request: ConsoleRequest) -> AsyncIterator["ViewedRegistry"]:
    """Give the registry. This costs nothing until the first call, which fails if there is none."""
    registry = ViewedRegistry(request)
    try:
        yield registry
    finally:
        registry.close()


class ViewedRegistry:
    def __init__(self, request: ConsoleRequest) -> None:
        self._request = request
        self._remote = request.config.console_registry.properties
        self._client: SchemaRegistryClient | None = None
        self._turn = asyncio.Lock()  # the client has one connection

    def close(self) -> None:
        if self._client:
            self._client.close()

    def may_see(self, subject: str) -> bool:
        topic = topic_of(subject)
        return topic is not None and self._request.viewer.may(
            Operation.DESCRIBE, Resource.TOPIC, topic
        )

    async def subjects(self) -> list[str]:
        names = await self._get("subjects")
        with _understood():
            return [name async for name in self._in_slices(names) if self.may_see(name)]

    async def latest_versions(self) -> AsyncIterator[RegisteredSchema]:
        """Give the latest version of each subject."""
        offset, limit = 0, _SCHEMAS_PER_REQUEST if self._remote else -1
        while True:
            some = await self._get("schemas", latestOnly=True, offset=offset, limit=limit)
            with _understood():
                async for reply in self._in_slices(some):
                    if self.may_see(reply["subject"]):
                        yield RegisteredSchema.from_json(reply)
            if len(some) != limit:
                return
            offset += limit

    async def versions(self, subject: str) -> list[int]:
        numbers = await self._about(subject, "subjects", subject, "versions")
        with _understood():
            return list(map(int, numbers))

    async def version(
        self, subject: str, version: int = LATEST_VERSION, *, deleted: bool = False
    ) -> RegisteredSchema:
        path = "subjects", subject, "versions", version
        reply = await self._about(subject, *path, deleted=deleted)
        with _understood():
            schema = RegisteredSchema.from_json(reply)
        if not self.may_see(schema.subject):  # the subject is an alias of that one
            raise _no_subject(subject)
        return schema

    async def compatibility(self, subject: str) -> str:
        """Return the level that is in force for a subject."""
        reply = await self._about(subject, "config", subject, defaultToGlobal=True)
        with _understood():
            return str(reply["compatibilityLevel"])

    async def schema(self, key: SchemaKey, subject: str = "") -> RegisteredSchema:
        """Return the schema of an id or a GUID. `subject` is where the caller expects it."""
        missing = HttpError(404, f"The registry has no schema {key} that you may see.")
        try:
            if isinstance(key, str):
                reply = await self._get("schemas", "guids", key)
            else:
                reply = await self._get("schemas", "ids", key, subject=subject)
            with _understood():
                schema = RegisteredSchema.from_json(reply)
            if not await self._may_read(key, schema, subject):
                raise missing
        except _NotThereError:
            raise missing from None
        return schema._replace(id=key) if isinstance(key, int) else schema

    async def places(self, schema_id: int) -> list[tuple[str, int]]:
        """Return the subjects and versions that have an id."""
        replies = await self._get("schemas", "ids", schema_id, "versions")
        with _understood():
            every = self._in_slices((each["subject"], each["version"]) for each in replies)
            return [place async for place in every if self.may_see(place[0])]

    async def dependencies(
        self, references: Sequence[SchemaReference], referrer: str = ""
    ) -> dict[str, str]:
        """Return the texts of all that they lead to, as `serdes.formats.parse` takes them."""
        texts: dict[str, str] = {}
        seen: set[str] = set()

        async def add(references: Sequence[SchemaReference], referrer: str) -> None:
            for name, subject, version in references:
                if name in seen:
                    continue
                seen.add(name)
                if len(seen) > MAX_DEPENDENCIES:
                    raise HttpError(400, f"The schema has over {MAX_DEPENDENCIES} references.")
                subject = referenced_subject(referrer, subject)
                schema = await self.version(subject, version, deleted=True)
                await add(schema.references, subject)
                texts[name] = schema.text

        await add(references, referrer)
        return texts

    async def _may_read(self, key: SchemaKey, schema: RegisteredSchema, subject: str) -> bool:
        """Say whether the user may see a subject that has the schema."""
        if not self._remote or not self._request.wiring.authorizer.enabled:
            return True
        if isinstance(key, int):
            names = await self._get(
                "schemas", "ids", key, "subjects", subject=subject, deleted=True
            )
            with _understood():
                return any([self.may_see(name) async for name in self._in_slices(names)])
        if not self.may_see(subject):  # no route lists a GUID's subjects
            return False
        body = schema.to_json()
        found = await self._call_remote("POST", ("subjects", subject), {"deleted": True}, body)
        with _understood():
            return self.may_see(found["subject"])

    async def _about(self, subject: str, /, *path: object, **query: object) -> Any:
        """Call a subject's route. One that the user may not see looks like one that is missing."""
        try:
            if self.may_see(subject):
                return await self._get(*path, **query)
        except _NotThereError as error:
            if error.is_version:
                raise HttpError(404, f"{shorten(subject)} has no such version.") from None
        raise _no_subject(subject)

    async def _get(self, *path: object, **query: object) -> Any:
        if self._remote:
            return await self._call_remote("GET", path, query)
        if not has_registry(self._request):
            raise HttpError(404, "The console has no schema registry; see schema.registry.port.")
        if not (answer := self._request.wiring.registry):
            raise HttpError(503, "The schema registry is starting.")
        context = self._request.viewer.context
        steps, _, parameters = request_target(path, query).partition("?")
        asked = HttpRequest("GET", steps, parse_qs(parameters), Message(), b"")
        try:
            async with asyncio.timeout(TIMEOUT_S):
                return await answer(asked, context)
        except TimeoutError:
            raise HttpError(503, "The schema registry waits for its topic.") from None
        except HttpError as error:
            if error.status == 401:
                raise HttpError(403, _NEEDS_LOGIN) from None
            raise _refusal(error.status, getattr(error, "code", 0), str(error)) from None

    async def _call_remote(
        self, method: str, path: Sequence[object], query: dict[str, object], body: object = None
    ) -> Any:
        def call() -> Any:
            if not self._client:
                config = RegistryClientConfig(self._remote)
                self._client = SchemaRegistryClient(config, TIMEOUT_S, retry_s=0)
            return self._client.call(method, *path, body=body, **query)

        try:
            async with self._turn:
                return await asyncio.to_thread(call)  # the host's threads are for the disks
        except RegistryRefusalError as error:
            # The client names its own properties, and the broker's have a prefix.
            problem = str(error).replace(" schema.registry.", " http.schema.registry.")
            raise _refusal(error.status, error.code, problem) from None
        except (RegistryUnavailableError, ConfigError) as error:
            raise HttpError(503, str(error)) from None

    def _in_slices(self, items: Any) -> AsyncIterator[Any]:
        return self._request.survey.in_slices(items)


class _NotThereError(HttpError):
    """The registry does not have what was asked for, or keeps it from the caller."""

    def __init__(self, code: int) -> None:
        super().__init__(404, "The schema registry does not show that.")
        self.is_version = code in (NO_VERSION, _INVALID_VERSION)


def _refusal(status: int, code: int, message: str) -> HttpError:
    if code and status in (403, 404, 422):
        return _NotThereError(code)
    return HttpError(503, shorten(message))


def _no_subject(subject: str) -> HttpError:
    return HttpError(404, f"There is no subject named {shorten(subject)}.")


@contextmanager
def _understood() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError):
        raise HttpError(503, "The schema registry's answer is not understood.") from None
