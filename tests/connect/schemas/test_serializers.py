"""confluent-kafka's serializers judge the converters: each side reads what the other wrote."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import message_factory

from klamm.connector import DataError, Schema, Struct
from serdes.formats import SchemaType, parse
from tests.harness.servers.registry import record

LATEST = {"auto.register.schemas": False, "use.latest.version": True}
IN_HEADER = {"value.schema.id.serializer": "HeaderSchemaIdSerializer"}
MOMENT = datetime(2024, 2, 29, 1, 2, 3, 4000, UTC)

PROTO = """
    syntax = "proto3";
    package shop;
    import "google/protobuf/timestamp.proto";
    import "google/protobuf/wrappers.proto";
    import "google/protobuf/struct.proto";
    message First {}
    message Order {
      enum State { NEW = 0; PAID = 3; }
      uint64 big = 1;
      sint32 small = 2;
      State state = 7;
      oneof payment { string card = 4; int64 account = 5; }
      map<int32, Order> parts = 6;
      optional string note = 8;
      google.protobuf.Timestamp at = 9;
      google.protobuf.StringValue nick = 10;
      repeated float weights = 11;
      google.protobuf.Struct extra = 12;
    }
"""


@pytest.fixture
def client(registry):
    with SchemaRegistryClient({"url": registry.url}) as opened:
        yield opened


def context(topic, headers=None):
    return SerializationContext(topic, MessageField.VALUE, headers)


def raw(headers):
    return [(name.encode(), value) for name, value in headers]


def logical(kind, name, **more):
    return {"type": {"type": kind, "logicalType": name, **more}}


def test_avro(client, converter, topic):
    text = record(
        "shop.Order",
        state={"type": {"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]}},
        either=["null", "long", "string", "State", "Order"],
        price=logical("fixed", "decimal", size=5, precision=9, scale=2),
        day=logical("int", "date"),
        at=logical("long", "timestamp-millis"),
        fine=logical("long", "timestamp-micros"),
        tags={"type": {"type": "map", "values": "float"}, "default": {"a": 1}},
    ).replace('"size"', '"name":"Price","size"')
    sent = {"state": "PAID", "either": "x", "price": Decimal("-12.50"), "day": date(1, 1, 1)}
    sent |= {"at": MOMENT, "fine": MOMENT.replace(microsecond=7), "tags": {"b": 0.5}}
    headers, both = [], converter("Avro", {"enhanced.avro.schema.support": True})
    serializer = AvroSerializer(
        client, text, conf={"schema.id.serializer": header_schema_id_serializer}
    )
    data = serializer(sent, context(topic, headers))
    value, schema = both.decode_with_headers(topic, data, raw(headers))
    either = {"long": None, "string": "x", "shop.State": None, "shop.Order": None}
    assert value == sent | {"either": either, "fine": 1_709_168_523_000_007}
    assert schema.fields["tags"].default == {"a": 1.0}
    written = both.encode(topic, value, schema)
    assert written[5:] == data
    assert AvroDeserializer(client)(written, context(topic)) == sent
    with pytest.raises(DataError, match="precision of 9"):
        both.encode(topic, value | {"price": Decimal("12345678.00")}, schema)


def test_json_schema(client, converter, topic):
    def pet(kind):
        return {
            "type": "object",
            "properties": {"kind": {"const": kind}, "age": {"type": "integer"}},
        }

    properties = {
        "n": {"type": "integer"},
        "note": {"type": ["string", "null"]},
        "lacking": {"type": "number"},
        "pet": {"oneOf": [pet("cat"), {"$ref": "#/definitions/dog"}]},
        "prices": {"type": "object", "additionalProperties": {"type": "number"}},
    }
    whole = {"title": "Order", "type": "object", "properties": properties, "required": ["n"]}
    text = json.dumps(whole | {"definitions": {"dog": pet("dog")}})
    sent = {"n": 2**53 + 1, "note": None, "pet": {"kind": "dog", "age": 3}, "prices": {"a": 0.1}}
    serializer, both = JSONSerializer(text, client), converter("JsonSchema", LATEST)
    value, schema = both.decode(topic, serializer(sent, context(topic)))
    branch = "io.confluent.connect.json.OneOf.field."
    assert value == sent | {"lacking": None, "pet": {f"{branch}0": None, f"{branch}1": sent["pet"]}}
    deserializer = JSONDeserializer(None, schema_registry_client=client)
    assert deserializer(both.encode(topic, value, schema), context(topic)) == sent
    more, schema = both.decode(topic, serializer(sent | {"undeclared": [1.5]}, context(topic)))
    assert (more, schema) == (value | {"undeclared": [1.5]}, None)


def test_a_json_schema_that_we_register_validates_our_records(client, converter, topic):
    fields = {
        "price": Schema.decimal(2),
        "at": Schema.TIMESTAMP,
        "no": Schema("int8", optional=True),
    }
    row = Struct(Schema("struct", name="Row", fields=fields), price=Decimal("1.50"), at=MOMENT)
    deserializer = JSONDeserializer(None, schema_registry_client=client)
    for style, price in ("BASE64", "AJY="), ("NUMERIC", 1.5):
        both = converter("JsonSchema", {"decimal.format": style})
        data = both.encode(topic, row, None)
        assert deserializer(data, context(topic)) == {
            "price": price,
            "at": 1709168523004,
            "no": None,
        }
        assert str(both.decode(topic, data)[0]["price"]) == "1.50"


def test_protobuf(client, converter, topic):
    file = parse(SchemaType.PROTOBUF, PROTO).file_descriptor()
    order = message_factory.GetMessageClass(file.message_types_by_name["Order"])
    sent = order(big=2**64 - 1, small=-1, state=3, account=0, parts={4: {"card": "c"}}, note="")
    sent.MergeFrom(order(at={"seconds": -1, "nanos": 123_456_789}, nick={}, weights=[0.1]))
    sent.extra.update({"fields": {"a": [1, None, {}]}})
    data = ProtobufSerializer(order, client)(sent, context(topic))
    both = converter("Protobuf", LATEST | IN_HEADER | {"wrapper.for.nullables": True})
    value, schema = both.decode(topic, data)
    assert {name: item for name, item in value.items() if name not in ("parts", "at", "extra")} == {
        "big": 2**64 - 1,
        "small": -1,
        "state": "PAID",
        "note": "",
        "nick": "",
        "payment_0": {"card": None, "account": 0},
        "weights": [0.1],
    }
    assert str(value["at"]) == "1969-12-31 23:59:59.123456789+00:00"
    assert (value["parts"][4]["note"], value["parts"][4]["at"]) == (None, None)
    written = both.encode_with_headers(topic, value, schema, headers := [])
    named = [(name.decode(), mark) for name, mark in headers]
    assert ProtobufDeserializer(order, None, client)(written, context(topic, named)) == sent
    with pytest.raises(DataError, match="does not fit in an int64"):
        converter("Avro").encode(topic, value, schema)

    own = converter("Protobuf", {"enhanced.protobuf.schema.support": True})
    written = own.encode(f"{topic}-own", *own.decode(topic, data))
    assert ProtobufDeserializer(order, None, client)(written, context(f"{topic}-own")) == sent
