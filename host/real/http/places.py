"""Bounds an HTTP server's connections, and the large bodies that it holds at once.

Anyone can connect and then send nothing. So at the limit, a new connection displaces one that is
waiting for its client, and is turned away only if all have a request that is being handled.
"""

import socket
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from host.http import HttpError


class ConnectionPlaces:
    """The loop admits connections, and their own threads do the rest."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._lock = threading.Lock()
        self._waiting: dict[socket.socket, str] = {}  # each one's peer, the longest wait first
        self._handled = 0

    def admit(self, connection: socket.socket, peer: str) -> bool:
        with self._lock:
            if self._handled >= self._limit:
                return False
            if self._handled + len(self._waiting) >= self._limit:
                self._displace_one()
            self._waiting[connection] = peer
            return True

    @contextmanager
    def handling(self, connection: socket.socket) -> Iterator[None]:
        """Keep a connection's place while its request is handled. Raises OSError without one."""
        with self._lock:
            if (peer := self._waiting.pop(connection, None)) is None:
                raise ConnectionAbortedError("another connection has taken this one's place")
            self._handled += 1
        try:
            yield
        finally:
            with self._lock:
                self._handled -= 1
                self._waiting[connection] = peer

    def release(self, connection: socket.socket) -> None:
        """Call this before the socket is closed, after which its descriptor may be another's."""
        with self._lock:
            self._waiting.pop(connection, None)

    def _displace_one(self) -> None:
        """End the connection that has waited longest, of the peer that has the most."""
        [(greediest, _)] = Counter(self._waiting.values()).most_common(1)
        connection = next(each for each, peer in self._waiting.items() if peer == greediest)
        del self._waiting[connection]
        with suppress(OSError):
            # This wakes its thread. A TLS socket's own method would take TLS away under that.
            socket.socket.shutdown(connection, socket.SHUT_RDWR)


class LargeBodies:
    """Those that wait are limited too, since a displaced connection's thread goes on waiting."""

    def __init__(self, *, reading: int, waiting: int) -> None:
        self._turns = threading.Semaphore(reading)
        self._places = threading.Semaphore(reading + waiting)

    @contextmanager
    def turn(self, timeout_s: float) -> Iterator[None]:
        with _held(self._places, 0), _held(self._turns, timeout_s):
            yield


@contextmanager
def _held(semaphore: threading.Semaphore, timeout_s: float) -> Iterator[None]:
    if not semaphore.acquire(timeout=timeout_s):
        raise HttpError(503, "Too many large requests are under way.")
    try:
        yield
    finally:
        semaphore.release()
