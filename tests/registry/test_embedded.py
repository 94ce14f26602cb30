"""The registry inside a broker: how it starts, and whom it lets do what."""

import json
import sys

import pytest

from tests.harness.ports import free_port
from tests.harness.processes import run
from tests.harness.security import KLAMM, Authority, SecuredBroker, enroll, jaas
from tests.harness.servers.broker import Broker
from tests.harness.servers.cluster import Cluster
from tests.harness.servers.registry import Rest, record
from tests.harness.servers.server import write_properties
from tests.harness.waiting import eventually

ACLS = {"authorizer.class.name": "kafka.security.authorizer.AclAuthorizer"}


def test_a_broker_serves_its_schemas_across_a_kill(new_broker):
    port = free_port()
    broker, rest = new_broker({"schema.registry.port": port}), Rest(f"127.0.0.1:{port}")
    added = rest.register("orders-value", record(id="int"))
    assert broker.has_logged(f"Its schema registry is at http://127.0.0.1:{port}")
    broker.kill()
    broker.start()
    assert rest.get("/subjects/orders-value/versions/1") == added
    assert rest.register("other", '"int"')["id"] == 2
    assert broker.stop() == 0
    assert "ERROR" not in broker.log_text()


def test_without_the_port_nothing_of_the_registry_is_imported(tmp_path):
    with Broker(
        tmp_path, program=(sys.executable, "-X", "importtime", "-P", "-m", "klamm")
    ) as broker:
        imported = {line.rpartition("|")[2].strip() for line in broker.log_text().splitlines()}
    assert "broker.node" in imported
    related = {name for name in imported if "registry" in name.split(".") or "serdes" in name}
    assert related <= {"serdes", "serdes.prefix"}  # a few lines, by which records are validated


def test_a_broker_stays_up_beside_an_unfit_topic_so_that_it_can_be_mended(new_broker):
    broker, port = new_broker(), free_port()
    klamm = [*KLAMM, "--bootstrap-server", broker.address]
    run([*klamm, "topics", "create", "_schemas"])
    broker.properties["schema.registry.port"] = port
    broker.restart()
    rest = Rest(f"127.0.0.1:{port}")
    eventually(lambda: broker.has_logged("cleanup.policy=delete"))
    code, message = rest.refusal("a", '"int"')
    assert (code, "Set cleanup.policy=compact" in message) == (50001, True)
    run([*klamm, "configs", "set", "--topic", "_schemas", "cleanup.policy=compact"])
    eventually(lambda: rest.call("GET", "/subjects").status == 200)


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"host": "0.0.0.0"}, "set schema.registry.password, or turn the login off"),
        ({"authentication.method": "basic"}, "needs schema.registry.password"),
        ({"pasword": "x"}, "Did you mean schema.registry.password"),
        ({"ssl.keystore.location": "none.pem"}, "schema.registry.ssl.keystore.location none.pem"),
    ],
)
def test_a_broker_refuses_a_registry_that_would_be_open(tmp_path, given, complaint):
    properties = {f"schema.registry.{name}": value for name, value in (given | {"port": 0}).items()}
    result = run(Broker(tmp_path, properties).command(), check=False, cwd=tmp_path)
    assert (result.returncode, complaint in result.stderr) == (1, True), result.stderr


class Secured:
    """A broker with TLS, SASL and ACLs. `admin` is its super user, and `carl` has SCRAM only."""

    def __init__(self, directory):
        users = {name: f"{name}:sécret" for name in ("admin", "ann", "bo")}
        self.port = free_port()
        given = ACLS | {"super.users": "User:admin", "schema.registry.port": self.port}
        self.broker = broker = SecuredBroker(directory, given, users)
        enroll(broker, "carl", "carl:sécret", "--mechanism", "SCRAM-SHA-512")
        broker.properties["schema.registry.ssl.keystore.location"] = (
            broker.authority.broker.keystore
        )
        access = broker.access("SASL_SSL", "PLAIN", "admin").properties()
        self._file = write_properties(directory / "admin.properties", access)

    def klamm(self, *arguments):
        run([*KLAMM, *arguments, "--command-config", self._file])

    def allow(self, user, *what):
        self.klamm("acls", "add", "--allow", f"User:{user}", *what)

    def rest(self, user, password=None):
        login = user and (user, password or f"{user}:sécret")
        return Rest(f"127.0.0.1:{self.port}", login, self.broker.authority.context())


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    secured = Secured(tmp_path_factory.mktemp("secured"))
    with secured.broker:
        secured.allow("ann", "--operation", "Write", "--topic", "orders")
        secured.allow("bo", "--operation", "Read", "--topic", "orders")
        secured.allow("bo", "--operation", "All", "--topic", "bo.", "--prefixed")
        yield secured


def test_the_users_are_the_brokers_until_they_are_deleted(secured):
    for user, password in (None, None), ("ann", "wrong"), ("nobody", "x"), ("a\0b", "c"):
        answer = secured.rest(user, password).call("GET", "/subjects")
        assert (answer.status, answer.headers["WWW-Authenticate"][:5]) == (401, "Basic")
    assert secured.rest("ann").get("/config") == {"compatibilityLevel": "BACKWARD"}
    assert secured.rest("carl").get("/subjects") == []
    secured.klamm("users", "delete", "carl")
    eventually(lambda: secured.rest("carl").call("GET", "/subjects").status == 401)


def test_a_subject_takes_the_right_on_its_topic(secured):
    admin, ann, bo = map(secured.rest, ("admin", "ann", "bo"))
    schema = record(id="int")
    added = ann.register("orders-value", schema)
    assert bo.ok("POST", "/subjects/orders-value", {"schema": schema}) == added
    assert bo.refusal("orders-key", schema) == (
        40301,
        "User:bo is denied. This takes Write on the topic 'orders'.",
    )
    assert ann.refusal("orders-com.shop.Order", schema)[0] == 40301
    assert ann.code("DELETE", "/subjects/orders-value") == 40301
    assert ann.code("PUT", "/config/orders-value", {"compatibility": "NONE"}) == 40301
    assert ann.code("GET", "/subjects/missing-value/versions") == 40301
    bo.register("bo.Shared", record("Shared"))
    bo.ok("PUT", "/config/bo.Shared", {"compatibility": "NONE"})
    assert bo.ok("DELETE", "/subjects/bo.Shared") == [1]
    for path, body in (
        ("/config", {"compatibility": "NONE"}),
        ("/config/:.:", {"compatibility": "NONE"}),
        ("/mode", {"mode": "READONLY"}),
        ("/mode/bo.New", {"mode": "IMPORT"}),
    ):
        assert bo.code("PUT", path, body) == 40301
    admin.ok("PUT", "/mode/bo.New", {"mode": "IMPORT"})
    assert bo.refusal("bo.New", '"int"', id=2**31 - 1)[0] == 40301


def test_no_route_shows_a_schema_of_a_topic_that_the_caller_may_not_describe(secured):
    admin, bo = secured.rest("admin"), secured.rest("bo")
    shared, secret = record("Common"), record("Secret", common="Common")
    common = bo.register("bo.Common", shared)
    admin.register("payroll-key", shared)
    reference = {"name": "Common", "subject": "bo.Common", "version": 1}
    hidden = admin.register("payroll-value", secret, references=[reference])
    assert bo.code("PUT", "/config/bo.alias", {"alias": "payroll-value"}) == 40301
    admin.ok("PUT", "/config/bo.alias", {"alias": "payroll-value"})
    by_id = f"/schemas/ids/{hidden['id']}"
    for path in (
        *(by_id, f"{by_id}/schema", f"{by_id}/subjects", f"{by_id}?subject=bo.Common"),
        *(f"/schemas/guids/{hidden['guid']}", "/subjects/bo.alias/versions/1"),
        *("/subjects/payroll-value/versions/1/schema", "/config/payroll-value"),
    ):
        assert bo.code("GET", path) == 40301
    for path in "/subjects", "/schemas", f"/schemas/ids/{common['id']}/versions":
        assert b"payroll" in admin.call("GET", path).data
        assert "payroll" not in str(bo.get(path))
    assert bo.get("/subjects/bo.Common/versions/1/referencedby") == []
    through = [{"name": "Secret", "subject": "payroll-value", "version": 1}]
    assert bo.refusal("bo.Spy", record(it="Secret"), references=through)[0] == 40301
    assert (
        bo.code("POST", "/compatibility/subjects/payroll-value/versions/1", {"schema": shared})
        == 40301
    )


def test_no_message_quotes_a_schema_that_references_lead_to(secured):
    admin, bo = secured.rest("admin"), secured.rest("bo")
    admin.register("wages-value", record("Wage", bonus="int"))
    to_wage = [{"name": "Wage", "subject": "wages-value", "version": 1}]
    admin.register("bo.Staff", record("Staff", wage="Wage"), references=to_wage)
    admin.ok("PUT", "/config/bo.Staff", {"compatibility": "FULL"})
    guess = {"schema": record("Staff", wage={"type": json.loads(record("Wage"))})}
    for path in (
        "/subjects/bo.Staff/versions",
        "/compatibility/subjects/bo.Staff/versions?verbose=true",
        "/compatibility/subjects/bo.Staff/versions/1?verbose=true",
    ):
        assert b"bonus" in admin.call("POST", path, guess).data
        assert bo.code("POST", path, guess) == 40301
    to_staff = [{"name": "Staff", "subject": "bo.Staff", "version": 1}]
    assert bo.refusal("bo.Copy", record(it="Wage"), references=to_staff)[0] == 40301


@pytest.mark.soak
def test_brokers_that_log_in_to_each_other_share_their_schemas_across_a_kill(tmp_path, zookeeper):
    authority, cluster = Authority(tmp_path / "tls"), Cluster(tmp_path, zookeeper)
    login = jaas("PLAIN", username="broker", password="b", user_broker="b")
    rests = []
    for broker in cluster.brokers.values():
        port, inside, outside = free_port(), broker.address, f"127.0.0.1:{free_port()}"
        broker.properties |= (
            ACLS
            | authority.stores(authority.broker)
            | {
                "listeners": f"INSIDE://{inside},OUTSIDE://{outside}",
                "listener.security.protocol.map": "INSIDE:SASL_SSL,OUTSIDE:SASL_SSL",
                "inter.broker.listener.name": "INSIDE",
                "sasl.enabled.mechanisms": "PLAIN",
                "listener.name.inside.plain.sasl.jaas.config": login,
                "listener.name.outside.plain.sasl.jaas.config": jaas("PLAIN", user_admin="a"),
                "super.users": "User:broker;User:admin",
                "schema.registry.port": port,
            }
        )
        rests.append(Rest(f"127.0.0.1:{port}", ("admin", "a")))
    try:
        for broker in [broker.launch() for broker in cluster.brokers.values()]:
            broker.wait_until_ready()
        assert Rest(rests[0].address, ("broker", "b")).code("GET", "/subjects") == 401
        for rest in rests:
            assert rest.get("/subjects") == []
        for round_number, victim in enumerate(cluster.brokers.values()):
            victim.kill()
            writer, reader = (rest for n, rest in enumerate(rests) if n != round_number)
            added = writer.register(f"s{round_number}", record(f"R{round_number}"))
            assert added["id"] == round_number + 1
            assert reader.get(f"/schemas/ids/{added['id']}")["guid"] == added["guid"]
            victim.start()
            assert len(rests[round_number].get("/subjects")) == added["id"]
    finally:
        cluster.kill()
    assert not any("Traceback" in broker.log_text() for broker in cluster.brokers.values())
