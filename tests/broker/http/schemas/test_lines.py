"""Laying a schema out, and finding the differences between two."""

import json
import random
from functools import cache

import pytest

from broker.http.schemas import lines
from broker.http.schemas.lines import difference, difference_page, readable_lines, text_page
from tests.harness.schemas_topic import wide_schema


def test_each_field_of_a_record_has_a_line_and_numbers_stay_as_written():
    text = '{"name":"Ä","fields":[{"name":"a","default":1.10},{"name":"b","default":1e400}],"x":[]}'
    assert readable_lines(text) == [
        "{",
        '  "name": "Ä",',
        '  "fields": [',
        '    {"name": "a", "default": 1.10},',
        '    {"name": "b", "default": 1e400}',
        "  ],",
        '  "x": []',
        "}",
    ]


@pytest.mark.parametrize(
    "value", [True, "string", {"doc": "x" * 5000}, json.loads("[" * 128 + "1" * 200 + "]" * 128)]
)
def test_the_lines_hold_the_whole_schema(value):
    found = readable_lines(json.dumps(value))
    assert json.loads("".join(found)) == value
    assert max(map(len, found)) <= 1000


def test_what_is_not_json_keeps_its_lines():
    assert readable_lines("message A {\r\n\r\n}\n") == ["message A {", "", "}"]
    assert "".join(readable_lines("[" * 100_000)) == "[" * 100_000


def longest_common(a, b):
    @cache
    def length(x, y):
        if x == len(a) or y == len(b):
            return 0
        return length(x + 1, y + 1) + 1 if a[x] == b[y] else max(length(x + 1, y), length(x, y + 1))

    return length(0, 0)


def test_a_difference_holds_both_sides_and_is_the_shortest():
    chance = random.Random(1)
    for _ in range(500):
        old, new = (chance.choices(pool, k=chance.randrange(12)) for pool in ("abcx", "abcy"))
        found, is_shortest = difference(old, new)
        assert [(n.old, n.text) for n in found if n.kind != "added"] == list(enumerate(old, 1))
        assert [(n.new, n.text) for n in found if n.kind != "removed"] == list(enumerate(new, 1))
        assert is_shortest
        assert sum(line.kind == "same" for line in found) == longest_common(old, new)


def test_a_field_added_to_a_huge_schema_is_one_line_among_its_neighbours():
    shown = difference_page(None, wide_schema("A", 5000), wide_schema("A", 5001), 0)
    kinds = [kind for kind, *_ in shown["lines"]]
    assert kinds == ["skipped", *["same"] * 3, "added", *["same"] * 2]
    assert shown["lines"][0][-1] == "5001"


def test_a_huge_schema_comes_in_pages():
    shown = text_page(None, wide_schema("A", 1000), 99)
    assert (shown["page"], shown["total"], len(shown["lines"])) == (2, 1006, 6)


def test_the_search_gives_up_on_lines_that_have_all_moved(monkeypatch):
    monkeypatch.setattr(lines, "_MAX_STEPS", 1000)
    old = list(map(str, range(100)))
    found, is_shortest = difference(old, old[::-1])
    assert not is_shortest
    assert [line.kind for line in found] == ["removed"] * 100 + ["added"] * 100
