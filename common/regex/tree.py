"""The tree that a pattern is read into, and the part of the reading that both syntaxes share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

MAX_DEPTH = 100


class PatternError(ValueError):
    """A pattern is malformed or past a limit. The text says how."""


class Series(NamedTuple):
    parts: "list[Node]"


class Alternatives(NamedTuple):
    options: "list[Node]"


class Repeat(NamedTuple):
    body: "Node"
    least: int
    most: int | None
    is_greedy: bool = True


class Capture(NamedTuple):
    body: "Node"
    number: int


class Lookaround(NamedTuple):
    """A part that is matched on its own: a look-ahead, a look-behind or an atomic group."""

    body: "Node"
    kind: str  # what follows its `(?`, which is `=`, `!`, `<=`, `<!` or `>`


class BackReference(NamedTuple):
    number: int
    ignores_case: bool


class Conditional(NamedTuple):
    number: int
    options: "list[Node]"  # for when that group has matched, and for when it has not


# A function stands for one character, and says which ones will do. A compiled `re` pattern is an
# anchor such as `^`, which matches no character and so cannot take long.
Leaf: TypeAlias = Callable[[str], object] | re.Pattern[str]
Node: TypeAlias = (
    Leaf | Series | Alternatives | Repeat | Capture | Lookaround | BackReference | Conditional
)


class PatternParser(ABC):
    """Reads alternatives and parentheses. A subclass reads what stands between them."""

    max_size: int  # the most nodes that a tree may have, with its repetitions written out

    def __init__(self, text: str) -> None:
        self.group_numbers: dict[int | str, int] = {0: 0}  # by each group's number and name
        self._text = text
        self._at = 0

    def parse(self) -> Node:
        """Raises PatternError."""
        tree = self._alternatives(0)
        if self._at < len(self._text):
            raise PatternError("unexpected )")
        return tree

    @abstractmethod
    def _series(self, depth: int) -> Node:
        """Read up to the end of an alternative."""

    def _alternatives(self, depth: int) -> Node:
        if depth > MAX_DEPTH:
            raise PatternError(f"its groups nest more than {MAX_DEPTH} deep")
        options = [self._series(depth)]
        while self._skip("|"):
            options.append(self._series(depth))
        return Alternatives(options) if len(options) > 1 else options[0]

    def _group_body(self, depth: int) -> Node:
        body = self._alternatives(depth + 1)
        if not self._skip(")"):
            raise PatternError("missing closing )")
        return body

    def _is_series_over(self) -> bool:
        return self._text[self._at : self._at + 1] in ("", "|", ")")

    def _skip(self, character: str) -> bool:
        found = self._text.startswith(character, self._at)
        self._at += found
        return found

    def _take(self, token: re.Pattern[str]) -> re.Match[str] | None:
        if found := token.match(self._text, self._at):
            self._at = found.end()
        return found
