"""Reads the requests of one HTTP connection and writes their responses, on its own thread.

http.server parses the request line and the headers. This adds the body, and all the limits.
"""

import io
import re
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qs

from host.http import HttpError, HttpOptions, HttpRequest, HttpResponse
from host.real.http.local_peers import peer_user
from host.real.http.places import LargeBodies

_HEAD_BYTES = 64 << 10
_LARGE_BODY_BYTES = 64 << 10
_LINGER_S = 2
_MAX_PARAMETERS = 1000  # parsing them is Python's work, which the loop has to wait for


class _LimitedInput(io.RawIOBase):
    """Reads a socket up to a deadline and a count of bytes.

    A socket's own timeout starts again at every byte, so a slow client could stay for ever.
    """

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self.allow(0, 0)

    def allow(self, seconds: float, count: int) -> None:
        self._deadline = time.monotonic() + seconds
        self.allow_bytes(count)

    def allow_bytes(self, count: int) -> None:
        self._left_bytes = count

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if (left_s := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        if self._left_bytes <= 0:
            raise HttpError(431, f"The request's headers have more than {_HEAD_BYTES} bytes.")
        self._connection.settimeout(left_s)
        count = self._connection.recv_into(buffer)
        self._left_bytes -= count
        return count


class HttpConnection(BaseHTTPRequestHandler):
    protocol_version = default_request_version = "HTTP/1.1"

    def __init__(
        self,
        connection: socket.socket,
        respond: Callable[[HttpRequest], HttpResponse],
        options: HttpOptions,
        large_bodies: LargeBodies,
    ) -> None:
        """Serve the connection to its end: http.server does all of that in its constructor."""
        self._respond, self._options = respond, options
        self._large_bodies = large_bodies
        self._input = _LimitedInput(connection)
        self._user_id = peer_user(connection) if options.identifies_users else None
        super().__init__(connection, connection.getpeername(), None)  # type: ignore[arg-type]

    def setup(self) -> None:
        super().setup()
        self.rfile.close()
        self.rfile = io.BufferedReader(self._input)

    def handle_one_request(self) -> None:
        self.command, self.requestline, self.request_version = "", "", self.protocol_version
        self._input.allow(self._options.timeout_s, _HEAD_BYTES)
        try:
            super().handle_one_request()
        except HttpError as error:
            self.send_error(error.status, str(error))

    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        """Refuse a request that may not have been read to its end, and close the connection."""
        self.close_connection = True
        self._send(self._options.explain(HttpError(code, message or HTTPStatus(code).phrase)))
        # Closing with unread input would reset the connection, and the response could be lost.
        self.connection.shutdown(socket.SHUT_WR)
        self._input.allow(_LINGER_S, 1 << 62)
        while self._input.read(_HEAD_BYTES):
            pass

    def handle_expect_100(self) -> bool:
        """Refuse a body that is too large before the client sends it."""
        self._declared_bytes()
        return super().handle_expect_100()

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing. http.server would print each request on stderr."""

    def _serve(self) -> None:
        path, _, query = self.path.partition("?")
        if query.count("&") >= _MAX_PARAMETERS:
            raise HttpError(400, f"An address may have {_MAX_PARAMETERS} parameters at most.")
        with self._room_for_body():
            body, caller = self._read_body(), (self._user_id, self.client_address[0])
            request = HttpRequest(self.command, path, parse_qs(query), self.headers, body, *caller)
            self._send(self._respond(request))

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _serve  # noqa: N815

    @contextmanager
    def _room_for_body(self) -> Iterator[None]:
        """Wait for a turn if the body may be large, so that not every connection can hold one."""
        if "Transfer-Encoding" not in self.headers and self._declared_bytes() <= _LARGE_BODY_BYTES:
            yield
            return
        with self._large_bodies.turn(self._options.timeout_s):
            self._input.allow(self._options.timeout_s, 0)
            yield

    def _declared_bytes(self) -> int:
        text = ",".join(self.headers.get_all("Content-Length", ["0"])).strip()
        if not re.fullmatch("[0-9]{1,18}", text):
            raise HttpError(400, "Content-Length must be one whole number.")
        return self._within_limit(int(text))

    def _within_limit(self, count: int) -> int:
        if count > (limit := self._options.max_body_bytes):
            raise HttpError(413, f"A request's body may have {limit} bytes at most.")
        return count

    def _read_body(self) -> bytes:
        self._input.allow_bytes(2 * self._options.max_body_bytes + _HEAD_BYTES)  # and its chunking
        if not (coding := self.headers.get("Transfer-Encoding")):
            return self._read_exactly(self._declared_bytes())
        if coding.strip().lower() != "chunked" or "Content-Length" in self.headers:
            raise HttpError(400, "Send either Content-Length or Transfer-Encoding: chunked.")
        body = bytearray()
        while size := self._chunk_bytes():
            self._within_limit(len(body) + size)
            body += self._read_exactly(size + 2)[:size]
        while self.rfile.readline(_HEAD_BYTES).strip():  # trailers
            pass
        return bytes(body)

    def _chunk_bytes(self) -> int:
        if not (match := re.fullmatch(rb"([0-9a-fA-F]{1,15})(;.*)?\r\n", self.rfile.readline(256))):
            raise HttpError(400, "A chunk of the body does not start with its size.")
        return int(match[1], 16)

    def _read_exactly(self, count: int) -> bytes:
        if len(data := self.rfile.read(count)) < count:
            raise HttpError(400, "The body is cut short.")
        return data

    def _send(self, response: HttpResponse) -> None:
        self.connection.settimeout(self._options.timeout_s)
        headers = {"X-Content-Type-Options": "nosniff", **response.headers}
        if response.body:
            headers["Content-Type"] = response.content_type
        if response.status != HTTPStatus.NO_CONTENT:
            headers["Content-Length"] = str(len(response.body))
        if self.close_connection:
            headers["Connection"] = "close"
        self.send_response_only(response.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)
