"""The console's record browser, which fetches one page of a partition from its leader.

Offsets have gaps, so a page is a range of offsets that has been read to its end, however few
records it held. The work for one page and the bytes shown of each record are bounded.
"""

import codecs
import re
from collections import deque
from dataclasses import dataclass
from functools import partial
from typing import cast

from broker.http.api.request import Json
from broker.http.survey import ClusterSurvey
from client.consumer.batches import BatchIterator, fetch_once
from host.disk import Region
from host.http import HttpError
from protocol.errors import WireError
from protocol.messages.fetch import FetchPartitionData
from protocol.names import TopicPartition
from protocol.records import compression
from protocol.records.batch import HEADER_BYTES, Header
from protocol.records.record import BatchRecord, decode_records

PAGE_RECORDS = 50
VALUE_BYTES = 8 << 10
SHORT_FIELD_BYTES = 512  # a key, or a header's name or value
MAX_HEADERS = 20
MAX_UNPACKED_BYTES = 16 << 20  # of one batch

_FETCH_BYTES = 256 << 10
_WORK_BYTES = 16 << 20  # for one page, which counts each fetch as full
_RECORD_WORK_BYTES = 256
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


@dataclass(eq=False)
class RecordBrowser:
    """Reads one page, which covers the offsets from `first` up to `next`."""

    survey: ClusterSurvey
    leader: int
    name: TopicPartition
    topic_id: bytes
    _work_bytes: int = 0

    async def forward(self, first: int, end: int) -> Json:
        """The page that starts at the offset `first`."""
        shown, reached = await self._read(first, end, to_the_end=False)
        return {"first": first, "next": reached, "records": list(shown)}

    async def backward(self, start: int, until: int) -> Json:
        """The page that ends before the offset `until`.

        A log can be read only forwards, so this reads ever longer ranges, each further back.
        """
        records: list[Json] = []
        first, span = until, 1
        while first > start and len(records) < PAGE_RECORDS:
            earlier = max(first - span, start)
            shown, reached = await self._read(earlier, first, to_the_end=True)
            if reached < first:
                break
            records[:0] = shown
            first, span = min(earlier, shown[0]["offset"]) if shown else earlier, span * 7
        if len(records) >= PAGE_RECORDS:
            records = records[-PAGE_RECORDS:]
            first = records[0]["offset"]
        return {"first": first, "next": until, "records": records}

    async def _read(self, offset: int, until: int, to_the_end: bool) -> tuple[deque[Json], int]:
        """At most a page of records from a range of offsets, and the offset that was reached.

        They are the first records of the range, or with `to_the_end` the last.
        """
        shown: deque[Json] = deque(maxlen=PAGE_RECORDS)
        while offset < until and self._work_bytes < _WORK_BYTES:
            fetched = await self._fetch(offset)
            if not fetched.records:
                return shown, until  # compaction has left nothing from here on
            async for header, batch, visible in self.survey.in_slices(BatchIterator(fetched)):
                if header.base_offset >= until:
                    return shown, until
                room = None if to_the_end else PAGE_RECORDS - len(shown)
                shown += await self._open(header, batch, visible, range(offset, until), room)
                if not to_the_end and len(shown) == PAGE_RECORDS:
                    return shown, 1 + (shown[-1].get("last_offset") or shown[-1]["offset"])
                offset = header.last_offset + 1
                if self._work_bytes >= _WORK_BYTES:
                    break
        return shown, min(offset, until)

    async def _open(
        self, header: Header, batch: memoryview, visible: bool, wanted: range, room: int | None
    ) -> list[Json]:
        """The first `room` of a batch's `wanted` records, or with None the last page of them."""
        if header.is_control:
            return []
        found: deque[BatchRecord] = deque(maxlen=PAGE_RECORDS)
        try:
            body = compression.decompress(header.codec, batch[HEADER_BYTES:], MAX_UNPACKED_BYTES)
            self._work_bytes += len(body) + _RECORD_WORK_BYTES * header.count_
            async for record in self.survey.in_slices(decode_records(header, body)):
                if record.offset >= wanted.stop or len(found) == room:
                    break
                if record.offset >= wanted.start:
                    found.append(record)
        except WireError as error:
            self._work_bytes += MAX_UNPACKED_BYTES
            offsets = {"offset": header.base_offset, "last_offset": header.last_offset}
            return [{**offsets, "unreadable": f"{error}."}]
        return [_shown(record, aborted=not visible) for record in found]

    async def _fetch(self, offset: int) -> FetchPartitionData:
        call, fetched = partial(self.survey.call, self.leader), None
        with self.survey.noting(self.leader):
            fetched = await fetch_once(call, self.name, self.topic_id, offset, _FETCH_BYTES, True)
        if not fetched:
            raise HttpError(503, " ".join(self.survey.notes))
        self._work_bytes += _FETCH_BYTES
        if fetched.records and not isinstance(fetched.records, memoryview):
            region = cast(Region, fetched.records)  # this broker's own, still in its file
            fetched.records = memoryview(await region.load(0, len(region)))
        return fetched


def _shown(record: BatchRecord, aborted: bool) -> Json:
    return {
        "offset": record.offset,
        "timestamp": record.timestamp,
        "aborted": aborted,
        "key": _field(record.key, SHORT_FIELD_BYTES),
        "value": _field(record.value, VALUE_BYTES),
        "header_count": len(record.headers),
        "headers": [
            [_field(part, SHORT_FIELD_BYTES) for part in header]
            for header in record.headers[:MAX_HEADERS]
        ],
    }


def _field(data: bytes | None, most_bytes: int) -> Json | None:
    """The start of a key, value or header: as text if it is printable, or else in hexadecimal."""
    if data is None:
        return None
    start, cut = data[:most_bytes], len(data) > most_bytes
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(start, final=not cut)
    except UnicodeDecodeError:
        text = "\0"
    content = {"hex": start.hex()} if _UNPRINTABLE.search(text) else {"text": text}
    return {"size": len(data), "cut": cut, **content}
