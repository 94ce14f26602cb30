"""Dispatch: finds the handler, the reader and the writer for a request's API and version.

The handlers come from the table in `broker/api_table.py`. ApiVersions is answered here, from that
table, so a client is told of exactly the APIs that have a handler.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from types import CoroutineType
from typing import Any, Protocol, TypeAlias

from broker.network.request_context import (
    CloseConnectionError,
    DelayedResponse,
    Handler,
    RequestContext,
)
from protocol import apis, codec
from protocol.errors import Code
from protocol.messages.api_versions import ApiVersion, ApiVersionsRequest, ApiVersionsResponse

# Wraps a handler in another. `klamm.testing` injects a test's faults in this way.
Interceptor: TypeAlias = Callable[[Handler], Handler]


# Has a request take effect whose work has begun, and gives its answer. See request_line.py.
Finish: TypeAlias = Callable[[], Awaitable[Any]]
Begin: TypeAlias = Callable[[RequestContext, Any], Finish | None]


class JointHandler(Protocol):
    """Handles the small and plain requests of one API, many in one call. See request_channel.py."""

    def take(self, context: RequestContext, request: Any) -> object | None:
        """Return what `handle_all` needs of a request, or None if that cannot serve it.

        This has no effect, and the result does not point into the request's frame.
        """

    def handle_all(self, taken: list[Any]) -> list[Any]:
        """Have the requests take effect in order, and return an answer for each.

        That is a response or a `DelayedResponse`. One without errors may be given as its bytes.
        """


@dataclass(slots=True, eq=False)
class ApiRoute:
    """Everything that a connection needs to serve one version of one API."""

    api: apis.ApiSpec
    version: int
    flexible: bool  # whether this version has compact lengths and tagged fields (KIP-482)
    read: codec.Reader[Any]
    write: codec.Writer[Any]
    header: bytes  # room for a response's size and correlation id, and its tags if it has any
    handle: Handler
    joint_handler: JointHandler | None = None
    begin: Begin | None = None  # may begin a large request's work, having copied it from its frame


class Dispatch:
    """Routes requests to handlers. Clients' requests wait until the broker is `ready`.

    A broker that has not heard from the controller could only give wrong answers. Requests between
    brokers do not wait, because they are what makes it ready.
    """

    def __init__(self, ready: asyncio.Event) -> None:
        self.routes: dict[tuple[int, int], ApiRoute] = {}  # those used so far, by key and version
        self._ready = ready
        self._served: dict[int, tuple[apis.ApiSpec, Handler]] = {}  # by API key
        self._joint_handlers: dict[int, JointHandler] = {}  # likewise
        self._beginners: dict[int, Begin] = {}

    def serve(
        self, table: Mapping[apis.ApiSpec, Handler], intercept: Interceptor | None = None
    ) -> None:
        """Take the handlers. They come after the constructor because some of them call back in."""
        for api, handle in table.items():
            self._served[api.key] = api, intercept(handle) if intercept else handle

    def serve_jointly(self, api: apis.ApiSpec, handler: JointHandler) -> None:
        """Let a second handler take an API's small and plain requests."""
        self._joint_handlers[api.key] = handler

    def begin_early(self, api: apis.ApiSpec, begin: Begin) -> None:
        """Let the work of an API's large requests begin before their turn."""
        self._beginners[api.key] = begin

    def route(self, key: int, version: int) -> ApiRoute:
        """Return the route for a request's header. Its codecs are compiled at the first use.

        Raises CloseConnectionError for an API or version that is not served, since there is no
        response in which the broker could say so.
        """
        if route := self.routes.get((key, version)):
            return route
        if key not in self._served:
            raise CloseConnectionError(f"it asked for API {key}, which this broker does not serve")
        api, handle = self._served[key]
        if not api.min_version <= version <= api.max_version:
            if api is apis.API_VERSIONS:
                return _route(api, 0, _unsupported_version)
            raise CloseConnectionError(
                f"it asked for {api.name} version {version}, and this broker serves "
                f"{api.min_version} to {api.max_version}"
            )
        if self._must_wait(api):
            return _route(api, version, partial(self._handle_when_ready, handle))
        route = self.routes[key, version] = _route(api, version, handle)
        route.joint_handler, route.begin = self._joint_handlers.get(key), self._beginners.get(key)
        return route

    async def call(self, context: RequestContext, request: object) -> Any:
        """Serve a request that this broker sends to itself, without a socket or a codec."""
        if self._must_wait(context.api):
            await self._ready.wait()
        _, handle = self._served[context.api.key]
        return await final_response(handle(context, request))

    def api_versions(
        self, context: RequestContext, request: ApiVersionsRequest
    ) -> ApiVersionsResponse:
        """Handle ApiVersions, which a client sends first to learn what it may ask (KIP-35)."""
        return ApiVersionsResponse(api_keys=[_range(a) for a in apis.ALL if a.key in self._served])

    def _must_wait(self, api: apis.ApiSpec) -> bool:
        return not (self._ready.is_set() or api.between_brokers or api is apis.API_VERSIONS)

    async def _handle_when_ready(
        self, handle: Handler, context: RequestContext, request: object
    ) -> Any:
        await self._ready.wait()
        answer = handle(context, request)
        return await answer if isinstance(answer, CoroutineType) else answer


async def final_response(answer: Any) -> Any:
    """Wait for the response behind a handler's answer, whichever form that answer has."""
    if isinstance(answer, CoroutineType):
        answer = await answer
    return await answer.wait() if isinstance(answer, DelayedResponse) else answer


def _route(api: apis.ApiSpec, version: int, handle: Handler) -> ApiRoute:
    flexible = version >= api.first_flexible
    return ApiRoute(
        api,
        version,
        flexible,
        codec.reader(api.request, version, flexible),
        codec.writer(api.response, version, flexible),
        # The header of ApiVersions never has tags, so that a client of any age can read it.
        bytes(9 if flexible and api is not apis.API_VERSIONS else 8),
        handle,
    )


def _range(api: apis.ApiSpec) -> ApiVersion:
    return ApiVersion(api_key=api.key, min_version=api.min_version, max_version=api.max_version)


def _unsupported_version(
    context: RequestContext, request: ApiVersionsRequest
) -> ApiVersionsResponse:
    """Tell a client that is newer than this broker which versions of ApiVersions it may use."""
    return ApiVersionsResponse(error_code=Code.UNSUPPORTED_VERSION, api_keys=[_range(context.api)])
