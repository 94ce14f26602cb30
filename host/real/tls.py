"""A channel under TLS.

OpenSSL reads and writes the socket itself, one record at a time, and frees its buffers between
records. So an idle connection holds only its keys, and what the peer does not take stays in the
channel's queue as on any other. Regions are read piece by piece, since `sendfile` cannot encrypt.
"""

import socket
import ssl
from collections.abc import Callable, Sequence, Sized
from contextlib import suppress
from functools import partial

from host.disk import Buffer
from host.network import Channel, Receiver, TlsError
from host.real.channel import SocketChannel
from host.real.files import RealRegion
from host.real.handshakes import HandshakeQueue
from host.real.tls_context import explain
from host.tasks import Tasks

_RECORD_BYTES = 16 << 10
_PIECE_BYTES = 128 << 10

# Closing on unread bytes resets the connection, and the peer may then never see our alert.
_ALERT_GRACE_MS = 100

_NOT_NOW = (ssl.SSLWantReadError, ssl.SSLWantWriteError)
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
        """It serves, unless it has the name of the host that it called."""
        sock.setblocking(False)
        secure = context.wrap_socket(
            sock, not host_name, do_handshake_on_connect=False, server_hostname=host_name
        )
        self._handshakes = handshakes
        self._shaking = True
        self._in_line = False
        self._spent = False  # the stream has ended, by `_failure` if there is one
        self._failure: OSError | None = None
        try:
            super().__init__(secure, tasks, attach)
        except BaseException:
            secure.close()
            raise
        if host_name:
            self._await_socket(True)

    def certificate(self) -> bytes | None:
        return None if self._shaking else self._socket.getpeercert(binary_form=True) or b""

    def send(self, parts: Sequence[Sized]) -> None:
        if not self._closed:
            self._queue.extend(parts)
            self.backlog_bytes += sum(map(len, parts))
            if not self._shaking and not self._awaiting_socket:
                self._pump()

    def resume_reading(self) -> None:
        super().resume_reading()
        if not self._shaking and self._has_leftover():
            self._tasks.later(0, self._read_leftover)

    def _has_leftover(self) -> bool:
        """What OpenSSL has taken from the socket, the loop will never report."""
        return self._reading and (self._spent or self._socket.pending() > 0)

    def _read_leftover(self) -> None:
        while self._has_leftover():
            if self._spent:  # replies that wait for the end of this pass must leave first
                self._tasks.later(0, self._read_end)
                return
            super()._readable()

    def _read_end(self) -> None:
        if self._reading:
            super()._readable()

    def _readable(self) -> None:
        if not self._shaking:
            super()._readable()
            self._read_leftover()
            return
        self._loop.remove_reader(self._descriptor)
        self._await_socket(False)
        if not self._in_line:
            self._in_line = True
            self._handshakes.add(self.peer.host, self._take_turn)

    def _take_turn(self) -> None:
        self._in_line = False
        if self._closed:
            return
        if self._reading:
            self._loop.add_reader(self._descriptor, self._readable)
        if self._shake():
            if self._reading:
                self._readable()
            self._writable()

    def _writable(self) -> None:
        if self._shaking:
            self._readable()
        elif not self._closed:
            super()._writable()

    def _shake(self) -> bool:
        """Take the handshake as far as it goes. Returns whether it has ended well."""
        try:
            self._socket.do_handshake()
            self._shaking = False
        except _NOT_NOW as wait:
            self._await_socket(isinstance(wait, ssl.SSLWantWriteError))
        except OSError as error:
            self.pause_reading()
            self._await_socket(False)
            self._tasks.later(_ALERT_GRACE_MS, partial(self._end, error))
        return not self._shaking

    def _receive(self, buffer: memoryview) -> int:
        """What came before the stream's end is delivered first, and the end at the next read."""
        filled = 0
        try:
            while filled < len(buffer) and not self._spent:
                count = self._socket.recv_into(buffer[filled:])
                filled += count
                self._spent = not count
        except _NOT_NOW:
            pass
        except OSError as error:
            self._spent, self._failure = True, error
        if self._spent and not filled:
            self._end(self._failure)
        return filled

    def _send_buffers(self, buffers: list[Buffer], more: bool) -> bool:
        """Small buffers share a record. What is refused stays first: OpenSSL wants it again."""
        queue = self._queue
        data = queue.popleft()
        if len(data) < _RECORD_BYTES and len(buffers) > 1:
            data = bytearray(data)
            for _ in buffers[1:]:
                data += queue.popleft()
                if len(data) >= _RECORD_BYTES:
                    break
        rest = memoryview(data)
        try:
            while rest:
                sent = self._socket.send(rest[:_PIECE_BYTES])  # all of it, or it raises
                self.backlog_bytes -= sent
                rest = rest[sent:]
        except _NOT_NOW:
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
        elif not error and not self._shaking and not self._closed:
            with suppress(OSError):  # it sends our farewell, and would wait for the peer's
                self._socket.unwrap()
        super()._end(error)
