"""Records in the registry's wire format are shown and matched as decoded, for who may see them."""

import json
from urllib.parse import urlencode

import pytest

from broker.security.acl.authorizer import Operation, Resource
from tests.harness.acl.stage import Acl, grant
from tests.harness.http.console import fill
from tests.harness.http.login import locked, logged_in
from tests.harness.http.records import found, offsets, step
from tests.harness.http.support import batch
from tests.harness.ports import free_port
from tests.harness.servers.registry import Rest, record
from tests.harness.wire import Wire

PROTO = 'syntax = "proto3";\nmessage Ping { string city = 1; }'


def marked(schema_id, data):
    return b"\0" + schema_id.to_bytes(4) + data


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    registry_port = free_port()
    port = locked(tmp_path_factory.mktemp("broker"), {"schema.registry.port": registry_port})
    with port.broker:
        yield port, Rest(f"127.0.0.1:{registry_port}", ("root", "root-secret"))
    assert "Traceback" not in port.broker.log_text()


def test_keys_and_values_are_decoded_and_the_rest_show_their_bytes_and_the_reason(site, topic):
    port, rest = site
    key = marked(rest.register(f"{topic}-key", '"string"')["id"], b"\6ann")
    avro = rest.register(f"{topic}-value", record(id="long", city="string"))["id"]
    proto = rest.register(f"{topic}-ping", PROTO, schemaType="PROTOBUF")["id"]
    good = marked(avro, b"\xfe" + b"\xff" * 8 + b"\1\nK\xc3\xb6ln")
    others = marked(proto, b"\0\n\4Bonn"), marked(avro, b"\2\x7e"), marked(999, b"?"), b"plain"
    fill(port, topic, batch(good, key=key), batch(*others))
    root = logged_in(port, "root")
    first, ping, cut, unknown, plain = records = found(root, topic=topic, offset=0)
    assert (first["key"]["text"], first["value"]["schema"]) == ('"ann"', avro)
    assert first["value"]["text"] == '{"id":9223372036854775807,"city":"Köln"}'
    assert json.loads(ping["value"]["text"]) == {"city": "Bonn"}
    assert (cut["value"]["hex"], bool(cut["value"]["undecoded"])) == (others[1].hex(), True)
    assert "no schema 999" in unknown["value"]["undecoded"]
    assert plain["value"] == {"size": 5, "cut": False, "text": "plain"}
    for condition in {"key": "ann"}, {"text": "köln"}, {"field": "id=9223372036854775807"}:
        assert found(root, topic=topic, **condition) == records[:1]
    assert offsets(found(root, topic=topic, field="city=Bonn")) == [1]
    assert "searched as bytes" in step(root, topic=topic, text="Bonn")["notes"][0]
    place = urlencode({"topic": topic, "offset": 0, "part": "value", "decoded": 1})
    assert root.get(f"/api/records/download?{place}").text == first["value"]["text"]


def test_records_take_read_on_their_topic_and_a_schema_its_own_permission(site, topic):
    port, rest = site
    secret = rest.register(f"other-{topic}-value", record(secret_name="int"))["id"]
    fill(port, topic, batch(marked(secret, b"\2")))
    ann = logged_in(port, "ann")
    with Wire(port.broker.address) as wire:
        grant(wire, Acl(Operation.DESCRIBE, Resource.TOPIC, topic))
        for view in "records", "records/tail", "records/download":
            for name in topic, "absent":
                assert ann.get(f"/api/{view}?topic={name}&offset=0&part=value").status == 403
        grant(wire, Acl(Operation.READ, Resource.TOPIC, topic))
    assert len(found(logged_in(port, "root"), topic=topic, text="secret_name")) == 1
    assert found(ann, topic=topic, text="secret_name") == []
    assert "that you may see" in found(ann, topic=topic)[0]["value"]["undecoded"]
