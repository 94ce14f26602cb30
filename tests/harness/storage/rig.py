"""A broker's storage on a simulated drive, and shorthand for using a log."""

import asyncio
import functools
from contextlib import contextmanager
from random import Random

import pytest

from host import Host
from host.disk import ColdReadError
from host.tasks import Tasks
from protocol.errors import KafkaError
from protocol.names import TopicPartition
from protocol.records.batch import batches, read_header
from protocol.records.record import BatchRecord, build_batch, build_marker, read_records
from storage.config import LogConfig, StorageConfig
from storage.directories.meta_properties import MetaProperties
from storage.log_manager import LogManager
from tests.harness.simulation.fakes.disk import Drive
from tests.harness.simulation.fakes.helpers import SimulatedHelpers

PARTITION = TopicPartition("events", 0)
TOPIC_ID = bytes(range(16))
OWNER = MetaProperties("MkU3OEVBNTcwNTJENDM2Qg", 1)
START_MS = 1_700_000_000_000


def on_a_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(test(*args, **kwargs))

    return run


@contextmanager
def refusal(code):
    with pytest.raises(KafkaError) as raised:
        yield
    assert raised.value.code == code


class Clock:
    def __init__(self):
        self.ms = START_MS

    def now_ms(self):
        return self.ms

    def monotonic_ms(self):
        return self.ms - START_MS


class Rig:
    """Periodic work runs only when a test calls it."""

    def __init__(self, settings=None, *, directories=("/a",), seed=0):
        self.random = Random(seed)
        self.drive = Drive(self.random, directories)
        self.clock = Clock()
        self.config = LogConfig({name: str(value) for name, value in (settings or {}).items()})
        self.storage_config = StorageConfig({"log.dirs": ",".join(directories)})
        self.faults = []
        self.offline = []
        self.host = self.logs = None

    async def _blocking(self, work):
        for _ in range(self.random.choice([1, 1, 2, 6])):
            await asyncio.sleep(0)
        with self.drive.off_the_loop():
            result = work()
        await asyncio.sleep(0)
        return result

    @property
    def disk(self):
        """For looking at and tampering with the files."""
        return self.drive.mount(self.clock, self._blocking)

    async def load(self, owner=OWNER):
        self.clock.ms += 1
        tasks = Tasks(self.faults.append)
        disk = self.drive.mount(self.clock, self._blocking, guarded=True)
        self.helpers = SimulatedHelpers(disk, self._blocking)
        self.host = Host(self.clock, self.random, None, disk, self._blocking, tasks, self.helpers)
        self.logs = LogManager(self.host, self.storage_config)
        self.logs.watch_failures(self.offline.extend)
        with self.drive.off_the_loop():
            self.logs.directories.open()
            self.logs.directories.claim(owner)
        await self.logs.load(self.config)

    async def start(self, owner=OWNER):
        """Returns the log of PARTITION, which is created if need be."""
        await self.load(owner)
        if self.logs.is_offline(PARTITION):
            return None
        log = self.logs.get(PARTITION) or self.logs.create(PARTITION, TOPIC_ID, self.config)
        log.configure(self.config)
        return log

    async def stop(self):
        await self.logs.close(7)
        await self.kill()

    async def kill(self):
        self.drive.crash()
        await self.host.tasks.close()
        self.clock.ms += 1
        if self.faults:
            raise self.faults[0]

    async def lose_power(self):
        self.drive.lose_power()
        await self.kill()

    async def restart(self, how="stop"):
        await getattr(self, how)()
        return await self.start()

    async def settle(self):
        """Let the work that is under way end."""
        while len(asyncio.all_tasks()) > 1:
            await asyncio.sleep(0)
        await asyncio.sleep(0)

    def names(self, suffix="", folder="/a/events-0"):
        return [name for name in self.disk.list(folder) if name.endswith(suffix)]


def path(base_offset, suffix=".log"):
    return f"/a/events-0/{base_offset:020d}{suffix}"


def batch_of(*values, offset=0, timestamp=START_MS, key=None, **producer):
    records = [
        BatchRecord(offset + at, timestamp, key, value, ()) for at, value in enumerate(values)
    ]
    return build_batch(records, **producer)


def append_batch(log, batch, epoch=0):
    return log.append_as_leader(
        memoryview(batch), read_header(batch), epoch, log.host.clock.now_ms()
    )


def append(log, *values, epoch=0, **fields):
    """Returns the base offset."""
    return append_batch(log, batch_of(*values, **fields), epoch)[0]


def end_transaction(log, producer_id, commit, producer_epoch=0, coordinator_epoch=0, epoch=0):
    marker = build_marker(producer_id, producer_epoch, commit, coordinator_epoch, START_MS)
    return append_batch(log, marker, epoch)[0]


def fill(log, count, value_bytes=100):
    """Committed batches of one record, a millisecond apart, whose values tell their offsets."""
    for offset in range(log.offsets.log_end_offset, log.offsets.log_end_offset + count):
        append(log, value_at(offset, value_bytes), timestamp=START_MS + offset)
    log.advance_high_watermark(log.offsets.log_end_offset)


def value_at(offset, value_bytes=100):
    return (b"%d" % offset).ljust(value_bytes, b".")


async def flush(log):
    done = asyncio.get_running_loop().create_future()
    log.flush(lambda: done.set_result(None))
    await done


async def fetch(log, offset, until_offset=None, max_bytes=1 << 20):
    """The batches that one read gives."""
    until_offset = log.offsets.log_end_offset if until_offset is None else until_offset
    while True:
        try:
            region = log.read(offset, until_offset, max_bytes, True)
            if not region and log.local.in_repair:
                await log.local.changes.finished()
                continue
            return list(batches(await region.load(0, len(region)))) if region else []
        except ColdReadError as cold:
            await cold.warm()


async def all_batches(log):
    found, offset = [], log.offsets.log_start_offset
    while more := await fetch(log, offset):
        found += more
        offset = more[-1][0].last_offset + 1
    return found


async def contents(log):
    """Each data record's value, by offset."""
    return {
        record.offset: record.value
        for header, batch in await all_batches(log)
        if not header.is_control
        for record in read_records(batch)
        if record.offset >= log.offsets.log_start_offset
    }


def filled(offsets):
    return {offset: value_at(offset) for offset in offsets}
