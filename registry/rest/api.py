"""The REST API's routes, and what every request goes through.

A request first waits until this instance has read the topic to its end, so that it sees what any
other instance has acknowledged. A look-up by id need not, since an id keeps its meaning. If the
brokers are away, what is in memory is served. But nothing is refused on a state that may be old.
"""

import json
import string
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeAlias
from urllib.parse import quote

from common.rest import Routes, route
from host.http import HttpError, HttpRequest, HttpResponse
from registry.errors import RegistryApiError
from registry.rest import schemas, settings, subjects
from registry.rest.access import RegistryAccessPolicy
from registry.rest.call import CONTENT_TYPES, RegistryCall, RegistryServices

# Returns a schema's bare text, or what is to be sent as JSON.
RegistryHandler: TypeAlias = Callable[[RegistryCall], Awaitable[object]]

_encode = json.JSONEncoder(separators=(",", ":")).encode


async def _root(call: RegistryCall) -> dict[str, str]:
    return {}


_CONFIG: dict[str, RegistryHandler] = {
    "GET": settings.config,
    "PUT": settings.set_config,
    "DELETE": settings.delete_config,
}
_MODE: dict[str, RegistryHandler] = {
    "GET": settings.mode,
    "PUT": settings.set_mode,
    "DELETE": settings.delete_mode,
}
_ROUTES: Routes[RegistryHandler] = {
    "/schemas/ids/*": {"GET": schemas.by_id},
    "/schemas/ids/*/schema": {"GET": schemas.text_by_id},
    "/schemas/ids/*/subjects": {"GET": schemas.subjects_of_id},
    "/schemas/ids/*/versions": {"GET": schemas.versions_of_id},
    "/schemas/guids/*": {"GET": schemas.by_guid},
    "/schemas/types": {"GET": schemas.types},
    "/schemas": {"GET": schemas.listing},
    "/subjects": {"GET": subjects.names},
    "/subjects/*": {"POST": subjects.look_up, "DELETE": subjects.delete_subject},
    "/subjects/*/metadata": {"GET": subjects.latest_with_metadata},
    "/subjects/*/versions": {"GET": subjects.numbers, "POST": subjects.register},
    "/subjects/*/versions/*": {"GET": subjects.version, "DELETE": subjects.delete_version},
    "/subjects/*/versions/*/schema": {"GET": subjects.text},
    "/subjects/*/versions/*/referencedby": {"GET": subjects.referrers},
    "/compatibility/subjects/*/versions": {"POST": subjects.check},
    "/compatibility/subjects/*/versions/*": {"POST": subjects.check},
    "/config": _CONFIG,
    "/config/*": _CONFIG,
    "/mode": _MODE,
    "/mode/*": _MODE,
    "/contexts": {"GET": schemas.contexts},
    "/": {"GET": _root},
}
_NEVER_OUTDATED = (schemas.by_id, schemas.text_by_id, schemas.by_guid, schemas.types, _root)


def error_response(error: HttpError) -> HttpResponse:
    code = error.code if isinstance(error, RegistryApiError) else error.status
    body = _encode({"error_code": code, "message": str(error)}).encode()
    return HttpResponse(error.status, body, CONTENT_TYPES[0], error.headers)


class RegistryApi:
    def __init__(
        self, access: RegistryAccessPolicy, services: Callable[[], Awaitable[RegistryServices]]
    ) -> None:
        """`services` waits for the registry to be ready, or raises HttpError."""
        self._access = access
        self._services = services

    async def handle(self, http: HttpRequest) -> HttpResponse:
        caller = await self._access.admit(http)
        if not http.path.isascii():  # curl sends a subject's UTF-8 as it is
            http.path = quote(http.path, safe=string.punctuation, encoding="latin-1")
        handler, request = route(_ROUTES, http)
        call = RegistryCall(request, caller, await self._services())
        result = await _run_on_current_state(handler, call)
        accepted = http.headers.get("Accept", "")
        content_type = next((each for each in CONTENT_TYPES if each in accepted), CONTENT_TYPES[0])
        return HttpResponse(200, await _encoded(call, result), content_type)

    async def answer_locally(self, http: HttpRequest, user: str, host: str) -> object:
        """Return the reply to the console of this broker, as values and not yet encoded."""
        caller = self._access.trust(user, host)
        handler, request = route(_ROUTES, http)
        call = RegistryCall(request, caller, await self._services())
        result = await _run_on_current_state(handler, call)
        return [item async for item in result] if isinstance(result, AsyncIterator) else result


async def _run_on_current_state(handler: RegistryHandler, call: RegistryCall) -> object:
    store = call.services.store
    is_current = handler not in _NEVER_OUTDATED and await store.refresh()
    try:
        return await handler(call)
    except RegistryApiError as error:
        if is_current or not 400 < error.status < 500:
            raise
    await store.sync()
    return await handler(call)


async def _encoded(call: RegistryCall, result: object) -> bytes | bytearray:
    """Encode a reply. A list may be long, so it is done item by item."""
    if isinstance(result, str):
        return result.encode(errors="replace")
    if isinstance(result, list):
        result = call.in_slices(result)
    if not isinstance(result, AsyncIterator):
        return _encode(result).encode()
    body = bytearray(b"[")
    async for item in result:
        body += b"," * (len(body) > 1) + _encode(item).encode()
    body += b"]"
    return body
