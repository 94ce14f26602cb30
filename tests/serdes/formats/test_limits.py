"""The limits that the formats share, and what the base install can do."""

import pickle
import sys

import pytest

from serdes.formats import SchemaTooLargeError, SchemaType, parse
from serdes.formats.schema import MAX_DEPENDENCIES, MAX_DEPTH, MAX_SCHEMA_BYTES
from tests.harness.checkout import CHECKOUT
from tests.harness.processes import run


def nested_arrays(depth):
    return '{"type":"array","items":' * (depth - 1) + '{"type":"string"}' + "}" * (depth - 1)


@pytest.mark.parametrize("schema_type", SchemaType)
def test_too_much_text_and_too_many_references_are_refused(schema_type):
    with pytest.raises(SchemaTooLargeError, match="1,000,000 bytes"):
        parse(schema_type, "é" * (MAX_SCHEMA_BYTES // 2 + 1))
    with pytest.raises(SchemaTooLargeError, match="200 references"):
        parse(schema_type, "{}", {str(i): "{}" for i in range(MAX_DEPENDENCIES + 1)})
    with pytest.raises(SchemaTooLargeError, match="together"):
        parse(schema_type, "{}", dict.fromkeys("abcdef", " " * MAX_SCHEMA_BYTES))


@pytest.mark.parametrize("schema_type", [SchemaType.AVRO, SchemaType.JSON])
def test_the_deepest_schema_can_be_pickled_and_a_deeper_one_is_refused(schema_type):
    parsed = parse(schema_type, nested_arrays(MAX_DEPTH))
    assert pickle.loads(pickle.dumps(parsed)).canonical == parsed.canonical
    for depth in (MAX_DEPTH + 1, 30_000):
        with pytest.raises(SchemaTooLargeError, match="128 levels"):
            parse(schema_type, nested_arrays(depth))


def test_a_number_with_a_huge_exponent_is_refused():
    with pytest.raises(SchemaTooLargeError, match="digits"):
        parse(SchemaType.JSON, '{"multipleOf": 1e-999999999}')


def test_without_the_extra_only_protobuf_is_missing():
    program = """
import pickle
from registry.compatibility import incompatibilities
from serdes.formats import MissingExtraError, parse
for kind in "AVRO", "JSON":
    print(incompatibilities(*[parse(kind, '{"type": "string"}')] * 2))
try:
    parse("PROTOBUF", "message A {}")
except MissingExtraError as error:
    print(pickle.loads(pickle.dumps(error)))
"""
    done = run([sys.executable, "-S", "-c", program], cwd=CHECKOUT)  # -S hides all libraries
    hint = "Protobuf needs the extra 'registry': pip install 'klamm[registry]'"
    assert done.stdout.splitlines() == ["[]", "[]", hint]
