"""An HTTP(S) server for people and their tools, built on the standard library's http.server.

The loop accepts connections. Each gets a thread, which reads a whole request and hands it to a
coroutine on the loop. The number of connections is limited, and so are a request's size and time,
so that no client can take more than its share.
"""

import asyncio
import socket
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from host.http import HttpError, HttpOptions, HttpRequest, HttpResponse
from host.network import Address
from host.real.http.places import ConnectionPlaces, LargeBodies
from host.tasks import log_fault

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
        max_large_bodies: int = 16,
        timeout_s: float = 30,
        identifies_users: bool = False,
    ) -> None:
        """Listen at once, or raise OSError. An empty host means all interfaces.

        `handle` is called on the loop. `explain` makes the response for each refusal, and may be
        called on any thread.
        """
        self._handle = handle
        self._tls = tls
        self._options = HttpOptions(explain, max_body_bytes, timeout_s, identifies_users)
        self._loop = asyncio.get_running_loop()
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        self._socket = socket.create_server(address, family=family)
        self._socket.setblocking(False)
        self.address = Address(*self._socket.getsockname()[:2])
        self._closed = False
        self._places = ConnectionPlaces(max_connections)
        self._large_bodies = LargeBodies(reading=max_large_bodies, waiting=max_connections)
        self._watch()

    def use_tls(self, tls: "SSLContext") -> None:
        """Give new connections another certificate."""
        self._tls = tls

    def close(self) -> None:
        """Take no more requests. Those under way are answered while the loop runs."""
        if not self._closed:
            self._closed = True
            self._loop.remove_reader(self._socket)
            self._socket.close()

    def _watch(self) -> None:
        if not self._closed:
            self._loop.add_reader(self._socket, self._accept)

    def _accept(self) -> None:
        try:
            connection, peer = self._socket.accept()
        except OSError:  # without a free descriptor the socket stays readable, so do not spin
            self._loop.remove_reader(self._socket)
            self._loop.call_later(_ACCEPT_PAUSE_S, self._watch)
            return
        if self._tls:
            try:  # the first read does the handshake, on the connection's thread
                connection = self._tls.wrap_socket(
                    connection, server_side=True, do_handshake_on_connect=False
                )
            except OSError:  # the client has gone already
                connection.close()
                return
        if self._places.admit(connection, peer[0]):
            threading.Thread(target=self._serve, args=(connection,), daemon=True).start()
        else:
            connection.close()

    def _serve(self, client: socket.socket) -> None:
        """Serve one connection to its end. This runs on the connection's thread."""
        try:
            from host.real.http.connection import HttpConnection  # http.server takes 30 ms to load

            with suppress(OSError, CancelledError):  # the client has gone, or the loop has
                client.settimeout(self._options.timeout_s)
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                respond = partial(self._respond, client)
                HttpConnection(client, respond, self._options, self._large_bodies)
        finally:
            self._places.release(client)
            client.close()

    def _respond(self, client: socket.socket, request: HttpRequest) -> HttpResponse:
        """Hand a request from its connection's thread to the loop, and wait for the response."""
        if self._closed:
            raise HttpError(503, "The server is stopping.")
        with self._places.handling(client):
            answer = asyncio.run_coroutine_threadsafe(self._call_handler(request), self._loop)
            return answer.result()

    async def _call_handler(self, request: HttpRequest) -> HttpResponse:
        try:
            return await self._handle(request)
        except HttpError as error:
            return self._options.explain(error)
        except Exception as error:
            log_fault(error)
            return self._options.explain(HttpError(500, "Internal error. The log has the cause."))
