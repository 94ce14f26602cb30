"""What a node needs of a disk. Failures are OSErrors.

Written data survives the death of the process at once. It survives a power loss only after
`File.sync`, and a created, renamed or removed name only after `Disk.sync_directory`.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

Buffer: TypeAlias = bytes | bytearray | memoryview


class ColdReadError(Exception):
    """The bytes are not in memory. Await `warm()`, then start the operation again."""

    def __init__(self, file: "File", position: int, length: int) -> None:
        super().__init__(f"{file.path} is not cached at {position}")
        self.length = length
        self._region = file.region(position, length)

    async def warm(self) -> None:
        await self._region.load(0, len(self._region))


class Region(Protocol):
    """A stretch of a file. It stays readable after the file is renamed, closed or removed.

    Reading it raises OSError if the file has been truncated meanwhile.
    """

    def __len__(self) -> int: ...

    async def load(self, start: int, length: int) -> bytes:
        """Up to `length` of its bytes from `start` on, read off the loop."""


class File(Protocol):
    """An open file, to be used from the loop alone. It holds a descriptor only while in use."""

    @property
    def path(self) -> str: ...

    def size(self) -> int: ...

    def read(self, position: int, length: int) -> bytes:
        """Read at once, waiting for the device if need be. Short only at the end of the file."""

    def read_cached(self, position: int, length: int) -> Buffer:
        """Like `read`, but raises ColdReadError rather than wait for the device."""

    async def load(self, position: int, length: int) -> bytes:
        """Like `read`, off the loop."""

    def region(self, position: int, length: int) -> Region: ...

    def write(self, position: int, data: Buffer) -> None:
        """Write all of `data` to the page cache. After an OSError a part may have been written."""

    async def store(self, position: int, data: Buffer) -> None:
        """Like `write`, off the loop."""

    def truncate(self, size: int) -> None: ...

    async def sync(self) -> None:
        """Make what was written before this call durable, off the loop."""

    def check_name(self, size: int) -> None:
        """Raise FileNotFoundError unless its path still leads to it, with at least `size` bytes."""

    def rename(self, path: str) -> None: ...

    def close(self) -> None:
        """Call this before the file is removed or replaced, or its directory renamed."""


class Usage(NamedTuple):
    total_bytes: int
    free_bytes: int


class Disk(Protocol):
    """Apart from `open`, these may run off the loop, through `Host.blocking`."""

    def open(self, path: str, *, create: bool = False) -> File:
        """A handle on a file. Without `create`, a missing file shows at the first use."""

    def read(self, path: str) -> bytes: ...

    def write(self, path: str, data: Buffer) -> None:
        """Create or overwrite a file, in the page cache only."""

    def replace(self, path: str, data: Buffer, *, private: bool = False) -> None:
        """Create or overwrite a file atomically and durably, by way of `<path>.tmp`.

        Only its owner can read a private file.
        """

    def list(self, directory: str) -> list[str]:
        """The names in a directory, sorted."""

    def exists(self, path: str) -> bool: ...

    def is_directory(self, path: str) -> bool: ...

    def size(self, path: str) -> int: ...

    def file_id(self, path: str) -> object:
        """A value that differs once the path leads to another file or directory."""

    def modified_ms(self, path: str) -> int: ...

    def make_directory(self, path: str) -> None:
        """Create a directory and its parents, unless they exist."""

    def rename(self, source: str, target: str) -> None: ...

    def remove(self, path: str) -> None:
        """Remove a file, or a directory with all that it holds. A missing one is no error."""

    def sync(self, path: str) -> None:
        """Make a file's content durable."""

    def sync_directory(self, path: str) -> None: ...

    def lock(self, path: str) -> Callable[[], None]:
        """Take a lock file and return its release. Raises BlockingIOError if it is held."""

    def usage(self, path: str) -> Usage: ...
