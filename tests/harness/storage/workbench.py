"""One real log on a real disk, with a clock that a test moves and a cleaner that it drives."""

from contextlib import asynccontextmanager
from unittest.mock import patch

from host.real import real_host, system
from host.real.disk import RealDisk
from protocol.names import TopicPartition
from protocol.records.batch import batches, read_header
from protocol.records.record import (
    BatchRecord,
    build_batch,
    build_marker,
    read_marker,
    read_records,
)
from storage.cleaner.cleaner import LogCleaner
from storage.config import LogConfig, StorageConfig
from storage.directories.meta_properties import MetaProperties
from storage.inspection import Damage, find_files, inspect
from storage.log_manager import LogManager
from tests.harness.simulation.fakes.helpers import SimulatedHelpers
from tests.harness.storage.rig import Clock

COMPACTED = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0"}


class _HelperDisk(RealDisk):
    """The real disk, for jobs that run in the test's process, which saves starting another."""

    def for_a_helper(self):
        return self

    def unmount(self):
        pass


@asynccontextmanager
async def workbench(directory, settings=None, properties=None, *, real_helpers=False):
    # No test can cut a real disk's power, so its fsyncs would only take time. The Rig tests those.
    with patch.object(system, "sync", lambda descriptor: None):
        async with _opened(directory, settings, properties, real_helpers) as bench:
            yield bench


@asynccontextmanager
async def _opened(directory, settings, properties, real_helpers):
    host = real_host()
    if not real_helpers:
        host.helpers = SimulatedHelpers(_HelperDisk(host.blocking), host.blocking)
    host.clock = Clock()
    faults = []
    host.tasks.on_fault = faults.append
    config = StorageConfig({"log.dirs": str(directory), **(properties or {})})
    logs = LogManager(host, config)
    logs.directories.open()
    logs.directories.claim(MetaProperties("cluster", 1))
    await logs.load(LogConfig({}))
    try:
        yield Workbench(host, logs, LogCleaner(host, config, logs.all), settings or {})
        await logs.close(1)
    finally:
        logs.release()
        await host.tasks.close()
    assert not faults


class Workbench:
    def __init__(self, host, logs, cleaner, settings):
        self.host, self.clock, self.logs, self.cleaner = host, host.clock, logs, cleaner
        self._sequences = {}
        self.use("topic", settings)

    def use(self, topic, settings):
        partition = TopicPartition(topic, 0)
        config = LogConfig(COMPACTED | settings)
        self.log = self.logs.get(partition) or self.logs.create(partition, b"i" * 16, config)
        self.log.configure(config)
        self.log.advance_high_watermark(self.log.offsets.log_end_offset)
        return self.log

    def append(self, batch):
        header = read_header(batch)
        offset = self.log.append_as_leader(memoryview(batch), header, 0, self.clock.ms)[0]
        self.log.advance_high_watermark(self.log.offsets.log_end_offset)
        return offset

    def write(self, text, *, producer=-1, **options):
        """One batch: "a=1 b" is a record for key a, and a tombstone for key b."""
        pairs = [word.encode().partition(b"=") for word in text.split()]
        records = [
            BatchRecord(n, self.clock.ms, key, value if sign else None)
            for n, (key, sign, value) in enumerate(pairs)
        ]
        if producer >= 0:
            sequence = self._sequences.get(producer, 0)
            self._sequences[producer] = sequence + len(records)
            options |= {"producer_id": producer, "producer_epoch": 0, "base_sequence": sequence}
        return self.append(build_batch(records, **options))

    def end(self, producer, commit):
        return self.append(build_marker(producer, 0, commit, 0, self.clock.ms))

    async def clean(self, after_ms=0):
        """Roll, let time pass, and clean until there is nothing to do."""
        self.log.roll()
        self.clock.ms += after_ms
        for _ in range(1000):
            if not await self.cleaner.run_once():
                return
        raise AssertionError("The cleaner never comes to rest.")

    def batches(self):
        files = (segment.file.read(0, segment.size_bytes) for segment in self.log.segments)
        return list(batches(b"".join(files)))

    def records(self):
        data = (batch for header, batch in self.batches() if not header.is_control)
        return [record for batch in data for record in read_records(batch)]

    def contents(self):
        """Such as "0:a=1 2:b 3:commit 4:empty", where the last is a batch without records."""
        words = []
        for header, batch in self.batches():
            if not header.count_:
                words.append(f"{header.last_offset}:empty")
            elif header.is_control:
                words.append(
                    f"{header.base_offset}:{'commit' if read_marker(batch)[0] else 'abort'}"
                )
            else:
                for offset, _, key, value, _ in read_records(batch):
                    text = key if value is None else key + b"=" + value
                    words.append(f"{offset}:{text.decode()}")
        return " ".join(words)

    def table(self):
        """The offset and value of each key, for a read_committed consumer that starts now."""
        log, table, aborting = self.log, {}, set()
        ahead = log.aborted_transactions(
            log.offsets.log_start_offset, log.offsets.last_stable_offset
        )
        for header, batch in self.batches():
            if header.base_offset >= log.offsets.last_stable_offset:
                break
            aborting |= {producer for producer, first in ahead if first <= header.last_offset}
            ahead = [(producer, first) for producer, first in ahead if first > header.last_offset]
            if header.is_control:
                aborting.discard(header.producer_id)
            elif not (header.is_transactional and header.producer_id in aborting):
                table |= {each.key: (each.offset, each.value) for each in read_records(batch)}
        return {key: entry for key, entry in table.items() if entry[1] is not None}

    def damage(self):
        disk = self.host.disk
        lines = (
            line for path in find_files(disk, self.log.local.folder) for line in inspect(disk, path)
        )
        return [line for line in lines if isinstance(line, Damage)]
