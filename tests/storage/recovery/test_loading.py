"""Where a start does its work: on a thread, or in helper processes that may die."""

import asyncio
import errno

import pytest

from protocol.names import TopicPartition
from storage.errors import DirectoryError
from storage.producer_state.producers import ProducerStates
from storage.recovery import loading, transfer
from tests.harness.simulation.fakes.helpers import SimulatedHelpers
from tests.harness.storage.rig import (
    TOPIC_ID,
    Rig,
    append,
    contents,
    end_transaction,
    fill,
    filled,
    on_a_loop,
    path,
)

OTHER = TopicPartition("other", 0)


@pytest.fixture
def always_helpers(monkeypatch):
    monkeypatch.setattr(loading, "THREAD_BYTES", 0)
    monkeypatch.setattr(loading, "SMALL_LOG_BYTES", 0)
    monkeypatch.setattr(transfer, "_REPORT_BYTES", 1)
    monkeypatch.setattr(transfer, "_SEGMENTS_IN_A_PART", 2)


def before_each_step(monkeypatch, act):
    monkeypatch.setattr(SimulatedHelpers, "_die_if_due", act)


async def crashed_with_transactions():
    """Returns the rig after a crash before any flush, and what its log held."""
    rig = Rig({"segment.bytes": 850})
    log = await rig.start()
    for producer_id in range(6):
        producer = {"producer_id": producer_id, "producer_epoch": 0, "base_sequence": 0}
        append(log, b"t", transactional=True, **producer)
        fill(log, 3)
        if producer_id != 4:
            end_transaction(log, producer_id, commit=producer_id % 2 == 0)
    await rig.kill()
    return rig, state_of(log)


def state_of(log):
    end_offset = log.offsets.log_end_offset
    producers = {i: (p.batches, p.transaction_offset) for i, p in log.producers.items()}
    sizes = [(segment.base_offset, segment.size_bytes) for segment in log.segments]
    aborts = [list(segment.txn_index.since(0)) for segment in log.segments]
    return end_offset, sizes, producers, aborts, log.epochs.entries


@pytest.mark.parametrize("how", ["stop", "kill"])
@on_a_loop
async def test_a_clean_or_small_start_needs_no_helper(how):
    rig = Rig()
    fill(await rig.start(), 50 if how == "stop" else 3, 100_000)
    await rig.restart(how)
    assert rig.host.helpers.jobs == []


@on_a_loop
async def test_only_the_logs_with_much_to_check_go_to_helpers():
    rig = Rig()
    fill(await rig.start(), 50, 100_000)
    fill(rig.logs.create(OTHER, TOPIC_ID, rig.config), 3)
    log = await rig.restart("kill")
    assert rig.host.helpers.jobs == ["load_and_send"]
    assert log.offsets.log_end_offset == 50
    assert await contents(rig.logs.get(OTHER)) == filled(range(3))
    assert str(rig.logs.directories.progress) == "2 of 2 logs loaded, 5 of 5 MB checked"


@on_a_loop
async def test_a_helper_may_die_at_any_step(always_helpers, monkeypatch):
    original = SimulatedHelpers.__init__
    for steps in range(100):
        rig, expected = await crashed_with_transactions()

        def doomed(helpers, *arguments, steps=steps):
            original(helpers, *arguments)
            helpers.steps_until_death = steps

        with monkeypatch.context() as patch:
            patch.setattr(SimulatedHelpers, "__init__", doomed)
            log = await rig.start()
        assert (state_of(log), log.damaged, rig.offline) == (expected, False, [])
        progress = rig.logs.directories.progress
        assert progress.checked_bytes == progress.total_bytes
        has_died = len(rig.host.helpers.jobs) == 2
        await rig.settle()
        assert state_of(await rig.restart("lose_power")) == expected
        if not has_died:
            break
    assert 8 < steps < 99


@on_a_loop
async def test_helpers_that_keep_dying_end_the_start_and_lose_nothing(always_helpers, monkeypatch):
    rig, expected = await crashed_with_transactions()
    with monkeypatch.context() as patch:
        patch.setattr(
            SimulatedHelpers, "steps_until_death", property(lambda _: 0, lambda *_: None), False
        )
        with pytest.raises(DirectoryError, match="Cannot recover /a/events-0, in 3 attempts"):
            await rig.start()
    assert state_of(await rig.restart("kill")) == expected


@on_a_loop
async def test_a_disk_that_fails_under_a_helper_takes_only_its_directory_offline(
    always_helpers, monkeypatch
):
    rig = Rig(directories=("/a", "/b"))
    fill(await rig.start(), 3)
    fill(rig.logs.create(OTHER, TOPIC_ID, rig.config), 3)
    await rig.kill()
    before_each_step(monkeypatch, lambda _: rig.drive.fail("/b", errno.EIO))
    log = await rig.start()
    assert (rig.logs.directories.failed_paths, rig.logs.is_offline(OTHER)) == (["/b"], True)
    assert await contents(log) == filled(range(3))


@pytest.mark.parametrize("turns", range(1, 60, 3))
@on_a_loop
async def test_an_interrupted_start_changes_nothing_after_it_has_returned(always_helpers, turns):
    rig, expected = await crashed_with_transactions()
    starting = asyncio.create_task(rig.load())
    for _ in range(turns):
        await asyncio.sleep(0)
    starting.cancel()
    await asyncio.wait([starting])
    rig.logs.release()
    seen = rig.drive.reads, rig.names()
    await rig.settle()
    assert (rig.drive.reads, rig.names()) == seen
    assert state_of(await rig.restart("kill")) == expected


@on_a_loop
async def test_the_highest_producer_id_is_found_beyond_damage():
    rig = Rig()
    log = await rig.start()
    for producer_id in (3, 4, 9):
        append(log, bytes(100), producer_id=producer_id, producer_epoch=0, base_sequence=0)
    log.producer_state.adopt(ProducerStates())
    rig.drive.flip(path(0), 170 + 44)  # in the second batch's producer id
    assert await rig.logs.highest_producer_id() == 9
