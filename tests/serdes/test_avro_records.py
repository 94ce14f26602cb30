"""Avro records as JSON and back. Apache's own Python library is the judge of the bytes."""

import io
import json
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import avro.io
import avro.schema
import pytest

from protocol import varint
from serdes.codecs import codec_for
from serdes.formats import SchemaType, parse
from serdes.prefix import RecordFormatError


def codec(schema, dependencies=None):
    dependencies = {name: json.dumps(each) for name, each in (dependencies or {}).items()}
    return codec_for(parse(SchemaType.AVRO, json.dumps(schema), dependencies), dependencies)


def record(name="R", **fields):
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def logical(kind, name, /, **more):
    return {"type": kind, "logicalType": name, **more}


def apache_bytes(schema, value):
    stream = io.BytesIO()
    avro.io.DatumWriter(avro.schema.parse(json.dumps(schema))).write(
        value, avro.io.BinaryEncoder(stream)
    )
    return stream.getvalue()


MONEY = logical("bytes", "decimal", precision=30, scale=2)
FIXED_MONEY = logical("fixed", "decimal", name="F", size=4, precision=6, scale=2)
COLOUR = {"type": "enum", "name": "Colour", "symbols": ["RED", "BLUE"]}
LIST = record("Node", next=["null", "Node"])
MOMENT = datetime(1969, 12, 31, 23, 59, 59, 250_000, UTC)
EVERYTHING = [
    ("long", -(1 << 63), "-9223372036854775808"),
    ("string", 'é\n"', '"é\\n\\""'),
    ("float", 0.1, "0.1"),
    ("double", float("-inf"), '"-Infinity"'),
    (record(data="bytes", no="null", yes="boolean"), {"data": b"\xff\0", "no": None, "yes": False},
     '{"data":"/wA=","no":null,"yes":false}'),
    (record(), {}, "{}"),
    (COLOUR, "BLUE", '"BLUE"'),
    (record(m=MONEY), {"m": Decimal("-1234567890123456789012345.60")},
     '{"m":"-1234567890123456789012345.60"}'),
    (FIXED_MONEY, Decimal("-1.28"), '"-1.28"'),
    (logical("int", "date"), date(1900, 2, 28), '"1900-02-28"'),
    (logical("long", "timestamp-millis"), MOMENT, '"1969-12-31T23:59:59.250Z"'),
    (logical("long", "time-micros"), MOMENT.time(), '"23:59:59.250000"'),
    ({"type": "map", "values": {"type": "array", "items": ["int", "null"]}}, {"a": [1, None]},
     '{"a":[1,null]}'),
    (["null", COLOUR], "RED", '"RED"'),
    (LIST, {"next": {"next": None}}, '{"next":{"next":null}}'),
    (["null", "string", "long"], 7, "7"),
    (["string", "bytes"], b"abc", '{"bytes":"YWJj"}'),
    ([record("A", a="int"), record("B", b="int")], {"b": 1}, '{"B":{"b":1}}'),
    (["string", "double"], float("inf"), '{"double":"Infinity"}'),
]  # fmt: skip


@pytest.mark.parametrize(("schema", "value", "text"), EVERYTHING)
def test_apaches_bytes_become_plain_json_and_the_same_bytes_again(schema, value, text):
    data = apache_bytes(schema, value)
    assert codec(schema).to_json(data) == text
    assert codec(schema).from_json(text) == data


@pytest.mark.parametrize(
    ("name", "number", "text"),
    [
        ("timestamp-nanos", 1_000_000_001, '"1970-01-01T00:00:01.000000001Z"'),
        ("local-timestamp-micros", -1, '"1969-12-31T23:59:59.999999"'),
        ("timestamp-millis", (1 << 63) - 1, "9223372036854775807"),
        ("time-micros", -5, "-5"),
    ],
)
def test_no_time_is_rounded_or_out_of_range(name, number, text):
    times = codec(logical("long", name))
    assert times.to_json(varint.signed(number)) == text
    assert times.from_json(text) == varint.signed(number)


@pytest.mark.parametrize(
    ("schema", "given", "printed"),
    [
        (["null", "string"], '{"string": "x"}', '"x"'),
        (["null", record(a="int")], '{"R": {"a": 1}}', '{"a":1}'),
        ([record("A", a="int"), record("B", b="int")], '{"b": 1}', '{"B":{"b":1}}'),
        (["int", "long"], "4294967296", '{"long":4294967296}'),
        (record(m=MONEY), '{"m": 1234567890123456789012345.6}',
         '{"m":"1234567890123456789012345.60"}'),
        (logical("long", "timestamp-millis"), '"1970-01-01 01:00:01+01:00"',
         '"1970-01-01T00:00:01.000Z"'),
        (["null", logical("int", "date")], "1", '"1970-01-02"'),
        ("double", " 3\r\n", "3.0"),
    ],
)  # fmt: skip
def test_other_ways_to_write_a_value_are_understood(schema, given, printed):
    assert codec(schema).to_json(codec(schema).from_json(given)) == printed


def test_defaults_fill_in_and_references_are_followed():
    fields = [
        {"name": "data", "type": "bytes", "default": "\u00ff"},
        {"name": "price", "type": MONEY, "default": "\u0001\u0000"},
        {"name": "note", "type": ["null", "string"], "default": None},
        {"name": "colour", "type": "Colour", "default": "BLUE"},
    ]
    orders = codec({"type": "record", "name": "Order", "fields": fields}, {"Colour": COLOUR})
    expected = {"data": "/w==", "price": "2.56", "note": None, "colour": "BLUE"}
    assert json.loads(orders.to_json(orders.from_json("{}"))) == expected


def test_bytes_alone_have_no_length_as_in_confluents_serializers():
    assert codec("bytes").from_json('"YWJj"') == b"abc"
    assert codec("bytes").to_json(b"abc") == '"YWJj"'


@pytest.mark.parametrize(
    ("schema", "text", "cause"),
    [
        (record(a=record("S", b="int")), '{"a": {"b": 2147483648}}', "a.b must be a whole number"),
        (record(a={"type": "array", "items": "int"}), '{"a": [1, 2.5]}', r"a\[1\] must be"),
        (record(a=["null", record("S", b="int")]), '{"a": {"c": 1}}', "S has no field 'c'"),
        (record(a="int"), "{}", "a is missing"),
        (record(a="int"), '{"a": true}', "not true"),
        (record(a="int"), '{"a": 1, "a": 2}', "one name twice"),
        (["string", "int"], "[]", "must be string or int, not an array"),
        (FIXED_MONEY, '"1.005"', "2 of them after the point"),
        (FIXED_MONEY, "1e999999999", "a decimal of 6 digits"),
        ("float", "1e39", "fits a float"),
        (COLOUR, '"red"', "one of RED, BLUE"),
        (logical("long", "timestamp-millis"), '"2030-01-01T00:00:00"', "like 1970-01-01T.*Z"),
        (logical("long", "timestamp-millis"), '"2030-01-01T00:00:00.0001Z"', "timestamp-millis"),
        ("string", '"\\ud800"', "surrogate"),
        (LIST, '{"next":' * 100_000, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_json_that_does_not_fit_is_refused_with_its_place(schema, text, cause):
    with pytest.raises(RecordFormatError, match=cause):
        codec(schema).from_json(text)


@pytest.mark.parametrize(
    ("schema", "data", "cause"),
    [
        ("string", varint.signed(1 << 40) + b"abc", "does not fit"),
        ("int", b"\2\2", "1 bytes longer"),
        (COLOUR, b"\1", "a symbol of Colour"),
        (["int", "string"], b"\x08", "does not fit"),
        ({"type": "array", "items": "null"}, varint.signed(1 << 60), "take no bytes"),
        ({"type": "array", "items": record()}, varint.signed(1 << 60), "take no bytes"),
        (LIST, b"\2" * 1_000_000, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bytes_that_do_not_fit_are_refused_quickly(schema, data, cause):
    with pytest.raises(RecordFormatError, match=cause):
        codec(schema).to_json(data)


def test_damaged_bytes_give_json_or_a_refusal_and_nothing_else():
    generator, outcomes = random.Random(1), set()
    for schema, value, _ in EVERYTHING:
        damaged, data = codec(schema), apache_bytes(schema, value)
        for _ in range(300):
            at = generator.randrange(len(data) + 1)
            noise = generator.randbytes(generator.choice([1, 1, 2, 12]))
            try:
                json.loads(damaged.to_json(data[:at] + noise + data[at + 1 :]))
                outcomes.add("read")
            except RecordFormatError:
                outcomes.add("refused")
    assert outcomes == {"read", "refused"}
