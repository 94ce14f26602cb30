"""The real second core: its helper process and shared memory, and when it is used."""

import asyncio
from types import SimpleNamespace

import psutil
import pytest

from host.real.helpers import checker, second_core
from host.real.helpers.checker_program import SLOT_BYTES, SLOTS
from protocol.records.compression import LZ4
from protocol.records.record import BatchRecord, build_batch
from storage.config import LogConfig
from storage.log.validation import passes_unchanged
from tests.harness.host.jobs import starts_with
from tests.host.test_helpers import until

DATA = memoryview(b"abc" * 300_000)


async def started(host, check=starts_with):
    """A checker that is ready, the task that runs it, and its process."""
    others = psutil.Process().children()
    helper = checker.Checker()
    running = host.tasks.spawn(helper.run(check))
    await until(lambda: helper.is_ready)
    [process] = [child for child in psutil.Process().children() if child not in others]
    return helper, running, process


def test_verdicts_come_back_and_both_the_queue_and_the_memory_are_bounded(run):
    async def scenario(host):
        helper, running, process = await started(host)
        assert not helper.share(starts_with, memoryview(bytes(SLOT_BYTES)), (b"",))
        lent = [helper.share(starts_with, DATA[n:], (b"bc",)) for n in range(SLOTS)]
        assert not helper.share(starts_with, DATA, (b"",))
        assert all(shared.data == DATA[n:] for n, shared in enumerate(lent))
        assert [await shared.verdict for shared in lent if shared.verdict] == [False, True, False]
        lent[0].release()
        assert await helper.share(starts_with, DATA, (b"a",)).verdict
        assert helper.cpu_s > 0
        running.cancel()
        await until(lambda: not process.is_running())

    run(scenario)


def test_the_helper_checks_real_batches_and_ends_when_it_is_idle(run, monkeypatch):
    async def scenario(host):
        helper, running, process = await started(host, passes_unchanged)
        batch = memoryview(build_batch([BatchRecord(0, 5, None, b"v")], codec=LZ4))
        for policy, verdict in ("delete", True), ("compact", False):
            arguments = LogConfig({"cleanup.policy": policy}), 5, 1000
            assert await helper.share(passes_unchanged, batch, arguments).verdict is verdict
        monkeypatch.setattr(checker, "WATCH_S", 0.01)
        assert await running
        await until(lambda: not process.is_running())

    run(scenario)


@pytest.mark.parametrize(("fate", "text"), [(b"die", "has ended"), (b"hang", "does not answer")])
def test_nothing_passes_that_a_dead_or_hung_helper_had_in_hand(run, caplog, fate, text):
    async def scenario(host):
        helper, running, process = await started(host)
        lent = [helper.share(starts_with, DATA, (prefix,)) for prefix in (b"a", fate, b"a")]
        assert [await shared.verdict for shared in lent] == [True, False, False]
        assert not await running
        assert lent[2].data == DATA
        assert not helper.share(starts_with, DATA, (b"a",))
        await until(lambda: not process.is_running())

    run(scenario)
    assert text in caplog.text


@pytest.mark.parametrize(
    ("cores", "shares", "expected"),
    [
        (2, [0.5, 0.8, 0.5, 0.8], "----"),
        (1, [1, 1, 1, 1], "----"),
        (2, [1, 1, 1.7, 1.7, 0.4], "-+++-"),
        (2, [1] * 8, "-+-----+"),
    ],
    ids=["light load", "one core", "a free core", "a quota of one core"],
)
def test_it_is_used_only_while_the_loop_is_busy_and_gains(
    run, monkeypatch, cores, shares, expected
):
    now = SimpleNamespace(wall_s=0.0, loop_s=0.0)
    clock = SimpleNamespace(monotonic=lambda: now.wall_s, thread_time=lambda: now.loop_s)
    helper = SimpleNamespace(is_ready=True, cpu_s=0.0, share=lambda *_: True)
    helper.run = lambda _: asyncio.Event().wait()
    monkeypatch.setattr(second_core, "time", clock)
    monkeypatch.setattr(checker, "Checker", lambda: helper)

    async def scenario(host):
        core, used = second_core.RealSecondCore(host.tasks, cores), ""
        for share in shares:
            window_s = 1.01 * second_core.WINDOW_S
            now.wall_s += window_s
            now.loop_s += min(share, 1) * window_s
            helper.cpu_s += max(share - 1, 0) * window_s
            used += "+" if core.share(starts_with, DATA, ()) else "-"
            await asyncio.sleep(0)
        assert used == expected

    run(scenario)
