"""The machine's file system, as a `host.disk.Disk`. The methods are described there."""

import errno
import fcntl
import heapq
import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress

from host import Blocking
from host.disk import Buffer, Usage
from host.real import system
from host.real.files import DescriptorCache, RealFile

_SORTED_AT_ONCE = 20_000

# A POSIX lock belongs to the whole process, so this keeps out the other nodes in the same one.
_locks_of_this_process: set[str] = set()


class RealDisk:
    def __init__(self, blocking: Blocking) -> None:
        self._blocking = blocking
        self.cache = DescriptorCache(system.open_file_limit() // 4)  # the rest is for sockets

    def open(self, path: str, *, create: bool = False) -> RealFile:
        file = RealFile(path, self.cache, self._blocking)
        if create:
            file.borrow(os.O_CREAT)
        return file

    def read(self, path: str) -> bytes:
        with open(path, "rb") as file:
            return file.read()

    def write(self, path: str, data: Buffer) -> None:
        # Half the system calls of `open`, which counts at a stop with thousands of logs.
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
        try:
            rest = memoryview(data)
            while rest:
                rest = rest[os.write(descriptor, rest) :]
        finally:
            os.close(descriptor)

    def replace(self, path: str, data: Buffer, *, private: bool = False) -> None:
        if private:
            os.close(os.open(path + ".tmp", os.O_CREAT | os.O_WRONLY, 0o600))
        self.write(path + ".tmp", data)
        self.sync(path + ".tmp")
        os.rename(path + ".tmp", path)
        self.sync_directory(os.path.dirname(path) or ".")

    def list(self, directory: str) -> list[str]:
        # One sort of a huge folder would hold up the loop even from a thread.
        names = os.listdir(directory)
        starts = range(0, len(names), _SORTED_AT_ONCE)
        return [*heapq.merge(*(sorted(names[at : at + _SORTED_AT_ONCE]) for at in starts))]

    def exists(self, path: str) -> bool:
        return os.path.exists(path)

    def is_directory(self, path: str) -> bool:
        return os.path.isdir(path)

    def size(self, path: str) -> int:
        return os.stat(path).st_size

    def file_id(self, path: str) -> object:
        found = os.stat(path)
        return found.st_dev, found.st_ino

    def modified_ms(self, path: str) -> int:
        return os.stat(path).st_mtime_ns // 1_000_000

    def make_directory(self, path: str) -> None:
        os.makedirs(path, exist_ok=True)

    def rename(self, source: str, target: str) -> None:
        os.rename(source, target)

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            if os.path.isdir(path) and not os.path.islink(path):
                shutil.rmtree(path)
            else:
                os.unlink(path)

    def sync(self, path: str) -> None:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            system.sync(descriptor)
        finally:
            os.close(descriptor)

    sync_directory = sync

    def write_back(self, path: str) -> None:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            system.write_back(descriptor)
        finally:
            os.close(descriptor)

    def lock(self, path: str) -> Callable[[], None]:
        path = os.path.realpath(path)
        held = BlockingIOError(errno.EAGAIN, "The lock is held", path)
        if path in _locks_of_this_process:
            raise held
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.lockf(
                descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB
            )  # the kind of lock that Kafka takes
        except OSError as error:
            os.close(descriptor)
            if error.errno in (errno.EAGAIN, errno.EACCES):
                raise held from None
            raise
        _locks_of_this_process.add(path)

        release = ExitStack()  # runs once: a second close could hit someone else's descriptor
        release.callback(_locks_of_this_process.discard, path)
        release.callback(os.close, descriptor)
        return release.close

    def usage(self, path: str) -> Usage:
        found = os.statvfs(path)
        return Usage(found.f_blocks * found.f_frsize, found.f_bavail * found.f_frsize)
