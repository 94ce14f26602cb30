"""Real helper processes: what comes back from a job, and how the processes begin and end."""

import asyncio
import logging
import os
import signal
import subprocess
import sys

import psutil
import pytest

from host.helpers import HelperDiedError
from host.real import helpers
from host.real.helpers import messages
from tests.harness.checkout import CHECKOUT
from tests.harness.host import jobs
from tests.harness.waiting import eventually


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


def test_a_job_uses_the_disk_and_its_result_its_log_and_its_error_come_back(run, tmp_path, caplog):
    data = os.urandom(3_000_000)

    async def scenario(host):
        assert await host.helpers.run(jobs.write_and_read, f"{tmp_path}/file", data) == data
        with pytest.raises(FileNotFoundError) as missing:
            await host.helpers.run(jobs.write_and_read, f"{tmp_path}/no/file", b"")
        assert missing.value.filename == f"{tmp_path}/no/file.tmp"
        with pytest.raises(jobs.OddError, match="odd 7") as odd:
            await host.helpers.run(jobs.warn_and_fail, 7)
        assert odd.value.number == 7
        assert "in warn_and_fail" in odd.value.__notes__[0]

    run(scenario)
    assert caplog.record_tuples == [(jobs.__name__, logging.WARNING, "100% of 7")]


def test_a_job_stands_still_between_its_steps(run, tmp_path):
    async def scenario(host):
        seen = []
        async with host.helpers.steps(jobs.count_in_file, f"{tmp_path}/count", 3) as steps:
            async for number in steps:
                await asyncio.sleep(0.02)
                seen.append((number, (tmp_path / "count").read_text()))
        assert seen == [(0, "0"), (1, "1"), (2, "2")]

    run(scenario)


def test_many_jobs_share_a_process_for_each_core_and_those_end_with_the_node(run):
    pids = set()

    async def scenario(host):
        pids.update(await asyncio.gather(*(host.helpers.run(jobs.pid) for _ in range(50))))
        assert len(pids) == host.helpers.cores

    run(scenario)
    eventually(lambda: not any(map(psutil.pid_exists, pids)))


def test_an_idle_helper_ends_and_one_that_was_killed_while_idle_is_replaced(run, monkeypatch):
    async def scenario(host):
        first = await host.helpers.run(jobs.pid)
        os.kill(first, signal.SIGKILL)
        await until(lambda: has_ended(first) and psutil.Process(first).num_threads() == 1)
        monkeypatch.setattr(helpers, "IDLE_MS", 10)
        second = await host.helpers.run(jobs.pid)
        await until(lambda: not psutil.pid_exists(second))

    run(scenario)


def test_the_death_of_a_helper_is_an_error_of_its_own_and_the_next_job_runs(run):
    async def scenario(host):
        with pytest.raises(HelperDiedError, match="ended by signal 9"):
            await host.helpers.run(jobs.die)
        with pytest.raises(HelperDiedError, match="ended with status 1"):
            await host.helpers.run(jobs.run_out_of_memory)
        assert await host.helpers.run(jobs.pid) != os.getpid()

    run(scenario)


def test_a_caller_that_is_cancelled_twice_goes_on_only_once_the_job_has_stopped(run):
    async def scenario(host):
        pids = []

        async def caller():
            async with host.helpers.steps(jobs.tell_pid_and_spin) as steps:
                async for pid in steps:
                    pids.append(pid)

        task = asyncio.create_task(caller())
        await until(lambda: pids)
        while task.cancel():
            await asyncio.sleep(0)
        assert task.cancelled()
        assert not psutil.pid_exists(pids[0])

    run(scenario)


def test_an_idle_helper_that_is_stopped_ends_with_the_node(run):
    pids = []

    async def scenario(host):
        pids.append(await host.helpers.run(jobs.pid))
        os.kill(pids[0], signal.SIGSTOP)

    run(scenario)
    eventually(lambda: has_ended(pids[0]))


@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_busy_helper_does_not_outlive_a_node_that_is_killed(tmp_path, is_stopped):
    (tmp_path / "socket.py").write_text("raise SystemExit('imported from the working directory')")
    program = f"import sys; sys.path.insert(0, {str(CHECKOUT)!r}); import {jobs.__name__} as jobs"
    command = [sys.executable, "-P", "-c", f"{program}; jobs.be_a_node()"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as node:
        pid = int(node.stdout.readline())
        used_s = sum(psutil.Process(pid).cpu_times()[:2])
        eventually(lambda: sum(psutil.Process(pid).cpu_times()[:2]) > used_s + 0.02)
        if is_stopped:
            os.kill(pid, signal.SIGSTOP)
            eventually(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)
        node.kill()
    eventually(lambda: has_ended(pid))


def test_a_large_buffer_reaches_a_job_without_a_copy_on_the_loop(run, tmp_path):
    data = os.urandom(3_000_000)
    lent = memoryview(data)[1:]
    assert [part.obj for part in messages.encode((1, lent, 2)) if len(part) > 100] == [data]

    async def scenario(host):
        assert await host.helpers.run(jobs.write_and_read, f"{tmp_path}/file", lent) == data[1:]

    run(scenario)
