"""What happens while the helper of a truncation or a repair is slow, or never answers."""

import asyncio

import pytest

from storage.directories import closing
from storage.log.truncation import Truncation, run_truncation
from storage.producer_state import rebuilding
from tests.harness.storage.rig import PARTITION, Rig, append, contents, on_a_loop


class HelperGate:
    """Keeps each step of a rig's helpers waiting until it is opened."""

    def __init__(self, rig):
        self.reached, self.opened = asyncio.Event(), asyncio.Event()
        self._blocking, rig.helpers._blocking = rig.helpers._blocking, self._step

    async def _step(self, work):
        self.reached.set()
        await self.opened.wait()
        return await self._blocking(work)


@pytest.fixture(autouse=True)
def replay_in_a_helper(monkeypatch):
    monkeypatch.setattr(rebuilding, "_SHORT_REPLAY_BYTES", 0)


def produce(log, count):
    for _ in range(count):
        sequence = log.offsets.log_end_offset
        append(log, b"value", producer_id=7, producer_epoch=0, base_sequence=sequence)
    log.advance_high_watermark(log.offsets.log_end_offset)


def truncate(log):
    log.host.tasks.spawn(run_truncation(Truncation(log, 8)))
    return 8


def repair(log):
    log.begin_repair(log.segments[0].damage(0))
    return 10


@pytest.mark.parametrize("change", [truncate, repair])
@on_a_loop
async def test_a_stop_gives_up_on_a_helper_that_is_stuck(change, monkeypatch, caplog):
    monkeypatch.setattr(closing, "CHANGES_TIMEOUT_MS", 10)
    rig = Rig()
    produce(log := await rig.start(), 10)
    gate, end_offset = HelperGate(rig), change(log)
    await gate.reached.wait()
    async with asyncio.timeout(10):
        log = await rig.restart()
    assert "does not count as clean" in caplog.text
    assert log.local.directory.broker_epoch is None
    assert list(await contents(log)) == list(range(end_offset))
    assert log.producers[7].last_offset == end_offset - 1


@pytest.mark.parametrize("change", [truncate, repair])
@on_a_loop
async def test_deleting_a_log_ends_its_stuck_helper_and_frees_its_name(change):
    rig = Rig()
    produce(log := await rig.start(), 10)
    gate = HelperGate(rig)
    change(log)
    await gate.reached.wait()
    rig.logs.remove(log)
    async with asyncio.timeout(10):
        await log.local.changes.finished()
    await rig.logs.save_checkpoints()
    rig.logs.create(PARTITION, bytes(16 * [1]), rig.config)
    assert (rig.offline, rig.faults) == ([], [])


@on_a_loop
async def test_a_snapshot_that_a_flush_replaces_before_the_replay_reads_it_is_no_damage(caplog):
    rig = Rig()
    produce(log := await rig.start(), 3)
    log.flusher.take_snapshot()
    await log.flusher.complete()
    produce(log, 3)
    log.producer_state.take_snapshot(6)
    produce(log, 4)
    gate = HelperGate(rig)
    truncate(log)
    await gate.reached.wait()
    await log.flusher.complete()
    gate.opened.set()
    await rig.settle()
    assert [int(name[:20]) for name in rig.names(".snapshot")] == log.producer_state.written == [6]
    assert (log.producers[7].last_offset, "Rebuilding" in caplog.text) == (7, False)
