"""Random histories of a log, with crashes at any disk operation, against a list of batches."""

import asyncio
import logging
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from unittest.mock import patch

import pytest

from protocol.errors import Code, KafkaError
from protocol.records.batch import crc_matches, stamp
from protocol.records.record import BatchRecord, build_batch, build_marker, read_records
from storage.cleaner.cleaner import LogCleaner
from storage.errors import DirectoryError
from storage.log import retention
from tests.harness.simulation.limits import small_limits
from tests.harness.storage.rig import PARTITION, Rig, all_batches, append_batch, fetch


class Batch(NamedTuple):
    base_offset: int
    end_offset: int
    epoch: int
    records: list  # of (offset, timestamp, key, value); a marker has none
    producer_id: int = -1  # 1 and 2 are idempotent, 3 and 4 transactional
    sequence: int = -1
    commit: bool | None = None


class Model:
    """Everything that was appended and not cut, and what the log has promised about it."""

    def __init__(self):
        self.batches = []
        self.floor = 0  # the end offset when there are no batches
        self.durable_offset = 0
        self.durable_start = 0
        self.highest_start = 0
        self.committed = 0
        self.spare = set()  # offsets that compaction was free to drop before a marker was cut

    @property
    def end_offset(self):
        return self.batches[-1].end_offset if self.batches else self.floor

    def cut(self, offset):
        self.batches = [batch for batch in self.batches if batch.end_offset <= offset]
        self.spare = {spare for spare in self.spare if spare < self.end_offset}

    def last_of(self, producer_id):
        return next((b for b in reversed(self.batches) if b.producer_id == producer_id), None)

    def next_sequence(self, producer_id):
        sent = [b for b in self.batches if b.producer_id == producer_id and b.records]
        return sent[-1].sequence + len(sent[-1].records) if sent else 0

    def transactions(self):
        """The open ones' first offsets, and the aborted ones' (producer, first, marker)."""
        begun, aborted = {}, []
        for batch in self.batches:
            if batch.commit is None and batch.producer_id >= 3:
                begun.setdefault(batch.producer_id, batch.base_offset)
            elif batch.producer_id in begun:
                first = begun.pop(batch.producer_id)
                if not batch.commit:
                    aborted.append((batch.producer_id, first, batch.base_offset))
        return begun, aborted

    def needed(self):
        """The offsets that compaction must keep."""
        begun, aborted = self.transactions()
        stable = min([self.committed, *begun.values()])
        latest, needed = {}, set()
        for batch in self.batches:
            dead = any(
                producer == batch.producer_id and first <= batch.base_offset < marker
                for producer, first, marker in aborted
            )
            for offset, _, key, value in batch.records:
                if offset >= stable:
                    needed.add(offset)
                elif not dead:
                    latest[key] = None if value is None else offset
        return (needed | set(latest.values())) - {None} - self.spare


class History:
    def __init__(self, seed):
        self.compacts = seed % 3 == 0
        settings = {
            "segment.bytes": [700, 2000, 20_000][seed // 3 % 3],
            "index.interval.bytes": [0, 300][seed % 2],
            "cleanup.policy": "compact" if self.compacts else "delete",
            "min.cleanable.dirty.ratio": 0.01,
            "delete.retention.ms": 50,
            "retention.bytes": 6000,
            "retention.ms": 3000,
        }
        self.rig = Rig(settings, directories=("/a", "/b"), seed=seed)
        self.random = self.rig.random
        self.model = Model()
        self.epoch = 0
        self.log = self.cleaning = None
        self.allowed_ends = []  # besides the model's, while a change is under way

    async def run(self, steps):
        await self.start()
        actions = {
            self.append: 30,
            self.end_transaction: 5,
            self.retry: 2,
            self.commit: 10,
            self.elect: 2,
            self.roll: 2,
            self.flush: 3,
            self.checkpoint: 3,
            self.truncate: 2,
            self.truncate_fully_and_start_at: 0.2,
            self.delete_records: 1,
            self.retain: 3,
            self.compact: 3,
            self.move: 0.5,
            self.wait: 10,
            self.check: 2,
            self.doom: 2,
            self.restart: 1.5,
        }
        for action in self.random.choices(list(actions), list(actions.values()), k=steps):
            self.rig.clock.ms += self.random.randrange(20)
            try:
                await action()
            except (KafkaError, OSError):
                if not self.rig.host.disk.crashed:
                    raise
            if self.rig.host.disk.crashed:
                await self.restart()
        await self.restart()
        await self.rig.stop()

    async def start(self):
        self.log = await self.rig.start()
        self.cleaner = LogCleaner(self.rig.host, self.rig.storage_config, self.rig.logs.all)
        self.cleaning = None
        self.expiring = {}  # for each task of retention, whether it has further steps to take

    async def append(self):
        random, model = self.random, self.model
        producer_id = random.choice([-1, -1, 1, 2, 3, 4])
        sequence = model.next_sequence(producer_id) if producer_id > 0 else -1
        base = model.end_offset
        records = [
            (
                base + at,
                self.rig.clock.ms - random.randrange(50),
                b"key%d" % random.randrange(12),
                random.randbytes(random.randrange(1, 150)) if random.random() < 0.9 else None,
            )
            for at in range(random.randint(1, 3))
        ]
        batch = Batch(base, base + len(records), self.epoch, records, producer_id, sequence)
        self.write(batch, encode(batch))

    async def end_transaction(self):
        producer_id, commit = self.random.choice([3, 4]), self.random.random() < 0.5
        base = self.model.end_offset
        marker = build_marker(producer_id, 0, commit, 0, 0)
        self.write(Batch(base, base + 1, self.epoch, [], producer_id, -1, commit), marker)

    def write(self, batch, data):
        if self.random.random() < 0.3:
            stamp(data, batch.base_offset, self.epoch)
            self.log.append_as_follower(memoryview(data), self.rig.clock.ms)
        else:
            assert append_batch(self.log, data, self.epoch)[:2] == batch[:2]
        self.model.batches.append(batch)

    async def retry(self):
        sent = [b for b in self.model.batches if b.producer_id == 1][-5:]
        # A replay cannot bring back the batches that compaction has dropped.
        if sent := sent[-1:] if self.compacts else sent:
            batch = self.random.choice(sent)
            assert append_batch(self.log, encode(batch), self.epoch)[:2] == batch[:2]

    async def commit(self):
        ends = [batch.end_offset for batch in self.model.batches[-4:]]
        self.log.advance_high_watermark(self.random.choice(ends or [0]))
        self.model.committed = max(self.model.committed, self.log.offsets.high_watermark)

    async def elect(self):
        self.epoch += 1
        self.log.assign_epoch_start_offset(self.epoch)

    async def roll(self):
        self.log.roll()

    async def flush(self):
        model, end_offset, version = (
            self.model,
            self.log.offsets.log_end_offset,
            self.log.local.version,
        )

        def promise():
            if self.log.local.version == version:
                model.durable_offset = max(model.durable_offset, end_offset)

        self.log.flush(promise)

    async def checkpoint(self):
        self.rig.host.tasks.spawn(self.rig.logs.save_checkpoints())

    async def truncate(self):
        model = self.model
        lowest = max(model.highest_start, model.floor, model.end_offset - 30)
        if self.compacts or self.random.random() < 0.7:
            lowest = max(lowest, model.committed)
        if lowest > model.end_offset:
            return
        offset = self.random.randint(lowest, model.end_offset)
        kept = max([model.floor, *(b.end_offset for b in model.batches if b.end_offset <= offset)])
        if kept < model.highest_start:
            return
        model.durable_offset = min(model.durable_offset, kept)
        model.spare = set(range(model.end_offset)) - model.needed()
        self.allowed_ends = range(kept, model.end_offset)
        await self.log.truncate_to(offset)
        self.allowed_ends = []
        model.cut(offset)
        model.committed = min(model.committed, kept)
        await self.elect()

    async def truncate_fully_and_start_at(self):
        offset = self.model.end_offset + self.random.randrange(100)
        self.rig.drive.crash_after(1 << 30)  # an interrupted one has a test of its own
        await self.log.truncate_fully_and_start_at(offset)
        self.model = Model()
        self.model.floor = self.model.committed = self.model.highest_start = offset

    async def delete_records(self):
        if self.log.offsets.high_watermark > self.log.offsets.log_start_offset:
            offset = self.random.randint(
                self.log.offsets.log_start_offset, self.log.offsets.high_watermark
            )
            self.log.advance_log_start_offset(offset)
            self.model.highest_start = max(self.model.highest_start, offset)
            await self.log.save_start_offset()
            self.model.durable_start = offset

    async def retain(self):
        task = self.rig.host.tasks.spawn(self.rig.logs.apply_retention())
        await asyncio.sleep(0)
        if self.random.random() < 0.5:
            await task

    def watch_retention(self, expire, log, now_ms):
        """Retention moves the start offset in steps, between other actions. Each must be due."""
        before = log.offsets.log_start_offset
        sizes = {segment.base_offset: segment.size_bytes for segment in log.segments}
        has_more = self.expiring[asyncio.current_task()] = expire(log, now_ms)
        if (start := log.offsets.log_start_offset) > before:
            assert start <= log.offsets.high_watermark
            assert not self.compacts
            gone = next(b for b in self.model.batches if b.end_offset == start).records
            left = sum(size for base, size in sizes.items() if base >= start)
            newest = max((record[1] for record in gone), default=0)
            assert left >= 6000 or newest < self.rig.clock.ms - 3000
            self.model.highest_start = max(self.model.highest_start, start)
        return has_more

    async def compact(self):
        if self.cleaning is None or self.cleaning.done():
            self.cleaning = self.rig.host.tasks.spawn(self.cleaner.run_once())
        if self.random.random() < 0.5:
            await self.cleaning

    async def move(self):
        self.rig.logs.move(PARTITION, self.random.choice(["/a", "/b"]))

    async def wait(self):
        for _ in range(self.random.randrange(40)):
            await asyncio.sleep(0)

    async def doom(self):
        self.rig.drive.crash_after(self.random.randrange(30))

    async def restart(self):
        rig, model = self.rig, self.model
        if self.random.random() < 0.3 and not rig.host.disk.crashed:
            await rig.logs.close(1)
            if not rig.host.disk.crashed:
                model.durable_offset, model.durable_start = (
                    model.end_offset,
                    self.log.offsets.log_start_offset,
                )
        lost_power, was_cutting = False, bool(self.allowed_ends)
        while True:
            if self.random.random() < 0.6:
                lost_power = True
                await rig.lose_power()
            else:
                await rig.kill()
            if self.random.random() < 0.2:
                rig.drive.crash_after(self.random.randrange(12))
            with suppress(DirectoryError, KafkaError):
                await self.start()
            if not rig.host.disk.crashed:
                break
            was_cutting = True
        rig.drive.crash_after(1 << 30)
        if was_cutting:  # a cut that its process did not live to sync could still be undone
            rig.disk.sync(self.log.segments[-1].file.path)
            rig.disk.sync_directory(self.log.local.folder)
        self.accept_recovery(lost_power)
        await self.elect()
        await self.check()

    def accept_recovery(self, lost_power):
        log, model = self.log, self.model
        assert not log.damaged
        assert model.durable_start <= log.offsets.log_start_offset <= model.highest_start
        assert log.offsets.log_end_offset >= model.durable_offset
        if not lost_power:
            assert (
                log.offsets.log_end_offset == model.end_offset
                or log.offsets.log_end_offset in self.allowed_ends
            )
        self.allowed_ends = []
        model.cut(log.offsets.log_end_offset)
        if model.end_offset < log.offsets.log_end_offset:  # all that is lost had been deleted
            assert log.offsets.log_start_offset == log.offsets.log_end_offset
        if log.segments[0].base_offset == log.offsets.log_end_offset and not log.producers:
            assert lost_power or not any(b.producer_id > 0 for b in model.batches)
            model.batches, model.floor = [], log.offsets.log_end_offset
        model.committed = min(model.committed, log.offsets.log_end_offset)
        model.highest_start = log.offsets.log_start_offset

    async def check(self):
        log, model = self.log, self.model
        if self.cleaning:
            await self.cleaning
        while any(has_more and not task.done() for task, has_more in self.expiring.items()):
            await asyncio.sleep(0)  # the start offset must stand still, but deletions may go on
        if self.random.random() < 0.3:
            self.rig.drive.drop_cache()
        assert log.offsets.log_end_offset == model.end_offset
        assert (
            log.offsets.log_start_offset
            <= log.offsets.last_stable_offset
            <= log.offsets.high_watermark
            <= log.offsets.log_end_offset
        )
        stored = await all_batches(log)
        assert all(crc_matches(batch) for _, batch in stored)
        records = [
            record[:4]
            for header, batch in stored
            if not header.is_control
            for record in read_records(batch)
            if record.offset >= log.offsets.log_start_offset
        ]
        expected = [
            r for b in model.batches for r in b.records if r[0] >= log.offsets.log_start_offset
        ]
        if self.compacts:
            kept = {record[0] for record in records} | model.needed()
            expected = [record for record in expected if record[0] in kept]
        assert records == expected
        await self.check_lookups(stored, records)
        self.check_transactions(stored)

    async def check_lookups(self, stored, records):
        log, random = self.log, self.random
        for header, _ in random.sample(stored, min(len(stored), 5)):
            offset = random.randint(
                max(header.base_offset, log.offsets.log_start_offset), header.last_offset
            )
            assert [h for h, _ in await fetch(log, offset, max_bytes=1)] == [header]
            assert log.epoch_at(offset) == header.leader_epoch
        for _, timestamp, _, _ in random.sample(records, min(len(records), 3)):
            first = next(record for record in records if record[1] >= timestamp)
            assert (await log.offset_for_time(timestamp))[:2] == (first[1], first[0])
        if records:
            newest = max(records, key=lambda record: record[1])
            assert (await log.offset_of_max_timestamp())[:2] == (newest[1], newest[0])
        with pytest.raises(KafkaError) as refusal:
            log.read(log.offsets.log_end_offset + 1, log.offsets.log_end_offset, 1, True)
        assert refusal.value.code == Code.OFFSET_OUT_OF_RANGE or self.rig.host.disk.crashed

    def check_transactions(self, stored):
        log = self.log
        begun, aborted = self.model.transactions()
        known = log.producers.items()
        assert {i: p.transaction_offset for i, p in known if p.transaction_offset >= 0} == begun
        assert log.offsets.last_stable_offset <= max(
            log.offsets.log_start_offset, min([1 << 60, *begun.values()])
        )
        markers = {h.base_offset for h, _ in stored if h.is_control and h.count_}
        expected = [(producer, first) for producer, first, marker in aborted if marker in markers]
        assert (
            log.aborted_transactions(log.offsets.log_start_offset, log.offsets.log_end_offset)
            == expected
        )
        for producer_id in (1, 2):
            if self.model.last_of(producer_id):
                last_sequence = log.producers[producer_id].last_sequence
                assert last_sequence + 1 == self.model.next_sequence(producer_id)


def encode(batch):
    return build_batch(
        [BatchRecord(at, *record[1:], ()) for at, record in enumerate(batch.records)],
        producer_id=batch.producer_id,
        producer_epoch=0 if batch.producer_id > 0 else -1,
        base_sequence=batch.sequence,
        transactional=batch.producer_id >= 3,
    )


def play(seed, steps):
    history = History(seed)
    watched = partial(history.watch_retention, retention._expire)
    with small_limits(seed), patch.object(retention, "_expire", watched):
        asyncio.run(history.run(steps))


@pytest.mark.parametrize("seed", range(90))
def test_a_log_agrees_with_the_model(seed, caplog):
    caplog.set_level(logging.CRITICAL)
    play(seed, steps=400)


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(90, 3000))
def test_a_log_agrees_with_the_model_for_many_seeds(seed, caplog):
    caplog.set_level(logging.CRITICAL)
    play(seed, steps=600)
