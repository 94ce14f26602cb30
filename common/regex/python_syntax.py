"""Reads Python's syntax, which Connect, the mirror and `ssl.principal.mapping.rules` accept.

Named groups may also be spelled as in Java. `re` checks the pattern first, so this parser may
assume that it is well formed. `re` also tests each single character and anchor, which takes
constant time. That leaves only the structure to read here.
"""

import re

from common.regex import tree
from common.regex.tree import Node

_FLAGS = {"a": re.A, "i": re.I, "m": re.M, "s": re.S, "u": re.NOFLAG, "x": re.X}

_COMMENT = r"\(\?\#(?:\\.|[^\\)])*\)"
_GAP = re.compile(rf"(?:{_COMMENT})*", re.S)
_VERBOSE_GAP = re.compile(rf"(?:{_COMMENT}|[ \t\n\r\v\f]|\#(?:\\.|[^\\\n])*)*", re.S)
_GLOBAL_FLAGS = re.compile(r"\(\?[aimsux]+\)")
_REPETITION = re.compile(r"(?:([*+?])|\{(?!\})([0-9]*)(,([0-9]*))?\})([?+]?)")
_REFERENCE = re.compile(r"\(\?P=(.*?)\)|\\(?![0-7]{3})([1-9][0-9]?)")
_OPENING = re.compile(
    r"\((?:\?(?:(?P<look><?[=!]|>)|\((?P<condition>.*?)\)|(?P<on>\w*)(?:-(?P<off>\w+))?:|P<.*?>))?"
)
_ANCHOR = re.compile(r"[$^]|\\[AbBZz]")
_CHARACTER = re.compile(
    r"\[\^?+\]?+(?:\\.|[^\\\]])*\]|\\(?:x..|u....|U.{8}|N\{.*?\}|[0-7]{1,3}|.)|.", re.S
)


class PythonParser(tree.PatternParser):
    max_size = 100_000

    def __init__(self, text: str, ascii_only: bool) -> None:
        super().__init__(re.sub(r"\(\?<(?=\w)", "(?P<", text))
        try:
            checked = re.compile(self._text, re.ASCII if ascii_only else re.NOFLAG)
        except (re.error, RecursionError, OverflowError, ValueError) as error:
            problem = f"expected a regular expression, like name-.* ({error})"
            raise tree.PatternError(problem) from None
        self.group_numbers |= {n: n for n in range(checked.groups + 1)}
        self.group_numbers.update(checked.groupindex.items())
        self._flags = checked.flags & ~re.UNICODE
        self._groups_opened = 0

    def _series(self, depth: int) -> Node:
        parts: list[Node] = []
        while self._take(_VERBOSE_GAP if self._flags & re.VERBOSE else _GAP):
            if self._is_series_over():
                break
            if found := self._take(_REPETITION):
                parts[-1] = _repeat(parts[-1], found)
            elif not self._take(_GLOBAL_FLAGS):  # `re` has already read those
                parts.append(self._atom(depth))
        return tree.Series(parts)

    def _atom(self, depth: int) -> Node:
        if found := self._take(_REFERENCE):
            number = self.group_numbers[found[1] or int(found[2])]
            return tree.BackReference(number, bool(self._flags & re.IGNORECASE))
        if found := self._take(_OPENING):
            return self._group(found, depth)
        if found := self._take(_ANCHOR):
            return re.compile(found[0], self._flags)
        found = self._take(_CHARACTER)
        assert found
        return re.compile(found[0], self._flags).match

    def _group(self, opening: re.Match[str], depth: int) -> Node:
        if opening["look"]:
            return tree.Lookaround(self._group_body(depth), opening["look"])
        if name := opening["condition"]:
            body = self._group_body(depth)
            number = self.group_numbers.get(name) or int(name)
            if isinstance(body, tree.Alternatives):
                return tree.Conditional(number, body.options)
            return tree.Conditional(number, [body, tree.Series([])])
        if opening["on"] is None:
            number = self._groups_opened = self._groups_opened + 1
            return tree.Capture(self._group_body(depth), number)
        outside = self._flags
        self._flags |= sum({_FLAGS[letter] for letter in opening["on"]})
        self._flags &= ~sum({_FLAGS[letter] for letter in opening["off"] or ""})
        self._flags &= ~(re.ASCII.value if "u" in opening["on"] else 0)
        body, self._flags = self._group_body(depth), outside
        return body


def _repeat(body: Node, operator: re.Match[str]) -> Node:
    sign, first, comma, second, mode = operator.groups()
    least = int(first or sign == "+")
    most = 1 if sign == "?" else int(second) if second else None if sign or comma else least
    repeat = tree.Repeat(body, least, most, is_greedy=mode != "?")
    return tree.Lookaround(repeat, ">") if mode == "+" else repeat
