"""The promises that the other tests rely on: ports of their own, and no process left behind."""

import sys
from subprocess import PIPE

import psutil
import pytest
from kazoo.client import KazooClient

from tests.harness.checkout import CHECKOUT
from tests.harness.java import java
from tests.harness.ports import free_port
from tests.harness.processes import MissingProgramError, run, spawn
from tests.harness.servers.zookeeper import ZooKeeper
from tests.harness.waiting import eventually


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_child_ends_when_the_run_is_killed():
    script = (
        "from tests.harness.processes import spawn\n"
        "child = spawn(['sleep', 120])\n"
        "print(child.pid, flush=True)\n"
        "child.wait()"
    )
    with spawn([sys.executable, "-c", script], cwd=CHECKOUT, stdout=PIPE) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        assert not has_ended(child)
        parent.kill()
    eventually(lambda: has_ended(child))


def test_another_process_is_not_given_a_claimed_port():
    ours = {free_port() for _ in range(5)}
    script = "from tests.harness.ports import free_port; print(*(free_port() for _ in range(5)))"
    theirs = set(map(int, run([sys.executable, "-c", script], cwd=CHECKOUT).stdout.split()))
    assert len(ours | theirs) == 10


def test_missing_java_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(MissingProgramError, match="`java` is not on the PATH: install a JDK"):
        java()


def test_zookeeper_comes_back_on_its_port_with_its_data(tmp_path):
    with ZooKeeper(tmp_path) as zookeeper:
        client = KazooClient(zookeeper.address)
        client.start()
        try:
            client.create("/kept", b"value")
            zookeeper.kill()
            zookeeper.start()
            assert client.retry(client.get, "/kept")[0] == b"value"
        finally:
            client.stop()
            client.close()
