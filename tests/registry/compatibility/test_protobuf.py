"""Protobuf's rules. protoc runs once for each side, with a message for each case."""

from functools import cache

import pytest

from registry.compatibility import incompatibilities
from serdes.formats import SchemaType, parse

# The writer's body, the reader's body, and the code of the problem if there is one.
CASES = [
    ("optional int32 a = 1;", "optional Colour renamed = 1;", None),
    ("optional string a = 1;", "repeated bytes a = 1;", None),
    ("optional int32 a = 1;", "optional string b = 2;", None),
    ("optional int32 a = 1;", "oneof o { int32 a = 1; string b = 2; }", None),
    ("oneof o { int32 a = 1; int32 b = 2; }", "oneof p { int32 a = 1; int32 b = 2; }", None),
    ("map<int32, string> a = 1;", "map<int64, bytes> b = 1;", None),
    ("optional int32 a = 1;", "optional sint32 a = 1;", "FIELD_SCALAR_KIND_CHANGED"),
    ("optional float a = 1;", "optional double a = 1;", "FIELD_SCALAR_KIND_CHANGED"),
    ("map<int32, string> a = 1;", "map<int32, bool> a = 1;", "FIELD_SCALAR_KIND_CHANGED"),
    ("optional bytes a = 1;", "optional One a = 1;", "FIELD_KIND_CHANGED"),
    ("repeated One a = 1;", "map<int32, One> a = 1;", "FIELD_KIND_CHANGED"),
    ("optional One a = 1;", "optional Two a = 1;", "FIELD_NAMED_TYPE_CHANGED"),
    ("optional int32 a = 1;", "repeated int32 a = 1;", "FIELD_NUMERIC_LABEL_CHANGED"),
    ("", "required int32 a = 1;", "REQUIRED_FIELD_ADDED"),
    ("required int32 a = 1;", "", "REQUIRED_FIELD_REMOVED"),
    ("message Inner {}", "", "MESSAGE_REMOVED"),
    ("oneof o { int32 a = 1; int32 b = 2; }", "oneof o { int32 a = 1; }", "ONEOF_FIELD_REMOVED"),
    (
        "optional int32 a = 1; oneof o { int32 b = 2; }",
        "oneof o { int32 a = 1; int32 b = 2; }",
        "MULTIPLE_FIELDS_MOVED_TO_ONEOF",
    ),
]


def proto(text, **dependencies):
    return parse(SchemaType.PROTOBUF, text, dependencies)


@cache
def messages_of_all_cases():
    shared = "message One {} message Two {} enum Colour { RED = 0; }"
    writer, reader = (
        proto(shared + "".join(f"message M{i} {{ {case[side]} }}" for i, case in enumerate(CASES)))
        for side in (0, 1)
    )
    return incompatibilities(reader, writer)


@pytest.mark.parametrize("index", range(len(CASES)))
def test_only_the_listed_changes_break(index):
    codes = [each.split()[0] for each in messages_of_all_cases() if f" at M{index}." in each]
    assert codes == list(filter(None, CASES[index][2:]))


def test_the_package_must_stay():
    assert "PACKAGE_CHANGED" in incompatibilities(proto("package a;"), proto("package b;"))[0]


def test_a_change_in_an_imported_message_is_named():
    text = 'import "money"; message Order { optional Money price = 1; }'
    old, new = (
        proto(text, money=f"message Money {{ optional {kind} units = 3; optional Money tax = 4; }}")
        for kind in ("int64", "string")
    )
    assert incompatibilities(new, old) == [
        "FIELD_SCALAR_KIND_CHANGED at Money.units (field 3): "
        "the reader's string cannot read the writer's int64"
    ]
