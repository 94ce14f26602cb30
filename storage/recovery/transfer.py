"""The job that recovers a log in a helper process, and the way of that log back to the broker.

A loaded log is plain values, but for its disk and its open files. So it is pickled, with each file
as its path, which the broker opens on its own disk. Its segments and its producers can be many, and
go in parts that the broker takes in one turn of its loop each.
"""

import io
import pickle
from collections.abc import Iterator
from dataclasses import replace
from struct import Struct
from typing import Any

from host.disk import Disk, File
from storage.producer_state.producers import ProducerStates, ProducerStatesPart
from storage.recovery.loader import Checkpointed, LoadedLog, load_log
from storage.recovery.progress import ReplayedBytes
from storage.segment.index import OFFSET_ENTRY, TIME_ENTRY
from storage.segment.segment import LogSegment
from storage.segment.segments import LogSegments

_REPORT_BYTES = 8 << 20
_SEGMENTS_IN_A_PART = 100
_SMALL_SNAPSHOTS_IN_A_PART = 50
_ENTRIES = {entry.format: entry for entry in (OFFSET_ENTRY, TIME_ENTRY)}


def load_and_send(
    disk: Disk, folder: str, saved: Checkpointed, interval_bytes: int
) -> Iterator[int | bytes]:
    """Yield how many more bytes it has checked or replayed, and at last the parts of the log."""
    steps, unreported = load_log(disk, folder, saved, interval_bytes), 0
    try:
        while True:
            if isinstance(step := next(steps), ReplayedBytes):
                yield from (unreported, step) if unreported else (step,)
                unreported = 0
            elif (unreported := unreported + step) >= _REPORT_BYTES:
                yield unreported
                unreported = 0
    except StopIteration as end:
        loaded: LoadedLog = end.value
    yield unreported
    for segment in loaded.segments:
        segment.close()
    for part in _parts(loaded):
        buffer = io.BytesIO()
        _LogPickler(buffer, disk, type(loaded.segments[0].file)).dump(part)
        yield buffer.getvalue()


def _parts(loaded: LoadedLog) -> Iterator[object]:
    producers = loaded.producer_state.adopt(ProducerStates())
    snapshots = list(loaded.producer_state.unwritten.items())
    loaded.producer_state.unwritten.clear()
    yield replace(loaded, segments=LogSegments(), unsynced=[])
    yield from producers.parts()
    count = _SMALL_SNAPSHOTS_IN_A_PART if all(each.is_small for _, each in snapshots) else 1
    for at in range(0, len(snapshots), count):
        yield dict(snapshots[at : at + count])
    unsynced = set(loaded.unsynced)
    for at in range(0, len(loaded.segments), _SEGMENTS_IN_A_PART):
        yield [(each, each in unsynced) for each in loaded.segments[at : at + _SEGMENTS_IN_A_PART]]


class LogReceiver:
    """Puts a log together from its parts."""

    loaded: LoadedLog  # whole once the last part has been taken

    def __init__(self, disk: Disk) -> None:
        self._disk = disk

    def take(self, data: bytes) -> None:
        part = _LogUnpickler(io.BytesIO(data), self._disk).load()
        if isinstance(part, LoadedLog):
            self.loaded = part
        elif isinstance(part, ProducerStatesPart):
            self.loaded.producer_state.producers.add_part(part)
        elif isinstance(part, dict):
            self.loaded.producer_state.unwritten |= part
        else:
            segments: list[tuple[LogSegment, bool]] = part
            self.loaded.segments += (segment for segment, _ in segments)
            self.loaded.unsynced += (segment for segment, is_unsynced in segments if is_unsynced)


class _LogPickler(pickle.Pickler):
    """Writes a file as its path, an index's Struct as its format, and the disk as nothing."""

    def __init__(self, buffer: io.BytesIO, disk: Disk, file_type: type[File]) -> None:
        super().__init__(buffer, pickle.HIGHEST_PROTOCOL)
        self._disk = disk
        self._file_type = file_type

    def persistent_id(self, value: Any) -> tuple[str, str] | None:
        if type(value) is self._file_type:
            return "file", value.path
        if type(value) is Struct:
            return "entry", value.format
        return ("disk", "") if value is self._disk else None


class _LogUnpickler(pickle.Unpickler):
    def __init__(self, buffer: io.BytesIO, disk: Disk) -> None:
        super().__init__(buffer)
        self._disk = disk

    def persistent_load(self, reference: tuple[str, str]) -> object:
        kind, name = reference
        if kind == "file":
            return self._disk.open(name)
        return _ENTRIES[name] if kind == "entry" else self._disk
