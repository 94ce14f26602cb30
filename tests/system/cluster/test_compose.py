"""docker-compose.yml, the Dockerfile and the sample properties, without a Docker engine.

The brokers run as plain processes, from the commands and the environment that their containers
would get, with each address and volume moved to this machine.
"""

import json
import re
import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import pytest
from confluent_kafka.admin import AdminClient

from broker.config.broker_config import BrokerConfig
from common import properties
from common.settings import ConfigError
from klamm.cli.images.broker_properties import gather
from tests.harness.checkout import CHECKOUT
from tests.harness.cluster.commands import consume, produce
from tests.harness.compose import compose_command, read_services
from tests.harness.ports import free_port
from tests.harness.processes import run
from tests.harness.servers.broker import Broker
from tests.harness.servers.registry import Rest
from tests.harness.servers.server import Server
from tests.harness.servers.zookeeper import ZooKeeper
from tests.harness.waiting import eventually

BROKERS = ("broker-1", "broker-2", "broker-3")


@pytest.fixture(scope="module")
def services():
    return read_services()


@pytest.mark.conformance
def test_compose_reads_the_file_as_these_tests_do(services):
    result = run([*compose_command(), "config", "--format", "json"], cwd=CHECKOUT)
    assert not result.stderr
    theirs = json.loads(result.stdout)["services"]
    assert theirs.keys() == services.keys()
    for name, ours in services.items():
        for key in "command", "environment", "user":
            assert theirs[name].get(key) == ours.get(key)
        assert theirs[name]["healthcheck"]["test"] == ours["healthcheck"]["test"]
        for key in "ports", "volumes":
            for their, our in zip(theirs[name].get(key, ()), ours[key], strict=True):
                assert our.items() <= their.items()


def instructions(keyword):
    """The arguments of one kind of instruction in the Dockerfile's last stage."""
    stage = (CHECKOUT / "Dockerfile").read_text().rpartition("\nFROM ")[2]
    return re.findall(rf"^{keyword} (.*)", stage, re.MULTILINE)


def image_variables(volume=None):
    """The image's environment, with its volume at this path."""
    [original] = instructions("VOLUME")
    variables = dict(line.split("=", 1) for line in instructions("ENV"))
    del variables["PATH"]
    return {k: v.replace(original, str(volume or original)) for k, v in variables.items()}


class Network:
    """Gives each port of each service a free one on loopback."""

    def __init__(self, services, zookeeper):
        self.services = services
        self.ports = defaultdict(free_port, {("zookeeper", 2181): zookeeper.port})
        self._published = {
            int(port["published"]): (name, port["target"])
            for name, service in services.items()
            for port in service.get("ports", ())
        }

    def address(self, host, port, within=None):
        """Where `host:port` leads. Loopback is the user's machine, with the published ports."""
        if host == "127.0.0.1":
            host, port = self._published[port]
        elif host == "0.0.0.0":
            host = within
        assert host in self.services
        return f"127.0.0.1:{self.ports[host, port]}"

    def is_healthy(self, name):
        def moved(match):
            return f"{match[1]}{self.ports[name, int(match[2])]}"

        _, program, *arguments = self.services[name]["healthcheck"]["test"]
        arguments = [re.sub(r"(127\.0\.0\.1\D+)(\d+)", moved, text) for text in arguments]
        launcher = [sys.executable, "-P", "-m"] if program == "klamm" else []
        return run([*launcher, program, *arguments], check=False).returncode == 0


class Container(Server):
    def __init__(self, directory, name, network):
        super().__init__(directory / name)
        self._name = name
        self._network = network

    def command(self):
        service = self._network.services[self._name]
        [volume] = service["volumes"]
        variables = image_variables() | service["environment"]
        [directory] = BrokerConfig(gather(None, variables, []).properties).storage.directories
        assert Path(directory).is_relative_to(volume["target"])
        variables = image_variables(self.data) | service["environment"]
        for server in "KAFKA_SCHEMA_REGISTRY", "KAFKA_HTTP":
            host, port = f"{server}_HOST", f"{server}_PORT"
            moved = self._network.address(variables[host], int(variables[port]), self._name)
            variables[host], variables[port] = moved.split(":")
        settings = [
            name + "=" + re.sub(r"([\w.-]+):(\d+)", self._moved, value)
            for name, value in variables.items()
        ]
        [program] = json.loads(*instructions("ENTRYPOINT"))
        return ["env", *settings, sys.executable, "-P", "-m", program, *service["command"]]

    def _moved(self, match):
        return self._network.address(match[1], int(match[2]), self._name)

    def accepts_clients(self):
        return self._network.is_healthy(self._name)


def start_together(stack, servers):
    for server in servers:
        stack.callback(server.launch().kill)
    for server in servers:
        server.wait_until_ready()


def assert_three_replicas_serve(servers):
    """Clients see just these addresses, and a new topic is on all of them."""
    admin = AdminClient({"bootstrap.servers": servers[0]})

    def advertised():
        return sorted(f"{b.host}:{b.port}" for b in admin.list_topics(timeout=30).brokers.values())

    eventually(lambda: advertised() == sorted(servers))
    produce(servers[0], "events", b"one")
    assert consume(servers[-1], "events", 1) == [b"one"]
    [partition] = admin.list_topics("events", timeout=30).topics["events"].partitions.values()
    assert sorted(partition.isrs) == [1, 2, 3]


def test_every_service_has_a_health_check_and_named_volumes_of_its_own(services):
    assert sorted(services) == [*BROKERS, "zookeeper"]
    assert all(service["healthcheck"]["test"] for service in services.values())
    volumes = [volume for service in services.values() for volume in service["volumes"]]
    assert {volume["type"] for volume in volumes} == {"volume"}
    assert len({volume["source"] for volume in volumes}) == len(volumes)


def test_only_the_brokers_are_published_and_only_on_loopback(services):
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert sorted(f"{port['host_ip']}:{port['published']}" for port in ports) == [
        f"127.0.0.1:{port}" for port in (8081, 9080, 9092, 9093, 9094)
    ]


def test_the_brokers_do_not_run_as_root(services):
    [user] = instructions("USER")
    assert int(user.partition(":")[0]) > 0
    assert not any("user" in services[name] for name in BROKERS)


def test_the_file_s_brokers_form_a_cluster_that_serves_inside_and_outside(services, tmp_path):
    with ExitStack() as stack:
        zookeeper = ZooKeeper(tmp_path / "zookeeper")
        network = Network(services, zookeeper)
        assert not any(map(network.is_healthy, services))
        stack.enter_context(zookeeper)
        assert network.is_healthy("zookeeper")
        start_together(stack, [Container(tmp_path, name, network) for name in BROKERS])
        assert_three_replicas_serve([network.address("127.0.0.1", p) for p in (9092, 9093, 9094)])
        inside = [network.address(name, 19092) for name in BROKERS]
        admin = AdminClient({"bootstrap.servers": inside[0]})
        brokers = admin.list_topics(timeout=30).brokers
        assert [f"{brokers[n].host}:{brokers[n].port}" for n in (1, 2, 3)] == inside
        console = Rest(network.address("127.0.0.1", 9080))
        assert len(console.get("/api/cluster")["brokers"]) == 3
        schema = Rest(network.address("127.0.0.1", 8081)).register("events-value", '"string"')
        for name in BROKERS:
            rest, by_name = Rest(network.address(name, 8081)), {"Host": f"{name}:8081"}
            assert rest.call("GET", "/schemas", headers=by_name).body == [schema]
        [partition] = (
            admin.list_topics("_schemas", timeout=30).topics["_schemas"].partitions.values()
        )
        assert len(partition.replicas) == 3


ANYWHERE, HERE = {"PLAINTEXT": ("0.0.0.0", 9092)}, {"PLAINTEXT": ("127.0.0.1", 9092)}


def in_the_image(tmp_path, text):
    """The properties of a container that is given this file."""
    file = tmp_path / "server.properties"
    file.write_text(text)
    return BrokerConfig(gather(str(file), image_variables(tmp_path), []).properties)


@pytest.mark.parametrize(
    ("text", "bound", "advertised"),
    [
        ("", ANYWHERE, HERE),
        ("listeners=PLAINTEXT://:9093", {"PLAINTEXT": ("", 9093)}, {}),
        ("Listeners=A://:1\nlistener.security.protocol.map=A:PLAINTEXT", {"A": ("", 1)}, {}),
        ("advertised.listeners=PLAINTEXT://kafka:1", ANYWHERE, {"PLAINTEXT": ("kafka", 1)}),
        ("zookeeper.connect=zookeeper:2181", ANYWHERE, {}),
    ],
)
def test_a_mounted_file_s_listeners_win_over_the_image_s(tmp_path, text, bound, advertised):
    config = in_the_image(tmp_path, text)
    assert (config.bound, config.advertised) == (bound, advertised)


@pytest.mark.parametrize("name", ["log.dirs", "log.dir"])
def test_a_mounted_file_s_directory_wins_unless_the_data_is_in_the_image_s(tmp_path, name):
    default, mounted = tmp_path / "data", tmp_path / "mounted"
    assert in_the_image(tmp_path, "").storage.directories == (str(default),)
    assert in_the_image(tmp_path, f"{name}={mounted}").storage.directories == (str(mounted),)
    default.mkdir()
    (default / "meta.properties").touch()
    with pytest.raises(ConfigError, match=f"{default} holds a broker's data"):
        in_the_image(tmp_path, f"{name}={mounted}")
    assert in_the_image(tmp_path, f"{name}={default}").storage.directories == (str(default),)
    default.rename(mounted)
    assert in_the_image(tmp_path, f"{name}={mounted}").storage.directories == (str(mounted),)


def test_the_sample_properties_form_a_cluster(tmp_path):
    def sample(name):
        return properties.parse((CHECKOUT / "config" / f"{name}.properties").read_bytes())

    settings = sample("zookeeper")
    address = f"{settings['clientPortAddress']}:{settings.pop('clientPort')}"
    samples = [sample(f"server-{number}") for number in (1, 2, 3)]
    assert {each.pop("zookeeper.connect") for each in samples} == {address}
    assert [each.pop("listeners") for each in samples] == [
        f"PLAINTEXT://127.0.0.1:{port}" for port in (9092, 9093, 9094)
    ]
    with ExitStack() as stack:
        zookeeper = stack.enter_context(ZooKeeper(tmp_path, settings))
        brokers = [Broker(tmp_path / each["broker.id"], each) for each in samples]
        for broker in brokers:
            broker.properties["zookeeper.connect"] = zookeeper.address
        start_together(stack, brokers)
        assert_three_replicas_serve([broker.address for broker in brokers])
