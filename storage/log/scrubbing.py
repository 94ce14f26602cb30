"""Reads every log through, slowly, so that bits which rot are met while other copies are whole.

Nothing else would notice rot in a follower, or in records that nobody reads. The reading is all
there is to it: a log checks what it loads, and sets aside what is damaged.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from protocol.errors import KafkaError
from protocol.records.batch import batches
from storage.log.log import Log

_CHUNK_BYTES = 256 << 10  # a millisecond of the loop's time, if the batches are small


async def scrub(logs: Iterable[Log], bytes_per_second: int) -> None:
    for log in logs:
        with suppress(KafkaError):  # it was deleted, cut or withdrawn, or its directory has failed
            await _read_through(log, bytes_per_second)


async def _read_through(log: Log, bytes_per_second: int) -> None:
    offset, end_offset = log.offsets.log_start_offset, log.offsets.log_end_offset
    while offset < end_offset and (
        data := await log.load(max(offset, log.offsets.log_start_offset), _CHUNK_BYTES)
    ):
        offset = max(header.last_offset for header, _ in batches(memoryview(data))) + 1
        await asyncio.sleep(len(data) / bytes_per_second)
