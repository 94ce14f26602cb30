"""An HTTP(S) server for people and their tools, on the standard library's http.server.

Each connection has a thread, which reads a whole request and hands it to a coroutine on the loop.
Connections are counted, and a request has a budget of bytes and of time, so no client can hold
more than its share.
"""

import asyncio
import io
import re
import socket
import ssl
import threading
import time
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qs

from host.network import Address
from host.tasks import log_fault

_HEAD_BYTES = 64 << 10
_LINGER_S = 2
_ACCEPT_PAUSE_S = 0.1


@dataclass(slots=True)
class Request:
    method: str
    path: str  # still percent-encoded, so that a %2F can be told from a slash
    query: dict[str, list[str]]
    headers: Message
    body: bytes
    secure: bool


@dataclass(slots=True)
class Response:
    status: int
    body: bytes = b""
    content_type: str = "text/plain; charset=utf-8"
    headers: Mapping[str, str] = field(default_factory=dict)  # without line breaks


class HttpError(Exception):
    """A handler raises it to refuse a request."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers or {}


def _plain(error: HttpError) -> Response:
    return Response(error.status, f"{error}\n".encode(errors="replace"), headers=error.headers)


class HttpServer:
    def __init__(
        self,
        address: Address,
        handle: Callable[[Request], Coroutine[Any, Any, Response]],
        *,
        explain: Callable[[HttpError], Response] = _plain,
        tls: ssl.SSLContext | None = None,
        max_body_bytes: int = 1 << 20,
        max_connections: int = 128,
        timeout_s: float = 30,
    ) -> None:
        """Listen at once, or raise OSError. An empty host means all interfaces.

        `explain` words every refusal, on any thread. A client has `timeout_s` to send a request,
        and as long to take the response.
        """
        self.handle = handle
        self.explain = explain
        self.tls = tls
        self.max_body_bytes = max_body_bytes
        self.timeout_s = timeout_s
        self.loop = asyncio.get_running_loop()
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        self._socket = socket.create_server(address, family=family)
        self._socket.setblocking(False)
        self.address = Address(*self._socket.getsockname()[:2])
        self.closed = False
        self._places = threading.Semaphore(max_connections)
        self._watch()

    def close(self) -> None:
        """Take no more requests. Those under way are answered while the loop runs."""
        if not self.closed:
            self.closed = True
            self.loop.remove_reader(self._socket)
            self._socket.close()

    def _watch(self) -> None:
        if not self.closed:
            self.loop.add_reader(self._socket, self._accept)

    def _accept(self) -> None:
        try:
            connection, peer = self._socket.accept()
        except OSError:  # out of descriptors, perhaps, and then it would stay readable
            self.loop.remove_reader(self._socket)
            self.loop.call_later(_ACCEPT_PAUSE_S, self._watch)
            return
        if self._places.acquire(blocking=False):
            threading.Thread(target=self._serve, args=(connection, peer), daemon=True).start()
        else:
            connection.close()

    def _serve(self, connection: socket.socket, peer: object) -> None:
        try:
            with suppress(OSError, CancelledError):  # the client has gone, or the loop has
                connection.settimeout(self.timeout_s)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if self.tls:
                    connection = self.tls.wrap_socket(connection, server_side=True)
                _Exchange(connection, peer, self)
        finally:
            connection.close()
            self._places.release()


class _Budgeted(io.RawIOBase):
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


class _Exchange(BaseHTTPRequestHandler):
    """The requests of one connection."""

    protocol_version = default_request_version = "HTTP/1.1"

    def __init__(self, connection: socket.socket, peer: Any, owner: HttpServer) -> None:
        self._owner = owner
        self._input = _Budgeted(connection)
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
        request = Request(self.command, path, parse_qs(query), self.headers, body, secure)
        answer = asyncio.run_coroutine_threadsafe(self._answer(request), self._owner.loop)
        self._send(answer.result())

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _exchange  # noqa: N815

    async def _answer(self, request: Request) -> Response:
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

    def _send(self, response: Response) -> None:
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
