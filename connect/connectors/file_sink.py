"""Appends each record's value to a file, as a line. Kafka's `FileStreamSinkConnector`.

All tasks append to the one file, a batch at a time and under a lock, so their lines never mix.
"""

import fcntl
import os
import stat
from collections.abc import Sequence
from io import FileIO

from connect.converters.java_text import text_of
from klamm import __version__
from klamm.connector import Option, SinkConnector, SinkRecord, SinkTask


class FileStreamSinkTask(SinkTask):
    _file: FileIO | None = None

    def start(self) -> None:
        path = self.config["file"]
        self._file = self.context.open(path, "a+") if path else FileIO(os.dup(1), "w")
        self._descriptor = self._file.fileno()
        # Only a regular file can be locked, read back and synced. A pipe or a terminal cannot.
        self._regular = bool(path) and stat.S_ISREG(os.fstat(self._descriptor).st_mode)

    def put(self, records: Sequence[SinkRecord]) -> None:
        lines = [f"{text_of(record.value)}\n" for record in records]
        data = "".join(lines).encode(errors="replace")
        if not self._regular:
            self._write(data)
            return
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        try:
            # A writer that was killed may have left half a line, which must not spoil the next.
            size = os.fstat(self._descriptor).st_size
            torn = size and os.pread(self._descriptor, 1, size - 1) != b"\n"
            self._write(b"\n" + data if torn else data)
        finally:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def flush(self) -> None:
        if self._regular:
            os.fsync(self._descriptor)

    def stop(self) -> None:
        if self._file:
            self._file.close()

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self._descriptor, rest) :]


class FileStreamSinkConnector(SinkConnector):
    version = __version__
    task = FileStreamSinkTask
    options = (
        Option(
            "file", str, None, "The file to append to. Without one, standard output.", path=True
        ),
    )
