"""An HTTP(S) server for people and their tools, on the standard library's http.server.

Each connection has a thread, which reads a whole request and hands it to a coroutine on the loop.
Connections are counted, and a request has a budget of bytes and of time, so no client can hold
more than its share.
"""

import asyncio
import socket
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from host.http import HttpError, HttpRequest, HttpResponse
from host.network import Address

if TYPE_CHECKING:
    from ssl import SSLContext

_ACCEPT_PAUSE_S = 0.1


def _plain(error: HttpError) -> HttpResponse:
    return HttpResponse(error.status, f"{error}\n".encode(errors="replace"), headers=error.headers)


class HttpServer:
    def __init__(
        self,
        address: Address,
        handle: Callable[[HttpRequest], Coroutine[Any, Any, HttpResponse]],
        *,
        explain: Callable[[HttpError], HttpResponse] = _plain,
        tls: "SSLContext | None" = None,
        max_body_bytes: int = 1 << 20,
        max_connections: int = 128,
        timeout_s: float = 30,
        identifies_users: bool = False,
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
        self.identifies_users = identifies_users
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
            from host.real.http.connection import (
                HttpConnection,  # 30 ms that a start need not wait for
            )

            with suppress(OSError, CancelledError):  # the client has gone, or the loop has
                connection.settimeout(self.timeout_s)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if self.tls:
                    connection = self.tls.wrap_socket(connection, server_side=True)
                HttpConnection(connection, peer, self)
        finally:
            connection.close()
            self._places.release()
