"""The topic: taking over Confluent's, leaving it readable, and refusing one that is unfit."""

import json
import time

import pytest

from protocol.records.record import BatchRecord, build_batch
from tests.harness import requests, schemas_topic
from tests.harness.processes import run
from tests.harness.schemas_topic import COMPACTED, version_key, version_record
from tests.harness.servers.registry import Registry, record
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

NOOP = b'{"keytype":"NOOP","magic":0}'
OLD_KEY = b'{"subject":"early","version":1,"magic":0,"keytype":"SCHEMA"}'
PROTO = 'syntax = "proto3";\npackage shop;\n\n// printed otherwise\nmessage A {\n\tint32 id=1;\n}\n'
LAX = record(a={"type": "int", "default": "none"})
GUID = "0f0e0d0c-0b0a-0908-0706-050403020100"
CONFLUENTS = [
    (NOOP, None),
    version_record("orders-value", 1, 1, record(a="int"), offset=1, ts=2, future={"x": None}),
    version_record("orders-value", 2, 41, record(a="long"), guid=GUID),
    version_record("proto-value", 1, 2, PROTO, schemaType="PROTOBUF"),
    version_record("lax-value", 1, 3, LAX),
    version_record("xml-value", 1, 4, "<xs:schema/>", schemaType="XML"),
    (OLD_KEY, version_record("early", 1, 5, '"bytes"')[1]),
    version_record("hidden", 1, 6, '"float"'),
    (
        {"keytype": "DELETE_SUBJECT", "subject": "hidden", "magic": 0},
        {"subject": "hidden", "version": 1},
    ),
    version_record(":.test:orders-value", 1, 1, '"boolean"'),
    version_record("removed", 1, 99, '"double"'),
    (version_key("removed", 1), None),
    ({"keytype": "CONFIG", "subject": None, "magic": 0}, {"compatibilityLevel": "FULL"}),
    ({"keytype": "CONFIG", "subject": "early", "magic": 0}, {"compatibilityLevel": "NONE", "x": 1}),
    ({"keytype": "MODE", "subject": "xml-value", "magic": 0}, {"mode": "READONLY"}),
    ({"keytype": "CONTEXT", "tenant": "default", "context": ".test", "magic": 0}, {"x": 1}),
    ({"keytype": "CLEAR_SUBJECT", "subject": "hidden", "magic": 0}, {"subject": "hidden"}),
    ({"keytype": "ASSOC", "magic": 0}, b"not JSON"),
    (b"not JSON", b"{}"),
    (version_key("torn", 1), {"id": "1"}),
]


def test_it_takes_over_confluents_topic_with_every_id_unchanged(broker, topic, new_registry):
    requests.create_topic(broker.address, topic, settings=COMPACTED)
    schemas_topic.write(broker.address, topic, CONFLUENTS)
    registry = new_registry()
    rest = registry.rest
    assert registry.log_text().count("Skipping offset") == 2
    texts = {1: record(a="int"), 2: PROTO, 3: LAX, 4: "<xs:schema/>", 5: '"bytes"', 6: '"float"'}
    assert {n: rest.get(f"/schemas/ids/{n}")["schema"] for n in texts} == texts
    assert rest.get("/schemas/ids/1?subject=:.test:")["schema"] == '"boolean"'
    assert rest.get("/contexts") == [".", ".test"]
    assert rest.get(f"/schemas/guids/{GUID}")["schema"] == record(a="long")
    assert rest.get("/subjects?deletedOnly=true") == ["hidden"]
    assert (rest.get("/config"), rest.get("/mode/xml-value")) == (
        {"compatibilityLevel": "FULL"},
        {"mode": "READONLY"},
    )
    serialized = rest.get("/schemas/ids/2?format=serialized")["schema"]
    assert rest.register("proto-value", serialized, schemaType="PROTOBUF")["id"] == 2
    assert rest.register("lax-value", f" {LAX}")["id"] == 3
    assert rest.register("another", '"boolean"')["id"] == 100

    rest.ok("DELETE", "/subjects/orders-value/versions/1")
    rest.ok("PUT", "/config/early", {"compatibility": "FULL"})
    rest.ok("DELETE", "/subjects/early")
    rest.ok("DELETE", "/subjects/early?permanent=true")
    written = schemas_topic.read(broker.address, topic)[len(CONFLUENTS) :]
    assert [
        (key.decode(), value and json.loads(value)) for key, value in written if key != NOOP
    ] == [
        (
            '{"keytype":"SCHEMA","subject":"another","version":1,"magic":1}',
            {
                "subject": "another",
                "version": 1,
                "id": 100,
                "schema": '"boolean"',
                "deleted": False,
            },
        ),
        (
            '{"keytype":"SCHEMA","subject":"orders-value","version":1,"magic":1}',
            CONFLUENTS[1][1] | {"deleted": True},
        ),
        (
            '{"keytype":"CONFIG","subject":"early","magic":0}',
            {"subject": "early", "compatibilityLevel": "FULL", "x": 1},
        ),
        (
            '{"keytype":"DELETE_SUBJECT","subject":"early","magic":0}',
            {"subject": "early", "version": 1},
        ),
        (OLD_KEY.decode(), None),
        ('{"keytype":"SCHEMA","subject":"early","version":1,"magic":1}', None),
        ('{"keytype":"CONFIG","subject":"early","magic":0}', None),
    ]


@pytest.mark.parametrize(
    ("partitions", "policy", "complaint"),
    [
        (1, "delete", "Set cleanup.policy=compact"),
        (1, "compact,delete", "retention would delete schemas"),
        (2, "compact", "has 2 partitions"),
    ],
)
def test_a_topic_that_could_lose_schemas_is_refused(
    broker, topic, tmp_path, partitions, policy, complaint
):
    requests.create_topic(broker.address, topic, partitions, settings={"cleanup.policy": policy})
    result = run(
        Registry(tmp_path, broker.address, {"kafkastore.topic": topic}).command(), check=False
    )
    assert (result.returncode, complaint in result.stderr) == (1, True), result.stderr


def test_an_id_is_not_given_again_once_compaction_has_removed_its_schema(
    new_broker, topic, new_registry
):
    broker = new_broker({"log.cleaner.backoff.ms": 20})
    eager = {"segment.ms": 1, "delete.retention.ms": 0, "min.cleanable.dirty.ratio": 0}
    requests.create_topic(broker.address, topic, settings=COMPACTED | eager)
    first, behind = new_registry(servers=broker.address), new_registry(servers=broker.address)
    first.rest.register("kept", '"int"')
    assert first.rest.register("gone", '"long"')["id"] == 2
    assert behind.rest.get("/subjects") == ["gone", "kept"]
    behind.pause()
    first.rest.ok("DELETE", "/subjects/gone")
    first.rest.ok("DELETE", "/subjects/gone?permanent=true")

    def is_compacted():
        first.rest.ok("PUT", "/mode", {"mode": "READWRITE"})
        keys = [key for key, _ in schemas_topic.read(broker.address, topic)]
        return not any(b'"SCHEMA","subject":"gone"' in key for key in keys)

    eventually(is_compacted, interval_s=0.05)
    assert first.restart().rest.register("new", '"string"')["id"] == 3
    behind.resume()
    assert behind.rest.get("/subjects?deleted=true") == ["kept", "new"]


def test_it_writes_after_compaction_has_emptied_its_last_batch_and_all_has_restarted(
    new_broker, topic, new_registry
):
    """Confluent's registry has had the topic in between, and replaced each of our records."""
    broker = new_broker({"log.cleaner.backoff.ms": 20})
    eager = {"segment.ms": 1, "delete.retention.ms": 0, "min.cleanable.dirty.ratio": 0}
    requests.create_topic(broker.address, topic, settings=COMPACTED | eager)
    registry = new_registry(servers=broker.address)
    registry.rest.register("a", '"int"')
    registry.rest.register("b", '"long"')
    registry.stop()
    schemas_topic.write(broker.address, topic, [version_record("b", 1, 2, '"long"', ts=1)])

    def is_compacted():
        noop = build_batch([BatchRecord(0, time.time_ns() // 10**6, NOOP, None)])
        with Wire(broker.address) as wire:
            requests.base_offset(wire.call(requests.produce_request(topic, noop)))
        values = [value or b"" for _, value in schemas_topic.read(broker.address, topic)]
        return not any(b"writeId" in value for value in values)

    eventually(is_compacted, interval_s=0.05)
    broker.restart()
    assert registry.start().rest.register("c", '"string"')["id"] == 3


def test_a_subject_with_more_versions_than_one_batch_takes_is_removed(broker, topic, new_registry):
    requests.create_topic(broker.address, topic, settings=COMPACTED)
    versions = [version_record("a", number, number, '"int"') for number in range(1, 451)]
    schemas_topic.write(broker.address, topic, versions, per_batch=500)
    rest = new_registry().rest
    assert rest.ok("DELETE", "/subjects/a") == list(range(1, 451))
    assert rest.ok("DELETE", "/subjects/a?permanent=true") == list(range(1, 451))
    assert rest.get("/schemas?deleted=true") == []


def test_without_brokers_it_serves_what_it_has_and_denies_nothing(new_broker, new_registry):
    broker = new_broker()
    rest = new_registry({"kafkastore.timeout.ms": 300}, broker.address).rest
    added = rest.register("a", '"int"')
    broker.kill()
    assert rest.register("a", '{"type": "int"}') == rest.get("/subjects/a/versions/latest") == added
    assert rest.code("GET", "/schemas/ids/2") == rest.refusal("b", '"long"')[0] == 50002
    broker.start()
    eventually(lambda: rest.call("GET", "/schemas/ids/2").status == 404)
