"""The interface to a disk, which the machine and the simulation both implement.

Every failure is an OSError. Written data survives the death of the process at once, since it is in
the page cache. It survives a power loss only after `File.sync`. A name that was created, renamed or
removed does so only after `Disk.sync_directory`.
"""

from collections.abc import Callable
from contextlib import closing, suppress
from typing import NamedTuple, Protocol, TypeAlias

Buffer: TypeAlias = bytes | bytearray | memoryview
PreparedSync: TypeAlias = Callable[[], None]  # see `File.prepare_sync`


class ColdReadError(Exception):
    """The bytes are not in the page cache, and reading them would hold up the loop.

    Await `warm()`, which reads them on a thread, and then start the operation again.
    """

    def __init__(self, file: "File", position: int, length: int) -> None:
        super().__init__(f"{file.path} is not cached at {position}")
        self.length = length
        self._region = file.region(position, length)

    async def warm(self) -> None:
        await self._region.load(0, len(self._region))


class Region(Protocol):
    """A range of a file, which can be sent to a socket without a copy (Kafka's `FileRecords`).

    It stays readable after the file is renamed, closed or removed. Reading it raises OSError if the
    file has been truncated in the meantime.
    """

    def __len__(self) -> int: ...

    async def load(self, start: int, length: int) -> bytes:
        """Return up to `length` of its bytes from `start` on, read on a thread."""

    def locate(self) -> "FileRange":
        """Say where its bytes lie, so that a helper process can read them itself."""


class FileRange(NamedTuple):
    """A region's place. It can be pickled, and does not keep the file from changing."""

    path: str
    file_id: object  # see `Disk.file_id`
    position: int
    length: int

    def read(self, disk: "Disk") -> bytes:
        """Raises OSError if the file has been cut, renamed, removed or replaced."""
        with suppress(FileNotFoundError), closing(disk.open(self.path)) as file:
            data = file.read(self.position, self.length)
            if len(data) == self.length and disk.file_id(self.path) == self.file_id:
                return data
        raise OSError("A file changed while it was being read")


class File(Protocol):
    """An open file. It need not hold a descriptor between two uses.

    A disk's files are for one thread at a time: the loop, or at a start the one that loads logs.
    """

    @property
    def path(self) -> str: ...

    def size(self) -> int: ...

    def read(self, position: int, length: int) -> bytes:
        """Read now, even if that waits for the device. Only the file's end cuts a read short."""

    def read_cached(self, position: int, length: int) -> Buffer:
        """Like `read`, but raises ColdReadError rather than wait for the device."""

    async def load(self, position: int, length: int) -> bytes:
        """Like `read`, but on a thread."""

    def region(self, position: int, length: int) -> Region: ...

    def write(self, position: int, data: Buffer) -> None:
        """Write all of `data` to the page cache. After an OSError a part may have been written."""

    async def store(self, position: int, data: Buffer) -> None:
        """Like `write`, but on a thread."""

    def truncate(self, size: int) -> None: ...

    async def sync(self) -> None:
        """Make what was written before this call durable. It runs on a thread."""

    def prepare_sync(self) -> PreparedSync:
        """Return the work of `sync`, for a caller that takes several files to a thread at once."""

    def check_name(self, size: int) -> None:
        """Raise FileNotFoundError unless its path still leads to it, with `size` bytes or more.

        Writes to a file that someone has deleted or replaced succeed, so only this check can tell.
        """

    def rename(self, path: str) -> None: ...

    def close(self) -> None:
        """Call this before the file is removed or replaced, or its directory renamed."""


class Usage(NamedTuple):
    total_bytes: int
    free_bytes: int


class Disk(Protocol):
    """A file system. Each method but `open` may also run on a thread, through `Host.blocking`."""

    def open(self, path: str, *, create: bool = False) -> File:
        """Return an open file. Without `create`, a missing file raises only at its first use."""

    def read(self, path: str) -> bytes: ...

    def write(self, path: str, data: Buffer) -> None:
        """Create or overwrite a file, in the page cache only."""

    def replace(self, path: str, data: Buffer, *, private: bool = False) -> None:
        """Create or overwrite a file atomically and durably, by way of `<path>.tmp`.

        Only its owner can read a private file.
        """

    def list(self, directory: str) -> list[str]:
        """Return the names in a directory, sorted."""

    def exists(self, path: str) -> bool: ...

    def is_directory(self, path: str) -> bool: ...

    def size(self, path: str) -> int: ...

    def file_id(self, path: str) -> object:
        """Return a value that changes if the path comes to lead to another file or directory."""

    def modified_ms(self, path: str) -> int: ...

    def make_directory(self, path: str) -> None:
        """Create a directory and its parents, unless they exist."""

    def rename(self, source: str, target: str) -> None: ...

    def remove(self, path: str) -> None:
        """Remove a file, or a directory with all that it holds. A missing one is no error."""

    def sync(self, path: str) -> None:
        """Make a file's content durable."""

    def sync_directory(self, path: str) -> None: ...

    def write_back(self, path: str) -> None:
        """Have all changed files of a path's file system written, so that many syncs cost less.

        It promises nothing, and may do nothing.
        """

    def lock(self, path: str) -> Callable[[], None]:
        """Lock a file, and return the function that unlocks it.

        Raises BlockingIOError if someone holds the lock.
        """

    def usage(self, path: str) -> Usage: ...
