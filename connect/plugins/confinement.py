"""Keeps the files that connectors open within the worker's `file.directories`.

Whoever can create a connector chooses its paths, and could otherwise read and write any file that
the worker can.
"""

import errno
import os
from collections.abc import Sequence
from io import FileIO
from pathlib import Path


class FileConfinement:
    def __init__(self, directories: Sequence[str]) -> None:
        """With no directories, every file is allowed."""
        self._roots = [Path(os.path.realpath(directory)) for directory in directories]

    def locate(self, path: str) -> tuple[Path, Path]:
        """Return the allowed directory that holds a path, and the rest, without links or '..'.

        Raises OSError if there is none, and ValueError for a text that cannot be a path.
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
        """Open a path one name at a time, refusing links, since one may appear after `locate`."""
        root, relative = self.locate(path)
        folder = os.O_RDONLY | os.O_DIRECTORY
        descriptor = os.open(root, folder)
        for depth, name in enumerate(relative.parts, start=1):
            parent, wanted = descriptor, flags if depth == len(relative.parts) else folder
            try:
                descriptor = os.open(name, wanted | os.O_NOFOLLOW, 0o666, dir_fd=parent)
            except OSError as error:
                raise OSError(error.errno, error.strerror, path) from None
            finally:
                os.close(parent)
        return descriptor
