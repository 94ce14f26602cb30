"""`klamm schemas`, and `produce` and `consume` with schemas, beside confluent-kafka."""

import json
import sys

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.rpc.error_details_pb2 import ErrorInfo

from tests.harness.cli.command import PATIENCE_S, Klamm
from tests.harness.ports import free_port
from tests.harness.processes import run
from tests.harness.requests import create_topic
from tests.harness.servers.broker import Broker
from tests.harness.servers.registry import Registry, record

JSON_SCHEMA = '{"title": "A", "type": "object", "properties": {"domain": {"type": "string"}}}'


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("broker")) as server:
        yield server


@pytest.fixture(scope="module")
def registry(broker, tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry"), broker.address) as server:
        yield server


@pytest.fixture
def klamm(broker):
    return Klamm(broker.address)


@pytest.fixture
def schemas(registry, tmp_path, monkeypatch):
    """The command without a broker, in a directory whose `client.properties` names the registry."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "client.properties").write_text(f"schema.registry.url={registry.url}/ \r\n")
    return Klamm(None, "--command-config", "client.properties")


def write(broker, topic, *records):
    """Each record is a key, a value and headers."""
    producer = Producer({"bootstrap.servers": broker.address})
    for key, value, headers in records:
        producer.produce(topic, value, key, headers=headers)
    assert not producer.flush(PATIENCE_S)


def read(broker, topic, start, count):
    consumer = Consumer({"bootstrap.servers": broker.address, "group.id": "unused"})
    consumer.assign([TopicPartition(topic, 0, start)])
    messages = consumer.consume(count, PATIENCE_S)
    consumer.close()
    return messages


def test_a_subject_is_registered_checked_compared_and_deleted(schemas, tmp_path):
    subject = "a/b c?%-value"
    laid_out = json.dumps(json.loads(record(id="int")), indent=1).replace("\n", "\r\n")
    (tmp_path / "one.AVSC").write_bytes(f"\ufeff{laid_out}".encode())
    (tmp_path / "two.json").write_text(record(id="long", rate={"type": "double", "default": 0.5}))
    (tmp_path / "bad.avsc").write_text(record(id="int", note="string"))
    assert "--type" in schemas.fails(2, "schemas register", subject, "two.json")
    assert "not found" in schemas.fails(5, "schemas check", subject, "one.AVSC")
    assert b"Registered it as version 1" in schemas("schemas register", subject, "one.AVSC")
    refused = schemas.run("schemas check", subject, "bad.avsc", status=1)
    assert b"note" in refused.stdout
    assert schemas.json("schemas check", subject, "two.json")["compatible"]
    second = schemas.json("schemas register", subject, "two.json")
    assert (second["version"], second["new"]) == (2, True)
    assert b"It is already version 1" in schemas("schemas register", subject, "one.AVSC")
    assert {k: v for k, v in second.items() if k != "new"} in schemas.json("schemas list")
    shown = schemas(f"schemas show --id {second['id']}")
    assert json.loads(shown) == json.loads((tmp_path / "two.json").read_text())
    assert b'-      "type": "int"\n+      "type": "long"' in schemas("schemas compare", subject)
    assert schemas("schemas level", subject, "--set", "none") == b"NONE\n"
    assert b"softly" in schemas("schemas delete", subject, "--version", "1")
    assert [row["version"] for row in schemas.json("schemas list", subject)] == [2]
    listed = schemas.json("schemas list", subject, "--deleted")
    assert [(row["version"], row["deleted"]) for row in listed] == [(1, True), (2, False)]
    assert schemas.json("schemas delete", subject, "--permanent")["versions"] == [1, 2]


@pytest.mark.parametrize("kind", ["avro", "json", "protobuf"])
def test_the_commands_and_confluents_serializers_read_each_other(kind, klamm, broker, registry):
    client = SchemaRegistryClient({"url": registry.url})
    make, deserialize, value = {
        "avro": (
            lambda conf: AvroSerializer(client, record(domain="string"), conf=conf),
            AvroDeserializer(client),
            {"domain": "Köln"},
        ),
        "json": (
            lambda conf: JSONSerializer(JSON_SCHEMA, client, conf=conf),
            JSONDeserializer(None, schema_registry_client=client),
            {"domain": "Köln"},
        ),
        "protobuf": (
            lambda conf: ProtobufSerializer(ErrorInfo, client, conf),
            ProtobufDeserializer(ErrorInfo, schema_registry_client=client),
            ErrorInfo(domain="Köln"),
        ),
    }[kind]
    for conf in ({}, {"schema.id.serializer": header_schema_id_serializer}):
        context = SerializationContext(kind, "value", [])
        write(broker, kind, (b"plain", make(conf)(value, context), context.headers))
    option = f"--schema-registry {registry.url}"
    lines = klamm(f"consume {kind} --from-beginning --until-end --json {option}")
    printed = list(map(json.loads, lines.splitlines()))
    assert [(each["key"], each["value"]["domain"]) for each in printed] == [("plain", "Köln")] * 2
    klamm(f"produce {kind} --from-json {option}", stdin=lines)
    klamm(f"produce {kind} --schema-header {option}", stdin='{"domain": "Köln"}\r\n\r\n'.encode())
    read_back = [
        deserialize(each.value(), SerializationContext(kind, "value", each.headers()))
        for each in read(broker, kind, 2, 3)
    ]
    assert read_back == [value] * 3


def test_keys_tombstones_and_a_line_that_does_not_fit(klamm, registry):
    option = f"--schema-registry {registry.url} --key-separator ="
    assert "klamm schemas register paid-value" in klamm.fails(5, f"produce paid {option}")
    registry.rest.register("paid-key", '"long"')
    registry.rest.register("paid-value", record(cents="int"))
    create_topic(klamm.address, "paid")
    lines = b'1={"cents": 5}\n2=null\n3={"cents": "5"}\n'
    failure = klamm.fails(1, f"produce paid {option} --null-marker null", stdin=lines)
    assert "Line 3" in failure
    assert "cents must be a whole number" in failure
    consume = f"consume paid --from-beginning --until-end {option}"
    assert klamm(consume) == b'1={"cents":5}\n2=null\n'
    decoded = klamm(f"{consume} --json")
    assert "needs --schema-registry" in klamm.fails(1, "produce paid --from-json", stdin=decoded)
    assert "need --schema-registry" in klamm.fails(2, "produce paid --subject paid-value")


def test_what_cannot_be_decoded_is_printed_as_it_is_and_named(klamm, broker, registry):
    good = b"\0" + registry.rest.register("mixed-value", '"string"')["id"].to_bytes(4) + b"\2a"
    values = [b"text", b"\0\0\1\0\0unknown", good[:-1], good]
    write(broker, "mixed", *((None, value, []) for value in values))
    consume = "consume mixed --from-beginning --until-end --schema-registry"
    result = klamm.run(consume, registry.url, status=1)
    assert result.stdout.split(b"\n") == [*values[:3], b'"a"', b""]
    unknown, cut, total = result.stderr.splitlines()
    assert "offset 1 of mixed-0" in unknown
    assert "no schema 65536" in unknown
    assert "does not fit" in cut
    assert "2 values could not be decoded" in total

    nowhere = f"http://ann:secret@127.0.0.1:{free_port()}"
    result = klamm.run(consume, nowhere, "--timeout", "1", status=3)
    assert (result.stdout, "secret" in result.stderr) == (b"", False)
    assert b'"a"' in klamm.run(consume, f"{nowhere},{registry.url}", status=1).stdout
    assert "looks like http://" in klamm.fails(2, consume, registry.address)


def test_a_url_with_the_wrong_scheme_or_port_gets_a_hint(schemas, broker, registry):
    command = "schemas list --timeout 1 --schema-registry"
    assert "start with http://" in schemas.fails(1, command, f"https://{registry.address}")
    assert "a broker's port" in schemas.fails(3, command, f"http://{broker.address}")


def test_without_the_extra_one_line_says_what_to_install(broker, registry):
    registry.rest.register("bare-value", '"int"')
    program = "import sys, klamm.__main__ as m; sys.modules['fastavro'] = None; sys.exit(m.main())"
    options = ["--bootstrap-server", broker.address, "--schema-registry", registry.url]
    result = run([sys.executable, "-c", program, "produce", "bare", *options], check=False)
    [line] = result.stderr.splitlines()
    assert "pip install 'klamm[registry]'" in line
