"""A comparison's steps grow with the size of the schemas, whatever their shape."""

import json
import pickle
from random import Random

import pytest

from registry.compatibility import incompatibilities, search
from serdes.formats import SchemaType, parse


def record(name, *types):
    fields = [{"name": f"f{index}", "type": each} for index, each in enumerate(types)]
    return {"type": "record", "name": name, "fields": fields}


def thing(**properties):
    return {"type": "object", "properties": properties}


def to(index):
    return {"$ref": f"#/$defs/{index}"}


def shuffled(items, seed):
    return Random(seed).sample(items, len(items))


def avro_doubling(size, leaf):
    """Written out, the last type would have 2 ** size leaves, and lie `size` levels deep."""
    chain = [record(f"T{i + 1}", f"T{i}", f"T{i}") for i in range(size)]
    return SchemaType.AVRO, [record("T0", leaf), *chain]


def avro_wide_union(size, leaf):
    return SchemaType.AVRO, shuffled([record(f"n{i}.T{i}", leaf) for i in range(size)], leaf)


def json_doubling(size, leaf):
    chain = {str(i + 1): thing(a=to(i), b=to(i), up=to(size)) for i in range(size)}
    return SchemaType.JSON, to(size) | {"$defs": {"0": {"type": leaf}, **chain}}


def json_wide_union(size, leaf):
    events = {
        str(i): thing(kind={"const": i}, body=thing(a=thing(b={"type": leaf}))) for i in range(size)
    }
    return SchemaType.JSON, {"oneOf": shuffled([to(i) for i in range(size)], leaf), "$defs": events}


@pytest.mark.parametrize(
    ("shape", "narrow", "wide"),
    [
        (avro_doubling, "int", "long"),
        (avro_wide_union, "int", "long"),
        (json_doubling, "integer", "number"),
        (json_wide_union, "integer", "number"),
    ],
)
def test_steps_are_in_proportion_to_size(monkeypatch, shape, narrow, wide):
    size = 1050  # deeper than Python's stack
    monkeypatch.setattr(search, "MAX_STEPS", 100 * size)
    made = [shape(size, leaf) for leaf in (narrow, wide)]
    old, new = pickle.loads(pickle.dumps([parse(kind, json.dumps(each)) for kind, each in made]))
    assert incompatibilities(new, old) == []
    messages = incompatibilities(old, new)
    assert any(each.startswith("TYPE_") for each in messages)
    assert len(messages) <= search.MAX_MESSAGES
    assert max(map(len, messages)) < 1000


def test_a_comparison_that_needs_too_many_steps_is_refused(monkeypatch):
    monkeypatch.setattr(search, "MAX_STEPS", 10_000)
    reader, writer = (
        parse(SchemaType.AVRO, json.dumps([record(f"n{i}.Same", leaf) for i in range(200)]))
        for leaf in ("int", "string")
    )
    assert incompatibilities(reader, writer)[0].startswith("TOO_COMPLEX")
