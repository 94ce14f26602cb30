import asyncio
import os
from random import Random

import pytest

from host.network import Address

CONTENT = Random(0).randbytes(1 << 20) * 24  # more than a connection's buffers hold


async def until(condition):
    while not condition():
        await asyncio.sleep(0.001)


def filled(disk, path, data=CONTENT):
    file = disk.open(str(path), create=True)
    file.write(0, data)
    return file


def mixed_parts(file, lengths):
    """Regions of a `filled` file and buffers, with these lengths in any order, and their bytes."""
    random, parts, expected = Random(1), [], bytearray()
    random.shuffle(lengths)
    for length in lengths:
        start = random.randrange(len(CONTENT) - length)
        data = CONTENT[start : start + length]
        parts.append(file.region(start, length) if random.random() < 0.7 else data)
        expected += data
    return parts, expected


async def evict(file):
    """Drop a file from the page cache. Outside CI, skips where cold reads are not reported."""
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    if not hasattr(os, "RWF_NOWAIT"):
        give_up("this system or this build of Python cannot tell a cold read from a cached one")
    await file.sync()
    with open(file.path, "rb") as other:
        try:
            os.preadv(other.fileno(), [bytearray(1)], 0, os.RWF_NOWAIT)
        except OSError:
            give_up("this file system cannot tell a cold read from a cached one")
        os.posix_fadvise(other.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


LOOPBACK = Address("127.0.0.1", 0)


class End:
    """A receiver that records what it is told."""

    def __init__(self):
        self.channel = None
        self.data = bytearray()
        self.drains = 0
        self.closings = []
        self._buffer = memoryview(bytearray(1 << 16))

    def attach(self, channel):
        self.channel = channel
        return self

    def receive_buffer(self):
        return self._buffer

    def received(self, count):
        self.data += self._buffer[:count]

    def drained(self):
        self.drains += 1

    def closed(self, error):
        self.closings.append(error)

    async def expect(self, data):
        await until(lambda: len(self.data) >= len(data) or self.closings)
        same = self.data == data  # spares pytest a diff of megabytes
        assert same
