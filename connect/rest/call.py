"""What a handler is given and what it returns, and the checks that all bodies go through."""

import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from host.http import HttpError, HttpRequest

_MAX_SETTINGS = 1000


class RestResponse(NamedTuple):
    status: int
    body: object = None
    location: str | None = None


@dataclass
class RestRequest:
    request: HttpRequest
    names: list[str] = field(default_factory=list)  # what stood for each * of the route

    @property
    def name(self) -> str:
        return self.names[0]

    def flag(self, name: str, default: bool = False) -> bool:
        text = self.request.query.get(name, [str(default)])[-1].lower()
        if text not in ("true", "false"):
            raise HttpError(400, f"{name} must be true or false.")
        return text == "true"

    def body(self) -> dict[str, Any]:
        """A web page's form cannot send this type, even from a browser that sends no Origin."""
        if self.request.headers.get_content_type() != "application/json":
            raise HttpError(415, "Send the header Content-Type: application/json.")
        try:
            body = json.loads(self.request.body)
        except RecursionError:
            raise HttpError(400, "The body is nested too deeply.") from None
        except ValueError as error:
            raise HttpError(400, f"The body is not JSON: {error}") from None
        if not isinstance(body, dict):
            raise HttpError(400, "The body must be a JSON object.")
        return body


def as_settings(given: object) -> dict[str, str]:
    """A config's values as text. Null counts as absent."""
    if not isinstance(given, dict) or len(given) > _MAX_SETTINGS:
        raise HttpError(400, f"config must be an object with up to {_MAX_SETTINGS} settings.")
    for name, value in given.items():
        if isinstance(value, dict | list):
            raise HttpError(400, f"{name}: expected a string, a number or a boolean.")
    present = {name: value for name, value in given.items() if value is not None}
    return {k: v if isinstance(v, str) else json.dumps(v) for k, v in present.items()}
