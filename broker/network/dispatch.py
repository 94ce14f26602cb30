"""Finds the handler, reader and writer of a request, and answers ApiVersions from that table."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import CoroutineType
from typing import Any, TypeAlias

from broker.network.request_context import (
    CloseConnectionError,
    DelayedResponse,
    Handler,
    RequestContext,
)
from protocol import apis, codec
from protocol.errors import Code
from protocol.messages.api_versions import ApiVersion, ApiVersionsRequest, ApiVersionsResponse

# Makes the handlers of some APIs, in their order. It runs at the first request for one of them,
# so a broker imports only the families that its clients use.
Family: TypeAlias = Callable[[], Sequence[Handler]]


@dataclass(slots=True, eq=False)
class ApiRoute:
    """How one version of one API is served."""

    api: apis.ApiSpec
    flexible: bool
    read: codec.Reader[Any]
    write: codec.Writer[Any]
    header: bytes  # room for a response's size and correlation id, and its tags if it has any
    handle: Handler


class Dispatch:
    def __init__(self, ready: asyncio.Event) -> None:
        """Until `ready` is set, clients' requests wait: the broker would have nothing to say."""
        self.routes: dict[tuple[int, int], ApiRoute] = {}  # by key and version, once they are used
        self.intercept: Callable[[Handler], Handler] | None = None  # wraps each route's handler
        self._ready = ready
        self._families: dict[int, tuple[Sequence[apis.ApiSpec], Family]] = {}
        self._handlers: dict[int, Handler] = {}
        self.serve(apis.API_VERSIONS)(lambda: [self._api_versions])

    def serve(self, *served: apis.ApiSpec) -> Callable[[Family], None]:
        """Decorates the function that makes the handlers of these APIs."""

        def register(family: Family) -> None:
            self._families.update((api.key, (served, family)) for api in served)

        return register

    def route(self, key: int, version: int) -> ApiRoute:
        """Raises HangUpError for what is not served, since no response could say so."""
        if route := self.routes.get((key, version)):
            return route
        if key not in self._families:
            raise CloseConnectionError(f"it asked for API {key}, which this broker does not serve")
        api = next(api for api in self._families[key][0] if api.key == key)
        if not api.min_version <= version <= api.max_version:
            if api is apis.API_VERSIONS:
                return _route(api, 0, _unsupported_version)
            raise CloseConnectionError(
                f"it asked for {api.name} version {version}, and this broker serves "
                f"{api.min_version} to {api.max_version}"
            )
        handle = self._handler(key)
        if self._must_wait(api):
            return _route(
                api, version, lambda context, request: self._hold(handle, context, request)
            )
        route = self.routes[key, version] = _route(api, version, handle)
        return route

    async def call(self, context: RequestContext, request: object) -> Any:
        """Serve a request from this broker itself, for which no codec need be compiled."""
        if self._must_wait(context.api):
            await self._ready.wait()
        answer = self._handler(context.api.key)(context, request)
        if isinstance(answer, CoroutineType):
            answer = await answer
        return await answer.wait() if isinstance(answer, DelayedResponse) else answer

    def _must_wait(self, api: apis.ApiSpec) -> bool:
        return not (self._ready.is_set() or api.between_brokers or api is apis.API_VERSIONS)

    def _handler(self, key: int) -> Handler:
        if key not in self._handlers:
            served, family = self._families[key]
            self._handlers.update(zip([api.key for api in served], family(), strict=True))
        return self.intercept(self._handlers[key]) if self.intercept else self._handlers[key]

    async def _hold(self, handle: Handler, context: RequestContext, request: object) -> Any:
        await self._ready.wait()
        answer = handle(context, request)
        return await answer if isinstance(answer, CoroutineType) else answer

    def _api_versions(
        self, context: RequestContext, request: ApiVersionsRequest
    ) -> ApiVersionsResponse:
        return ApiVersionsResponse(
            api_keys=[_range(a) for a in apis.ALL if a.key in self._families]
        )


def _route(api: apis.ApiSpec, version: int, handle: Handler) -> ApiRoute:
    flexible = version >= api.first_flexible
    return ApiRoute(
        api,
        flexible,
        codec.reader(api.request, version, flexible),
        codec.writer(api.response, version, flexible),
        bytes(9 if flexible and api is not apis.API_VERSIONS else 8),
        handle,
    )


def _range(api: apis.ApiSpec) -> ApiVersion:
    return ApiVersion(api_key=api.key, min_version=api.min_version, max_version=api.max_version)


def _unsupported_version(
    context: RequestContext, request: ApiVersionsRequest
) -> ApiVersionsResponse:
    """A newer client learns from this, in version 0's layout, which version to ask with."""
    return ApiVersionsResponse(error_code=Code.UNSUPPORTED_VERSION, api_keys=[_range(context.api)])
