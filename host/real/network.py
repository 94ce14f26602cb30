"""TCP on the machine's interfaces, as a `host.network.Network`. The methods are described there."""

import asyncio
import logging
import socket
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any, TypeAlias

from host.network import Address, Channel, Receiver, Tls
from host.real import system
from host.real.channel import SocketChannel
from host.real.handshakes import HandshakeQueue
from host.tasks import Tasks

log = logging.getLogger(__name__)

_BACKLOG = 4096
_ACCEPTING_S = 0.004  # of each pass, whatever else is waiting: a busy loop must still accept
_ACCEPT_RETRY_MS = 1000

# Makes a channel of a connected socket. The last argument is the host name that we have called,
# or None for a connection that we have accepted.
Opener: TypeAlias = Callable[
    [socket.socket, Tasks, Callable[[Channel], Receiver], str | None], object
]


class RealListener:
    def __init__(self, sock: socket.socket, tasks: Tasks, opener: Opener) -> None:
        sock.setblocking(False)
        self.address = Address(*sock.getsockname()[:2])
        self._socket = sock
        self._open = opener
        self._tasks = tasks
        self._loop = asyncio.get_running_loop()

    def start(self, accept: Callable[[Channel], Receiver]) -> None:
        if self._socket.fileno() >= 0:
            self._loop.add_reader(self._socket, self._acceptable, accept)

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.remove_reader(self._socket)
            self._socket.close()

    def _acceptable(self, accept: Callable[[Channel], Receiver]) -> None:
        end_s = monotonic() + _ACCEPTING_S
        while monotonic() < end_s:
            try:
                sock, _ = self._socket.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:
                log.warning("Cannot accept connections on %s for now: %s", self.address, error)
                self._loop.remove_reader(self._socket)
                self._tasks.later(_ACCEPT_RETRY_MS, lambda: self.start(accept))
                return
            try:
                self._open(sock, self._tasks, accept, None)
            except OSError:
                sock.close()  # the peer has hung up already
            except Exception as fault:
                self._tasks.on_fault(fault)


def _open_plain(
    sock: socket.socket, tasks: Tasks, attach: Callable[[Channel], Receiver], _: str | None
) -> SocketChannel:
    return SocketChannel(sock, tasks, attach)


class RealNetwork:
    def __init__(self, tasks: Tasks, opener: Opener = _open_plain) -> None:
        self._tasks = tasks
        self._open = opener

    def secured(self, tls: Tls) -> "RealSecureNetwork":
        return RealSecureNetwork(self._tasks, tls)

    async def listen(self, address: Address) -> RealListener:
        both = not address.host and socket.has_dualstack_ipv6()
        if address.host:
            family, target = (await _resolve(address))[0]
        else:
            family, target = socket.AF_INET6 if both else socket.AF_INET, address
        sock = socket.create_server(target, family=family, backlog=_BACKLOG, dualstack_ipv6=both)
        system.stop_pacing_on_loopback(sock, sock.getsockname()[0])
        return RealListener(sock, self._tasks, self._open)

    async def connect(self, address: Address, attach: Callable[[Channel], Receiver]) -> None:
        targets = await _resolve(address)
        for remaining, (family, target) in zip(range(len(targets), 0, -1), targets, strict=True):
            sock = socket.socket(family)
            try:
                sock.setblocking(False)
                system.stop_pacing_on_loopback(sock, target[0])
                await asyncio.get_running_loop().sock_connect(sock, target)
                self._open(sock, self._tasks, attach, address.host)
                return
            except BaseException as error:
                sock.close()
                if remaining == 1 or not isinstance(error, OSError):
                    raise

    def host_name(self) -> str:
        return socket.getfqdn()


class RealSecureNetwork(RealNetwork):
    """It imports TLS late, so that OpenSSL is loaded only if it is used."""

    def __init__(self, tasks: Tasks, tls: Tls) -> None:
        super().__init__(tasks, lambda *arguments: self._open_secured(*arguments))
        self._handshakes = HandshakeQueue(tasks)
        self._open_secured: Opener
        self.prepare(tls)()

    def prepare(self, tls: Tls) -> Callable[[], None]:
        from host.real.tls import TlsChannel
        from host.real.tls_context import make_context

        opener = partial(TlsChannel, make_context(tls), self._handshakes)

        def switch() -> None:
            self._open_secured = opener

        return switch


async def _resolve(address: Address) -> list[tuple[socket.AddressFamily, Any]]:
    """Return the addresses behind a name. IPv4 comes first, as it does for Java's clients."""
    loop = asyncio.get_running_loop()
    # For any name that is given as text, Python loads Unicode's tables, which take 0.4 MB.
    name = address.host.encode() if address.host.isascii() else address.host
    try:
        found = await loop.getaddrinfo(name, address.port, type=socket.SOCK_STREAM)
    except UnicodeError as error:
        raise socket.gaierror(socket.EAI_NONAME, "Not a host name") from error
    targets = [(family, target) for family, _, _, _, target in found]
    return sorted(targets, key=lambda target: target[0] != socket.AF_INET)
