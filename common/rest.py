"""Finds the handler for an HTTP request, and reads the request's parameters and JSON body.

A service lists its routes by path and then by method. A `*` in a path stands for any one name:

    routes = {"/connectors/*": {"GET": describe, "DELETE": delete}}
    handler, request = route(routes, http_request)
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar
from urllib.parse import unquote

from host.http import HttpError, HttpRequest, HttpResponse

H = TypeVar("H")

Routes: TypeAlias = Mapping[str, Mapping[str, H]]

JSON = "application/json"


@dataclass(frozen=True)
class RestRequest:
    """A request that has matched a route."""

    http: HttpRequest
    names: Sequence[str] = ()  # what stood for each * of the route, without percent-encoding

    @property
    def name(self) -> str:
        return self.names[0]

    def parameter(self, name: str, default: str = "") -> str:
        """Return a parameter of the query. If it is given twice, the last one counts."""
        return self.http.query.get(name, [default])[-1]

    def flag(self, name: str, default: bool = False) -> bool:
        text = self.parameter(name, str(default)).lower()
        if text not in ("true", "false"):
            raise HttpError(400, f"{name} must be true or false.")
        return text == "true"

    def body(self) -> dict[str, Any]:
        """Return the body, which must be a JSON object.

        The Content-Type is required because a form on another web site cannot send this one, even
        from a browser that sends no Origin.
        """
        if self.http.headers.get_content_type() != JSON:
            raise HttpError(415, f"Send the header Content-Type: {JSON}.")
        return json_object(self.http.body)


def json_object(data: bytes) -> dict[str, Any]:
    """Parse a request's body, or raise a 400."""
    try:
        body = json.loads(data)
    except RecursionError:
        raise HttpError(400, "The body is nested too deeply.") from None
    except ValueError as error:
        raise HttpError(400, f"The body is not JSON: {error}") from None
    if not isinstance(body, dict):
        raise HttpError(400, "The body must be a JSON object.")
    return body


def route(
    routes: Routes[H], request: HttpRequest, not_found: str = "There is no such path."
) -> tuple[H, RestRequest]:
    """Return the first handler that fits, or raise a 404 or a 405. HEAD is served as GET."""
    steps = list(map(unquote, request.path.strip("/").split("/")))
    for path, handlers in routes.items():
        if len(shape := path.strip("/").split("/")) != len(steps):
            continue
        pairs = list(zip(shape, steps, strict=True))
        if all(wanted in ("*", step) for wanted, step in pairs):
            if (handler := handlers.get(request.method.replace("HEAD", "GET"))) is None:
                allowed = ", ".join(handlers)
                raise HttpError(405, f"This path takes {allowed}.", {"Allow": allowed})
            return handler, RestRequest(request, [step for wanted, step in pairs if wanted == "*"])
    raise HttpError(404, not_found)


def json_response(
    status: int, body: object = None, headers: Mapping[str, str] | None = None
) -> HttpResponse:
    """Return a response with `body` as JSON, or with no body if that is None."""
    data = b"" if body is None else json.dumps(body, separators=(",", ":")).encode()
    return HttpResponse(status, data, JSON, headers or {})
