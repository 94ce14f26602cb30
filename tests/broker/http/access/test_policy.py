"""What the settings make of the console: never an easier way in than the listeners."""

import pytest

from broker.config.broker_config import BrokerConfig
from broker.http.access.policy import ConsolePolicy

OPEN = {"http.host": "0.0.0.0"}
NONE = {"http.authentication.method": "none"}
PASSWORD = {"http.password": "secret"}
RECORDS = {"http.records.enable": "true"}
SASL = {"listeners": "PLAINTEXT://127.0.0.1:1,SASL_PLAINTEXT://127.0.0.1:2"}
TLS = {"listeners": "SSL://127.0.0.1:1"}
CERTIFICATES = TLS | {"ssl.client.auth": "required"}
BOTH = {"listeners": "SASL_SSL://:1", "listener.name.sasl_ssl.ssl.client.auth": "required"}


def policy(given):
    return ConsolePolicy(BrokerConfig({"http.write.enable": "true"} | given))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, "records actions"),
        ({"http.host": "[::1]"}, "records actions"),
        ({"http.records.enable": "false", "http.write.enable": "false"}, ""),
        (OPEN, "closed"),
        (OPEN | RECORDS, "closed"),
        ({"http.trusted.proxies": "127.0.0.1"}, "closed"),
        (OPEN | NONE, "actions"),
        (OPEN | NONE | RECORDS, "records actions"),
        (OPEN | PASSWORD, "login records actions"),
        (SASL, "login records actions"),
        (SASL | NONE | RECORDS, ""),
        (TLS, "records actions"),
        (CERTIFICATES, "closed"),
        (CERTIFICATES | NONE | RECORDS, ""),
        (CERTIFICATES | PASSWORD, "login actions"),
        (CERTIFICATES | PASSWORD | RECORDS, "login records actions"),
        (BOTH, "login actions"),
    ],
)
def test_what_the_console_offers(given, expected):
    made = policy(given)
    offered = {
        "login": made.has_login,
        "records": not made.why_records_hidden(is_private=True),
        "actions": not made.why_read_only(),
    }
    named = " ".join(name for name, is_offered in offered.items() if is_offered)
    assert ("closed" if made.why_closed else named) == expected


def test_records_that_the_listeners_encrypt_are_not_sent_in_the_clear():
    assert "HTTPS" in policy(TLS | OPEN | NONE | RECORDS).why_records_hidden(is_private=False)


@pytest.mark.parametrize(
    ("given", "warning"),
    [
        (OPEN, "http.authentication.method=NONE"),
        (OPEN | SASL, "http.ssl.keystore.location"),
        (NONE | PASSWORD, "Ignoring http.password"),
        (NONE | SASL, "Ignoring http.write.enable"),
    ],
)
def test_the_start_says_what_will_not_work(given, warning):
    [said] = policy(given).warnings()
    assert warning in said


def test_the_users_of_a_listener_for_brokers_alone_cannot_log_in():
    given = {
        "zookeeper.connect": "127.0.0.1:1",
        "listeners": "SASL_PLAINTEXT://:1,SASL_SSL://:2",
        "inter.broker.listener.name": "SASL_PLAINTEXT",
    }
    assert BrokerConfig(given).user_listeners == ["SASL_SSL"]
