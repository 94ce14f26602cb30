"""Compares two graphs of types pair by pair, for Avro and JSON Schema.

A format gives the rule for one pair as a generator. It yields each pair of parts that it needs a
verdict on, is sent that pair's problems, and returns its own. The search keeps the stack itself,
since references can lead deeper than Python's stack allows, and judges each pair only once. A pair
that is met again within itself counts as compatible.
"""

from collections.abc import Callable, Generator, Hashable, Iterator
from typing import Generic, NamedTuple, TypeVar

from serdes.formats.schema import shorten

MAX_MESSAGES = 50
BASE_STEPS = 300_000  # a comparison may take these and one for each byte of the schemas,
MAX_STEPS = 2_000_000  # up to this many. A step takes a few microseconds.

Node = TypeVar("Node", bound=Hashable)


class Mismatch(NamedTuple):
    """One reason why a reader cannot read a writer's data."""

    code: str
    text: str


class Within(NamedTuple):
    """The problems of a part, such as a field. They are shared, never copied."""

    step: str  # what the part adds to the path
    problems: "Problems"


Problems = list[Mismatch | Within]
Rule = Generator[tuple[Node, Node], Problems, Problems]


class TooManyStepsError(Exception):
    """The comparison has used up its steps."""


class StepBudget:
    """Bounds the work on schemas in which very many types could pair with very many others."""

    def __init__(self, size_bytes: int) -> None:
        self._limit = min(BASE_STEPS + size_bytes, MAX_STEPS)
        self._spent = 0

    def spend(self, steps: int) -> None:
        self._spent += steps
        if self._spent > self._limit:
            raise TooManyStepsError(f"comparing the schemas takes more than {self._limit:,} steps")


def within(step: str, problems: Problems) -> Problems:
    return [Within(step, problems)] if problems else []


class PairSearch(Generic[Node]):
    def __init__(self, rule: Callable[[Node, Node], Rule[Node]], budget: StepBudget) -> None:
        self._rule = rule
        self._budget = budget
        self._failed: dict[tuple[Node, Node], Problems] = {}

    def messages(self, reader: Node, writer: Node, root: str) -> list[str]:
        """Why `reader` cannot read what `writer` wrote, with paths that start at `root`."""
        while True:
            problems, assumed = self._search((reader, writer))
            # A branch may have been accepted on an assumption that proved wrong afterwards.
            if problems or assumed.isdisjoint(self._failed):
                return _describe(problems, root)

    def _search(self, first: tuple[Node, Node]) -> tuple[Problems, set[tuple[Node, Node]]]:
        seen = {first}
        assumed = set()
        stack = [(first, self._rule(*first))]
        answer: Problems | None = None
        while stack:
            self._budget.spend(1)
            current, rule = stack[-1]
            try:
                pair = next(rule) if answer is None else rule.send(answer)
            except StopIteration as end:
                stack.pop()
                answer = end.value
                if answer:
                    self._failed[current] = answer
                continue
            if pair in self._failed:
                answer = self._failed[pair]
            elif pair in seen:
                assumed.add(pair)
                answer = []
            else:
                seen.add(pair)
                stack.append((pair, self._rule(*pair)))
                answer = None
        return answer or [], assumed


def _describe(problems: Problems, root: str) -> list[str]:
    """A message for each mismatch, at the first path that leads to it."""
    messages: list[str] = []
    seen = set()
    stack: list[tuple[str, Iterator[Mismatch | Within]]] = [(root, iter(problems))]
    while stack and len(messages) < MAX_MESSAGES:
        problem = next(stack[-1][1], None)
        if problem is None:
            stack.pop()
        elif isinstance(problem, Mismatch):
            messages.append(message(problem.code, "".join(step for step, _ in stack), problem.text))
        elif id(problem.problems) not in seen:
            seen.add(id(problem.problems))
            stack.append((problem.step, iter(problem.problems)))
    return messages


def message(code: str, path: str, text: str) -> str:
    return f"{code} at {shorten(path)}: {text}"
