"""JSON Schema and Protobuf records as JSON and back, and how any record names its schema."""

import json
import socket
import uuid

import pytest

from serdes import prefix
from serdes.codecs import codec_for
from serdes.formats import SchemaType, parse
from serdes.prefix import RecordFormatError, SchemaMark

PROTO = """
syntax = "proto3";
package shop;
import "google/protobuf/timestamp.proto";
import "money.proto";
message Order {
  int64 order_id = 1;
  google.protobuf.Timestamp at = 2;
  Money total = 3;
  map<string, int32> counts = 4;
}
message Other { map<string, string> tags = 1; message Inner { string name = 1; } }
"""
MONEY = {"money.proto": 'syntax = "proto3"; message Money { sint32 cents = 1; }'}


@pytest.fixture(scope="module")
def protobuf():
    return codec_for(parse(SchemaType.PROTOBUF, PROTO, MONEY), MONEY)


def json_codec(schema, **dependencies):
    texts = {f"{name}.json": json.dumps(each) for name, each in dependencies.items()}
    return codec_for(parse(SchemaType.JSON, json.dumps(schema), texts, strict=False), texts)


def test_a_protobuf_message_has_its_path_and_shows_its_defaults(protobuf):
    data = protobuf.from_json('{"orderId": 1, "at": "1970-01-01T00:00:02Z", "total": {}}')
    assert data == b"\0" + b"\x08\x01" + b"\x12\x02\x08\x02" + b"\x1a\x00"
    shown = {"order_id": "1", "at": "1970-01-01T00:00:02Z", "total": {"cents": 0}, "counts": {}}
    assert json.loads(protobuf.to_json(data)) == shown


@pytest.mark.parametrize("name", ["shop.Other.Inner", "Other.Inner"])
def test_a_nested_message_is_chosen_by_name_and_found_by_path(protobuf, name):
    data = protobuf.from_json('{"name": "é"}', name)
    assert prefix.read_message_path(data)[0] == (1, 1)  # the map's entry type comes first
    assert protobuf.to_json(data) == '{"name":"é"}'


def test_what_does_not_fit_a_protobuf_schema_is_refused(protobuf):
    for text, message, cause in [
        ('{"nope": 1}', None, "no field named"),
        ('{"order_id": "x"}', None, "order_id"),
        ("[]", None, "must be a JSON object"),
        ("{}", "Missing", "no message Missing"),
    ]:
        with pytest.raises(RecordFormatError, match=cause):
            protobuf.from_json(text, message)
    for data in (
        b"",
        b"\x02\x0a",
        b"\x01",
        b"\0\x12\x7f",
        b"\xff" * 20,
        b"\0\x12\x07\x08" + b"\xff" * 5 + b"\x7f",
    ):
        with pytest.raises(RecordFormatError):
            protobuf.to_json(data)


def test_json_keeps_its_digits_and_is_checked_through_references():
    schema = {"$id": "https://example.com/a.json", "properties": {"n": {"$ref": "number.json"}}}
    codec = json_codec(schema, number={"type": "number"})
    data = codec.from_json('{"n":\r\n 0.12345678901234567890}\n')
    assert codec.to_json(data) == '{"n": 0.12345678901234567890}'
    with pytest.raises(RecordFormatError, match=r"at \$.n, 'x' is not of type 'number'"):
        codec.from_json('{"n": "x"}')
    with pytest.raises(RecordFormatError, match="not JSON"):
        codec.to_json(b"\x08\x01")


def test_a_reference_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/schema.json"
        with pytest.raises(ValueError, match=r"schema\.json"):
            json_codec({"$ref": url}).from_json("1")
        with pytest.raises(BlockingIOError):
            server.accept()


def test_the_last_header_names_the_schema_and_otherwise_the_prefix_does():
    guid = uuid.uuid4()
    headers = [
        (b"__value_schema_id", b"\0\0\0\0\7"),
        (b"__value_schema_id", b"\1" + guid.bytes + b"\0"),
    ]
    data = b"\0\0\0\1\0rest"
    assert prefix.read_mark(data, headers) == SchemaMark(str(guid), b"\0" + data)
    assert prefix.read_mark(data, headers, is_key=True) == SchemaMark(256, b"rest")
    assert prefix.write_mark(str(guid)) == b"\1" + guid.bytes
    assert prefix.write_mark(256) == data[:5]
    with pytest.raises(RecordFormatError, match="header"):
        prefix.read_mark(data, [(b"__value_schema_id", b"text")])


@pytest.mark.parametrize("data", [b"", b"text", b"\0\0\1", (7).to_bytes(8), b"\1" * 20])
def test_other_data_names_no_schema(data):
    assert prefix.read_mark(data) is None
