"""Which Avro schemas are valid, and how they print."""

import json
import pickle

import fastavro
import pytest

from serdes.formats import InvalidSchemaError, SchemaTooLargeError, SchemaType, parse
from tests.harness.schemas.avro import avro_pair


def avro(schema, dependencies=None, **options):
    text = schema if isinstance(schema, str) else json.dumps(schema)
    return parse(SchemaType.AVRO, text, dependencies, **options)


def record(*fields, name="R"):
    return {"type": "record", "name": name, "fields": list(fields)}


def test_the_canonical_text_has_the_order_and_numbers_of_java():
    text = """\ufeff{"z": 1, "a": 2, "name": "shop.Order", "type": "record", /* a "comment" */\r
        "fields": [{"default": 1e7, "doc": "http://é\\u001f", "type": {"type": "double"}, // too
                    "name": "price", "order": "ASCENDING"}]}"""
    start = (
        '{"type":"record","name":"Order","namespace":"shop","fields":'
        '[{"name":"price","type":"double","doc":"http://é\\u001F","default":1.0E7}],'
    )
    assert avro(text).canonical == start + '"z":1,"a":2}'
    assert avro(text).normalized == start + '"a":2,"z":1}'


def test_served_text_matches_itself():
    served = 0
    for seed in range(300):
        text, _, dependencies = avro_pair(seed)
        try:
            parsed = pickle.loads(pickle.dumps(avro(text, dependencies)))
        except InvalidSchemaError:
            continue
        served += 1
        assert avro(parsed.canonical, dependencies).canonical == parsed.canonical
        again = avro(parsed.normalized, dependencies)
        assert again.canonical == again.normalized == parsed.normalized
    assert served > 200


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ("", "not JSON"),
        ('{"type": "int", "x": NaN}', "not JSON"),
        ('{"type": "int", "x": "\\ud800"}', "surrogate"),
        (record({"name": "a", "type": "Missing"}), "field R.a, the type Missing is not defined"),
        (record({"name": "a-b", "type": "int"}), "'a-b' is not a name"),
        (record(*[{"name": "a", "type": "int"}] * 2), "field a appears more than once"),
        (record({"name": "a", "type": "int", "default": 2**31}), "default for field R.a"),
        (record({"name": "a", "type": record()}), "defined for the second time"),
        (["int", {"type": "int"}], "int appears more than once"),
        (["int", ["null"]], "directly in a union"),
        ({"type": "enum", "name": "E", "symbols": ["A"], "default": "B"}, "not one of the symbols"),
        ({"type": "fixed", "name": "F", "size": "4"}, "size"),
    ],
)
def test_a_refusal_names_the_cause(schema, message):
    with pytest.raises(InvalidSchemaError, match=message):
        avro(schema)


def test_a_stored_schema_may_have_faults_that_older_registries_accepted():
    schema = record({"name": "a-b", "type": "string", "default": None})
    assert json.loads(avro(schema, strict=False).canonical) == schema


def test_references_stay_names_but_for_a_codec():
    money = record({"name": "units", "type": "long"}, name="a.Money")
    line = record({"name": "price", "type": "a.Money"}, name="b.Line")
    parsed = avro(["a.Money", "b.Line"], {"a.Money": json.dumps(money), "b.Line": json.dumps(line)})
    assert parsed.canonical == '["a.Money","b.Line"]'
    assert fastavro.validate({"price": {"units": 1}}, json.loads(parsed.standalone()))


def test_a_default_that_needs_itself_is_refused():
    with pytest.raises(SchemaTooLargeError):
        avro(record({"name": "a", "type": "R", "default": {}}))


def test_a_default_is_not_tried_on_every_path_through_unions():
    default = 1
    for _ in range(40):
        default = {"next": default}
    types = [record({"name": "next", "type": ["A", "B"]}, name=name) for name in "AB"]
    with pytest.raises(InvalidSchemaError, match="Invalid default"):
        avro(record({"name": "a", "type": types, "default": default}))
