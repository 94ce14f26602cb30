"""Which schemas the console shows to whom, from its broker's registry and from one elsewhere."""

from contextlib import ExitStack

import pytest

from broker.config.broker_config import BrokerConfig
from common.settings import ConfigError
from controller.metadata.acls import Operation, Resource
from tests.harness.acl.stage import Acl, grant
from tests.harness.http.login import locked, logged_in
from tests.harness.http.support import operated
from tests.harness.ports import free_port
from tests.harness.schemas_topic import version_record, write
from tests.harness.security import Authority
from tests.harness.servers.registry import Rest, record
from tests.harness.wire import Wire


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """One broker has the registry, and another reaches it as a super user."""
    number = free_port()
    remote = {
        "http.schema.registry.url": f"http://127.0.0.1:{number}",
        "http.schema.registry.basic.auth.user.info": "root:root-secret",
    }
    ports = {
        "embedded": locked(tmp_path_factory.mktemp("broker"), {"schema.registry.port": number}),
        "remote": locked(tmp_path_factory.mktemp("broker"), remote),
    }
    with ExitStack() as stack:
        for port in ports.values():
            with Wire(stack.enter_context(port.broker).address) as wire:
                shown = "orders", "alias"
                grant(wire, *(Acl(Operation.DESCRIBE, Resource.TOPIC, name) for name in shown))
        rest = Rest(f"127.0.0.1:{number}", ("root", "root-secret"))
        rest.register("orders-value", record(id="int"))
        rest.register("salaries-key", record(id="int"))
        rest.register("salaries-value", record("Salary", secret="int"))
        rest.ok("PUT", "/config/alias-value", {"alias": "salaries-value"})
        many = (version_record(f"many-{n}", 1, 100 + n, '"int"') for n in range(600))
        write(ports["embedded"].broker.address, "_schemas", many, per_batch=600)
        yield ports
    assert not any("Traceback" in port.broker.log_text() for port in ports.values())


@pytest.mark.parametrize("kind", ["embedded", "remote"])
def test_a_user_sees_only_the_subjects_of_topics_that_they_may_describe(sites, kind):
    ann, root = (logged_in(sites[kind], user) for user in ("ann", "root"))
    for order in ("subject", "-id"):
        assert [row["subject"] for row in ann.api("schemas", sort=order)["rows"]] == [
            "orders-value"
        ]
        assert root.api("schemas", sort=order)["total"] == 603
    assert ann.api("schema", id=1)["places"] == [["orders-value", 1]]
    assert root.api("schema", id=1)["place_count"] == 2
    for path, hidden, absent in [
        ("subject?name={}-value", "salaries", "nothing"),
        ("subject?name={}-value", "alias", "nothing"),
        ("subject?name={}-value&version=7", "alias", "nothing"),
        ("schema?id={}", "2", "9"),
    ]:
        answer, missing = (ann.get(f"/api/{path.format(name)}") for name in (hidden, absent))
        assert (answer.status, answer.text.replace(hidden, absent)) == (404, missing.text)
    assert "secret" in root.get("/api/subject?name=alias-value").text


def test_a_registry_with_a_password_shows_nothing_to_a_console_without_a_login(tmp_path):
    port = operated(tmp_path, {"schema.registry.port": 0, "schema.registry.password": "secret"})
    with port.broker:
        answer = port.get("/api/schemas")
    assert answer.status == 403
    assert "The registry asks for a login" in answer.text


def test_a_registry_that_is_away_is_named_without_its_password(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    port = operated(tmp_path, {"http.schema.registry.url": f"http://ann:hidden@{address}"})
    with port.broker:
        answer = port.get("/api/schemas")
    assert answer.status == 503
    assert f"Cannot reach the schema registry at http://{address}" in answer.text
    assert "hidden" not in answer.text + port.broker.log_text()


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"url": "localhost:8081"}, "looks like http://localhost:8081"),
        ({"basic.auth.user.info": "a:b"}, "url is not set"),
        ({"url": "https://127.0.0.1", "ssl.truststore.location": "absent.pem"}, "absent.pem"),
    ],
)
def test_a_slip_in_the_properties_stops_the_start(given, problem):
    with pytest.raises(ConfigError, match=problem):
        BrokerConfig({f"http.schema.registry.{name}": value for name, value in given.items()})


@pytest.mark.parametrize("trusted", ["its authority", "another"])
def test_a_registry_over_https_is_shown_only_if_its_certificate_is_trusted(tmp_path, trusted):
    own, other, number = Authority(tmp_path / "own"), Authority(tmp_path / "other"), free_port()
    truststore = (other if trusted == "another" else own).certificate
    settings = {
        "schema.registry.port": number,
        "schema.registry.ssl.keystore.location": own.broker.keystore,
        "schema.registry.password": "hush",
        "http.schema.registry.url": f"https://127.0.0.1:{number}",
        "http.schema.registry.basic.auth.user.info": "admin:hush",
        "http.schema.registry.ssl.truststore.location": truststore,
    }
    port = operated(tmp_path, settings)
    with port.broker:
        Rest(f"127.0.0.1:{number}", ("admin", "hush"), own.context()).register("t-value", '"int"')
        answer = port.get("/api/schemas")
    expected = (503, "http.schema.registry.ssl") if trusted == "another" else (200, "t-value")
    assert (answer.status, expected[1] in answer.text) == (expected[0], True)
    assert "hush" not in answer.text
