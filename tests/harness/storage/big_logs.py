"""Large logs, written straight into a stopped broker's files, which is quicker than a client."""

import struct
import time
from pathlib import Path

from protocol.records.record import BatchRecord, build_batch

BATCH_BYTES = 170

_CHUNK_BATCHES = 10_000
_OFFSET_AND_EPOCH = struct.Struct(">qii")


def write_segment(folder: Path, base_offset: int, batches: int, *, idempotent: bool = False) -> int:
    """Write a segment of one-record batches in leader epoch 0. Returns its end offset."""
    record = BatchRecord(0, int(time.time() * 1000), None, bytes(100), ())
    chunk = bytearray()
    for sequence in range(min(batches, _CHUNK_BATCHES)):
        producer = {"producer_id": 7, "producer_epoch": 0, "base_sequence": sequence}
        chunk += build_batch([record], **(producer if idempotent else {}))
    end_offset = base_offset + batches
    with (folder / f"{base_offset:020d}.log").open("wb") as file:
        for first in range(base_offset, end_offset, _CHUNK_BATCHES):
            count = min(_CHUNK_BATCHES, end_offset - first)
            for at in range(count):
                _OFFSET_AND_EPOCH.pack_into(
                    chunk, at * BATCH_BYTES, first + at, BATCH_BYTES - 12, 0
                )
            file.write(memoryview(chunk)[: count * BATCH_BYTES])
    return end_offset
