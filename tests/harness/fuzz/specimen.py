"""A small log directory with every kind of file, of which a target replaces one."""

import asyncio
import posixpath
from functools import cache

from protocol.records.batch import batches
from protocol.records.record import read_records
from tests.harness.storage.rig import START_MS, Rig, append, end_transaction

SETTINGS = {"segment.bytes": 400, "index.interval.bytes": 0}
CLEAN_MARKER = "/a/.kafka_cleanshutdown"


@cache
def files():
    """Each file's content, by path."""
    return asyncio.run(_write())


async def _write():
    rig = Rig(SETTINGS)
    log = await rig.start()
    for n in range(3):
        fields = {"epoch": n, "timestamp": START_MS + 4 * n, "key": b"key", "producer_epoch": 0}
        append(log, b"one", b"two", codec=n, producer_id=1, base_sequence=2 * n, **fields)
        fields["timestamp"] += 1
        append(log, b"three", producer_id=2, base_sequence=n, transactional=True, **fields)
        end_transaction(log, 2, commit=n == 1, epoch=n)
        append(log, b"four", timestamp=START_MS + 4 * n + 2, epoch=n)
    log.advance_high_watermark(log.offsets.log_end_offset)
    log.advance_log_start_offset(2)
    await rig.stop()
    paths = [
        f"{folder}/{name}" for folder in ("/a", log.local.folder) for name in rig.disk.list(folder)
    ]
    found = {path: rig.disk.read(path) for path in paths if path != log.local.folder}
    del found["/a/.lock"]
    return found


def rig(tampered, data, *, clean, noticed):
    """Unless the change is `noticed`, the file's time does not give it away."""
    stopped = Rig(SETTINGS)
    disk = stopped.disk
    for path, content in (files() | {tampered: data}).items():
        if clean or path != CLEAN_MARKER:
            disk.make_directory(posixpath.dirname(path))
            disk.write(path, content)
    if noticed:
        stopped.clock.ms += 1
        disk.write(tampered, data)
    return stopped


def values_outside(tampered):
    """By offset, the values from the start offset on in every segment but that one."""
    return {
        record.offset: record.value
        for path, data in files().items()
        if path.endswith(".log") and path != tampered
        for _, batch in batches(data)
        for record in read_records(batch)
        if record.offset >= 2
    }
