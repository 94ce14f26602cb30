"""Keeps the files that connectors open within `file.directories`."""

import errno
import os
from collections.abc import Sequence
from io import FileIO
from pathlib import Path


class FileConfinement:
    def __init__(self, directories: Sequence[str]) -> None:
        """Without directories, any file will do."""
        self._roots = [Path(os.path.realpath(directory)) for directory in directories]

    def locate(self, path: str) -> tuple[Path, Path]:
        """The directory that allows a path, and the way on from it, free of links and '..'.

        Raises OSError, or ValueError for what cannot be a path.
        """
        real = Path(os.path.realpath(path))
        for root in self._roots or [Path(real.anchor)]:
            if root in real.parents:
                return root, real.relative_to(root)
        raise PermissionError(errno.EACCES, "It is outside the worker's file.directories", path)

    def open(self, path: str, mode: str) -> FileIO:
        return FileIO(path, mode, opener=self._open)

    def _open(self, path: str, flags: int) -> int:
        flags |= os.O_NONBLOCK  # or a named pipe would hold the task until its other end opens
        descriptor = self._walk(path, flags) if self._roots else os.open(path, flags, 0o666)
        os.set_blocking(descriptor, True)
        return descriptor

    def _walk(self, path: str, flags: int) -> int:
        """It follows no link, so one that is planted after `locate` cannot lead outside."""
        root, way = self.locate(path)
        folder = os.O_RDONLY | os.O_DIRECTORY
        descriptor = os.open(root, folder)
        for depth, name in enumerate(way.parts, start=1):
            parent, wanted = descriptor, flags if depth == len(way.parts) else folder
            try:
                descriptor = os.open(name, wanted | os.O_NOFOLLOW, 0o666, dir_fd=parent)
            except OSError as error:
                raise OSError(error.errno, error.strerror, path) from None
            finally:
                os.close(parent)
        return descriptor
