"""`klamm users` and `klamm acls`, and what a user who is not allowed is told."""

import pytest

from tests.harness.cli.command import SERVERS, Klamm
from tests.harness.ports import free_port
from tests.harness.security import Access, Authority, jaas
from tests.harness.servers.broker import Broker
from tests.harness.servers.kafka import Kafka
from tests.harness.servers.server import as_properties, write_properties
from tests.harness.waiting import eventually

SCRAM = "SCRAM-SHA-512"


@pytest.fixture(scope="module", params=SERVERS)
def log_in(request, tmp_path_factory):
    """`log_in()` is a super user on the plain listener, and with a name it is a SCRAM user."""
    directory = tmp_path_factory.mktemp("secured")
    server = Kafka(directory, version=request.param) if request.param else Broker(directory)
    authority, address = Authority(directory / "tls"), f"127.0.0.1:{free_port()}"
    secured = {
        "listeners": f"{server.properties['listeners']},SASL_SSL://{address}",
        "advertised.listeners": f"PLAINTEXT://{server.address},SASL_SSL://{address}",
        "listener.security.protocol.map": (
            "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL"
        ),
        "sasl.enabled.mechanisms": SCRAM,
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": jaas(SCRAM),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "offsets.topic.num.partitions": 1,
    }
    server.properties |= as_properties(secured, authority.stores(authority.broker))

    def command(user=None, password=None):
        if not user:
            return Klamm(server.address)
        given = Access(address, "SASL_SSL", authority, SCRAM, user, password).properties()
        file = write_properties(directory / f"{user}-{password}.properties", given)
        return Klamm(address, "--command-config", file)

    with server:
        yield command


def test_a_user_logs_in_with_its_password_until_it_is_deleted(log_in):
    admin, bob = log_in(), log_in("bob", "secret")
    assert b"secret" not in admin("users set bob", stdin=b"secret\r\n")
    eventually(lambda: bob.run("health", status=None).returncode == 0)
    assert admin.rows("users list", "user", "mechanism")[-2:] == [
        ("bob", "SCRAM-SHA-256"),
        ("bob", SCRAM),
    ]
    assert "Cannot log in" in log_in("bob", "wrong").fails(4, "health --wait 9999")
    assert "lacks a permission on the cluster" in bob.fails(4, "users list")
    assert "security.protocol" in Klamm(bob.address).fails(3, "topics list")
    admin("users delete bob")
    eventually(lambda: bob.run("topics list", status=None).returncode == 4)
    assert "'bob' does not exist" in admin.fails(5, "users delete bob")


def test_a_tenant_can_do_what_its_acls_allow_and_no_more(log_in):
    admin, ann = log_in(), log_in("ann", "secret")
    admin("users set ann --mechanism scram-sha-512", stdin=b"secret")
    admin("topics create ann.orders payroll")
    tenant = "--allow User:ann --producer --consumer --prefixed --topic ann. --group ann."
    admin(f"acls add {tenant}")
    admin("acls add --deny User:* --operation all --topic ann.secret --host 127.0.0.1")
    wanted = [("User:ann", name, "prefixed") for name in ("Read", "Write", "Create", "Describe")]
    listed = "acls list --topic ann.orders", "principal", "operation", "pattern"
    eventually(lambda: admin.rows(*listed) == wanted)

    ann("produce ann.orders", stdin=b"one")
    assert ann("consume ann.orders --group ann.app --from-beginning --until-end") == b"one\n"
    assert "the topic 'payroll'" in ann.fails(4, "produce payroll", stdin=b"raise")
    assert "the group" in ann.fails(4, "consume ann.orders --group others")

    assert admin.rows("acls remove --allow User:ann --operation write", "name") == [("ann.",)]
    eventually(lambda: ann.run("produce ann.orders", stdin=b"two", status=None).returncode == 4)
    assert len(admin.json(f"acls remove {tenant}")) == 4
    eventually(lambda: admin.rows("acls list", "permission", "host") == [("deny", "127.0.0.1")])
    assert "Name a principal or a resource" in admin.fails(2, "acls remove")
