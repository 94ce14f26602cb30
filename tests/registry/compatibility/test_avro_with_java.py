"""Avro's Java library judges which schemas are valid, how they print, and which are compatible."""

import json
from collections import Counter

import pytest

from registry.compatibility import incompatibilities
from serdes.formats import InvalidSchemaError, SchemaType, parse
from tests.harness.checkout import PROGRAMS
from tests.harness.java import QUICK_START, jars, java
from tests.harness.processes import run
from tests.harness.schemas.avro import avro_pair

pytestmark = pytest.mark.conformance

PAIRS = 6000
# Java checks a default before the record around it is complete, and fails if the default's union
# names that record. Such a schema is valid, and about one pair in 3,000 has one.
JAVAS_OWN_FAULT = "Schema fields not set yet"


def verdicts_of_java(pairs):
    folder = jars("avro", ["org.apache.avro:avro:1.12.1"])
    program = PROGRAMS / "AvroVerdicts.java"
    lines = [
        json.dumps({"reader": reader, "writer": writer, "dependencies": [*dependencies.values()]})
        for reader, writer, dependencies in pairs
    ]
    done = run([java(), *QUICK_START, "-cp", folder / "*", program], stdin="\n".join(lines))
    return [json.loads(line) for line in done.stdout.splitlines()]


def our_verdict(reader, writer, dependencies):
    verdict, parsed = {}, []
    for side, text in (("reader", reader), ("writer", writer)):
        try:
            parsed.append(parse(SchemaType.AVRO, text, dependencies))
            verdict[side] = parsed[-1].canonical
        except InvalidSchemaError as error:
            verdict[f"{side}Error"] = str(error)
    if len(parsed) == 2:
        verdict["compatible"] = not incompatibilities(*parsed)
    return verdict


def test_verdicts_and_canonical_texts_equal_those_of_java():
    pairs = [avro_pair(seed) for seed in range(PAIRS)]
    outcomes, differences = Counter(), []
    for seed, (pair, theirs) in enumerate(zip(pairs, verdicts_of_java(pairs), strict=True)):
        if JAVAS_OWN_FAULT in str(theirs):
            continue
        ours = our_verdict(*pair)
        outcomes[theirs.get("compatible")] += 1
        if any(ours.get(key) != theirs.get(key) for key in ("reader", "writer", "compatible")):
            differences.append((seed, ours, theirs))
    assert not differences
    assert min(outcomes[True], outcomes[False], outcomes[None]) > PAIRS / 6, outcomes
