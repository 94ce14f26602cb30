"""How the cleaner shares itself among logs, and what it does about one that grows quickly."""

import asyncio
from unittest.mock import create_autospec

import pytest

from protocol.names import OFFSETS_TOPIC
from storage.cleaner import backlog, cleaner
from storage.cleaner.cleaning_pass import CleaningPass
from storage.cleaner.throttle import MAX_DELAY_MS, CleanerThrottle
from storage.directories.directory import LogDirectory
from tests.harness.storage.rig import PARTITION, Clock, on_a_loop
from tests.harness.storage.workbench import workbench

USUAL = {"min.cleanable.dirty.ratio": "0.5"}


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(backlog, "PROMPT_BYTES", 1000)
    monkeypatch.setattr(backlog, "PROMPT_INTERNAL_BYTES", 200)
    monkeypatch.setattr(backlog, "MIN_BEHIND_BYTES", 3000)


def overwrite(bench, batches):
    """Each batch takes 70 bytes."""
    for _ in range(batches):
        bench.write("a=1")


@pytest.mark.parametrize(("topic", "batches"), [("topic", 15), (OFFSETS_TOPIC, 3)])
@on_a_loop
async def test_a_large_active_segment_is_rolled_and_cleaned_without_a_back_off(
    tmp_path, topic, batches
):
    async with workbench(tmp_path, properties={"log.cleaner.backoff.ms": "10000000"}) as bench:
        bench.use(topic, USUAL)
        tasks = bench.cleaner.start()
        overwrite(bench, batches - 1)
        await bench.cleaner.watch()
        assert len(bench.log.segments) == 1
        overwrite(bench, 1)
        await bench.cleaner.watch()
        async with asyncio.timeout(30):
            while not bench.cleaner.cleaned_bytes:
                await asyncio.sleep(0.01)
        assert (len(bench.records()), bench.cleaner.cleaned_bytes) == (1, 70 * batches)
        for task in tasks:
            task.cancel()


@on_a_loop
async def test_an_active_segment_that_is_less_than_half_of_the_log_is_left_to_grow(tmp_path):
    async with workbench(tmp_path, USUAL) as bench:
        for key in range(30):
            bench.write(f"{key}=1")
        await bench.clean()
        overwrite(bench, 25)
        await bench.cleaner.watch()
        assert bench.log.segments[-1].size_bytes == 25 * 70


@on_a_loop
async def test_an_idle_active_segment_is_rolled_once_the_rest_of_its_log_has_shrunk(tmp_path):
    async with workbench(tmp_path, USUAL) as bench:
        overwrite(bench, 40)
        bench.log.roll()
        overwrite(bench, 20)
        await bench.cleaner.watch()
        assert bench.log.segments[-1].size_bytes == 20 * 70
        await bench.cleaner.run()
        await bench.cleaner.watch()
        await bench.cleaner.run()
        assert len(bench.records()) == 1


@on_a_loop
async def test_only_a_log_that_is_far_behind_is_throttled_and_only_until_it_is_clean(
    tmp_path, caplog
):
    async with workbench(tmp_path) as bench:
        for name, settings, batches in (
            ("plain", {"cleanup.policy": "delete"}, 50),
            ("dirty", USUAL, 40),
            ("behind", USUAL, 50),
        ):
            bench.use(name, settings)
            overwrite(bench, batches)
        await bench.cleaner.watch()
        assert list(bench.cleaner.throttle.partitions) == [("behind", 0)]
        assert await bench.cleaner.report() == (90 * 70, 1, 0, 0, 0, 1)
        assert "Compaction of behind-0 is 0 MB behind" in caplog.text
        await bench.cleaner.run_once()
        await bench.cleaner.watch()
        assert not bench.cleaner.throttle.partitions


@pytest.mark.parametrize("cause", ["transaction", "lag", "failure"])
@on_a_loop
async def test_a_log_that_cannot_be_cleaned_is_reported_but_not_throttled(tmp_path, cause):
    lag = {"min.compaction.lag.ms": "1000"} if cause == "lag" else {}
    async with workbench(tmp_path, USUAL | lag) as bench:
        bench.write("b=1", producer=7, transactional=cause == "transaction")
        overwrite(bench, 49)
        bench.host.helpers.steps_until_death = 0
        await bench.clean()
        await bench.cleaner.watch()
        assert not bench.cleaner.throttle.partitions
        report = await bench.cleaner.report()
        assert (report.failed_bytes if cause == "failure" else report.waiting_bytes) == 50 * 70


def test_throttled_logs_share_a_quarter_of_what_the_cleaner_reads():
    throttle = CleanerThrottle(clock := Clock())
    throttle.note_reading(80_000_000, 10_000)
    throttle.apply_to([PARTITION, ("other", 0)])
    assert [throttle.charge(PARTITION, 100_000) for _ in range(2)] == [100, 200]
    clock.ms += 50
    assert [throttle.wait_ms(each) for each in (PARTITION, ("other", 0), ("x", 0))] == [150, 0, 0]
    throttle.note_reading(0, 10_000)
    assert throttle.charge(PARTITION, 256 << 10) == 1150
    assert throttle.charge(PARTITION, 1 << 30) == MAX_DELAY_MS


@on_a_loop
async def test_many_dirty_logs_take_few_looks_and_checkpoints_each(tmp_path, monkeypatch):
    assess = create_autospec(cleaner.LogCleaner._assess, side_effect=cleaner.LogCleaner._assess)
    save = create_autospec(LogDirectory.save_checkpoints, side_effect=LogDirectory.save_checkpoints)
    monkeypatch.setattr(cleaner.LogCleaner, "_assess", assess)
    monkeypatch.setattr(LogDirectory, "save_checkpoints", save)
    async with workbench(tmp_path) as bench:
        for number in range(160):
            bench.use(f"topic{number}", {})
            overwrite(bench, 2)
            bench.log.roll()
        await bench.cleaner.run()
        assert bench.cleaner.cleaned_bytes == 160 * 140
        assert 160 <= assess.call_count <= 160 * 9
        assert 1 <= save.call_count <= 8


@pytest.mark.parametrize("threads", [0, 1, 3])
@on_a_loop
async def test_as_many_logs_are_cleaned_at_once_as_there_are_threads(
    tmp_path, monkeypatch, threads
):
    begun, properties = [], {"log.cleaner.threads": str(threads), "log.cleaner.backoff.ms": "1"}

    async def never_ends(cleaning, now_ms):
        begun.append(cleaning._log.partition)
        await asyncio.Event().wait()

    monkeypatch.setattr(CleaningPass, "run", never_ends)
    async with workbench(tmp_path, properties=properties) as bench:
        for number in range(4):
            bench.use(f"topic{number}", {})
            overwrite(bench, 2)
            bench.log.roll()
        tasks = bench.cleaner.start()
        async with asyncio.timeout(30):
            while len(begun) < threads:
                await asyncio.sleep(0.01)
        await asyncio.sleep(0.05)
        assert len(set(begun)) == len(begun) == threads
        for task in tasks:
            task.cancel()
