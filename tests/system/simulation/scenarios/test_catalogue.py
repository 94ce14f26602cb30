"""docs/internals/failures.md and the tests that it names agree."""

import ast
import re
from pathlib import Path

from tests.harness.checkout import CHECKOUT

TESTS = CHECKOUT / "tests"
SCENARIOS = Path(__file__).parent


def documented():
    """By scenario, the names of its tests."""
    text = (CHECKOUT / "docs/internals/failures.md").read_text()
    rows = re.findall(r"^\| (\d+) \|(.*)", text, re.MULTILINE)
    return [(int(number), re.findall(r"`(test_\w+)`", rest)) for number, rest in rows]


def stories():
    """By test, the scenarios that its docstring opens with."""
    return {
        node.name: [int(number) for number in ast.get_docstring(node).split(".")[0].split(",")]
        for path in SCENARIOS.glob("test_*.py")
        if path != Path(__file__)
        for node in ast.parse(path.read_text()).body
        if getattr(node, "name", "").startswith("test_")
    }


def test_each_of_the_thirty_scenarios_names_first_a_story_of_its_own():
    rows, numbers = documented(), stories()
    assert [number for number, _ in rows] == list(range(1, 31))
    assert [number for number, names in rows if number not in numbers.get(names[0], ())] == []


def test_every_test_that_the_page_names_exists():
    named = re.findall(r"`(test_\w+)`", (CHECKOUT / "docs/internals/failures.md").read_text())
    sources = "".join(path.read_text() for path in TESTS.rglob("test_*.py"))
    assert set(named) - set(re.findall(r"def (test_\w+)\(", sources)) == set()
