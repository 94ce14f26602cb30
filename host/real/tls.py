"""A channel under TLS (Kafka's `SslTransportLayer`).

OpenSSL reads and writes the socket itself, one TLS record at a time, and frees its buffers between
records. So an idle connection holds only its keys, and what the peer does not take yet stays in the
channel's queue, as without TLS. File regions are read piece by piece, since `sendfile` cannot
encrypt.
"""

import socket
import ssl
from collections.abc import Callable, Sequence, Sized
from contextlib import suppress
from functools import partial
from time import monotonic

from host.disk import Buffer
from host.network import Channel, Receiver, TlsError
from host.real.channel import SocketChannel
from host.real.files import RealRegion
from host.real.handshakes import HandshakeQueue
from host.real.tls_context import explain
from host.tasks import Tasks

_RECORD_BYTES = 16 << 10
_PIECE_BYTES = 128 << 10
_TURN_BYTES = 1 << 20  # encrypted or decrypted in one call, however fast the peer is
_TURN_S = 0.002  # of reading one request after another

# After a failed handshake we wait this long. Closing a socket that has unread bytes resets the
# connection, and the peer might then never see the alert that says what went wrong.
_ALERT_GRACE_MS = 100

_WOULD_BLOCK = (ssl.SSLWantReadError, ssl.SSLWantWriteError)
_HUNG_UP = (ssl.SSLEOFError, ssl.SSLZeroReturnError, ssl.SSLSyscallError)


class TlsChannel(SocketChannel):
    _socket: ssl.SSLSocket

    def __init__(
        self,
        context: ssl.SSLContext,
        handshakes: HandshakeQueue,
        sock: socket.socket,
        tasks: Tasks,
        attach: Callable[[Channel], Receiver],
        host_name: str | None,
    ) -> None:
        """Take a connected socket. With a `host_name` this side is the client, else the server."""
        sock.setblocking(False)
        secure = context.wrap_socket(
            sock, not host_name, do_handshake_on_connect=False, server_hostname=host_name
        )
        self._handshakes = handshakes
        self._in_handshake = True
        self._queued = False  # whether a step of its handshake is in the queue
        self._at_end = False  # the peer's stream has ended, with `_failure` if it broke
        self._failure: OSError | None = None
        try:
            super().__init__(secure, tasks, attach)
        except BaseException:
            secure.close()
            raise
        if host_name:
            self._await_socket(True)

    def certificate(self) -> bytes | None:
        return None if self._in_handshake else self._socket.getpeercert(binary_form=True) or b""

    def send(self, parts: Sequence[Sized]) -> None:
        if not self._closed:
            self._queue.extend(parts)
            self.backlog_bytes += sum(map(len, parts))
            if not self._in_handshake and not self._awaiting_socket:
                self._pump()

    def resume_reading(self) -> None:
        super().resume_reading()
        if not self._in_handshake and self._has_leftover():
            self._tasks.later(0, self._on_leftover)

    def _has_leftover(self) -> bool:
        """Say whether OpenSSL holds input. The loop reports only what is still in the socket."""
        return self._reading and (self._at_end or self._socket.pending() > 0)

    def _read_leftover(self) -> None:
        end_s = monotonic() + _TURN_S
        while self._has_leftover():
            if self._at_end:  # replies that wait for the end of this pass must leave first
                self._tasks.later(0, self._read_end)
                return
            if monotonic() > end_s:
                self._tasks.later(0, self._on_leftover)
                return
            super()._readable()

    def _on_leftover(self) -> None:
        if self._has_leftover():
            self._on_readable()

    def _read_end(self) -> None:
        if self._reading:
            super()._readable()

    def _readable(self) -> None:
        if not self._in_handshake:
            super()._readable()
            self._read_leftover()
            return
        self._loop.remove_reader(self._descriptor)
        self._await_socket(False)
        if not self._queued:
            self._queued = True
            self._handshakes.add(self.peer.host, self._handshake_step)

    def _handshake_step(self) -> None:
        self._queued = False
        if self._closed:
            return
        if self._reading:
            self._loop.add_reader(self._descriptor, self._on_readable)
        if self._continue_handshake():
            if self._reading:
                self._readable()
            self._writable()

    def _writable(self) -> None:
        if self._in_handshake:
            self._readable()
        elif not self._closed:
            super()._writable()

    def _continue_handshake(self) -> bool:
        """Take the handshake as far as it goes without waiting. Return whether it is complete."""
        try:
            self._socket.do_handshake()
            self._in_handshake = False
        except _WOULD_BLOCK as wait:
            self._await_socket(isinstance(wait, ssl.SSLWantWriteError))
        except OSError as error:
            self.pause_reading()
            self._await_socket(False)
            self._tasks.later(_ALERT_GRACE_MS, partial(self._end, error))
        return not self._in_handshake

    def _receive(self, buffer: memoryview) -> int:
        """Read into `buffer`. If the stream ends after some bytes, the next read reports it."""
        filled = 0
        try:
            while filled < min(len(buffer), _TURN_BYTES) and not self._at_end:
                count = self._socket.recv_into(buffer[filled:])
                filled += count
                self._at_end = not count
        except _WOULD_BLOCK:
            pass
        except OSError as error:
            self._at_end, self._failure = True, error
        if self._at_end and not filled:
            self._end(self._failure)
        return filled

    def _send_buffers(self, buffers: list[Buffer]) -> bool:
        """Send the head of the queue, with small buffers joined into one TLS record.

        What OpenSSL refuses stays first in the queue, since it must be offered the same bytes
        again.
        """
        queue = self._queue
        data = queue.popleft()
        if len(data) < _RECORD_BYTES and len(buffers) > 1:
            data = bytearray(data)
            for _ in buffers[1:]:
                data += queue.popleft()
                if len(data) >= _RECORD_BYTES:
                    break
        rest = memoryview(data)
        with suppress(*_WOULD_BLOCK):
            while rest and len(data) - len(rest) < _TURN_BYTES:
                sent = self._socket.send(rest[:_PIECE_BYTES])  # all of it, or it raises
                self.backlog_bytes -= sent
                rest = rest[sent:]
        if rest:
            queue.appendleft(rest)
        return not rest

    def _send_region(self) -> bool:
        region: RealRegion = self._queue[0]
        if piece := region.read_cached(self._region_sent, _PIECE_BYTES):
            self._advance(region, len(piece))
            self._queue.appendleft(piece)
        else:
            self._awaiting_disk = True
            self._tasks.spawn(self._load(region))
        return True

    def _end(self, error: OSError | None) -> None:
        if isinstance(error, _HUNG_UP):
            error = None
        elif isinstance(error, ssl.SSLError):
            error = TlsError(explain(error))
        elif not error and not self._in_handshake and not self._closed:
            with suppress(OSError):  # this sends close_notify, and we do not wait for the peer's
                self._socket.unwrap()
        super()._end(error)
