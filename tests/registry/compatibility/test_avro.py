"""Avro's rules. test_avro_with_java.py compares them with Java's on thousands of pairs."""

import json

import pytest

from registry.compatibility import incompatibilities
from serdes.formats import SchemaType, parse


def problems(reader, writer):
    return incompatibilities(*(parse(SchemaType.AVRO, json.dumps(s)) for s in (reader, writer)))


def record(name="R", aliases=(), **fields):
    members = [{"name": key, "type": value} for key, value in fields.items()]
    return {"type": "record", "name": name, "aliases": list(aliases), "fields": members}


def enum(symbols, **more):
    return {"type": "enum", "name": "E", "symbols": list(symbols), **more}


@pytest.mark.parametrize(
    ("narrow", "wide", "code"),
    [
        ("int", "double", "TYPE_MISMATCH"),
        (["null", "int"], ["long", "string", "null"], "MISSING_UNION_BRANCH"),
        (enum("AB"), enum("ABC"), "MISSING_ENUM_SYMBOLS"),
        (record("a.Old"), record("New", ["a.Old"]), "NAME_MISMATCH"),
        (record(a="int"), record(), "READER_FIELD_MISSING_DEFAULT_VALUE"),
        (record(a=["null", "R"], b="int"), record(a=["null", "R"], b="long"), "TYPE_MISMATCH"),
    ],
)
def test_a_schema_may_be_widened_but_not_narrowed(narrow, wide, code):
    assert problems(wide, narrow) == []
    assert problems(narrow, wide)[0].startswith(code)


def test_an_enum_with_a_default_reads_unknown_symbols():
    assert problems(enum("A", default="A"), enum("AB")) == []


def test_a_message_names_the_field():
    def order(price):
        return record("shop.Order", lines={"type": "array", "items": record("Line", price=price)})

    assert problems(order("int"), order("string")) == [
        "TYPE_MISMATCH at Order.lines[].price: the reader's int cannot read the writer's string"
    ]


def test_another_format_is_incompatible():
    avro, other = parse(SchemaType.AVRO, '"string"'), parse(SchemaType.JSON, "{}")
    assert incompatibilities(other, avro)[0].startswith("SCHEMA_TYPE_CHANGED")
