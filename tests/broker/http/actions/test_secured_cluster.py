"""The console of three brokers that are secured just as docs/manual/security.md says."""

import http.client
import json
import re
import shlex
import shutil
import ssl
import sys
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from broker.http.api.routes import VIEWS
from tests.harness.checkout import CHECKOUT
from tests.harness.http.actions import about, done, previewed, record_form, refusal
from tests.harness.http.login import attempt, by_basic, logged_in
from tests.harness.http.records import found
from tests.harness.http.support import Port
from tests.harness.processes import run
from tests.harness.security import KLAMM
from tests.harness.servers.server import Server
from tests.harness.waiting import eventually

pytestmark = pytest.mark.soak

MANUAL = (CHECKOUT / "docs/manual/security.md").read_text()
CERTIFICATES, _, CLIENTS, TENANT, _ = re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL)
[FOR_A_CLUSTER] = re.findall(r"```properties\n(zookeeper.connect=.*?)```", MANUAL, re.DOTALL)


class ManualBroker(Server):
    """It runs from the sample file with the manual's lines added, and with the console on."""

    def __init__(self, site, broker_id, zookeeper):
        super().__init__(site / str(broker_id))
        self.console = Port(self)
        trust = ssl.create_default_context(cafile=site / "ca.pem")
        self.console.connect = partial(http.client.HTTPSConnection, context=trust)
        text = (CHECKOUT / "config/secure.properties").read_text() + FOR_A_CLUSTER
        text = text.replace("9093", str(self.port)).replace("9080", str(self.console.number))
        text = re.sub("zk1.*2181", zookeeper.address, text).replace("#http", "http")
        text += f"broker.id={broker_id}\nhttp.write.enable=true\noffsets.topic.num.partitions=3\n"
        (self.directory / "secure.properties").write_text(text)
        for name in "ca.pem", "broker.pem":
            shutil.copy(site / name, self.directory)

    def command(self):
        return [*KLAMM, "serve", "secure.properties"]

    def accepts_clients(self):
        return self.has_logged(" is ready on ")


def shell(directory, script):
    path = shlex.quote(str(Path(sys.executable).parent))
    run(["sh", "-ec", f"PATH={path}:$PATH\n{script}"], cwd=directory, timeout_s=170)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return tmp_path_factory.mktemp("site")


@pytest.fixture(scope="module")
def ports(site, zookeeper):
    shell(site, CERTIFICATES)
    brokers = [ManualBroker(site, broker_id, zookeeper) for broker_id in (1, 2, 3)]
    for user in "broker", "admin":
        shell(site / "1", f"echo {user}-password | klamm enroll {user} secure.properties")
    with ExitStack() as running:
        for broker in brokers:
            running.callback(broker.launch().kill)
        ports = [broker.wait_until_ready().console for broker in brokers]
        shell(site, (CLIENTS + TENANT).replace("9093", str(brokers[0].port)))
        yield ports
    assert all("Traceback" not in broker.log_text() for broker in brokers)


def session(port, user):
    return logged_in(port, user, f"{user}-password")


def as_admin(site, command, stdin=""):
    run([*KLAMM, *command.split(), "--command-config", "admin.properties"], cwd=site, stdin=stdin)


def client_settings(site, port, user):
    return {
        "bootstrap.servers": port.broker.address,
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": str(site / "ca.pem"),
        "sasl.mechanism": "SCRAM-SHA-512",
        "sasl.username": user,
        "sasl.password": f"{user}-password",
    }


def commit(site, port, user, group, topic):
    with closing(Consumer(client_settings(site, port, user) | {"group.id": group})) as consumer:
        consumer.commit(offsets=[TopicPartition(topic, 0, 1)], asynchronous=False)


@pytest.mark.parametrize("at", range(3))
def test_the_tenant_acts_at_any_broker_as_far_as_her_acls_allow(site, ports, at):
    alice, name = session(ports[at], "alice"), f"alice.{at}"
    done(alice, "topic/create", {"topic": name, "partitions": 3})
    for index in range(3):
        done(alice, "record/write", record_form(alice, name, partition=index, value="v"))
    assert len(found(alice, topic=name)) == 3
    commit(site, alice, "alice", "alice.g", name)
    done(alice, "offsets/reset", previewed(alice, "alice.g", topic=name, to="earliest"))
    [reset] = previewed(alice, "alice.g", topic=name)["topics"]
    assert {row["old"] for row in reset["partitions"]} == {0}
    form = about(alice, name, confirm=name, partitions=4, setting="retention.ms", value="1 day")
    changes = "topic/grow", "settings/change", "topic/delete"
    assert [refusal(alice, action, form)[0] for action in changes] == [403] * 3
    assert refusal(alice, "topic/create", {"topic": "bo.new"})[0] == 403

    name = f"more.{at}"
    as_admin(site, f"acls add --allow User:alice --operation All --topic {name}")
    eventually(lambda: alice.post("topic/create", {"topic": name}).status == 200)
    for action in changes:
        done(alice, action, form | about(alice, name, confirm=name))


def test_no_page_names_what_the_tenant_may_not_describe(site, ports):
    commit(site, ports[0], "admin", "payroll-readers", "payroll")
    producer = Producer(client_settings(site, ports[0], "admin") | {"transactional.id": "payroll"})
    producer.init_transactions(60)
    producer.begin_transaction()
    for topic in "payroll", "alice.orders":
        producer.produce(topic, b"v")
    producer.flush(60)
    for port in ports:
        [row] = session(port, "admin").api("transactions")["rows"]
        assert (row["id"], row["state"], row["partition_count"]) == ("payroll", "Ongoing", 2)
        alice = session(port, "alice")
        answers = [alice.get(f"{path}?name=alice.orders&topic=alice.orders") for path in VIEWS]
        answers.append(by_basic(port, "alice", "alice-password").get("/metrics"))
        assert not [each.text for each in answers if "payroll" in each.text or each.status >= 500]
        assert not alice.api("transactions")["hanging"]
    producer.abort_transaction(60)


def test_sessions_follow_the_acls_and_end_with_the_password_on_every_broker(site, ports):
    def listed(port):
        answer = port.get("/api/topics")
        return answer.status == 200 and [t["name"] for t in json.loads(answer.text)["topics"]]

    acl = "--allow User:bo --operation Describe --topic payroll"
    as_admin(site, "users set bo", "bo-password")
    eventually(lambda: all(attempt(port, "bo", "bo-password").status == 200 for port in ports))
    sessions = [session(port, "bo") for port in ports]
    for command, stdin, expected in (
        (f"acls add {acl}", "", ["payroll"]),
        (f"acls remove {acl}", "", []),
        ("users set bo", "another", False),
    ):
        as_admin(site, command, stdin)
        eventually(lambda expected=expected: all(listed(each) == expected for each in sessions))
