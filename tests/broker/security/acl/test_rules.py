"""Decisions, the properties, the cache and the log of denials, without a broker."""

from random import Random
from types import SimpleNamespace

import pytest

from broker.config.broker_config import BrokerConfig
from broker.network.request_context import ITSELF, RequestContext
from broker.security.acl import authorizer as authorizer_module
from broker.security.acl.authorizer import Authorizer
from broker.security.acl.config import AclConfig
from common.settings import ConfigError
from controller.metadata.acls import (
    AclEntry,
    Operation,
    PatternType,
    Permission,
    Resource,
    ResourcePattern,
)
from host.network import Address
from protocol import apis

ON = {"authorizer.class.name": "kafka.security.authorizer.AclAuthorizer"}
OPEN = {"allow.everyone.if.no.acl.found": "true"}
LITERAL, PREFIXED = PatternType
DENY, ALLOW = Permission
READ, WRITE, TOPIC = Operation.READ, Operation.WRITE, Resource.TOPIC


def caller(principal="User:ann", host="192.0.2.1"):
    return RequestContext(
        apis.FETCH, 12, "c", Address(host, 4000), Address(host, 9092), "L", principal
    )


def authorizer_with(*acls, properties=None, clock=None):
    """Each ACL is a pattern's type and name, a permission, and perhaps a host."""
    clock = clock or SimpleNamespace(monotonic_ms=lambda: 0)
    authorizer = Authorizer(AclConfig(ON | (properties or {})), clock)
    held = {}
    for kind, name, permission, *host in acls:
        entry = AclEntry("User:ann", host[0] if host else "*", WRITE, permission)
        held.setdefault(ResourcePattern(TOPIC, kind, name), []).append(entry)
    authorizer.update(held)
    return authorizer


def slowly(held, call, operation, resource, name, open_by_default):
    """The rules as Kafka's manual gives them."""
    covering = [
        entry
        for pattern, entries in held.items()
        for entry in entries
        if pattern.resource is resource
        and (
            name.startswith(pattern.name)
            if pattern.type is PREFIXED
            else pattern.name in (name, "*")
        )
    ]
    own = {
        (entry.permission, entry.operation.name)
        for entry in covering
        if entry.principal in (call.principal, "User:*") and entry.host in (call.peer.host, "*")
    }
    implying = {
        "DESCRIBE": ["READ", "WRITE", "DELETE", "ALTER"],
        "DESCRIBE_CONFIGS": ["ALTER_CONFIGS"],
    }
    direct = [operation.name, "ALL"]
    if any((DENY, each) in own for each in direct):
        return False
    allowed = any((ALLOW, each) in own for each in direct + implying.get(operation.name, []))
    return allowed or (open_by_default and not covering)


@pytest.mark.parametrize("open_by_default", [False, True])
def test_decisions_follow_the_rules_through_any_changes(open_by_default):
    random = Random(1)
    pick = random.choice
    users, hosts, names = (
        ["User:ann", "User:bo"],
        ["192.0.2.1", "192.0.2.2"],
        ["a", "ab", "abc", "b", "*"],
    )
    resources, operations = [TOPIC, Resource.GROUP], list(Operation)
    authorizer, held = authorizer_with(properties=OPEN if open_by_default else {}), {}
    outcomes = set()
    for _ in range(400):
        pattern = ResourcePattern(pick(resources), pick([LITERAL, PREFIXED]), pick(names))
        held[pattern] = [
            AclEntry(
                pick([*users, "User:*"]),
                pick([*hosts, "*"]),
                pick(operations),
                pick([ALLOW, ALLOW, DENY]),
            )
            for _ in range(pick([0, 0, 1, 8]))
        ]
        authorizer.update({pattern: held[pattern]})
        for _ in range(40):
            question = (
                caller(pick(users), pick(hosts)),
                pick(operations[1:]),
                pick(resources),
                pick(names),
            )
            outcomes.add(allowed := authorizer.allows(*question))
            assert allowed == slowly(held, *question, open_by_default)
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("acls", "locked", "open_by_default"),
    [
        ([], False, True),
        ([(LITERAL, "a", ALLOW)], True, True),
        ([(LITERAL, "a", ALLOW, "192.0.2.9")], False, True),
        ([(LITERAL, "a", ALLOW), (LITERAL, "a", DENY)], False, True),
        ([(LITERAL, "ab", ALLOW), (PREFIXED, "a", DENY)], False, True),
        ([(PREFIXED, "ab", ALLOW), (PREFIXED, "a", DENY)], False, True),
        ([(PREFIXED, "a", ALLOW), (PREFIXED, "ab", DENY), (LITERAL, "a", DENY)], True, True),
        ([(LITERAL, "*", ALLOW), (PREFIXED, "a", DENY)], True, True),
        ([(LITERAL, "a", ALLOW), (LITERAL, "*", DENY)], False, False),
    ],
)
def test_an_idempotent_producer_needs_some_topic_to_write_to(acls, locked, open_by_default):
    assert authorizer_with(*acls).allows_some_topic(caller(), Operation.WRITE) == locked
    assert (
        authorizer_with(*acls, properties=OPEN).allows_some_topic(caller(), Operation.WRITE)
        == open_by_default
    )


@pytest.mark.parametrize(
    ("written", "peer"),
    [("0:0:0:0:0:0:0:1", "::1"), ("192.0.2.1", "::ffff:192.0.2.1"), ("FE80::1", "fe80::1%eth0")],
)
def test_an_address_matches_however_it_is_spelled(written, peer):
    authorizer = authorizer_with((LITERAL, "a", ALLOW, written))
    assert authorizer.allows(caller(host=peer), WRITE, TOPIC, "a")
    assert not authorizer.allows(caller(host="::2"), WRITE, TOPIC, "a")


def test_no_denial_binds_a_super_user_or_the_broker_itself():
    supers = {"super.users": " User:ann ; User:CN=bo,O=shop;"}
    authorizer = authorizer_with((LITERAL, "*", DENY), properties=supers)
    for principal in ("User:ann", "User:CN=bo,O=shop", ITSELF):
        assert authorizer.allows(caller(principal), WRITE, TOPIC, "a")
    assert not authorizer.allows(caller("User:Ann"), WRITE, TOPIC, "a")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"authorizer.class.name": "com.example.Custom"}, "expected one of"),
        (ON | {"super.users": "ann"}, "User:ann;User:bo"),
        (ON | {"super.users": "user:ann"}, "User:ann;User:bo"),
        (ON | {"super.users": "User:ann,User:bo"}, "semicolons"),
        (ON | {"super.users": "User:*"}, "expected users"),
        (ON | {"allow.everyone.if.no.acl.found": "yes"}, "true, false"),
        ({"authorizer.class": ON["authorizer.class.name"]}, "authorizer.class"),
        ({"authorizer.zookeeper.url": "other:2181"}, "authorizer.zookeeper.url"),
    ],
)
def test_a_property_that_would_not_do_what_it_says_stops_the_start(given, cause):
    with pytest.raises(ConfigError, match=cause):
        BrokerConfig(given)


def test_either_of_kafka_s_authorizers_switches_acls_on():
    standard = {
        "authorizer.class.name": " org.apache.kafka.metadata.authorizer.StandardAuthorizer "
    }
    for given, allowed in ((ON, False), (standard, False), ({"authorizer.class.name": ""}, True)):
        assert authorizer_with(properties=given).allows(caller(), READ, TOPIC, "a") == allowed


def test_the_cache_is_bounded_and_spares_the_rules(monkeypatch):
    monkeypatch.setattr(authorizer_module, "MAX_CACHED", 50)
    authorizer = authorizer_with((PREFIXED, "a", ALLOW))
    for name in (*(f"a{number}" for number in range(120)), "a" * 30_000):
        assert authorizer.allows(caller(), WRITE, TOPIC, name)
    assert len(authorizer._decisions) <= 50
    assert max(len(key[-1]) for key in authorizer._decisions) == 4
    monkeypatch.setattr(authorizer.rules, "decide", pytest.fail)
    assert authorizer.allows(caller(), WRITE, TOPIC, "a119")


def test_a_denial_is_logged_as_one_short_line_of_text(caplog):
    authorizer = authorizer_with()
    authorizer.refusal(caller("User:a\nb"), READ, TOPIC, "%s\n\x1b" + "x" * 30_000)
    [line] = caplog.messages
    assert line.startswith(r"Denied Read on Topic '%s\n\x1bxxx")
    assert line.endswith(r"to 'User:a\nb' at 192.0.2.1:4000, in Fetch")
    assert len(line) < 400


def test_one_client_cannot_flood_the_log_or_crowd_another_out(caplog):
    now_ms = 0
    authorizer = authorizer_with(clock=SimpleNamespace(monotonic_ms=lambda: now_ms))
    for number in range(1000):
        authorizer.refusal(caller(), READ, TOPIC, f"t{number}")
        authorizer.refusal(caller("User:bo"), READ, TOPIC, "same")
    assert sum("User:bo" in line for line in caplog.messages) == 1
    assert len(caplog.messages) == authorizer_module.LINES_FOR_A_CLIENT + 1
    for number in range(1000):
        authorizer.refusal(caller(f"User:{number}"), READ, TOPIC, "t")
    assert len(caplog.messages) == authorizer_module.LINES_FOR_ALL
    now_ms = authorizer_module.LOG_WINDOW_MS
    authorizer.refusal(caller(), READ, TOPIC, "later")
    assert f"Left {3000 - authorizer_module.LINES_FOR_ALL} " in caplog.messages[-2]
    assert "'later'" in caplog.messages[-1]
