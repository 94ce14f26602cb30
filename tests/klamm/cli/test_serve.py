"""`klamm serve` as a person runs it."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.harness.asking import BROKER, settings_of
from tests.harness.ports import free_port
from tests.harness.processes import run, spawn
from tests.harness.requests import create_topic, describe
from tests.harness.servers.broker import Broker
from tests.harness.wire import Wire

SERVE = (sys.executable, "-P", "-m", "klamm", "serve")
ANY_PORT = ("--override", "listeners=PLAINTEXT://127.0.0.1:0")

# A node that is broker and controller at once, with the names that Kafka's own sample sets.
KRAFT = """\
process.roles=broker,controller
node.id=7
controller.quorum.voters=7@127.0.0.1:{controller}
listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}
advertised.listeners=PLAINTEXT://localhost:{port},CONTROLLER://localhost:{controller}
inter.broker.listener.name=PLAINTEXT
controller.listener.names=CONTROLLER
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,\\
    SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL
num.network.threads=3
num.io.threads=8
num.recovery.threads.per.data.dir=1
socket.send.buffer.bytes=102400
socket.receive.buffer.bytes=102400
socket.request.max.bytes=104857600
log.dirs=logs
log.retention.hours=168
log.retention.check.interval.ms=300000
log.segment.bytes=1073741824
num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
"""


@contextmanager
def serving(directory, *arguments, **variables):
    """Gives the process, and the addresses in its ready line."""
    inherited = {name: value for name, value in os.environ.items() if "KAFKA_" not in name}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with spawn([*SERVE, *arguments], cwd=directory, env=inherited | variables, **pipes) as process:
        try:
            line = process.stdout.readline()
            assert " is ready on " in line, process.stderr.read()
            yield process, line.strip().partition(" is ready on ")[2].split(", ")
        finally:
            process.kill()


def refusal(directory, *arguments):
    result = run([*SERVE, *arguments], cwd=directory, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    [line] = result.stderr.splitlines()
    return line


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_it_prints_one_line_and_stops_cleanly_with_a_client_connected(tmp_path, number):
    with serving(tmp_path, *ANY_PORT) as (process, [address]), Wire(address) as wire:
        assert describe(wire).brokers
        process.send_signal(number)
        stdout, stderr = process.communicate(timeout=60)
    assert (process.returncode, stdout) == (0, "")
    assert all(" INFO " in line for line in stderr.splitlines())
    assert (tmp_path / "klamm-data" / ".kafka_cleanshutdown").exists()


def imported_by_a_broker(directory, work):
    """The modules that a broker with an HTTP port has imported once `work` has had its address."""
    program = sys.executable, "-X", "importtime", "-P", "-m", "klamm"
    with Broker(directory, {"http.port": free_port()}, program=program) as broker:
        work(broker.address)
        return {line.rpartition("|")[2].strip() for line in broker.log_text().splitlines()}


def test_an_idle_broker_does_not_load_what_only_rare_work_needs(tmp_path):
    def ask(address):
        with Wire(address) as wire:
            assert describe(wire).brokers

    loaded = imported_by_a_broker(tmp_path, ask)
    assert "broker.http.port" in loaded
    rare = {"crc32c", "hashlib", "unicodedata", "pickle", "common.regex", "protocol.scram"}
    assert not loaded & {*rare, "storage.cleaner.compaction", "http.server", "registry"}


def test_the_crc_library_is_loaded_before_the_first_batch_needs_it(tmp_path):
    loaded = imported_by_a_broker(tmp_path, lambda address: create_topic(address, "first", 1))
    assert any(name.startswith("crc32c") for name in loaded)


def test_a_single_kraft_nodes_file_works_under_variables_and_overrides(tmp_path):
    port, controller = free_port(), free_port()
    (tmp_path / "kraft.properties").write_text(KRAFT.format(port=port, controller=controller))
    arguments = "kraft.properties", "--override", "num.partitions=5"
    variables = {"KAFKA_NUM_PARTITIONS": "4", "KAFKA_LOG_RETENTION_HOURS": "3"}
    with serving(tmp_path, *arguments, **variables) as (process, [address]), Wire(address) as wire:
        assert [(b.node_id, b.host, b.port) for b in describe(wire).brokers] == [
            (7, "localhost", port)
        ]
        settings = settings_of(wire, BROKER, "7")
        assert (settings["num.partitions"].value, settings["log.retention.hours"].value) == (
            "5",
            "3",
        )
        with pytest.raises(ConnectionRefusedError):
            Wire(f"127.0.0.1:{controller}")
        process.terminate()
        warnings = [line for line in process.stderr if " INFO " not in line]
    assert [line.split()[6].rstrip(",") for line in warnings] == [
        "process.roles",
        "controller.quorum.voters",
        "num.network.threads",
        "num.io.threads",
        "num.recovery.threads.per.data.dir",
        "socket.send.buffer.bytes",
        "socket.receive.buffer.bytes",
    ]
    assert not any("Did you mean" in line for line in warnings)


QUORUM = "controller.quorum.bootstrap.servers"
KRAFT_LISTENERS = (
    "listeners=PLAINTEXT://127.0.0.1:0,CONTROLLER://:9093",
    "advertised.listeners=CONTROLLER://own-name:9093",
    "controller.listener.names=CONTROLLER",
)


@pytest.mark.parametrize("server", ["localhost:9093", "own-name:9093"])
def test_a_kraft_node_that_bootstraps_from_itself_runs(tmp_path, server):
    arguments = "--override", f"{QUORUM}={server}", *KRAFT_LISTENERS
    with serving(tmp_path, *arguments) as (_, [address]), Wire(address) as wire:
        assert len(describe(wire).brokers) == 1


@pytest.mark.parametrize(
    "quorum",
    [f"{QUORUM}=localhost:9095", f"{QUORUM}=192.0.2.1:9093", "controller.quorum.voters=1@a:9093"],
)
def test_a_kraft_node_whose_quorum_is_another_node_is_refused(tmp_path, quorum):
    line = refusal(tmp_path, "--override", quorum, "node.id=2", *KRAFT_LISTENERS)
    assert "names another node" in line
    assert list(tmp_path.iterdir()) == []


def test_each_listener_advertises_the_address_reached_unless_one_is_set(tmp_path):
    overrides = (
        "listeners=A://localhost:0,B://127.0.0.1:0",
        "listener.security.protocol.map=A:PLAINTEXT,B:PLAINTEXT",
        "advertised.listeners=B://localhost:1234",
    )
    with serving(tmp_path, "--override", *overrides) as (_, [first, second]):
        with Wire(f"localhost:{first.rpartition(':')[2]}") as wire:
            [told] = describe(wire).brokers
            assert (told.host, told.port) == wire.socket.getpeername()[:2]
        with Wire(second) as wire:
            assert [(b.host, b.port) for b in describe(wire).brokers] == [("localhost", 1234)]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.properties"], "Cannot read missing.properties"),
        (["--override", "num.partitions"], "name=value"),
        (["--override", "num.partitions=many", "num.io.threads=8"], "'many' for num.partitions"),
        (["--override", "log.dirs=file/data"], "Cannot use the log directory"),
        (["--override", "log.dirs=a,b/../link"], "one directory twice"),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, arguments, cause):
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to("a")
    assert cause in refusal(tmp_path, *arguments, *ANY_PORT)


def test_a_taken_port_gets_one_line_and_leaves_no_data(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        line = refusal(tmp_path, "--override", f"listeners=PLAINTEXT://{address}")
    assert f"Cannot listen on {address}: Address already in use" in line
    assert list(tmp_path.iterdir()) == []


def test_a_second_broker_is_kept_out_of_the_directory(tmp_path):
    with serving(tmp_path, *ANY_PORT) as (_, [address]), Wire(address) as wire:
        assert "Another broker is using" in refusal(tmp_path, *ANY_PORT)
        assert describe(wire).brokers
