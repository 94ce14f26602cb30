"""JSON Schema's rules, one by one and against a validator."""

import json
from random import Random

import pytest
from jsonschema.validators import validator_for

from registry.compatibility import incompatibilities
from serdes.formats import SchemaType, parse
from tests.harness.schemas.json_schema import SCALARS, JsonSchemaMaker, random_value

STRING, INTEGER, NUMBER = ({"type": name} for name in ("string", "integer", "number"))


def problems(reader, writer):
    return incompatibilities(*(parse(SchemaType.JSON, json.dumps(s)) for s in (reader, writer)))


def thing(additional=True, required=(), **properties):
    rest = {"additionalProperties": additional, "required": list(required)}
    return {"type": "object", "properties": properties, **rest}


def closed_over(base):
    return {"allOf": [{"properties": base["properties"]}], "unevaluatedProperties": False}


def list_of(item):
    """A generic list, whose item the top document replaces through a dynamic anchor."""
    anchor = {"$dynamicAnchor": "item"}
    generic = {"$id": "list", "items": {"$dynamicRef": "#item"}, "$defs": {"any": anchor}}
    return {"$ref": "list", "$defs": {"list": generic, "item": item | anchor}}


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        (INTEGER, NUMBER),
        (STRING, {}),
        (False, STRING),
        (STRING, {"type": ["null", "string"]}),
        (STRING, {"oneOf": [INTEGER, STRING]}),
        ({"type": ["null", "string"]}, {"oneOf": [STRING, {"type": "null"}, INTEGER]}),
        ({"oneOf": [STRING, INTEGER]}, {"anyOf": [NUMBER, {"type": "null"}, STRING]}),
        ({"anyOf": [INTEGER, STRING]}, {"oneOf": [{"type": "null"}, {"anyOf": [STRING, INTEGER]}]}),
        ({"anyOf": [INTEGER, STRING]}, {"anyOf": [{"minLength": 0}, INTEGER]}),
        (
            {"allOf": [STRING, {"maxLength": 3}, {"minLength": 1}]},
            {"allOf": [{"maxLength": 4}, STRING]},
        ),
        ({"maxLength": 3}, {"maxLength": 4}),
        ({"minItems": 2}, {"minItems": 1}),
        ({"exclusiveMinimum": 1}, {"minimum": 1}),
        ({"maximum": 1, "exclusiveMaximum": True}, {"maximum": 1}),
        ({"multipleOf": 0.3}, {"multipleOf": 0.1}),
        (STRING | {"pattern": "a"}, STRING),
        ({"uniqueItems": True}, {"uniqueItems": False}),
        ({"const": 1.0}, {"enum": [True, 1]}),
        ({"dependencies": {"a": ["b", "c"]}}, {"dependentRequired": {"a": ["b"]}}),
        (closed_over(thing(a={})), closed_over(thing(a={}, b={}))),
        (list_of(INTEGER), list_of(NUMBER)),
        ({"not": NUMBER}, {"not": INTEGER}),
        (thing(required="a", a=STRING), thing(a=STRING)),
        (thing(False), thing()),
        (thing(a=STRING), thing()),
        (thing(False), thing(False, a=STRING)),
        (thing(False), thing(False, "a", a=STRING | {"default": ""})),
        (thing(INTEGER), thing(INTEGER, a=NUMBER)),
        (thing(False, x1=INTEGER), thing(False) | {"patternProperties": {r"^x\d": NUMBER}}),
        (
            {"unevaluatedProperties": False},
            {"unevaluatedProperties": False, "properties": {"a": {}}},
        ),
        (
            {"items": [STRING], "additionalItems": False},
            {"prefixItems": [STRING, STRING], "items": False},
        ),
        (thing(a={"$ref": "#"}, b=INTEGER), thing(a={"$ref": "#"}, b=NUMBER)),
    ],
)
def test_a_schema_may_be_widened_but_not_narrowed(narrow, wide):
    assert problems(wide, narrow) == []
    assert problems(narrow, wide)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (STRING, STRING | {"title": "T", "description": "D", "default": "", "x-own": 1}),
        (thing(), thing(a={})),
        (thing(a=STRING | {"default": ""}), thing(required="a", a=STRING | {"default": ""})),
        (STRING, {"$ref": "#/$defs/text", "$defs": {"text": STRING}}),
        ({"oneOf": [STRING, INTEGER]}, {"oneOf": [INTEGER, STRING]}),
    ],
)
def test_some_changes_are_compatible_both_ways(one, other):
    assert problems(one, other) == problems(other, one) == []


def test_an_enum_must_list_null_to_read_it():
    assert problems({"enum": [5]}, {"type": "null"})
    assert not problems({"enum": [5, None]}, {"type": "null"})


def test_a_message_names_the_property():
    [message] = problems(thing(order=thing(note=STRING)), thing(order=thing()))
    assert message.startswith(
        "PROPERTY_ADDED_TO_OPEN_CONTENT_MODEL at #/properties/order/properties/note: "
    )


def test_a_change_in_a_reference_is_seen():
    text = json.dumps(thing(id={"$ref": "id.json"}))
    old, new = (parse(SchemaType.JSON, text, {"id.json": json.dumps(s)}) for s in (NUMBER, INTEGER))
    assert "at #/properties/id" in incompatibilities(new, old)[0]


def test_a_branch_accepted_on_a_wrong_assumption_is_judged_again():
    def version(leaf):
        a, b = {"$ref": "#/$defs/a"}, {"$ref": "#/$defs/b"}
        definitions = {"a": thing(b=b, leaf=leaf), "b": thing(a=a)}
        return thing(first={"anyOf": [a, {"minProperties": 0}]}, second=b) | {"$defs": definitions}

    writer = version(STRING)
    writer["properties"]["first"] = {"$ref": "#/$defs/a"}
    reader = version(INTEGER)
    assert "at #/properties/second" in problems(reader, writer)[0]


def test_a_pattern_that_backtracks_for_ever_is_matched_all_the_same():
    reader = thing(False) | {"patternProperties": {"^(a+)+$": STRING}}
    assert problems(reader, thing(False, **{"a" * 60 + "!": STRING}))
    assert not problems(reader, thing(False, **{"a" * 60: STRING}))


@pytest.mark.parametrize(
    "seeds", [range(200), pytest.param(range(200, 5000), marks=pytest.mark.conformance)]
)
def test_a_compatible_reader_accepts_all_that_the_writer_does(seeds):
    random = Random(0)
    values = SCALARS + [random_value(random) for _ in range(120)]
    verdicts, tried = [], 0
    for seed in seeds:
        pair = JsonSchemaMaker(seed).pair()
        assert problems(pair[0], pair[0]) == [], seed
        validators = [validator_for(schema)(schema) for schema in pair]
        accepted = [{i for i, v in enumerate(values) if each.is_valid(v)} for each in validators]
        for reader, writer in ((0, 1), (1, 0)):
            verdicts.append(not problems(pair[reader], pair[writer]))
            if verdicts[-1]:
                tried += len(accepted[writer])
                assert not [values[i] for i in accepted[writer] - accepted[reader]], (seed, reader)
    assert 0.3 < sum(verdicts) / len(verdicts) < 0.8
    assert tried > 10 * len(seeds)
