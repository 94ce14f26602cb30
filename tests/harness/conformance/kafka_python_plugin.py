"""A pytest plug-in under which kafka-python's integration tests start our servers.

It runs in their process, from the top of their source distribution. That lacks the module and the
property files with which their fixtures start Kafka, so the class that would do so is replaced.
"""

import shutil
import sys
import tempfile
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace

from confluent_kafka.admin import (
    AdminClient,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from protocol.messages.metadata import MetadataRequest
from tests.harness.conformance import kafka_python_race
from tests.harness.ports import free_port
from tests.harness.security import Authority, jaas
from tests.harness.servers.broker import Broker
from tests.harness.servers.kafka import Kafka
from tests.harness.servers.zookeeper import ZooKeeper
from tests.harness.wire import Wire

_PROPERTIES = {
    "broker.id": 0,
    "num.partitions": 4,
    "offsets.topic.num.partitions": 2,
    "transaction.state.log.num.partitions": 2,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "authorizer.class.name": "kafka.security.authorizer.AclAuthorizer",
    "allow.everyone.if.no.acl.found": True,
}


def pytest_addoption(parser):
    parser.addoption("--server", choices=["klamm", "kafka"], required=True)
    parser.addoption("--force-race", action="store_true", help="see kafka_python_race.py")
    parser.addoption("--keep-race", action="store_true", help="leave the client as it is released")


def pytest_configure(config):
    if config.option.force_race:
        kafka_python_race.force()
    if not config.option.keep_race:
        kafka_python_race.mend()


def pytest_load_initial_conftests(early_config):
    # Their `test` has no __init__.py, and would lose to the standard library's.
    package = sys.modules["test"] = ModuleType("test")
    package.__path__ = [str(Path("test").absolute())]
    sys.modules["test.service"] = SimpleNamespace(ExternalService=None, SpawnedService=None)
    fixtures = import_module("test.integration.fixtures")
    on_kafka = early_config.known_args_namespace.server == "kafka"
    fixtures.KafkaFixture = type("Ours", (Launcher, fixtures.KafkaFixture), {"on_kafka": on_kafka})


class Launcher:
    """Goes in front of their class, which still says how clients connect."""

    host = "127.0.0.1"
    partitions = _PROPERTIES["num.partitions"]
    replicas = 1
    zookeeper = None
    child = SimpleNamespace(dump_logs=lambda: None)

    def __init__(self, transport, sasl_mechanism):
        self.transport, self.sasl_mechanism = transport, sasl_mechanism
        self._stack = ExitStack()
        self._directory = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
        self.ssl_dir = self._directory / "tls"

    @classmethod
    def instance(cls, broker_id, transport="PLAINTEXT", sasl_mechanism=None, **unused):
        launcher = cls(transport, sasl_mechanism)
        with ExitStack() as undo:
            undo.callback(launcher.close)
            launcher.open()
            undo.pop_all()
        return launcher

    def open(self):
        if self.on_kafka:
            zookeeper = self._stack.enter_context(ZooKeeper(self._directory / "zookeeper"))
            self._server = Kafka(self._directory, _PROPERTIES, zookeeper=zookeeper)
        else:
            self._server = Broker(self._directory, _PROPERTIES)
        self.port = self._server.port
        if self.transport != "PLAINTEXT":
            self.port = free_port()
            self._server.properties["listeners"] += f",{self.transport}://{self.host}:{self.port}"
            self._server.properties |= self._tls() if self.ssl_enabled else self._sasl()
        self._stack.callback(self._stop)
        self._server.start()
        if self.sasl_mechanism not in (None, "PLAIN"):
            self._enroll()

    def _stop(self):
        self._server.kill()
        log = self._server.log_text()
        assert "Traceback" not in log, log

    def _tls(self):
        authority = Authority(self.ssl_dir)
        shutil.copy(authority.certificate, self.ssl_dir / "ca-cert")
        return authority.stores(authority.broker)

    def _sasl(self):
        mechanism = self.sasl_mechanism
        users = {f"user_{self.broker_user}": self.broker_password} if mechanism == "PLAIN" else {}
        name = f"listener.name.{self.transport}.{mechanism}.sasl.jaas.config".lower()
        return {"sasl.enabled.mechanisms": mechanism, name: jaas(mechanism, **users)}

    def _enroll(self):
        kind = ScramCredentialInfo(ScramMechanism[self.sasl_mechanism.replace("-", "_")], 4096)
        user = UserScramCredentialUpsertion(self.broker_user, kind, self.broker_password.encode())
        with AdminClient({"bootstrap.servers": self._server.address}) as admin:
            admin.alter_user_scram_credentials([user])[self.broker_user].result(60)

    def start(self):
        """It runs already."""

    def close(self):
        self._stack.close()

    def get_topic_names(self):
        with Wire(self._server.address) as wire:
            return [topic.name for topic in wire.call(MetadataRequest()).topics]
