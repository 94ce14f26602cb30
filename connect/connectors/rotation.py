"""Finds the file that holds what a source has yet to read, after its file has been rotated.

Rotation renames or copies `app.log` to a name beside it, like `app.log.1`, `app.log-20250101` or
`app-2025-01-01.log`. Such a name only makes a file a candidate: it must also match the fingerprint
in the source's offset. A file that was compressed with gzip is unpacked into a temporary file.
"""

import gzip
import os
import re
import shutil
import stat
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from io import FileIO
from typing import NamedTuple, Self

from klamm.connector import DataError

FINGERPRINT_BYTES = 256

_GZIP = ".gz"
_BAD_GZIP = (gzip.BadGzipFile, EOFError, zlib.error)


class FileFingerprint(NamedTuple):
    """Identifies a file by a checksum of the bytes before `end`. The inode only breaks a tie."""

    inode: int
    end: int
    checksum: int

    @classmethod
    def of(cls, file: FileIO, end: int, before: bytes) -> Self:
        return cls(os.fstat(file.fileno()).st_ino, end, zlib.crc32(before[-FINGERPRINT_BYTES:]))

    @classmethod
    def parse(cls, text: object) -> Self | None:
        found = re.fullmatch("([0-9]{1,20}):([0-9]{1,18}):([0-9]{1,10})", str(text))
        return cls(*map(int, found.groups())) if found else None

    def __str__(self) -> str:
        return ":".join(map(str, self))

    def matches(self, file: FileIO) -> bool:
        before = bytes_before(file, self.end)
        return before is not None and zlib.crc32(before) == self.checksum


def bytes_before(file: FileIO, position: int) -> bytes | None:
    """Return the last few bytes before `position`, or None if the file is shorter than that."""
    count = min(position, FINGERPRINT_BYTES)
    before = os.pread(file.fileno(), count, position - count)
    return before if len(before) == count else None


class RotatedFiles:
    """The file at a path, and those that it has been rotated to."""

    def __init__(self, path: str, open_file: Callable[[str], FileIO]) -> None:
        self._path = path
        self._open = open_file
        self._folder, name = os.path.split(path)
        stem, suffix = map(re.escape, os.path.splitext(name))
        stamp = "[-._](?:[0-9][-._:T0-9]*|old)"
        self._rotated_name = re.compile(rf"{stem}(?:{suffix}{stamp}|{stamp}{suffix})(?:\.gz)?")

    def open(self, path: str) -> FileIO:
        """Open a file. A compressed one gives an unpacked copy, with the same name and time."""
        if not self._is_compressed(path):
            return self._open(path)
        with self._open(path) as packed, tempfile.TemporaryFile() as temporary:
            try:
                shutil.copyfileobj(gzip.GzipFile(fileobj=packed), temporary)
            except _BAD_GZIP as error:
                raise DataError(f"Cannot unpack the rotated file {path!r}: {error}") from None
            temporary.flush()
            file = FileIO(os.dup(temporary.fileno()))
            os.utime(file.fileno(), ns=(os.fstat(packed.fileno()).st_mtime_ns,) * 2)
        file.name = path
        return file

    def find(self, fingerprint: FileFingerprint) -> FileIO | None:
        """Open the file that matches a fingerprint, if there is one."""
        candidates = [*self._regular([self._path]), *reversed(self._rotated())]
        for path, _ in sorted(candidates, key=lambda each: each[1].st_ino != fingerprint.inode):
            with suppress(FileNotFoundError, PermissionError):
                if self._is_compressed(path) and not self._matches_unpacked(path, fingerprint):
                    continue
                if fingerprint.matches(file := self.open(path)):
                    return file
                file.close()
        return None

    def after(self, file: FileIO) -> str:
        """Return the path to read after `file`: the next rotated file, or else the current one."""
        own, rotated = os.fstat(file.fileno()), self._rotated()
        if own.st_nlink and not any(os.path.samestat(own, status) for _, status in rotated):
            return self._path
        later = (path for path, status in rotated if status.st_mtime_ns > own.st_mtime_ns)
        return next((path for path in later if not self._is_packed_copy(path, file)), self._path)

    def _is_compressed(self, path: str) -> bool:
        return path != self._path and path.endswith(_GZIP)

    def _is_packed_copy(self, path: str, file: FileIO) -> bool:
        """Say whether `path` is `file` compressed. It may look newer, but must not be read too."""
        size = os.fstat(file.fileno()).st_size
        fingerprint = FileFingerprint.of(file, size, bytes_before(file, size) or b"")
        return size > 0 and self._is_compressed(path) and self._matches_unpacked(path, fingerprint)

    def _matches_unpacked(self, path: str, fingerprint: FileFingerprint) -> bool:
        count = min(fingerprint.end, FINGERPRINT_BYTES)
        with suppress(FileNotFoundError, *_BAD_GZIP), self._open(path) as packed:
            unpacked = gzip.GzipFile(fileobj=packed)
            unpacked.seek(fingerprint.end - count)
            return zlib.crc32(unpacked.read(count)) == fingerprint.checksum
        return False

    def _rotated(self) -> list[tuple[str, os.stat_result]]:
        """List the rotated files, oldest first, without links, which could lead anywhere."""
        try:
            names = list(filter(self._rotated_name.fullmatch, os.listdir(self._folder or ".")))
        except (FileNotFoundError, PermissionError):
            return []
        paths = (os.path.join(self._folder, name) for name in names)
        found = self._regular([path for path in paths if not os.path.islink(path)])
        plain = {path for path, _ in found}  # while both exist, the compressed one is unfinished
        whole = (x for x in found if not (x[0].endswith(_GZIP) and x[0][: -len(_GZIP)] in plain))
        return sorted(whole, key=lambda each: each[1].st_mtime_ns)

    def _regular(self, paths: list[str]) -> list[tuple[str, os.stat_result]]:
        found = []
        for path in paths:
            with suppress(FileNotFoundError):
                if stat.S_ISREG((status := os.stat(path)).st_mode):
                    found.append((path, status))
        return found
