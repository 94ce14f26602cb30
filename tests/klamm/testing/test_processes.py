"""The child process and its data end with the test's process, however that ends."""

import asyncio
import os
import signal
import subprocess
import sys

import psutil
import pytest

from klamm.testing import BrokerError, KafkaBroker
from tests.harness.processes import run, spawn
from tests.harness.testing.children import child_of, data_of, has_ended
from tests.harness.waiting import eventually

FORKING = """
import os, sys
from klamm.testing import KafkaBroker

with KafkaBroker() as broker:
    if not os.fork():
        sys.exit()  # leaves its copy of the block
    os.wait()
    broker.produce("t", "a")
    if os.fork():
        print(broker._child._process.pid, flush=True)
    sys.stdin.read()
"""


def test_a_killed_run_leaves_nothing_although_its_fork_holds_the_socket(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with spawn([sys.executable, "-c", FORKING], env={"TMPDIR": tmp_path}, **pipes) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        assert list(tmp_path.glob("*/1/t-0"))
        assert len(psutil.Process(parent.pid).children()) == 2
        parent.kill()
        eventually(lambda: has_ended(child) and not list(tmp_path.iterdir()))


def test_leaving_the_block_leaves_nothing_and_an_error_carries_the_log():
    with pytest.raises(KeyError) as caught, KafkaBroker() as broker:  # noqa: PT012
        child = child_of(broker)
        data = data_of(child)
        assert data.is_dir()
        raise KeyError
    assert not child.is_running()
    assert not data.exists()
    assert "[broker 1] Ready on 127.0.0.1:" in caught.value.__notes__[0]


def test_a_dead_child_is_named_and_its_data_removed():
    with KafkaBroker() as broker:
        data = data_of(child_of(broker))
        child_of(broker).kill()
        with pytest.raises(BrokerError, match="was killed by signal 9"):
            broker.create_topic("t")
    assert not data.exists()


def test_a_cancelled_start_leaves_nothing():
    async def scenario():
        broker = KafkaBroker()
        starting = asyncio.create_task(broker.__aenter__())
        await asyncio.sleep(0)
        child = child_of(broker)
        starting.cancel()
        await asyncio.wait([starting])
        assert not child.is_running()

    asyncio.run(scenario())


def test_a_call_that_was_interrupted_does_not_answer_the_next(shared, topic):
    def interrupt(*_):
        raise KeyboardInterrupt

    child = child_of(shared)
    earlier = signal.signal(signal.SIGUSR1, interrupt)
    child.suspend()
    try:
        with spawn(["sh", "-c", f"sleep 0.2; kill -s USR1 {os.getpid()}"]) as alarm:
            with pytest.raises(KeyboardInterrupt):
                shared.create_topic(topic)
            alarm.wait()
    finally:
        child.resume()
        signal.signal(signal.SIGUSR1, earlier)
    assert shared.clear_faults() == 0


def test_the_plug_in_and_the_classes_import_nothing_of_the_server():
    code = """
import sys, pytest
before = set(sys.modules)
import klamm._pytest_plugin
print(*sorted(set(sys.modules) - before))
import klamm.testing
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    output = run([sys.executable, "-c", code]).stdout
    assert output.splitlines() == ["klamm klamm._pytest_plugin", "klamm"]
