"""Makes a record of each line of a file. Kafka's `FileStreamSourceConnector`.

The file may grow, be rotated or be truncated. An offset is the position in bytes after a line. With
it goes a fingerprint (stored as "_mark"), by which the file is found again after a restart, under
whatever name it has by then. While the task runs, each read overlaps the previous one, so the task
notices a file that was truncated and has grown again.
"""

import codecs
import logging
import os
import select
import stat
from collections.abc import Iterable, Sequence
from io import FileIO
from itertools import accumulate, repeat
from typing import Any

from connect.connectors import rotation
from connect.connectors.option_types import topic_name
from connect.connectors.rotation import FINGERPRINT_BYTES, FileFingerprint
from connect.connectors.uniform_records import UniformRecords
from klamm import __version__
from klamm.connector import DataError, Option, Schema, SourceConnector, SourceRecord, SourceTask

log = logging.getLogger(__name__)

_LINE = Schema("string")
_READ_BYTES = 256 << 10
_MISSING_PAUSE_S = 1
_STDIN = 0


class FileStreamSourceTask(SourceTask):
    _file: FileIO | None = None

    def start(self) -> None:
        self._path: str = self.config["file"] or ""
        self._partition = {"filename": self.config["file"]}
        self._rotated_files = rotation.RotatedFiles(
            self._path, lambda path: self.context.open(path, "r")
        )
        self._stored = self.context.offset(self._partition)  # kept until the file has been opened
        self._start_at(0, b"")

    def stop(self) -> None:
        self._switch(None)

    def poll(self) -> Iterable[SourceRecord]:
        while not self._lines:
            self._check_length(self._rest.removesuffix(b"\r"))
            if self._ended and self._file:
                following = self._rotated_files.after(self._file)
                log.info("%r was rotated or truncated; going on with %r", self._path, following)
                self._start_at(0, b"")
                self._open(following)
            if not self._fill():
                return ()
        return self._deliver()

    def _start_at(self, position: int, before: bytes) -> None:
        """Read on from `position`. `before` is the last few bytes in front of it."""
        self._delivered = self._read = position  # reading runs ahead of delivering
        self._before_delivered = self._before_read = before
        self._lines: list[bytes] = []  # whole lines to deliver, each with its ending
        self._rest = b""  # the start of a line whose ending has yet to be read
        self._ended = False  # whether this file has been replaced, and read to its end

    def _switch(self, file: FileIO | None) -> None:
        if self._file:
            self._file.close()
        self._file = file

    def _open(self, path: str) -> FileIO | None:
        """Go over to the file at `path`. If it is missing, return None, and poll less often."""
        self._switch(None)
        try:
            file = self._file = self._rotated_files.open(path)
        except FileNotFoundError:
            if self.idle_s != _MISSING_PAUSE_S:
                log.warning("Waiting for the file %r to be created", self._path)
            self.idle_s = _MISSING_PAUSE_S
            return None
        self.idle_s = SourceTask.idle_s
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise DataError(f"{path!r} is not a regular file; change the setting file")
        return file

    def _resume(self) -> FileIO | None:
        """Open the file that the stored offset belongs to, and go to that offset.

        An offset that was set through the REST API has no fingerprint, and means the current file.
        """
        if not (stored := self._stored):
            return self._open(self._path)
        position, fingerprint = stored.get("position"), FileFingerprint.parse(stored.get("_mark"))
        if type(position) is not int or not 0 <= position < 1 << 62:
            raise DataError(f"The stored offset {stored} has no position that is a count of bytes")
        found = self._file = self._rotated_files.find(fingerprint) if fingerprint else None
        if not (file := found or self._open(self._path)):
            return None
        self._stored, self.idle_s = None, SourceTask.idle_s
        if (found or not fingerprint) and (
            before := rotation.bytes_before(file, position)
        ) is not None:
            self._start_at(position, before)
        else:
            log.warning("%r is not the file that it was; reading it from its start", self._path)
        return file

    def _fill(self) -> bool:
        """Read more into `_lines`, and return False if there is nothing to read just now."""
        if self._ended or (data := self._read_file() if self._path else _read_stdin()) == b"":
            return False
        if data is None:
            self._lines, self._rest, self._ended = [self._rest] if self._rest else [], b"", True
            return True
        self._lines = (self._rest + data).splitlines(keepends=True)
        # A last line without its ending waits, and so does a CR that an LF may yet follow.
        self._rest = b"" if data.endswith(b"\n") else self._lines.pop()
        return True

    def _read_file(self) -> bytes | None:
        """Return the file's next bytes, or None once no more will ever come from it."""
        if not (file := self._file or self._resume()):
            return b""
        replaced = _is_replaced(file, self._path)  # before the read, so no last line is missed
        overlap = self._before_read
        count = len(overlap) + max(_READ_BYTES, len(self._rest))  # reads grow with a long line
        data = os.pread(file.fileno(), count, self._read - len(overlap))
        if not data.startswith(overlap):  # truncated, perhaps after it was copied
            fingerprint = FileFingerprint.of(file, self._read, overlap)
            if not (copy := self._rotated_files.find(fingerprint)):
                return None
            self._switch(copy)
            return self._read_file()
        if replaced and data == overlap:
            return None
        self._read += len(data) - len(overlap)
        self._before_read = data[-FINGERPRINT_BYTES:]
        return data[len(overlap) :]

    def _deliver(self) -> UniformRecords:
        lines = self._lines[: self.config["batch.size"]]
        texts = self._decode(lines)
        del lines[len(texts) :], self._lines[: len(texts)]
        offsets = self._advance(lines)
        return UniformRecords(self.config["topic"], texts, _LINE, self._partition, offsets)

    def _decode(self, lines: list[bytes]) -> list[str]:
        """Decode the lines up to the first bad one, which raises only once it comes first.

        That way the good lines before it are sent before the task fails.
        """
        contents = list(map(bytes.rstrip, lines, repeat(b"\r\n")))
        if not self._delivered:
            contents[0] = contents[0].removeprefix(codecs.BOM_UTF8)
        self._check_length(contents[0])
        if max(map(len, contents)) > (longest := self.config["max.line.bytes"]):
            del contents[next(i for i, content in enumerate(contents) if len(content) > longest) :]
        text, replaces = b"\n".join(contents), self.config["invalid.utf8"] == "replace"
        try:
            return text.decode(errors="replace" if replaces else "strict").split("\n")
        except UnicodeDecodeError as error:
            if (end := text.rfind(b"\n", 0, error.start)) >= 0:
                return text[:end].decode().split("\n")
        advice = "save the file as UTF-8, or set invalid.utf8=replace"
        raise DataError(f"{self._next_line()} is not UTF-8; {advice}")

    def _advance(self, lines: list[bytes]) -> Sequence[dict[str, Any] | None]:
        """Count lines as delivered, and return the offset of each.

        Any of them may come to be stored, so each needs a fingerprint of bytes before it. To save
        time, all but the last share that of the first.
        """
        ends = list(accumulate(map(len, lines), initial=self._delivered))[1:]
        first = self._before_delivered + lines[0]
        self._delivered = ends[-1]
        self._before_delivered = b"".join([self._before_delivered, *lines])[-FINGERPRINT_BYTES:]
        if not self._file:
            return [None] * len(lines)
        fingerprint = str(FileFingerprint.of(self._file, ends[0], first))
        offsets = [{"position": end, "_mark": fingerprint} for end in ends]
        offsets[-1]["_mark"] = str(FileFingerprint.of(self._file, ends[-1], self._before_delivered))
        return offsets

    def _check_length(self, content: bytes) -> None:
        if len(content) > (longest := self.config["max.line.bytes"]):
            advice = "raise max.line.bytes, and the topic's max.message.bytes with it"
            raise DataError(f"{self._next_line()} has more than {longest} bytes; {advice}")

    def _next_line(self) -> str:
        """Say where the next line is, for an error message."""
        name = self._file.name if self._file else "standard input"
        return f"The line at byte {self._delivered} of {name!r}"


def _read_stdin() -> bytes | None:
    """Return what standard input has just now, or None at its end."""
    readable, _, _ = select.select([_STDIN], [], [], 0)
    return os.read(_STDIN, _READ_BYTES) or None if readable else b""


def _is_replaced(file: FileIO, path: str) -> bool:
    """Say whether another file has taken the path, and has content.

    While the new file is empty, its writer may still be writing to the old one.
    """
    try:
        current = os.stat(path)
    except FileNotFoundError:
        return False
    return current.st_size > 0 and not os.path.samestat(current, os.fstat(file.fileno()))


class FileStreamSourceConnector(SourceConnector):
    version = __version__
    task = FileStreamSourceTask
    options = (
        Option("file", str, None, "The file to read. Without one, standard input.", path=True),
        Option("topic", topic_name, doc="The topic to write to."),
        Option("batch.size", int, 2000, "The most lines in one poll.", least=1),
        Option("max.line.bytes", int, 1_000_000, "The longest line.", least=1, most=64 << 20),
        Option("invalid.utf8", str, "fail", "What a bad byte does.", choices=("fail", "replace")),
    )
