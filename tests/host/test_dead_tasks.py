"""A task that dies of a bug leaves nothing waiting for ever: Connect, the mirror and a log tell."""

import sys

import pytest

from storage.log.flusher import LogFlusher
from tests.harness.connect.worker import SMALL, TEXT, Worker
from tests.harness.servers.broker import Broker
from tests.harness.servers.mirror import Mirror
from tests.harness.simulation.run import simulate, started
from tests.harness.storage.rig import Rig, fill, on_a_loop
from tests.harness.waiting import eventually

# The command, with a bug in the task that sends a producer's records.
BUGGY = """
import sys
from client.producer.sender import Sender
from klamm.__main__ import main
assert Sender._prepare
Sender._prepare = lambda self: 1 / 0
sys.exit(main())
"""


class Buggy:
    def command(self):
        command = super().command()
        return [sys.executable, "-c", BUGGY, *command[command.index("klamm") + 1 :]]


class BuggyWorker(Buggy, Worker):
    pass


class BuggyMirror(Buggy, Mirror):
    pass


def test_a_connect_task_whose_producer_dies_fails(tmp_path, broker):
    impatient = {"offset.flush.timeout.ms": 200, "task.shutdown.graceful.timeout.ms": 200}
    worker = BuggyWorker(tmp_path / "worker", broker, impatient)
    (worker.directory / "lines.txt").write_text("one\n")
    with worker:
        worker.create("lines", "FileStreamSource", TEXT | {"file": "lines.txt", "topic": "lines"})
        assert "ZeroDivisionError" in worker.trace("lines")


def test_a_mirror_whose_producer_dies_stops(tmp_path, broker):
    with Broker(tmp_path / "target", SMALL) as target:
        mirror = BuggyMirror(tmp_path / "mirror", broker.address, target.address).launch()
        try:
            eventually(lambda: not mirror.running, 60)
        finally:
            mirror.kill()
    assert "klamm mirror: Stopping after an internal error" in mirror.log_text()


@on_a_loop
async def test_a_flush_that_dies_takes_its_directory_offline(monkeypatch):
    rig = Rig()
    log = await rig.start()
    fill(log, 1)
    monkeypatch.setattr(LogFlusher, "_round", lambda *_: 1 / 0)
    await log.flusher.complete()
    assert log.local.directory.failure
    assert [type(fault) for fault in rig.faults] == [ZeroDivisionError]


def test_in_the_simulation_a_supervised_fault_still_fails_the_run(monkeypatch):
    monkeypatch.setattr(
        "broker.replication.alter_partition_manager.AlterPartitionManager.run", lambda _: 1 / 0
    )
    with pytest.raises(ZeroDivisionError):
        simulate(started(0, 1, {}))
