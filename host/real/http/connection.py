"""The requests of one HTTP connection, read and answered on its thread by http.server."""

import asyncio
import io
import re
import socket
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qs

from host.http import HttpError, HttpRequest, HttpResponse
from host.real.http.local_peers import peer_user
from host.real.http.server import HttpServer
from host.tasks import log_fault

_HEAD_BYTES = 64 << 10
_LINGER_S = 2


class _LimitedInput(io.RawIOBase):
    """A socket's input, up to a deadline and a count. A timeout alone restarts at every byte."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self.allow(0, 0)

    def allow(self, seconds: float, count: int) -> None:
        self._deadline = time.monotonic() + seconds
        self.left_bytes = count

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if (left_s := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        if self.left_bytes <= 0:
            raise HttpError(431, f"The request's headers have more than {_HEAD_BYTES} bytes.")
        self._connection.settimeout(left_s)
        count = self._connection.recv_into(buffer)
        self.left_bytes -= count
        return count


class HttpConnection(BaseHTTPRequestHandler):
    protocol_version = default_request_version = "HTTP/1.1"

    def __init__(self, connection: socket.socket, peer: Any, owner: HttpServer) -> None:
        self._owner = owner
        self._input = _LimitedInput(connection)
        self._user_id = peer_user(connection) if owner.identifies_users else None
        super().__init__(connection, peer, owner)  # type: ignore[arg-type]

    def setup(self) -> None:
        super().setup()
        self.rfile.close()
        self.rfile = io.BufferedReader(self._input)

    def handle_one_request(self) -> None:
        self.command, self.requestline, self.request_version = "", "", self.protocol_version
        self._input.allow(self._owner.timeout_s, _HEAD_BYTES)
        try:
            super().handle_one_request()
        except HttpError as error:
            self.send_error(error.status, str(error))

    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        """Refuse a request that has not been read to its end."""
        self.close_connection = True
        self._send(self._owner.explain(HttpError(code, message or HTTPStatus(code).phrase)))
        # To close with unread input would reset the connection, and the answer with it.
        self.connection.shutdown(socket.SHUT_WR)
        self._input.allow(_LINGER_S, 1 << 62)
        while self._input.read(_HEAD_BYTES):
            pass

    def handle_expect_100(self) -> bool:
        self._declared_bytes()
        return super().handle_expect_100()

    def log_message(self, format: str, *args: object) -> None:
        """Requests are their handler's to log."""

    def _exchange(self) -> None:
        path, _, query = self.path.partition("?")
        body, secure = self._read_body(), bool(self._owner.tls)
        if self._owner.closed:
            raise HttpError(503, "The server is stopping.")
        request = HttpRequest(
            self.command, path, parse_qs(query), self.headers, body, secure, self._user_id
        )
        answer = asyncio.run_coroutine_threadsafe(self._answer(request), self._owner.loop)
        self._send(answer.result())

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _exchange  # noqa: N815

    async def _answer(self, request: HttpRequest) -> HttpResponse:
        try:
            return await self._owner.handle(request)
        except HttpError as error:
            return self._owner.explain(error)
        except Exception as error:
            log_fault(error)
            return self._owner.explain(HttpError(500, "Internal error. The log has the cause."))

    def _declared_bytes(self) -> int:
        text = ",".join(self.headers.get_all("Content-Length", ["0"])).strip()
        if not re.fullmatch("[0-9]{1,18}", text):
            raise HttpError(400, "Content-Length must be one whole number.")
        return self._within_limit(int(text))

    def _within_limit(self, count: int) -> int:
        if count > (limit := self._owner.max_body_bytes):
            raise HttpError(413, f"A request's body may have {limit} bytes at most.")
        return count

    def _read_body(self) -> bytes:
        self._input.left_bytes = 2 * self._owner.max_body_bytes + _HEAD_BYTES  # with its framing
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
        self.connection.settimeout(self._owner.timeout_s)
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
