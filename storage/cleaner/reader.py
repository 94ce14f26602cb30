"""How a helper process reads a log: checked batches, and the aborted transactions among them."""

import errno
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from host.disk import Disk
from protocol.records.batch import (
    HEADER_BYTES,
    MAGIC,
    PREFIX_BYTES,
    Header,
    checksum,
    crc_matches,
    read_header,
)
from storage import files
from storage.errors import DamageError
from storage.files import OffsetFile
from storage.segment.index import ABORT_ENTRY, AbortedTxn

_INDEX_READ_BYTES = 4096 * ABORT_ENTRY.size


class SegmentExtent(NamedTuple):
    """What the broker knows of a finished segment, by which a helper can check what it reads."""

    base_offset: int
    end_offset: int
    size_bytes: int
    until_offset: int  # the next segment's base offset, which lies beyond any gap between them


class TxnIndexExtent(NamedTuple):
    """Likewise for a transaction index. That of the active segment may grow meanwhile."""

    base_offset: int
    size_bytes: int
    checksum: int


def read_batches(
    disk: Disk, folder: str, segment: SegmentExtent, buffer_bytes: int
) -> Iterator[list[tuple[Header, memoryview]]]:
    """Yield a segment's batches, as many at a time as one read gives. Raises DamageError."""
    path = OffsetFile(segment.base_offset, files.LOG).path(folder)
    position, least_offset, next_bytes = 0, segment.base_offset, HEADER_BYTES
    with closing(disk.open(path)) as file:
        while left_bytes := segment.size_bytes - position:
            data = memoryview(file.read(position, min(max(buffer_bytes, next_bytes), left_bytes)))
            if len(data) < next_bytes:
                raise DamageError(path, segment.base_offset, position)
            found, at, next_bytes = [], 0, HEADER_BYTES
            while at + HEADER_BYTES <= len(data):
                header = read_header(data, at)
                end = at + PREFIX_BYTES + header.length
                last_offset = header.base_offset + header.last_offset_delta
                if not (
                    header.magic == MAGIC
                    and at + HEADER_BYTES <= end <= left_bytes
                    and least_offset <= header.base_offset <= last_offset < segment.end_offset
                    and (end > len(data) or crc_matches(batch := data[at:end]))
                ):
                    raise DamageError(path, segment.base_offset, position + at)
                if end > len(data):
                    next_bytes = end - at
                    break
                found.append((header, batch))
                at, least_offset = end, last_offset + 1
            position += at
            yield found


def check_txn_index(disk: Disk, folder: str, index: TxnIndexExtent) -> None:
    """Raise OSError if the file has changed, since aborted records might then count."""
    crc = 0
    for data in _read_txn_index(disk, folder, index):
        crc = checksum(data, crc)
    if crc != index.checksum:
        path = OffsetFile(index.base_offset, files.TXN_INDEX).path(folder)
        raise OSError(errno.EIO, "The index is damaged, and the next start will rebuild it", path)


def _read_txn_index(disk: Disk, folder: str, index: TxnIndexExtent) -> Iterator[bytes]:
    path = OffsetFile(index.base_offset, files.TXN_INDEX).path(folder)
    for position in range(0, index.size_bytes, _INDEX_READ_BYTES):
        with closing(disk.open(path)) as file:
            data = file.read(position, min(_INDEX_READ_BYTES, index.size_bytes - position))
        yield data


class AbortedTxnTracker:
    """Tells which batches belong to aborted transactions, when it is shown a log's in order.

    It reads the indexes only as far ahead as the transactions overlap.
    """

    def __init__(self, disk: Disk, folder: str, indexes: list[TxnIndexExtent]) -> None:
        self._ahead = (
            AbortedTxn(*entry[1:])
            for index in indexes
            for data in _read_txn_index(disk, folder, index)
            for entry in ABORT_ENTRY.iter_unpack(data)
        )
        self._known_offset = 0  # every aborted transaction that begins below it has been read
        self._by_producer: defaultdict[int, deque[AbortedTxn]] = defaultdict(deque)

    def find(self, header: Header) -> AbortedTxn | None:
        """The aborted transaction of the next transactional batch. Its marker counts as part."""
        while self._known_offset <= header.last_offset and (abort := next(self._ahead, None)):
            self._known_offset = abort.last_stable_offset
            if abort.last_offset >= header.base_offset:
                self._by_producer[abort.producer_id].append(abort)
        waiting = self._by_producer[header.producer_id]
        while waiting and waiting[0].last_offset < header.base_offset:
            waiting.popleft()
        found = waiting[0] if waiting and waiting[0].first_offset <= header.last_offset else None
        if found and found.last_offset == header.base_offset:
            waiting.popleft()
        if not waiting:
            del self._by_producer[header.producer_id]
        return found
