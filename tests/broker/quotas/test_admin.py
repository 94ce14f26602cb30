"""Describing and altering quotas. What Kafka has too is asked of Kafka under `conformance`."""

import json
import math

import pytest
from kazoo.client import KazooClient

from protocol.errors import Code
from protocol.messages.admin.quotas import ANY, DEFAULT, EXACT
from protocol.messages.admin.scram import DescribeUserScramCredentialsRequest
from tests.harness.quotas import find_quotas, quota_request, set_quotas
from tests.harness.security import enroll
from tests.harness.servers.broker import Broker
from tests.harness.servers.kafka import Kafka, run_tool
from tests.harness.wire import Wire

ODD = "CN=a b/é*~+,<default>"
ENTITIES = {
    "user=ann": {"user": "ann"},
    "user=None": {"user": None},
    "user=<default>": {"user": "<default>"},
    f"user={ODD}": {"user": ODD},
    "client-id=app": {"client-id": "app"},
    "client-id=None": {"client-id": None},
    "client-id=app,user=ann": {"client-id": "app", "user": "ann"},
    "client-id=None,user=bo": {"user": "bo", "client-id": None},
}


@pytest.fixture(
    scope="module", params=["klamm", pytest.param("kafka", marks=pytest.mark.conformance)]
)
def server(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("quotas")
    if request.param == "kafka":
        server = Kafka(directory, zookeeper=request.getfixturevalue("zookeeper"))
    else:
        server = Broker(directory)
    with server, Wire(server.address) as wire:
        for entity in ENTITIES.values():
            set_quotas(wire, entity, producer_byte_rate=1e9)
        yield server


@pytest.fixture
def wire(server):
    with Wire(server.address) as connection:
        yield connection


@pytest.mark.parametrize(
    ("filters", "strict", "found"),
    [
        ([], False, list(ENTITIES)),
        ([], True, []),
        ([("user", EXACT, "ann")], True, ["user=ann"]),
        ([("user", EXACT, "ann")], False, ["user=ann", "client-id=app,user=ann"]),
        ([("user", EXACT, ODD)], False, [f"user={ODD}"]),
        ([("user", DEFAULT, None)], False, ["user=None"]),
        ([("user", EXACT, "<default>")], False, ["user=<default>"]),
        ([("client-id", ANY, None)], True, ["client-id=app", "client-id=None"]),
        ([("user", ANY, None), ("client-id", DEFAULT, None)], False, ["client-id=None,user=bo"]),
        ([("user", EXACT, "nobody")], False, []),
        ([("ip", ANY, None)], False, []),
    ],
)
def test_filters_find_their_entities(wire, filters, strict, found):
    expected = {name: {"producer_byte_rate": 1e9} for name in found}
    assert find_quotas(wire, *filters, strict=strict) == expected


@pytest.mark.parametrize(
    ("filters", "code"),
    [
        ([("team", ANY, None)], Code.UNSUPPORTED_VERSION),
        ([("", ANY, None)], Code.INVALID_REQUEST),
        ([("user", ANY, None), ("user", DEFAULT, None)], Code.INVALID_REQUEST),
        ([("user", ANY, None), ("ip", ANY, None)], Code.INVALID_REQUEST),
    ],
)
def test_a_bad_filter_gets_its_code(wire, filters, code):
    assert find_quotas(wire, *filters) == code


@pytest.mark.parametrize(
    ("entity", "values"),
    [
        ({}, {"producer_byte_rate": 5}),
        ({"team": "a"}, {"producer_byte_rate": 5}),
        ({"user": ""}, {"producer_byte_rate": 5}),
        ({"user": "cy"}, {"speed": 5}),
        ({"user": "cy"}, {"producer_byte_rate": 5, "consumer_byte_rate": 5.5}),
    ],
)
def test_a_bad_change_is_invalid_and_changes_nothing(wire, entity, values):
    [result] = wire.call(quota_request(entity, values)).entries
    assert result.error_code == Code.INVALID_REQUEST
    assert find_quotas(wire).keys() == ENTITIES.keys()


def test_quotas_are_checked_set_and_removed_one_by_one(wire):
    entity, own = {"user": "cy"}, ("user", EXACT, "cy")
    checked = wire.call(quota_request(entity, {"consumer_byte_rate": 7}, validate_only=True))
    assert not checked.entries[0].error_code
    assert find_quotas(wire, own) == {}
    set_quotas(wire, entity, consumer_byte_rate=7, request_percentage=12.5)
    set_quotas(wire, entity, consumer_byte_rate=None, producer_byte_rate=None)
    assert find_quotas(wire, own) == {"user=cy": {"request_percentage": 12.5}}
    set_quotas(wire, entity, request_percentage=None)
    assert find_quotas(wire, own) == {}


@pytest.mark.parametrize(
    ("entity", "key", "value", "cause"),
    [
        ({"user": "cy"}, "controller_mutation_rate", 5, "no quota"),
        ({"ip": "10.0.0.1"}, "connection_creation_rate", 5, "not 'ip'"),
        ({"user": ".."}, "producer_byte_rate", 5, "cannot name"),
        ({"user": "cy"}, "SCRAM-SHA-256", 5, "no quota"),
        ({"user": "cy"}, "SCRAM-SHA-256", None, "no quota"),
        *(
            ({"user": "cy"}, "request_percentage", v, "above 0")
            for v in (0, -1, math.nan, math.inf)
        ),
    ],
)
def test_what_could_not_be_enforced_is_refused(broker, entity, key, value, cause):
    with Wire(broker.address) as wire:
        [result] = wire.call(quota_request(entity, {key: value})).entries
    assert result.error_code == Code.INVALID_REQUEST
    assert cause in result.error_message


def test_a_users_credentials_are_neither_shown_nor_lost(tmp_path):
    broker = Broker(tmp_path)
    enroll(broker, "ann", "ann-secret")
    with broker:
        with Wire(broker.address) as wire:
            before = wire.call(DescribeUserScramCredentialsRequest(users=None))
            assert before.results
            assert find_quotas(wire) == {}
            set_quotas(wire, {"user": "ann"}, producer_byte_rate=5, consumer_byte_rate=6)
            set_quotas(wire, {"user": "ann"}, producer_byte_rate=None)
        with Wire(broker.restart().address) as wire:
            assert find_quotas(wire) == {"user=ann": {"consumer_byte_rate": 6}}
            set_quotas(wire, {"user": "ann"}, consumer_byte_rate=None)
            assert wire.call(DescribeUserScramCredentialsRequest(users=None)) == before


@pytest.mark.conformance
def test_the_znodes_are_kafkas(server, zookeeper, new_broker):
    if not isinstance(server, Kafka):
        server = new_broker({"zookeeper.connect": f"{zookeeper.address}/klamm"})
    with Wire(server.address) as wire:
        set_quotas(wire, {"user": ODD, "client-id": None}, consumer_byte_rate=1024)
        set_quotas(wire, {"user": ODD, "client-id": None}, request_percentage=50)
    client = KazooClient(server.properties["zookeeper.connect"])
    client.start()
    try:
        name = "CN%3Da%20b%2F%C3%A9%2A%7E%2B%2C%3Cdefault%3E"
        data, _ = client.get(f"/config/users/{name}/clients/<default>")
    finally:
        client.stop()
    stored = {"consumer_byte_rate": "1024", "request_percentage": "50.0"}
    assert json.loads(data) == {"version": 1, "config": stored}


@pytest.mark.conformance
def test_kafkas_tool_sets_and_shows_a_quota(broker):
    tool = "kafka.admin.ConfigCommand", "--bootstrap-server", broker.address, "--user", "dee"
    run_tool(*tool, "--alter", "--add-config", "producer_byte_rate=2048")
    assert "producer_byte_rate=2048.0" in run_tool(*tool, "--describe").stdout
