"""Everything that may happen to one log, at random and all at once, with pauses everywhere."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

import pytest

from host.time_slice import TimeSlice
from protocol.errors import KafkaError
from storage.errors import LogBusyError
from storage.log import scrubbing
from storage.log.truncation import Truncation, run_truncations
from storage.producer_state import manager, rebuilding
from storage.recovery import loading
from tests.harness.storage.rig import (
    PARTITION,
    TOPIC_ID,
    Rig,
    append,
    contents,
    end_transaction,
    on_a_loop,
)

SETTINGS = {
    "segment.bytes": 500,
    "index.interval.bytes": 100,
    "cleanup.policy": "compact,delete",
    "min.cleanable.dirty.ratio": 0.01,
    "retention.bytes": 4000,
}


class Written(NamedTuple):
    key: bytes | None  # None for a marker
    value: bytes | None
    producer_id: int


class Play:
    def __init__(self, seed):
        self.rig = Rig(SETTINGS, directories=("/a", "/b"), seed=seed)
        self.random = self.rig.random
        self.written = {}  # by offset
        self.count = 0
        self.running = {}  # the periodic jobs, of which each runs only once at a time
        self.cut_from = None  # the lowest offset that a truncation under way may drop

    async def run(self, steps):
        self.log = await self.rig.start()
        actions = [self.append] * 14 + [self.commit] * 3 + [self.in_the_background] * 8
        actions += [self.truncate, self.truncate, self.repair, self.move, self.disturb]
        for _ in range(steps):
            if not self.log.local.changes.is_truncating:
                self.forget_what_is_gone()
            if self.random.random() < 0.015:
                await self.random.choice([self.restart, self.restart, self.recreate, self.check])()
            else:
                self.random.choice(actions)()
            for _ in range(self.random.choice([0, 0, 1, 3, 10, 40])):
                await asyncio.sleep(0)
            assert (self.rig.offline, self.rig.faults, self.log.closed) == ([], [], False)
        await self.check()
        await self.restart()
        await self.check()
        await self.rig.kill()

    def forget_what_is_gone(self):
        end_offset, self.cut_from = self.log.offsets.log_end_offset, None
        self.written = {at: each for at, each in self.written.items() if at < end_offset}

    def append(self):
        if self.log.local.changes.is_truncating:
            return
        self.count += 1
        producer_id = self.random.choice([-1, -1, 1, 2, 3])
        if producer_id == 3 and self.random.random() < 0.6:
            offset = end_transaction(self.log, 3, commit=True)
            self.written[offset] = Written(None, None, 3)
            return
        new = Written(b"%d" % self.random.randrange(30), b"%d" % self.count, producer_id)
        fields = {}
        if producer_id >= 0:
            known = self.log.producers.get(producer_id)
            sequence = known.batches[-1].last_sequence + 1 if known and known.batches else 0
            fields = {"producer_id": producer_id, "producer_epoch": 0, "base_sequence": sequence}
            fields["transactional"] = producer_id == 3
        self.written[append(self.log, new.value, key=new.key, **fields)] = new

    def commit(self):
        if not self.log.local.changes.is_truncating:
            self.log.advance_high_watermark(
                self.log.offsets.log_end_offset - self.random.randrange(6)
            )

    def truncate(self):
        offsets = self.log.offsets
        if self.log.local.changes.is_truncating:
            return
        fully = self.random.random() < 0.05
        offset = self.random.randint(offsets.high_watermark, offsets.log_end_offset)
        self.cut_from = offset = offsets.log_end_offset + 5 if fully else offset
        self.rig.host.tasks.spawn(run_truncations([Truncation(self.log, offset, fully=fully)]))

    def repair(self):
        self.log.begin_repair(self.random.choice(self.log.segments).damage(0))

    def move(self):
        with suppress(KafkaError):
            self.rig.logs.move(PARTITION, self.random.choice(["/a", "/b"]))

    def disturb(self):
        if self.random.random() < 0.5:
            self.rig.drive.drop_cache()
        else:
            self.rig.helpers.steps_until_death = self.random.randrange(4)

    def in_the_background(self):
        logs, log = self.rig.logs, self.log
        self.rig.clock.ms += 500
        jobs = {
            "flush": log.flusher.complete,
            "clean": logs.cleaner.run_once,
            "retention": logs.apply_retention,
            "checkpoints": logs.save_checkpoints,
            "files": logs.check_files,
            "expiry": logs.expire_producers,
            "scrub": lambda: scrubbing.scrub(self.rig.host, [log], 1 << 60),
            "load": lambda: log.load(log.offsets.log_start_offset, 300),
            "search": log.offset_of_max_timestamp,
        }
        name = self.random.choice([*jobs, "clean", "clean", "flush"])

        async def job():
            with suppress(KafkaError):
                await jobs[name]()

        if name not in self.running or self.running[name].done():
            self.running[name] = self.rig.host.tasks.spawn(job())

    async def recreate(self):
        self.rig.logs.remove(self.log)
        while not self.rig.logs.get(PARTITION):
            try:
                self.log = self.rig.logs.create(PARTITION, TOPIC_ID, self.rig.config)
            except LogBusyError as busy:
                await busy.wait()
        self.written = {}
        await self.log.flusher.complete()

    async def restart(self):
        how, offsets = self.random.choice(["stop", "kill", "lose_power"]), self.log.offsets
        if how == "stop":
            for task in self.running.values():
                task.cancel()
            await asyncio.gather(*self.running.values(), return_exceptions=True)
        least = offsets.recovery_point if how == "lose_power" else offsets.log_end_offset
        if self.cut_from is not None:
            least = min(least, self.cut_from if self.cut_from <= offsets.log_end_offset else 0)
        self.log = await self.rig.restart(how)
        assert self.log.offsets.log_end_offset >= least, how
        assert how != "stop" or self.log.local.directory.broker_epoch == 7
        await self.check()

    async def check(self):
        await self.rig.settle()
        self.forget_what_is_gone()
        log = self.log
        assert (self.rig.offline, self.rig.faults, log.damaged) == ([], [], False)
        kept = {at: each for at, each in self.written.items() if at >= log.offsets.log_start_offset}
        found = await contents(log)
        assert all(kept[at].value == value for at, value in found.items())
        latest = {each.key: at for at, each in kept.items() if each.key}
        assert set(latest.values()) <= found.keys()
        last = {each.producer_id: at for at, each in kept.items() if each.key}
        for producer_id in last.keys() - {-1}:
            assert log.producers[producer_id].last_offset == last[producer_id]
        snapshots = self.rig.names(".snapshot", log.local.folder)
        assert [int(name[:20]) for name in snapshots] == log.producer_state.written


@pytest.mark.parametrize("seed", range(8))
@on_a_loop
async def test_no_mix_of_changes_loses_a_record_or_takes_a_directory_offline(seed, monkeypatch):
    play = Play(seed)
    monkeypatch.setattr(TimeSlice, "is_over", lambda _: play.random.random() < 0.3)
    monkeypatch.setattr(manager, "SNAPSHOT_INTERVAL_BATCHES", -3)
    monkeypatch.setattr(rebuilding, "_SHORT_REPLAY_BYTES", 200)
    monkeypatch.setattr(scrubbing, "LOAD_BYTES", 300)
    monkeypatch.setattr(loading, "THREAD_BYTES", 500)
    monkeypatch.setattr(loading, "SMALL_LOG_BYTES", 0)
    async with asyncio.timeout(30):
        await play.run(400)
