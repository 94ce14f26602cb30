"""Writes and reads a backup's file, whose format is in docs/reference/backup-format.md.

After its first line, the file is frames: any number with records, and one with the contents, which
comes last. Each frame's checksum goes on from the one before it. So a file that is cut anywhere,
or has a frame changed, moved or missing, is found out. Anyone can compute those checksums, so the
batches and the contents are checked too.
"""

import fcntl
import os
import stat
import struct
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from klamm.cli.admin.backups.contents import BackupContents
from klamm.cli.admin.failures import CommandError, ExitStatus, reason
from protocol.errors import WireError
from protocol.records.batch import (
    CODEC_MASK,
    CONTROL,
    HEADER_BYTES,
    Buffer,
    batches,
    checksum,
    crc_matches,
)
from protocol.records.compression import decompress

_FORMAT = b"klamm backup "
_FIRST_LINE = _FORMAT + b"1\n"
_RECORDS, _CONTENTS = b"R", b"C"
_FRAME = struct.Struct(">cI")  # the kind, and the length of the payload
_PLACE = struct.Struct(">II")  # the topic's index in the contents, and the partition
_CRC = struct.Struct(">I")
_MAX_FRAME_BYTES = 1 << 30
_LEAST_RECORD_BYTES = 7
_MAX_COMPRESSED_RECORDS = 1 << 21  # in a batch, which a restore may have to open


class RecordsFrame(NamedTuple):
    topic_index: int
    partition: int
    batches: memoryview


class BackupWriter:
    def __init__(self, file: BinaryIO, path: Path) -> None:
        self._file = file
        self._path = path
        self._crc = 0
        self._write([_FIRST_LINE])

    def add_batches(self, topic_index: int, partition: int, batches: Sequence[Buffer]) -> None:
        self._add(_RECORDS, [_PLACE.pack(topic_index, partition), b"".join(batches)])

    def finish(self, contents: BackupContents) -> None:
        self._add(_CONTENTS, [contents.to_json()])

    def _add(self, kind: bytes, parts: Sequence[bytes]) -> None:
        if (size_bytes := sum(map(len, parts))) > _MAX_FRAME_BYTES:
            raise CommandError(f"A batch or the schemas have over {_MAX_FRAME_BYTES >> 20} MiB.")
        self._write([_FRAME.pack(kind, size_bytes), *parts])
        with _writing(self._path):
            self._file.write(_CRC.pack(self._crc))

    def _write(self, parts: Sequence[bytes]) -> None:
        with _writing(self._path):
            for part in parts:
                self._crc = checksum(part, self._crc)
                self._file.write(part)


@contextmanager
def create(path: Path, overwrite: bool) -> Iterator[BackupWriter]:
    """The file gets its name only once it is whole and on the disk. Only its owner may read it."""
    with _writing(path):
        _check_free(path, overwrite)
        final = Path(os.path.realpath(path))
        partial = final.with_name(f".{final.name}.partial")
        file = _open_partial(partial, path)
    try:
        yield BackupWriter(file, path)
        with _writing(path):
            file.flush()
            os.fsync(file.fileno())
            _check_free(path, overwrite)
            partial.replace(final)
            _sync_folder(final.parent)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
    finally:
        with suppress(OSError):  # on a full disk, closing tries to write the rest again
            file.close()


def _check_free(path: Path, overwrite: bool) -> None:
    if path.exists() and not path.is_file():
        problem = "is a folder" if path.is_dir() else "is not a plain file"
        raise CommandError(f"{path} {problem}; name the file to write.", ExitStatus.USAGE)
    if path.exists() and not overwrite:
        raise CommandError(f"{path} exists already. --overwrite replaces it.", ExitStatus.USAGE)


def _open_partial(partial: Path, path: Path) -> BinaryIO:
    """Take over what a killed backup has left, but not the file of one that is running."""
    file = open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600), "wb")  # noqa: SIM115
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not os.path.samestat(os.fstat(file.fileno()), partial.stat()):
            raise BlockingIOError  # the other has just given it the final name
    except (BlockingIOError, FileNotFoundError):
        file.close()
        raise CommandError(f"Another backup is writing {path}.") from None
    os.fchmod(file.fileno(), 0o600)
    file.truncate()
    return file


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CommandError(f"Cannot write {path} ({reason(error)}). No backup was made.") from None


@dataclass(slots=True)
class _BatchTally:
    """One partition's batches in the file. The brokers check the records within them."""

    records: int = 0
    size_bytes: int = 0
    end: int = 0  # the offset after the last batch
    problem: str = ""

    def add(self, data: memoryview) -> None:
        if not self.problem:
            try:
                self._add(data)
            except WireError as error:
                self.problem = str(error)

    def _add(self, data: memoryview) -> None:
        whole_bytes = self.size_bytes + len(data)
        for header, batch in batches(data):
            first, _, _, _, _, attributes, last_delta, _, _, _, _, _, count = header
            body: Buffer = batch[HEADER_BYTES:]
            if codec := attributes & CODEC_MASK:
                if count > _MAX_COMPRESSED_RECORDS:
                    raise WireError(f"A batch has over {_MAX_COMPRESSED_RECORDS:,} records")
                body = decompress(codec, body)
            fits = 0 < count <= last_delta + 1 and count * _LEAST_RECORD_BYTES <= len(body)
            if not fits or first < self.end or attributes & CONTROL or not crc_matches(batch):
                raise WireError(f"The batch at offset {first} is not valid")
            self.records += count
            self.size_bytes += len(batch)
            self.end = first + last_delta + 1
        if not data or self.size_bytes != whole_bytes:
            raise WireError("A frame does not end with a whole batch")


class BackupReader:
    """Whatever is wrong with the file is a CommandError with the status USAGE."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            if not stat.S_ISREG(path.stat().st_mode):
                raise self._refusal("is not a plain file, and a restore has to read it twice")
            self._file = path.open("rb")
        except OSError as error:
            raise self._refusal(f"cannot be read ({reason(error)})") from None
        self.size_bytes = os.fstat(self._file.fileno()).st_size

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def verify(
        self, on_progress: Callable[[int], None], topics: Collection[str] = ()
    ) -> BackupContents:
        """Check every byte of the file, and return its contents.

        If `topics` are named, a batch that no broker would take is no fault in any other topic.
        """
        found = defaultdict[tuple[int, int], _BatchTally](_BatchTally)
        try:
            for kind, payload in self._frames():
                on_progress(self._file.tell())
                if kind == _RECORDS:
                    found[_PLACE.unpack_from(payload)].add(memoryview(payload)[_PLACE.size :])
            contents = BackupContents.from_json(payload)
        except ValueError as error:
            raise self._refusal(f"is damaged: its contents cannot be read ({error})") from None
        except (TypeError, RecursionError, struct.error):
            raise self._refusal("is damaged: its contents cannot be read") from None
        unlisted = self._refusal("is damaged: its records are not those that it lists")
        for number, topic in enumerate(contents.topics):
            for index, listed in enumerate(topic.partitions):
                tally = found.pop((number, index), None) or _BatchTally()
                if not tally.problem:
                    if (tally.records, tally.size_bytes) != (listed.records, listed.size_bytes):
                        raise unlisted
                elif topic.name in topics or not topics:
                    raise self._refusal(f"is damaged in {topic.name}-{index}: {tally.problem}")
        if found:
            raise unlisted
        return contents

    def records(self) -> Iterator[RecordsFrame]:
        for kind, payload in self._frames():
            if kind == _RECORDS:
                number, partition = _PLACE.unpack_from(payload)
                yield RecordsFrame(number, partition, memoryview(payload)[_PLACE.size :])

    def _frames(self) -> Iterator[tuple[bytes, bytes]]:
        self._file.seek(0)
        self._check_first_line(self._file.readline(len(_FIRST_LINE) + 8))
        crc, kind = checksum(_FIRST_LINE), _RECORDS
        while kind == _RECORDS:
            position = self._file.tell()
            damaged = self._refusal(f"is damaged in the frame at byte {position:,}")
            kind, size_bytes = _FRAME.unpack(head := self._read(_FRAME.size))
            if kind not in (_RECORDS, _CONTENTS) or size_bytes > _MAX_FRAME_BYTES:
                raise damaged
            payload = self._read(size_bytes)
            crc = checksum(payload, checksum(head, crc))
            if self._read(_CRC.size) != _CRC.pack(crc):
                raise damaged
            yield kind, payload
        if self._file.read(1):
            raise self._refusal("is damaged: more follows the end of the backup")

    def _check_first_line(self, line: bytes) -> None:
        if _FIRST_LINE.startswith(line):  # if it is only the start, the next read says so
            return
        version = line.removeprefix(_FORMAT)
        if line.startswith(_FORMAT) and version.endswith(b"\n") and version[:-1].isdigit():
            raise self._refusal(f"has format {int(version)}, which needs a later klamm")
        raise self._refusal("is not a backup of klamm's")

    def _read(self, size_bytes: int) -> bytes:
        fits = self._file.tell() + size_bytes <= self.size_bytes
        if not fits or len(data := self._file.read(size_bytes)) < size_bytes:
            raise self._refusal(f"is cut short: it ends after {self.size_bytes:,} bytes")
        return data

    def _refusal(self, problem: str) -> CommandError:
        return CommandError(f"{self._path} {problem}.", ExitStatus.USAGE)
