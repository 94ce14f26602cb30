"""`klamm health`, brokers that cannot be reached, and `klamm serve --topic`."""

import json
import socket
import sys

import pytest

from tests.harness.cli.command import PATIENCE_S, Klamm, next_line
from tests.harness.http.support import Port
from tests.harness.ports import free_port
from tests.harness.processes import run
from tests.harness.security import KLAMM
from tests.harness.servers.broker import Broker
from tests.harness.servers.cluster import Cluster
from tests.harness.waiting import eventually

# A broker with a bug in applying changes of settings, for as long as a file exists.
BUGGY = """
import os, sys
from controller.metadata.dynamic_config import DynamicConfigManager
from klamm.__main__ import main
flag, apply = sys.argv.pop(1), DynamicConfigManager._apply
DynamicConfigManager._apply = lambda *given: 1 / 0 if os.path.exists(flag) else apply(*given)
sys.exit(main())
"""
FOREVER_S = 9999  # a command that waited for so long would fail its test


@pytest.fixture
def nowhere():
    """An address that is kept for this test, where nothing listens."""
    return f"127.0.0.1:{free_port()}"


# As when the cluster is starting, and its brokers join between two of the command's requests.
FIRST_ANSWER_HAS_NO_BROKERS = """
import sys
from klamm.__main__ import main
from klamm.cli.admin.cluster import CommandClient

async def connect(self, connect=CommandClient.connect):
    await connect(self)
    self.brokers = {}

CommandClient.connect = connect
sys.exit(main())
"""


class BrokerWithTopics(Broker):
    def command(self):
        return [*super().command(), "--topic", "orders:3", "--topic", "plain"]


def test_health_waits_for_a_broker_whose_topics_survive_a_restart(tmp_path):
    broker = BrokerWithTopics(tmp_path, num_partitions=2)
    klamm = Klamm(broker.address)
    with klamm.running("health --wait 120") as waiting, broker:
        assert waiting.wait(PATIENCE_S) == 0
        assert waiting.stdout.read() == b"Healthy: 1 broker, 5 partitions.\n"
        klamm("produce orders --partition 2", stdin=b"kept")
        broker.restart()
        assert klamm.rows("topics list", "name", "partitions") == [("orders", 3), ("plain", 2)]
        assert klamm("consume orders:2 --from-beginning --until-end") == b"kept\n"
        assert klamm.fails(1, "health --brokers 2").endswith("Only 1 of 2 brokers have joined.")


def test_a_broker_is_unhealthy_while_a_task_fails_and_then_catches_up(tmp_path, zookeeper):
    flag, connect = tmp_path / "bug", f"{zookeeper.address}/buggy"
    program = sys.executable, "-c", BUGGY, flag
    broker = Broker(tmp_path, {"zookeeper.connect": connect}, program=program)
    klamm, port = Klamm(broker.address), Port(broker)
    with broker:
        klamm("topics create orders")
        flag.touch()
        klamm.run("configs set --topic orders max.message.bytes=100", "--timeout", "1", status=None)
        eventually(lambda: port.health()[0] == 503)
        assert "interrupted following changes of settings" in port.health()[1]
        for command in ("health", "health --local"):
            assert "interrupted following changes of settings" in klamm.fails(1, command)
        flag.unlink()
        klamm("health --wait")
        assert port.health() == (200, "ok\n")
        assert klamm.run("produce orders", stdin=b"x" * 200, status=None).returncode


def test_a_broker_is_not_ready_until_it_has_created_its_topics(tmp_path, zookeeper):
    cluster = Cluster(tmp_path, zookeeper, {"default.replication.factor": 2}, size=2)
    properties = {**cluster[1].properties}
    del properties["listeners"]
    first = cluster.brokers[1] = BrokerWithTopics(cluster[1].directory, properties)
    klamm, port = Klamm(first.address), Port(first)
    try:
        first.launch()
        eventually(lambda: first.has_logged("Waiting to create topic orders"))
        for line in "health", "health --local":
            assert "'orders' has yet to be created" in klamm.run(line, status=1).stderr
        status, text = port.health()
        assert (status, "has yet to create topic orders" in text) == (503, True)
        klamm("topics create other --replication-factor 1")
        assert klamm.rows("topics list", "name") == [("other",)]
        with klamm.running("topics describe plain --json") as describing:
            cluster[2].start()
            assert len(json.loads(describing.communicate(timeout=PATIENCE_S)[0])) == 1
        assert klamm("health --wait").startswith(b"Healthy: 2 brokers, 5 partitions")
        first.wait_until_ready()
        assert port.health() == (200, "ok\n")
    finally:
        cluster.kill()


def test_serve_stops_if_a_topic_cannot_be_created(tmp_path):
    broker = BrokerWithTopics(tmp_path, default_replication_factor=2)
    result = run(broker.command(), check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert "Cannot create topic orders" in result.stderr


def test_an_advertised_address_that_cannot_be_reached_is_named_at_once(new_broker, nowhere):
    broker = new_broker({"advertised.listeners": f"PLAINTEXT://{nowhere}"})
    klamm = Klamm(broker.address, timeout_s=FOREVER_S)
    for line in "health", "produce orders":
        sentence = klamm.run(line, stdin=b"one", status=3).stderr.splitlines()[-1]
        assert f"advertises {nowhere}, which cannot be reached" in sentence
        assert "advertised.listeners" in sentence
    assert b"is ready" in klamm("health --local")


def test_a_broker_that_joins_while_health_is_asking_is_called_too(new_broker, nowhere):
    broker = new_broker({"advertised.listeners": f"PLAINTEXT://{nowhere}"})
    program = [sys.executable, "-P", "-c", FIRST_ANSWER_HAS_NO_BROKERS]
    result = run([*program, "health", "--bootstrap-server", broker.address], check=False)
    assert (result.returncode, f"advertises {nowhere}" in result.stderr) == (3, True)


def test_an_advertised_address_of_another_cluster_is_named(new_broker):
    broker = new_broker({"advertised.listeners": f"PLAINTEXT://{new_broker().address}"})
    report = json.loads(Klamm(broker.address).run("health --json", status=3).stdout)
    assert report["healthy"] is False
    assert "another cluster" in report["problems"][0]


def test_a_refused_connection_fails_at_once(nowhere):
    assert Klamm(nowhere, timeout_s=FOREVER_S).fails(3, "topics list") == (
        f"klamm topics list: Cannot reach a broker at {nowhere} (connection refused)."
    )


def test_a_silent_address_is_given_up_or_passed_over(new_broker):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        assert "did not answer" in Klamm(address, timeout_s=0.2).fails(3, "groups list")
        broker = new_broker(auto_create_topics_enable=False)
        klamm = Klamm(f"{address},{broker.address}", timeout_s=FOREVER_S)
        assert klamm.fails(5, "produce nope").endswith("Topic 'nope' does not exist.")


def test_streams_fail_when_their_broker_is_gone(new_broker):
    broker = new_broker()
    klamm = Klamm(broker.address, timeout_s=4)
    Klamm(broker.address)("topics create orders")
    with (
        klamm.running("produce orders") as producer,
        klamm.running("consume orders --from-beginning") as consumer,
    ):
        for line in b"one\n", b"two\n":
            producer.stdin.write(line)
            assert next_line(consumer.stdout) == line
        broker.kill()
        producer.stdin.write(b"lost\n")
        for process in producer, consumer:
            assert process.wait(PATIENCE_S) == 3
            [sentence] = process.stderr.read().decode().splitlines()
            assert broker.address in sentence


def test_the_address_may_come_before_or_after_the_verb_or_from_a_file(new_broker, tmp_path):
    address = new_broker().address
    (tmp_path / "client").write_text(f"bootstrap.servers={address}\n")
    for arguments in (
        ["--bootstrap-server", address, "list", "--json"],
        ["--json", "list", f"--bootstrap-server={address}"],
        ["--json", "list", "--command-config", tmp_path / "client"],
    ):
        assert run([*KLAMM, "topics", *arguments]).stdout == "[]\n"


def test_a_command_loads_nothing_of_the_broker(nowhere):
    command = [sys.executable, "-X", "importtime", *KLAMM[1:], "topics", "list"]
    report = run([*command, "--bootstrap-server", nowhere], check=False).stderr
    packages = {line.rpartition("| ")[2].strip().partition(".")[0] for line in report.splitlines()}
    assert "client" in packages
    assert packages.isdisjoint({"broker", "controller", "storage", "kazoo", "zstandard", "lz4"})


def test_an_unknown_command_gets_a_suggestion():
    result = run([*KLAMM, "topic"], check=False)
    assert result.returncode == 2
    assert "topics" in result.stderr


def test_the_first_of_three_brokers_waits_for_the_others_to_replicate_its_topics(
    tmp_path, zookeeper
):
    cluster = Cluster(tmp_path, zookeeper)
    first = BrokerWithTopics(tmp_path / "first", cluster[1].properties)
    first.address, cluster.brokers[1] = cluster[1].address, first
    first.launch()
    eventually(lambda: first.has_logged("is the controller"))
    with cluster:
        first.wait_until_ready()  # the cluster waits only for the brokers that it has launched
        rows = Klamm(first.address).rows("topics list", "name", "replication_factor")
        assert rows == [("orders", 3), ("plain", 3)]
