"""The client libraries that are tested: their releases, what each lacks, and how to run it."""

import os
import subprocess
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from protocol.records.compression import NAMES as CODECS
from tests.harness.checkout import CHECKOUT
from tests.harness.conformance.packages import go_program, node_modules, python_packages
from tests.harness.processes import require, spawn
from tests.harness.servers.kafka import VERSION, VERSION_4, java_command

DRIVERS = Path(__file__).with_name("drivers")


class Client(NamedTuple):
    name: str
    version: str
    launch: Callable[["Client"], tuple[list[object], dict[str, str]]]  # command and environment
    lacks: str = ""  # the calls and codecs that the library has no way to make
    quick: bool = False  # whether `make test` runs it too

    def has(self, *features: str) -> bool:
        return set(features).isdisjoint(self.lacks.split())

    @property
    def codecs(self) -> list[str]:
        return [codec for codec in CODECS if self.has(codec)]


def _python(module: str, *first_on_path: Path):
    path = os.pathsep.join(map(str, [*first_on_path, CHECKOUT]))
    return [sys.executable, "-m", f"tests.harness.conformance.drivers.{module}"], {
        "PYTHONPATH": path
    }


def _installed(name: str, module: str, lacks: str) -> Client:
    return Client(name, version(name), lambda _: _python(module), lacks, quick=True)


def _older_kafka_python(client: Client):
    return _python("with_kafka_python", python_packages(f"kafka-python=={client.version}"))


def _java(client: Client):
    return java_command(str(DRIVERS / "WithJava.java"), version=client.version), {}


def _kafkajs(client: Client):
    command = [require("node", "Node.js"), DRIVERS / "with_kafkajs.js"]
    return command, {"NODE_PATH": str(node_modules(f"kafkajs@{client.version}"))}


def _franz(client: Client):
    module = "github.com/twmb/franz-go"
    modules = f"{module}@v{client.version}", f"{module}/pkg/kadm@v1.20.1"
    return [go_program(DRIVERS / "with_franz.go", *modules)], {}


_RARE = "delete_offset expel quota transactions"
_OLD = f"{_RARE} bounds set_offset reassign set_password"

CLIENTS = [
    Client(
        "kafka-python",
        "2.0.2",
        _older_kafka_python,
        f"{_OLD} transact delete_records elect log_size",
    ),
    Client("kafka-python", "2.3.3", _older_kafka_python, _OLD),
    _installed("kafka-python", "with_kafka_python", "quota"),
    _installed("confluent-kafka", "with_confluent", f"{_RARE} reassign log_size"),
    _installed("aiokafka", "with_aiokafka", f"{_OLD} delete_group create_acl elect log_size"),
    Client("java", VERSION, _java),
    Client("java", VERSION_4, _java),
    Client("kafkajs", "2.2.4", _kafkajs, f"{_RARE} elect log_size set_password snappy lz4 zstd"),
    Client("franz-go", "1.22.4", _franz),
]


class Driver:
    """A client's running driver. `driver("grow_topic", "t", 3)` gives the words of the answer."""

    def __init__(self, client: Client, bootstrap: str, log: Path) -> None:
        self.log = log
        command, environment = client.launch(client)
        with log.open("w") as errors:
            self._process = spawn(
                [*command, bootstrap],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                env=os.environ | environment,
            )

    def __call__(self, *words: object) -> list[str]:
        print(*words, file=self._process.stdin, flush=True)
        try:
            answer = self._process.stdout.readline()
        except BaseException:  # the test timed out, and a late answer would confuse the next
            self._process.kill()
            raise
        assert answer, f"The driver ended:\n{self.log.read_text()}"
        return answer.split()

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        with self._process:
            self._process.kill()
