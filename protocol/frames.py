"""Cuts a byte stream into frames: a four-byte size, and then that many bytes.

Kafka's class is NetworkReceive, which allocates a buffer of the announced size for each frame. Here
an idle connection holds no buffer. It borrows one from a pool for as long as it has bytes in hand.
If the pool is empty it takes a small one of its own, which grows only as bytes really arrive, so
announcing a huge frame costs the broker nothing. Without the pool, pipelined batches of 16 KB would
take 60% more CPU.
"""

import mmap
import struct

from protocol import codec
from protocol.errors import WireError
from protocol.wire import Message

_SIZE = struct.Struct(">i")
_READ_AHEAD_BYTES = 256 << 10
_LARGE_FRAME_BYTES = 64 << 10
_OWN_BUFFER_BYTES = 16 << 10
_MAPPED_BUFFER_BYTES = 2 << 20  # from this size on, a connection's own buffer is mapped too
_MAX_HEADER_TAGS = 100


class _Tags(Message):
    """The tagged fields that end a flexible header. None has a meaning."""


def skip_tags(frame: memoryview, position: int) -> int:
    """Return the position after a header's tagged fields. Raises WireError."""
    if position < len(frame) and not frame[position]:
        return position + 1
    return codec.reader(_Tags, 0, True)(frame, position, _MAX_HEADER_TAGS)[1]


class BufferPool:
    """Lends up to `count` buffers. They are mapped, so only the pages in use cost memory."""

    def __init__(self, count: int, size_bytes: int) -> None:
        self.free: list[memoryview] = []
        self._unmade = count
        self._size_bytes = size_bytes

    def make(self) -> memoryview | None:
        """Make another buffer, or return None if all have been made."""
        if not self._unmade:
            return None
        self._unmade -= 1
        return _mapped(self._size_bytes)


def _mapped(size_bytes: int) -> memoryview:
    return memoryview(mmap.mmap(-1, size_bytes, mmap.MAP_PRIVATE))


class FrameReader:
    """The bytes received on one connection, handed out frame by frame.

    A frame is a view of the buffer, and is valid only until the next call of `space` or `settle`.
    """

    def __init__(self, pool: BufferPool, max_bytes: int) -> None:
        self._pool = pool
        self._max_bytes = max_bytes
        self._view: memoryview | None = None
        self._borrowed: memoryview | None = None  # the same buffer, if it is the pool's
        self._start = self._end = 0  # of the bytes that are not yet handed out
        self.received_bytes = 0  # since the connection began
        self.frame_bytes = 0  # of the unfinished frame at `_start`, once its size is known

    @property
    def held_bytes(self) -> int:
        return self._end - self._start

    def space(self) -> memoryview:
        """Return the place for the next bytes."""
        view = self._view
        if view is None:
            free = self._pool.free
            self._view = self._borrowed = view = free.pop() if free else self._pool.make()
            if view is None:
                self._view = view = memoryview(bytearray(_OWN_BUFFER_BYTES))
            return view[:_READ_AHEAD_BYTES]
        reach = self._reach()
        if self._end + reach > len(view):
            view = self._make_room(view)
        return view[self._end : self._end + reach]

    def needed_bytes(self) -> int:
        """Return its own buffer's size after the next `space`, or 0 if a borrowed one will do."""
        if self._view is None:
            return 0
        if self.frame_bytes and self.held_bytes == len(self._view):
            return self._grown_bytes()
        return 0 if self._borrowed else len(self._view)

    def filled(self, count: int) -> None:
        """Note that `count` bytes have been put at the start of the last `space`."""
        self._end += count
        self.received_bytes += count

    def next_frame(self) -> memoryview | None:
        """Return the next frame, if all of it is here. Raises WireError for an impossible size."""
        body = self._start + 4
        view = self._view
        if body > self._end or view is None:
            return None
        (size,) = _SIZE.unpack_from(view, self._start)
        if not 0 <= size <= self._max_bytes:
            raise WireError(self._explain(bytes(view[self._start : body]), size))
        if (end := body + size) > self._end:
            self.frame_bytes = size + 4
            return None
        self.frame_bytes, self._start = 0, end
        return view[body:end]

    def detach(self, frame: memoryview) -> memoryview:
        """Return the last frame as one that stays valid.

        Copying a very large one would hold up the loop, so it takes its buffer along.
        """
        if len(frame) >= _MAPPED_BUFFER_BYTES:
            self.shrink()
            if self._view and self._view.obj is not frame.obj:
                return frame.toreadonly()
        return memoryview(bytes(frame))

    def put_back(self, frame: memoryview) -> None:
        """Undo the last `next_frame`."""
        self._start -= len(frame) + 4

    def settle(self) -> bool:
        """Let go of the buffer if nothing is left in it. Return whether any bytes are left."""
        if self._start != self._end:
            return True
        self.clear()
        return False

    def shrink(self) -> None:
        """Let go of a large buffer of its own, if what is left in it fits a small one."""
        view, size = self._view, self.held_bytes
        if view and not self._borrowed and size < _OWN_BUFFER_BYTES < len(view):
            self._view = memoryview(bytearray(_OWN_BUFFER_BYTES))
            self._view[:size] = view[self._start : self._end]
            self._start, self._end = 0, size

    def clear(self, *, in_use: bool = False) -> None:
        """Drop all bytes. A borrowed buffer with a frame in use is kept until a later call."""
        if self._borrowed:
            if in_use:
                return
            self._pool.free.append(self._borrowed)
        self._view = self._borrowed = None
        self._start = self._end = 0

    def _reach(self) -> int:
        """Return how many bytes the next read may bring."""
        if self.frame_bytes <= _LARGE_FRAME_BYTES:
            return _READ_AHEAD_BYTES
        # Stop after the next frame's size, so that its start need not be moved to make room. That
        # saves 4% of the CPU for requests of 1 MB, and keeps an own buffer to the frame's size.
        return self.frame_bytes - self.held_bytes + _SIZE.size

    def _grown_bytes(self) -> int:
        return min(self.held_bytes + self._reach(), 4 * self.held_bytes)

    def _make_room(self, view: memoryview) -> memoryview:
        """Move the bytes in hand to the start of the buffer, or to a larger one if it is full."""
        held = view[self._start : self._end]
        if len(held) == len(view):
            view = self._grown(view)
            self.clear()
        elif self._start:
            view[: len(held)] = held
        self._view, self._start, self._end = view, 0, len(held)
        return view

    def _grown(self, full: memoryview) -> memoryview:
        """Return a larger buffer that begins with the bytes of a full one.

        A mapping is made for the whole frame, and costs memory only as it is filled. So a large
        frame is not copied each time that its buffer grows, which would hold up the loop.
        """
        size, mapping = self._grown_bytes(), full.obj
        if isinstance(mapping, mmap.mmap) and len(mapping) >= size:
            return memoryview(mapping)[:size]
        if size >= _MAPPED_BUFFER_BYTES:
            view = _mapped(max(size, self.frame_bytes + _SIZE.size))[:size]
        else:
            view = memoryview(bytearray(size))
        view[: len(full)] = full
        return view

    def _explain(self, prefix: bytes, size: int) -> str:
        if prefix.startswith(b"\x16\x03"):
            return "the peer speaks TLS, and this connection is plaintext"
        if prefix.strip().isalpha():
            return f"the peer does not speak Kafka's protocol: it began with {prefix.decode()!r}"
        return f"a frame of {size} bytes is outside the limits of 0 and {self._max_bytes}"
