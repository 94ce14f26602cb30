"""`klamm registry`: its properties, its login, and the input that it refuses."""

import json
import os
import socket
import subprocess

import pytest

from common.settings import ConfigError
from klamm.cli.properties import gather
from registry.config import RegistryConfig
from registry.rest.bodies import MAX_BODY_BYTES
from tests.harness.ports import free_port
from tests.harness.processes import run, spawn
from tests.harness.security import KLAMM, Authority
from tests.harness.servers.registry import Registry, Rest, record

STORE = {"kafkastore.bootstrap.servers": "127.0.0.1:9092"}


def test_it_runs_on_the_variables_of_confluents_image(broker, topic):
    port = free_port()
    variables = {
        "SCHEMA_REGISTRY_KAFKASTORE_BOOTSTRAP_SERVERS": f"PLAINTEXT://{broker.address}",
        "SCHEMA_REGISTRY_KAFKASTORE_TOPIC": topic,
        "SCHEMA_REGISTRY_LISTENERS": f"http://127.0.0.1:{port}",
        "SCHEMA_REGISTRY_HOST_NAME": "Registry.Example.com",
        "SCHEMA_REGISTRY_AVRO_COMPATIBILITY_LEVEL": "full",
        "SCHEMA_REGISTRY_DEBUG_MODE": "true",
        "SCHEMA_REGISTRY_PORT": "tcp://10.0.0.1:8081",
        "SCHEMA_REGISTRY_HEAP_OPTS": "-Xmx1G",
        "KLAMM_DEFAULT_LISTENERS": "PLAINTEXT://0.0.0.0:9092",
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with spawn([*KLAMM, "registry"], env=os.environ | variables, **pipes) as process:
        try:
            assert process.stdout.readline().endswith(f" is ready on http://127.0.0.1:{port}\n")
            named = {"Host": "registry.example.com:8081"}
            answer = Rest(f"127.0.0.1:{port}").call("GET", "/config", headers=named)
            assert answer.body == {"compatibilityLevel": "FULL"}
        finally:
            process.terminate()
        log = process.communicate()[1]
    assert process.returncode == 0
    assert log.count("Ignoring") == log.count("Ignoring the property 'debug.mode'") == 1


def test_a_brokers_ports_are_told_from_kubernetes_links():
    variables = {"KAFKA_SCHEMA_REGISTRY_PORT": "8081", "KAFKA_HTTP_PORT": "tcp://10.0.0.1:80"}
    assert gather(None, variables, []) == {"schema.registry.port": "8081"}


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"listeners": "http://0.0.0.0:8081"}, "set rest.password, or .*method=NONE"),
        ({"listeners": "http://localhost:1,http://:8081"}, "set rest.password"),
        ({"listeners": "8081"}, "Invalid value '8081' for listeners"),
        ({"listeners": "https://localhost:1"}, "ssl.keystore.location need each other"),
        ({"rest.password": "x", "authentication.method": "none"}, "turns the login off"),
        ({"rest.pasword": "x"}, "Did you mean rest.password"),
        ({"kafkastore.topics": "x"}, "Did you mean kafkastore.topic"),
        ({"kafkastore.topic": "a b"}, "kafkastore.topic: "),
        ({"ssl.client.authentication": "REQUIRED"}, "does not support"),
        ({"schema.compatibility.level": "SIDEWAYS"}, "BACKWARD_TRANSITIVE"),
        ({"kafkastore.bootstrap.servers": ""}, "Set kafkastore.bootstrap.servers"),
    ],
)
def test_properties_that_would_mislead_are_refused(given, complaint):
    with pytest.raises(ConfigError, match=complaint):
        RegistryConfig(STORE | given).client_properties()


def test_a_login_that_is_turned_off_by_name_gets_a_warning():
    given = {"listeners": "http://0.0.0.0:8081", "authentication.method": "NONE"}
    assert RegistryConfig(STORE | given).warnings() == [
        "Whoever can reach 0.0.0.0:8081 can change the schemas."
    ]


def test_it_gives_up_on_brokers_that_are_not_there(tmp_path):
    nowhere = f"127.0.0.1:{free_port()}"
    registry = Registry(tmp_path, nowhere, {"kafkastore.init.timeout.ms": 200})
    result = run(registry.command(), check=False)
    assert (result.returncode, "kafkastore.init.timeout.ms" in result.stderr) == (1, True)


def test_a_password_is_asked_for_over_https(new_registry, tmp_path):
    authority, address = Authority(tmp_path / "tls"), f"127.0.0.1:{free_port()}"
    tls = {"listeners": f"https://{address}", "ssl.keystore.location": authority.broker.keystore}
    registry = new_registry(tls | {"rest.password": "pä:ss"})
    for login in None, ("admin", "other"), ("other", "pä:ss"):
        assert Rest(address, login, authority.context()).code("GET", "/subjects") == 401
    assert Rest(address, ("admin", "pä:ss"), authority.context()).get("/subjects") == []
    assert "Failed login as 'other'" in registry.log_text()
    assert "pä:ss" not in registry.log_text()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Host": "rebound.example:8081", "Origin": "http://rebound.example:8081"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": "application/json; charset=utf-8", "Host": "localhost:8081"}, 200),
    ],
)
def test_a_page_of_another_web_site_cannot_call_it(rest, topic, headers, status):
    answer = rest.call("POST", f"/subjects/{topic}/versions", {"schema": '"int"'}, headers)
    assert answer.status == status
    assert (topic in rest.get("/subjects")) == (status == 200)
    assert "Access-Control-Allow-Origin" not in answer.headers


def nested(depth):
    return '{"type":"array","items":' * depth + '"int"' + "}" * depth


REFERENCE = {"name": "a", "subject": "b", "version": 1}
BAD_BODIES = {
    "empty": (b"", 400),
    "a list": (b"[]", 400),
    "not UTF-8": (b'{"schema": "\xff"}', 400),
    "half a character": ({"schema": '"\ud800"'}, 400),
    "a deep body": (b"[" * 100_000, 400),
    "no schema": ({}, 42201),
    "a schema that is no string": ({"schema": {"type": "int"}}, 42201),
    "not a schema": ({"schema": "{"}, 42201),
    "a wrong default": ({"schema": record(a={"type": "int", "default": "x"})}, 42201),
    "an unknown type": ({"schema": '"int"', "schemaType": "XML"}, 42201),
    "a file": ({"schema": json.dumps({"$ref": f"file://{__file__}"}), "schemaType": "JSON"}, 42201),
    "half a reference": ({"schema": '"int"', "references": [{"name": "a"}]}, 42201),
    "a version as text": ({"schema": '"int"', "version": "1"}, 42201),
    "a version out of turn": ({"schema": '"int"', "version": 2}, 42201),
    "odd metadata": ({"schema": '"int"', "metadata": {"properties": [1]}}, 42201),
    "odd rules": ({"schema": '"int"', "ruleSet": {"domainRules": [1]}}, 42201),
    "an odd rule": (
        {"schema": '"int"', "ruleSet": {"domainRules": [{"name": "a", "kind": 1}]}},
        42201,
    ),
    "no number": (b'{"schema": "{}", "metadata": {"x": NaN}}', 400),
    "a long schema": ({"schema": " " * 1_000_000 + '"int"'}, 42209),
    "a deep schema": ({"schema": nested(5000)}, 42209),
    "many references": ({"schema": '"int"', "references": [REFERENCE] * 201}, 42209),
    "long metadata": ({"schema": '"int"', "metadata": {"properties": {"a": "b" * 70_000}}}, 42209),
    "a long body": (b" " * (MAX_BODY_BYTES + 1), 413),
}


@pytest.mark.parametrize("name", BAD_BODIES)
def test_a_bad_body_is_refused_with_its_code(rest, topic, name):
    body, code = BAD_BODIES[name]
    assert rest.code("POST", f"/subjects/{topic}/versions", body) == code
    assert topic not in rest.get("/subjects?deleted=true")


def test_the_largest_schema_is_stored(rest, topic):
    schema = json.dumps({"type": "fixed", "name": "F", "size": 1, "doc": '"' * 499_900})
    assert json.loads(rest.register(topic, schema)["schema"]) == json.loads(schema)


@pytest.mark.parametrize("name", ["a%00b", "a%0Ab", "%FF", "__GLOBAL", ":.context:", "x" * 501])
def test_a_bad_name_is_refused(rest, name):
    assert rest.code("POST", f"/subjects/{name}/versions", {"schema": '"int"'}) == 42208


def test_a_name_may_come_as_raw_utf_8(rest):
    rest.register("größe", '"int"')
    host, port = rest.address.split(":")
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall("GET /subjects/größe/versions HTTP/1.0\r\nHost: a\r\n\r\n".encode())
        assert connection.makefile("rb").read().endswith(b"\r\n\r\n[1]")
