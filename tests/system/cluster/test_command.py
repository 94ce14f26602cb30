"""`klamm cluster`, as a user runs it."""

import os
import re
import shutil
import signal
import socket
import sys
from pathlib import Path

import psutil
import pytest

from klamm.cli.cluster import zookeeper_server
from klamm.cli.cluster.zookeeper_server import NotInstalledError, find_jars
from tests.harness.cluster.commands import consume, produce
from tests.harness.ports import free_port
from tests.harness.processes import run
from tests.harness.security import KLAMM
from tests.harness.servers.registry import Rest
from tests.harness.servers.server import Server
from tests.harness.servers.zookeeper import zookeeper_jars
from tests.harness.waiting import eventually


class Cluster(Server):
    def __init__(self, directory, *options):
        super().__init__(directory)
        ports = [self.port, free_port(), free_port()]
        while ports[-1] - ports[-3] != 2:
            ports.append(free_port())
        self.port = ports[-3]
        self.data = self.directory / "my data, ü $HOME"
        self.registry_port, self.console_port = free_port(), free_port()
        http = "--registry-port", self.registry_port, "--console-port", self.console_port
        self._options = *http, *options

    def command(self):
        return [*KLAMM, "cluster", "--port", self.port, "--data", self.data, *self._options]

    def accepts_clients(self):
        return self.has_logged(" is ready on ")

    @property
    def servers(self):
        return re.findall(r"is ready on (.*)", self.log_text())[-1]

    def children(self):
        found = re.findall(r"(\S+) +\| Started as process (\d+)", self.log_text())
        return {name: psutil.Process(int(pid)) for name, pid in dict(found).items()}


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_cluster_serves_on_loopback_stops_in_order_and_starts_again_on_its_data(tmp_path):
    with Cluster(tmp_path, "--override", "zookeeper.session.timeout.ms=3000") as cluster:
        assert cluster.servers == ",".join(f"127.0.0.1:{cluster.port + n}" for n in range(3))
        assert cluster.log_text().count("is ready") == 1
        assert re.search(r"^broker-\d +\| .*is the controller", cluster.log_text(), re.MULTILINE)
        children = cluster.children()
        assert list(children) == ["zookeeper", "broker-1", "broker-2", "broker-3"]
        for name, child in children.items():
            bound = [c.laddr.ip for c in child.net_connections() if c.status == psutil.CONN_LISTEN]
            hosts = [host.removeprefix("::ffff:") for host in bound]
            assert hosts == ["127.0.0.1"] * (3 if name == "broker-1" else 1)
        console = Rest(f"127.0.0.1:{cluster.console_port}")
        assert len(console.get("/api/cluster")["brokers"]) == 3
        registry = Rest(f"127.0.0.1:{cluster.registry_port}")
        schema = registry.register("events-value", '"string"')
        produce(cluster.servers, "events", b"before")

        second = run(Cluster(tmp_path).command(), check=False)
        assert (second.returncode, second.stdout) == (1, "")
        assert "another klamm cluster is running" in second.stderr

        cluster.process.send_signal(signal.SIGINT)
        eventually(lambda: is_gone(children["zookeeper"]), 60, interval_s=0.002)
        assert all(map(is_gone, children.values()))
        assert cluster.process.wait(30) == 0
        assert "Lost the connection to ZooKeeper" not in cluster.log_text()

        cluster.start()
        assert consume(cluster.servers, "events", 1) == [b"before"]
        assert registry.get("/schemas") == [schema]
        cluster.children()["broker-2"].kill()
        eventually(lambda: cluster.has_logged("broker-2 was killed by signal 9"))
        produce(cluster.servers, "events", b"after")
        assert consume(cluster.servers, "events", 1) == [b"after"]
        assert cluster.stop() == 0
    assert "Traceback" not in cluster.log_text()


def test_one_broker_holds_the_internal_topics_and_does_not_outlive_the_command(tmp_path):
    with Cluster(tmp_path, "--brokers", 1, "--zookeeper-jars", zookeeper_jars()) as cluster:
        produce(cluster.servers, "events", b"one")
        assert consume(cluster.servers, "events", 1) == [b"one"]
        settings = (cluster.data / "broker-1.properties").read_text().splitlines()
        assert "transaction.state.log.replication.factor=1" in settings
        assert "transaction.state.log.min.isr=1" in settings
        children = cluster.children().values()
        cluster.kill()
        eventually(lambda: all(map(is_gone, children)))


def test_a_broker_that_cannot_start_ends_the_cluster(tmp_path):
    result = run(Cluster(tmp_path, "--override", "num.partitions=many").command(), check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert re.search(r"broker-\d +\| .*num\.partitions", result.stderr)
    assert "did not start" in result.stderr.splitlines()[-1]


def test_a_zookeeper_that_cannot_start_shows_why(tmp_path):
    cluster = Cluster(tmp_path, "--zookeeper-jars", zookeeper_jars())
    cluster.data.mkdir()
    (cluster.data / "zookeeper").touch()
    result = run(cluster.command(), check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert re.search(r"zookeeper +\| .*Unable to create data directory", result.stderr)
    assert "zookeeper did not start" in result.stderr.splitlines()[-1]


def test_a_taken_port_is_named_before_anything_starts(tmp_path):
    cluster = Cluster(tmp_path)
    with socket.create_server(("127.0.0.1", cluster.port + 1)):
        result = run(cluster.command(), check=False)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1
    assert f"cannot listen on 127.0.0.1:{cluster.port + 1}" in line


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--brokers", "0"], "not a number from 1 to 32"),
        (["--port", "65535"], "need more ports"),
        (["--override", "broker.id=7"], "broker.id cannot be overridden"),
        (["--zookeeper-jars", "nowhere"], "nowhere lacks some of the jars"),
    ],
)
def test_bad_options_are_refused(tmp_path, options, complaint):
    result = run(Cluster(tmp_path, *options).command(), check=False, cwd=tmp_path)
    assert result.returncode
    assert complaint in result.stderr.splitlines()[-1]


def test_without_java_it_says_what_to_install(tmp_path):
    cluster = Cluster(tmp_path)
    result = run(cluster.command(), check=False, env={"PATH": str(tmp_path)})
    [line] = result.stderr.splitlines()
    assert result.returncode == 1
    assert "needs Java: install it" in line
    assert not cluster.data.exists()


@pytest.fixture
def bare_machine(tmp_path, monkeypatch):
    """No Debian package, no pyspark and an empty cache. Gives the jars that a download brings."""
    jars = zookeeper_jars()
    monkeypatch.setattr(zookeeper_server, "DEBIAN_JARS", tmp_path / "debian")
    monkeypatch.setitem(sys.modules, "pyspark", None)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return jars


def test_debian_s_jars_come_before_pyspark_s(tmp_path, monkeypatch):
    monkeypatch.setattr(zookeeper_server, "DEBIAN_JARS", tmp_path)
    assert {jar.parent.parent.name for jar in find_jars(None)} == {"pyspark"}
    for jar in zookeeper_jars().iterdir():
        (tmp_path / f"{jar.name.rpartition('-')[0]}.jar").symlink_to(jar)
    assert sorted(find_jars(None)) == sorted(tmp_path.iterdir())


def test_the_jars_are_downloaded_once(bare_machine, tmp_path, monkeypatch):
    jars = find_jars(None)
    assert sorted(jar.name for jar in jars) == sorted(os.listdir(bare_machine))
    assert all(jar.is_relative_to(tmp_path / "cache") for jar in jars)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find_jars(None) == jars


def test_a_damaged_download_is_not_kept(bare_machine, tmp_path, monkeypatch):
    damaged = shutil.copytree(bare_machine, tmp_path / "damaged")
    next(damaged.glob("commons-io*")).write_text("cut short")
    Path(tmp_path, "mvn").write_text('#!/bin/sh\ncp -R "${0%/*}/damaged" jars\n')
    Path(tmp_path, "mvn").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    with pytest.raises(NotInstalledError, match=r"commons-io.* wrong SHA-256"):
        find_jars(None)
    assert not list((tmp_path / "cache").rglob("*.jar"))


def test_without_jars_or_maven_it_says_what_to_install(bare_machine, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(NotInstalledError, match="install Maven"):
        find_jars(None)
