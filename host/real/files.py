"""Open files, which share a limited number of descriptors.

A broker can have more segments and indexes than a process may have descriptors. So a file opens its
descriptor when it is used, and a cache closes the oldest. A descriptor closes when its last
reference goes. The cache only drops its own reference, so a thread that is still reading or syncing
keeps the descriptor for as long as it needs.
"""

import _thread
import errno
import os
from collections import OrderedDict
from contextlib import suppress

from host import Blocking
from host.disk import Buffer, ColdReadError, FileRange, PreparedSync
from host.real import system

_SENDFILE_STEP_BYTES = 4 << 20
_LARGE_FILE_BYTES = 1 << 20


class _Descriptor:
    """A file descriptor that is closed when nothing refers to it any more."""

    __slots__ = ("number",)

    def __init__(self, number: int) -> None:
        self.number = number

    def __del__(self) -> None:
        """The last close of a deleted file frees its space, so a thread closes a large one."""
        with suppress(OSError, RuntimeError):  # no thread can start while Python is ending
            found = os.fstat(self.number)
            if not found.st_nlink and found.st_size > _LARGE_FILE_BYTES:
                # Unlike `threading` this takes no lock, which the interrupted code might hold.
                _thread.start_new_thread(os.close, (self.number,))
                return
        os.close(self.number)

    def write(self, position: int, data: Buffer) -> None:
        written = os.pwrite(self.number, data, position)
        while written < len(data):
            written += os.pwrite(self.number, memoryview(data)[written:], position + written)


class DescriptorCache:
    """The files that hold a descriptor. The oldest is closed first, since reopening is cheap."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._files: OrderedDict[RealFile, None] = OrderedDict()

    def add(self, file: "RealFile") -> None:
        self._files[file] = None
        self.resize(self._capacity)

    def resize(self, capacity: int) -> None:
        self._capacity = capacity
        while len(self._files) > capacity:
            self._files.popitem(last=False)[0].descriptor = None

    def discard(self, file: "RealFile") -> None:
        self._files.pop(file, None)


class RealFile:
    """A `host.disk.File` on the machine."""

    __slots__ = ("_cache", "_closed", "blocking", "descriptor", "path", "regions", "truncations")

    def __init__(self, path: str, cache: DescriptorCache, blocking: Blocking) -> None:
        self.path = path
        self.blocking = blocking
        self.descriptor: _Descriptor | None = None
        self.regions = 0  # how many of its regions are alive
        self.truncations = 0  # by which a region can tell that its bytes may be gone
        self._cache = cache
        self._closed = False

    def borrow(self, flags: int = 0) -> _Descriptor:
        """Return the file's descriptor, opening it again if the cache has closed it."""
        if self.descriptor:
            return self.descriptor
        if self._closed:
            raise OSError(errno.EBADF, "The file has been closed", self.path)
        try:
            number = os.open(self.path, os.O_RDWR | flags, 0o666)
        except OSError as error:
            if flags or error.errno not in (errno.EACCES, errno.EROFS):
                raise
            number = os.open(self.path, os.O_RDONLY)  # enough for `klamm dump`
        descriptor = self.descriptor = _Descriptor(number)
        self._cache.add(self)
        return descriptor

    def size(self) -> int:
        return os.fstat(self.borrow().number).st_size

    def read(self, position: int, length: int) -> bytes:
        return os.pread(self.borrow().number, length, position)

    def read_cached(self, position: int, length: int) -> Buffer:
        buffer = bytearray(length)
        count = system.read_cached_into(self.borrow().number, buffer, position)
        if count < length:
            if position + count < self.size():
                raise ColdReadError(self, position, length)
            del buffer[count:]
        return buffer

    async def load(self, position: int, length: int) -> bytes:
        descriptor = self.borrow()
        return await self.blocking(lambda: os.pread(descriptor.number, length, position))

    def region(self, position: int, length: int) -> "RealRegion":
        return RealRegion(self, position, length)

    def write(self, position: int, data: Buffer) -> None:
        (self.descriptor or self.borrow()).write(position, data)

    async def store(self, position: int, data: Buffer) -> None:
        descriptor = self.borrow()
        await self.blocking(lambda: descriptor.write(position, data))

    def truncate(self, size: int) -> None:
        self.truncations += 1
        os.ftruncate(self.borrow().number, size)

    async def sync(self) -> None:
        await self.blocking(self.prepare_sync())

    def prepare_sync(self) -> PreparedSync:
        descriptor = self.borrow()
        return lambda: system.sync(descriptor.number)

    def check_name(self, size: int) -> None:
        named, descriptor = os.stat(self.path), self.descriptor
        is_another = descriptor and not os.path.samestat(named, os.fstat(descriptor.number))
        if is_another or named.st_size < size:
            raise OSError(errno.ENOENT, "The file has been replaced", self.path)

    def rename(self, path: str) -> None:
        os.rename(self.path, path)
        self.path = path

    def close(self) -> None:
        try:
            # Regions need a descriptor that outlives the file's name. The last one drops it.
            self.descriptor = self.borrow() if self.regions else None
        except OSError:
            self.descriptor = None  # whoever reads those regions gets the error
        self._cache.discard(self)
        self._closed = True

    def release(self) -> None:
        """Note that one of its regions is gone."""
        self.regions -= 1
        if self._closed and not self.regions:
            self.descriptor = None


class RealRegion:
    """A `host.disk.Region` on the machine, which a channel can send with `sendfile`."""

    __slots__ = ("_file", "_length", "_position", "_truncations")

    def __init__(self, file: RealFile, position: int, length: int) -> None:
        file.regions += 1
        self._file = file
        self._position = position
        self._length = length
        self._truncations = file.truncations

    def __del__(self) -> None:
        self._file.release()

    def __len__(self) -> int:
        return self._length

    async def load(self, start: int, length: int) -> bytes:
        self._check()
        data = await self._file.load(self._position + start, min(length, self._length - start))
        self._check()
        return data

    def locate(self) -> FileRange:
        found = os.fstat(self._check())
        return FileRange(self._file.path, (found.st_dev, found.st_ino), self._position, len(self))

    def read_cached(self, start: int = 0, length: int | None = None) -> bytearray | None:
        """Return all or some of its bytes, or None if they are not in the page cache."""
        buffer = bytearray(self._length if length is None else min(length, self._length - start))
        count = system.read_cached_into(self._check(), buffer, self._position + start)
        return buffer if count == len(buffer) else None

    def send_cached(self, socket: int, start: int) -> int:
        """Send from `start` on without a copy, and return the count, or 0 if the bytes are cold.

        Only the first and the last byte are checked, since the page cache fills and empties in long
        runs.
        """
        descriptor = self._check()
        position = self._position + start
        length = min(self._length - start, _SENDFILE_STEP_BYTES)
        probe = bytearray(1)
        for end in (position, position + length - 1):
            if not system.read_cached_into(descriptor, probe, end):
                return 0
        return os.sendfile(socket, descriptor, position, length)

    def _check(self) -> int:
        """Return the descriptor, or raise OSError if the file has been truncated."""
        file = self._file
        if file.truncations != self._truncations:
            raise OSError(errno.ESTALE, "The file was truncated under a reader", file.path)
        return file.borrow().number
