"""One end of a TCP connection: a non-blocking socket that the event loop drives directly.

asyncio's transports cannot send a region of a file without pausing reads and starting a task, so
this does their job itself. In Kafka it is done by PlaintextTransportLayer and FileRecords.

A large region that is in the page cache goes out by `sendfile`, without being copied, which halves
the CPU of a bulk read. A small one is read into memory and sent in one write with its neighbours.
A region that is not in the page cache is read on a thread, so that the loop never waits for a disk.

While the loop is crowded, a socket that is ready waits for its turn (host/socket_turns.py). The
loop does not watch it meanwhile, or it would be reported again in every pass.
"""

import asyncio
import errno
import socket
from collections import deque
from collections.abc import Callable, Sequence, Sized
from time import monotonic
from typing import Any

from host.disk import Buffer
from host.network import Address, Channel, Receiver
from host.real.files import RealRegion
from host.tasks import Tasks

_SENDFILE_MIN_BYTES = 32 << 10
_COLD_READ_BYTES = 1 << 20
_COLD_KEPT_BYTES = 64 << 10  # of such a read; the rest can then be sent from the page cache
_TURN_BYTES = 2 << 20  # sent to a fast reader before others get the loop
_TURN_S = 0.003  # the same in time, for records that lie in many small regions
_SMALL_REQUEST_BYTES = 1 << 10
_GATHER_BYTES = 256 << 10  # of small regions, read into memory for one write
_GATHER_PARTS = 512  # below every system's IOV_MAX


class SocketChannel:
    """The real `Channel` of host/network.py, which describes its public methods."""

    def __init__(
        self, sock: socket.socket, tasks: Tasks, attach: Callable[[Channel], Receiver]
    ) -> None:
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self.local = _address(sock.getsockname())
        self.peer = _address(sock.getpeername())
        self.backlog_bytes = 0
        self._socket = sock
        self._descriptor = sock.fileno()
        self._tasks = tasks
        self._turns = tasks.socket_turns
        self._reads_in_line = self._writes_in_line = False
        self._loop = asyncio.get_running_loop()
        self._queue: deque[Any] = deque()  # the buffers and regions that are still to be sent
        self._region_sent = 0  # of the region at the head of the queue
        self._reading = False
        self._awaiting_socket = False
        self._awaiting_disk = False
        self._closed = False
        self.resume_reading()
        try:
            self._receiver = attach(self)
        except BaseException:
            self._release()
            raise

    def send(self, parts: Sequence[Sized]) -> None:
        if self._closed:
            return
        # A lone buffer on an idle connection skips the queue. It saves 7% of a small request's CPU.
        if len(parts) == 1 and type(buffer := parts[0]) is bytearray and not self._queue:
            try:
                if (sent := self._socket.send(buffer)) == len(buffer):
                    return
                parts = [memoryview(buffer)[sent:]]
            except OSError:
                pass  # `_pump` will meet the error again, and deal with it
        self._queue.extend(parts)
        self.backlog_bytes += sum(map(len, parts))
        if not self._awaiting_socket:
            self._pump()

    def buffered_bytes(self) -> int:
        # A view of the rest of a buffer keeps the whole buffer in memory.
        held: list[Any] = [p.obj if type(p) is memoryview else p for p in self._queue]
        return sum(len(part) for part in held if type(part) is not RealRegion)

    @property
    def waits_for_turn(self) -> bool:
        return self._reads_in_line or self._writes_in_line

    def pause_reading(self) -> None:
        if self._reading:
            self._reading = False
            self._loop.remove_reader(self._descriptor)

    def resume_reading(self) -> None:
        if not self._reading and not self._closed:
            self._reading = True
            self._loop.add_reader(self._descriptor, self._on_readable)

    def close(self) -> None:
        self._end(None)

    def _end(self, error: OSError | None) -> None:
        if not self._closed:
            self._release()
            self._tasks.soon(lambda: self._report_end(error))

    def _report_end(self, error: OSError | None) -> None:
        receiver = self._receiver
        del self._receiver  # which refers to this channel, and must not be kept by a cycle
        receiver.closed(error)

    def _fail(self, fault: Exception) -> None:
        """Close after the receiver has raised, since its place in the stream is now unknown."""
        self._end(None)
        self._tasks.on_fault(fault)

    def _release(self) -> None:
        self._closed = True
        self.pause_reading()
        self._await_socket(False)
        self._socket.close()
        self._queue.clear()

    def _on_readable(self) -> None:
        turns = self._turns
        if turns.is_free:
            turns.serve(self._readable)
            return
        small_bytes = self._small_request_bytes()
        if small_bytes is not None and turns.admits_small():
            turns.serve(self._readable)
            return
        self._loop.remove_reader(self._descriptor)
        if not self._reads_in_line:
            self._reads_in_line = True
            turns.wait(self._read_in_turn, small_bytes)

    def _small_request_bytes(self) -> int | None:
        """How much there is to read, or None if that is more than a small request."""
        try:  # under TLS too, this looks at the bytes as they have arrived
            waiting = socket.socket.recv(self._socket, _SMALL_REQUEST_BYTES + 1, socket.MSG_PEEK)
        except OSError as error:
            return 0 if isinstance(error, BlockingIOError) else None
        # The end of a connection is no request: thousands may come at once, and none has to hurry.
        return len(waiting) if 0 < len(waiting) <= _SMALL_REQUEST_BYTES else None

    def _read_in_turn(self) -> None:
        self._reads_in_line = False
        if self._reading:
            self._loop.add_reader(self._descriptor, self._on_readable)
            self._readable()

    def _on_writable(self) -> None:
        if self._turns.is_free:
            self._turns.serve(self._writable)
            return
        self._loop.remove_writer(self._descriptor)
        if not self._writes_in_line:
            self._writes_in_line = True
            self._turns.wait(self._write_in_turn)

    def _write_in_turn(self) -> None:
        self._writes_in_line = False
        if self._awaiting_socket:
            self._loop.add_writer(self._descriptor, self._on_writable)
            self._writable()

    def _readable(self) -> None:
        self._tasks.serve(self._read)

    def _read(self) -> None:
        try:
            count = self._receive(self._receiver.receive_buffer())
            if not self._closed:
                self._receiver.received(count)
        except Exception as fault:
            self._fail(fault)

    def _receive(self, buffer: memoryview) -> int:
        try:
            if count := self._socket.recv_into(buffer):
                return count
            self._end(None)
        except BlockingIOError:
            pass
        except OSError as error:
            self._end(error)
        return 0

    def _writable(self) -> None:
        self._pump()
        if not self._queue and not self._closed:
            try:
                self._receiver.drained()
            except Exception as fault:
                self._fail(fault)

    def _await_socket(self, wanted: bool) -> None:
        if wanted != self._awaiting_socket:
            self._awaiting_socket = wanted
            if wanted:
                self._loop.add_writer(self._descriptor, self._on_writable)
            else:
                self._loop.remove_writer(self._descriptor)

    def _pump(self) -> None:
        """Send until the queue is empty, the socket full, a read from disk due or the turn over."""
        has_room, last_bytes = True, self.backlog_bytes - _TURN_BYTES
        end_s = monotonic() + _TURN_S
        try:
            while has_room and self._queue and not self._awaiting_disk:
                buffers = self._gather()
                has_room = self._send_buffers(buffers) if buffers else self._send_region()
                if self.backlog_bytes and (self.backlog_bytes <= last_bytes or monotonic() > end_s):
                    has_room = False
        except BlockingIOError:
            has_room = False
        except OSError as error:
            self._end(error)
            return
        self._await_socket(not has_room)

    def _gather(self) -> list[Buffer]:
        """Return the buffers at the head of the queue, reading small regions among them."""
        queue = self._queue
        buffers: list[Buffer] = []
        size = 0
        for index in range(min(len(queue), _GATHER_PARTS)):
            part = queue[index]
            if type(part) is RealRegion:
                is_large = len(part) >= _SENDFILE_MIN_BYTES
                if is_large or size > _GATHER_BYTES or (part := part.read_cached()) is None:
                    break
                queue[index] = part
            buffers.append(part)
            size += len(part)
        return buffers

    def _send_buffers(self, buffers: list[Buffer]) -> bool:
        """Send the buffers at the head of the queue. Return whether the socket took them all."""
        sent = self._socket.sendmsg(buffers)
        self.backlog_bytes -= sent
        for buffer in buffers:
            if sent < len(buffer):
                self._queue[0] = memoryview(buffer)[sent:]
                return False
            sent -= len(buffer)
            self._queue.popleft()
        return True

    def _send_region(self) -> bool:
        """Send some of the region at the head of the queue, or start to read it from the disk."""
        region: RealRegion = self._queue[0]
        large = len(region) >= _SENDFILE_MIN_BYTES
        sent = region.send_cached(self._descriptor, self._region_sent) if large else 0
        if sent:
            self.backlog_bytes -= sent
            self._advance(region, sent)
        else:
            self._awaiting_disk = True
            self._tasks.spawn(self._load(region))
        return True

    def _advance(self, region: RealRegion, count: int) -> None:
        self._region_sent += count
        if self._region_sent == len(region):
            self._region_sent = 0
            self._queue.popleft()

    async def _load(self, region: RealRegion) -> None:
        try:
            data = (await region.load(self._region_sent, _COLD_READ_BYTES))[:_COLD_KEPT_BYTES]
            if not data:
                raise OSError(errno.EIO, "A file is shorter than its region")
        except OSError as error:
            self._end(error)
            return
        if not self._closed:
            self._advance(region, len(data))
            self._queue.appendleft(data)
            self._awaiting_disk = False
            self._writable()


def _address(name: tuple[Any, ...]) -> Address:
    """Convert a socket's address. A listener on all interfaces sees IPv4 peers in IPv6 form."""
    return Address(name[0].removeprefix("::ffff:"), name[1])
