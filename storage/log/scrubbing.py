"""The scrub: reads every log through, slowly, to find damage while other copies are whole.

Nothing else would notice that a disk has changed bits in a follower's log, or in records that
nobody reads. Reading is all that it takes, since a log checks what it loads and sets damaged bytes
aside. Kafka has no such task.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from protocol.errors import KafkaError
from protocol.records.batch import batches
from storage.log.log import Log

_CHUNK_BYTES = 256 << 10  # checking this much holds up the loop for a millisecond at most


async def scrub(logs: Iterable[Log], bytes_per_second: int) -> None:
    for log in logs:
        with suppress(KafkaError):  # it was deleted, truncated or taken offline meanwhile
            await _read_through(log, bytes_per_second)


async def _read_through(log: Log, bytes_per_second: int) -> None:
    offset, end_offset = log.offsets.log_start_offset, log.offsets.log_end_offset
    while offset < end_offset and (
        data := await log.load(max(offset, log.offsets.log_start_offset), _CHUNK_BYTES)
    ):
        offset = max(header.last_offset for header, _ in batches(memoryview(data))) + 1
        await asyncio.sleep(len(data) / bytes_per_second)
