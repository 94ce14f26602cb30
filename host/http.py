"""An HTTP request, its response and its refusal, as plain values.

Handlers deal only with these. The server that reads and writes them is in `host.real.http`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from email.message import Message  # slow to import, and only a running server needs it


@dataclass(slots=True)
class HttpRequest:
    method: str
    path: str  # still percent-encoded, so that a %2F can be told from a slash
    query: dict[str, list[str]]
    headers: "Message"
    body: bytes
    user_id: int | None = None  # the caller's Unix user, if the server was told to find it out
    peer_host: str = ""  # the caller's IP address


@dataclass(slots=True)
class HttpResponse:
    status: int
    body: bytes | bytearray = b""
    content_type: str = "text/plain; charset=utf-8"
    headers: Mapping[str, str] = field(default_factory=dict)  # without line breaks


class HttpError(Exception):
    """A handler raises this to refuse a request. The caller is shown the message."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers or {}


class HttpOptions(NamedTuple):
    """What a server tells each of its connections."""

    explain: Callable[[HttpError], HttpResponse]  # makes the response to a refused request
    max_body_bytes: int
    timeout_s: float  # for a client to send a request, and again to take the response
    identifies_users: bool  # whether to fill in `HttpRequest.user_id`
