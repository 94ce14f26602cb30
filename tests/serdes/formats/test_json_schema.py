"""Which JSON Schemas are valid, and where a `$ref` may lead."""

import json
from contextlib import suppress
from random import Random

import pytest
from jsonschema_specifications import REGISTRY

from registry.compatibility import incompatibilities
from serdes.formats import InvalidSchemaError, SchemaType, parse
from tests.harness.schemas.json_schema import JsonSchemaMaker
from tests.harness.schemas.mutation import damage

INTEGER = {"type": "integer"}
DRAFT_4 = "http://json-schema.org/draft-04/schema#"


def json_schema(schema, dependencies=None, **options):
    texts = {name: json.dumps(each) for name, each in (dependencies or {}).items()}
    return parse(SchemaType.JSON, json.dumps(schema), texts, **options)


def test_only_normalizing_sorts_the_keys_and_numbers_stay_exact():
    parsed = parse(
        SchemaType.JSON, '{ "type": "number",\r\n "enum": [0.10, 1e3, 1.00000000000000001]}'
    )
    assert parsed.canonical == '{"type":"number","enum":[0.10,1E+3,1.00000000000000001]}'
    assert parsed.normalized == '{"enum":[0.10,1E+3,1.00000000000000001],"type":"number"}'


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ([], "a schema must be an object"),
        ({"type": "record"}, '"type" must be one of'),
        ({"properties": {"a": "string"}}, "At #/properties/a, a schema must be"),
        ({"items": {"maxLength": -1}}, 'At #/items, "maxLength" must be'),
        ({"required": "a"}, '"required" must be an array'),
        ({"multipleOf": 0}, "above 0"),
        ({"$ref": "#/definitions/missing"}, "leads to nothing"),
        ({"$ref": "#"}, "circle"),
    ],
)
def test_a_refusal_names_the_cause(schema, message):
    with pytest.raises(InvalidSchemaError, match=message):
        json_schema(schema)


@pytest.mark.parametrize(
    ("schema", "dependencies"),
    [
        ({"$ref": "#/x/a~1b%20c/0", "x": {"a/b c": [INTEGER]}}, {}),
        ({"$ref": "#here", "$defs": {"a": INTEGER | {"$anchor": "here"}}}, {}),
        ({"$schema": DRAFT_4, "$ref": "#it", "definitions": {"a": INTEGER | {"id": "#it"}}}, {}),
        ({"$id": "urn:shop", "$ref": "#/$defs/a", "$defs": {"a": INTEGER}}, {}),
        ({"$ref": "a.json#/$defs/b"}, {"a.json": {"$defs": {"b": INTEGER}}}),
        ({"$id": "https://shop.invalid/x", "$ref": "a.json"}, {"a.json": INTEGER}),
        ({"$id": "https://shop.invalid/x", "$ref": "a"}, {"https://shop.invalid/a": INTEGER}),
        ({"$ref": "urn:a"}, {"any name": INTEGER | {"$id": "urn:a"}}),
        ({"$ref": "d/a"}, {"d/b": INTEGER, "d/a": {"$ref": "b"}}),
    ],
)
def test_a_ref_finds_its_target(schema, dependencies):
    assert json_schema(schema, dependencies).graph().keywords == INTEGER


def test_a_ref_never_reads_a_file(tmp_path):
    file = tmp_path / "a.json"
    file.write_text("{}")
    for uri in (file.as_uri(), str(file)):
        with pytest.raises(InvalidSchemaError, match="leads to nothing"):
            json_schema({"$ref": uri})


def test_the_meta_schemas_of_the_drafts_are_valid():
    documents = {uri: REGISTRY.contents(uri) for uri in REGISTRY if "draft-03" not in uri}
    assert len(documents) > 15
    for document in documents.values():
        parsed = json_schema(document, documents)
        assert incompatibilities(parsed, parsed) == []


def test_a_damaged_schema_is_refused_or_can_be_compared():
    junk = [None, True, -1, 0.5, "", "#", "//[", [], [[]], {}, {"a": None}]
    compared = 0
    for seed in range(500):
        whole, damaged = JsonSchemaMaker(seed).pair()
        damage(Random(seed), damaged, junk)
        with suppress(InvalidSchemaError):
            pair = json_schema(whole), json_schema(damaged, strict=seed % 2 == 0)
            incompatibilities(*pair)
            incompatibilities(*reversed(pair))
            compared += 1
    assert 200 < compared < 450
