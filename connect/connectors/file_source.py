"""FileStreamSource: a record for each line of a file that grows, is rotated or is truncated.

An offset is the position in bytes after a line. Beside it goes a checksum of the bytes just before
it, which tells after a restart whether the file is still the same. While the task runs, each read
overlaps the last for the same purpose, so it notices a file that was truncated and has regrown.
"""

import codecs
import logging
import os
import select
import stat
import zlib
from collections.abc import Sequence
from io import FileIO
from typing import Any

from connect.parsers import topic_name
from klamm import __version__
from klamm.connector import DataError, Option, Schema, SourceConnector, SourceRecord, SourceTask

log = logging.getLogger(__name__)

_LINE = Schema("string")
_READ_BYTES = 256 << 10
_OVERLAP_BYTES = 256
_MISSING_PAUSE_S = 1
_STDIN = 0


class FileStreamSourceTask(SourceTask):
    def start(self) -> None:
        self._path: str | None = self.config["file"]
        self._partition = {"filename": self._path}
        self._file: FileIO | None = None
        self._stored = self.context.offset(self._partition)
        self._begin(0, b"")

    def stop(self) -> None:
        if self._file:
            self._file.close()

    def _begin(self, position: int, before: bytes) -> None:
        self._handed = self._read = position  # how far lines are handed out, and bytes are read
        self._before_handed = self._before_read = before
        self._lines: list[bytes] = []  # whole ones, each with its ending
        self._rest = b""
        self._ended = False  # whether this file has been succeeded, and read to its end

    def poll(self) -> Sequence[SourceRecord]:
        while not self._lines:
            self._check_length(self._rest.removesuffix(b"\r"))
            if self._ended and self._file:
                log.info("%r was rotated or truncated; reading it from its start", self._path)
                self._file.close()
                self._file = None
                self._begin(0, b"")
            if not self._fill():
                return ()
        return self._hand_out()

    def _fill(self) -> bool:
        """Read on. False if there is nothing to read just now."""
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
        """None once no more will come from the open file."""
        if not (file := self._file or self._open()):
            return b""
        succeeded = _is_succeeded(file, self.config["file"])  # asked first: a write may intervene
        overlap = self._before_read
        data = os.pread(file.fileno(), len(overlap) + _READ_BYTES, self._read - len(overlap))
        if not data.startswith(overlap) or (succeeded and data == overlap):
            return None
        self._read += len(data) - len(overlap)
        self._before_read = data[-_OVERLAP_BYTES:]
        return data[len(overlap) :]

    def _open(self) -> FileIO | None:
        try:
            file = self._file = self.context.open(self.config["file"], "r")
        except FileNotFoundError:
            if self.idle_s != _MISSING_PAUSE_S:
                log.warning("Waiting for the file %r to be created", self._path)
            self.idle_s = _MISSING_PAUSE_S
            return None
        self.idle_s = SourceTask.idle_s
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise DataError(f"{self._path!r} is not a regular file; change the setting file")
        if stored := self._stored:
            self._stored = None
            self._resume(file, stored)
        return file

    def _resume(self, file: FileIO, stored: dict[str, Any]) -> None:
        position = stored.get("position")
        if type(position) is not int or not 0 <= position < 1 << 62:
            raise DataError(f"The stored offset {stored} has no position that is a count of bytes")
        count = min(position, _OVERLAP_BYTES)
        before = os.pread(file.fileno(), count, position - count)
        if len(before) == count and stored.get("_checksum") in (None, zlib.crc32(before)):
            self._begin(position, before)
        else:
            log.warning("%r is not the file that it was; reading it from its start", self._path)

    def _hand_out(self) -> list[SourceRecord]:
        """A bad line raises only when it comes first, so that those before it are sent."""
        topic, partition, position = self.config["topic"], self._partition, self._handed
        longest, errors = self.config["max.line.bytes"], self.config["invalid.utf8"]
        errors = "strict" if errors == "fail" else errors
        records: list[SourceRecord] = []
        for line in self._lines[: self.config["batch.size"]]:
            content = line.rstrip(b"\r\n") if position else _first(line)
            if len(content) > longest:
                if records:
                    break
                self._check_length(content)
            try:
                text = content.decode("utf-8", errors)
            except UnicodeDecodeError:
                if records:
                    break
                advice = "save the file as UTF-8, or set invalid.utf8=replace"
                raise DataError(f"{self._next_line()} is not UTF-8; {advice}") from None
            position += len(line)
            offset = {"position": position} if self._path else None
            records.append(
                SourceRecord(
                    topic,
                    text,
                    value_schema=_LINE,
                    source_partition=partition,
                    source_offset=offset,
                )
            )
        self._advance(records, position)
        return records

    def _advance(self, records: list[SourceRecord], position: int) -> None:
        handed = b"".join([self._before_handed, *self._lines[: len(records)]])
        del self._lines[: len(records)]
        self._handed, self._before_handed = position, handed[-_OVERLAP_BYTES:]
        if self._path:
            checksum = zlib.crc32(self._before_handed)
            records[-1].source_offset = {"position": position, "_checksum": checksum}

    def _check_length(self, content: bytes) -> None:
        if len(content) > (longest := self.config["max.line.bytes"]):
            advice = "raise max.line.bytes, and the topic's max.message.bytes with it"
            raise DataError(f"{self._next_line()} has more than {longest} bytes; {advice}")

    def _next_line(self) -> str:
        return f"The line at byte {self._handed} of {self._path or 'standard input'!r}"


def _first(line: bytes) -> bytes:
    return line.rstrip(b"\r\n").removeprefix(codecs.BOM_UTF8)


def _read_stdin() -> bytes | None:
    readable, _, _ = select.select([_STDIN], [], [], 0)
    return os.read(_STDIN, _READ_BYTES) or None if readable else b""


def _is_succeeded(file: FileIO, path: str) -> bool:
    """While the new file is empty, its writer may still be writing to the old one."""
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
