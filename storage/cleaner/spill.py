"""A temporary file for the keys of a pass that do not fit in memory."""

import marshal
from array import array
from collections.abc import Iterator
from typing import Any

from host.disk import Disk, File
from protocol.errors import WireError
from protocol.records.batch import checksum


class SpillFullError(Exception):
    """The file would take more than half of the disk's free space."""


class SpillFile:
    """Holds values that `marshal` can encode. The file is created when the first one comes."""

    def __init__(self, disk: Disk, folder: str, path: str) -> None:
        self.size_bytes = 0
        self._disk, self._folder, self._path = disk, folder, path
        self._file: File | None = None

    def write(self, value: Any) -> tuple[int, int, int]:
        """Store a value, and return what `read` needs to find and check it."""
        data, position = marshal.dumps(value, 2), self.size_bytes  # later versions are slower
        if not self._file:
            self._most_bytes = self._disk.usage(self._folder).free_bytes // 2
            self._file = self._disk.open(self._path, create=True)
        if position + len(data) > self._most_bytes:
            raise SpillFullError
        self._file.write(position, data)
        self.size_bytes += len(data)
        return position, len(data), checksum(data)

    def read(self, position: int, length: int, crc: int) -> Any:
        assert self._file
        if checksum(data := self._file.read(position, length)) != crc:
            raise WireError(f"{self._path} has changed since it was written")
        return marshal.loads(data)

    def remove(self) -> None:
        if self._file:
            self._file.close()
            self._disk.remove(self._path)
            self._file, self.size_bytes = None, 0


class SpilledList:
    """A list whose values are in a SpillFile. Each takes 24 bytes of memory."""

    def __init__(self, file: SpillFile) -> None:
        self._file = file
        self._places = array("q")

    def append(self, value: object) -> None:
        self._places.extend(self._file.write(value))

    def __iter__(self) -> Iterator[Any]:
        for at in range(0, len(self._places), 3):
            yield self._file.read(*self._places[at : at + 3])
