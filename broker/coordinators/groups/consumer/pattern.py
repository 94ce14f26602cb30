"""Matches topic names against a pattern in linear time, and in slices.

The pattern becomes an automaton that can be in several states at once, so nothing is tried
twice. Each move from one set of states to the next is remembered, which makes a character cost
one look-up for all but contrived patterns. Those meet a limit on the work.
"""

from array import array
from collections.abc import Generator, Iterable, Sequence
from typing import TypeAlias

from broker.coordinators.groups.consumer.pattern_syntax import (
    WORD,
    Anchor,
    Choice,
    Node,
    PatternError,
    Repeat,
    Series,
    parse,
)

MAX_SIZE = 10_000  # nodes of the tree, with its repetitions written out
MAX_WORK = 2_000_000  # states visited for one list of names,
MAX_WORK_PER_NAME = 200  # and this many more for each name
MAX_MEMORY_BYTES = 2 << 20  # of remembered moves, which are then forgotten

_ACCEPT = 0
_PLACE_BYTES, _MOVE_BYTES = 350, 40  # what Python adds to each

# The states that the name so far leads to, and whether it ends in a word character (None if empty).
_Place: TypeAlias = tuple[bytes, bool | None]


def _pack(states: Iterable[int]) -> bytes:
    """A part makes at most two states, so their numbers fit 16 bits."""
    return array("H", sorted(states)).tobytes()


class _Memory:
    """The places met so far, numbered from the start's 0, and the known moves from each."""

    def __init__(self, start: _Place) -> None:
        self.places: list[_Place] = []
        self.moves: list[dict[str, int]] = []
        self.size_bytes = 0
        self._numbers: dict[_Place, int] = {}
        self.number(start)

    def number(self, place: _Place) -> int:
        self.size_bytes += _MOVE_BYTES
        if place not in self._numbers:
            self._numbers[place] = len(self.places)
            self.places.append(place)
            self.moves.append({})
            self.size_bytes += _PLACE_BYTES + len(place[0])
        return self._numbers[place]


class Pattern:
    def __init__(self, text: str) -> None:
        """Raises PatternError."""
        # Each state has a condition and its successors. Only a set of characters consumes one.
        self._states: list[tuple[int | Anchor | None, list[int]]] = [(None, [])]
        self.size = 0
        self._start = self._compile(parse(text), _ACCEPT)

    def select(self, names: Sequence[str]) -> Generator[int, None, list[str]]:
        """The names that match as a whole. Yields the work done. Raises PatternError."""
        start: _Place = _pack([self._start]), None
        memory = _Memory(start)
        allowance = MAX_WORK + MAX_WORK_PER_NAME * len(names)
        selected = []
        for name in names:
            at = 0
            for character in (*name, ""):
                if character not in memory.moves[at]:
                    origin = memory.places[at]
                    if memory.size_bytes > MAX_MEMORY_BYTES:
                        memory = _Memory(start)
                        at = memory.number(origin)
                    place, work = self._move(origin, character)
                    memory.moves[at][character] = memory.number(place)
                    if (allowance := allowance - work) < 0:
                        raise PatternError("matching it against the topics takes too much work")
                    yield work
                at = memory.moves[at][character]
            if memory.places[at][0]:
                selected.append(name)
            yield 1 + len(name) // 8
        return selected

    def _move(self, place: _Place, character: str) -> tuple[_Place, int]:
        """Where a character leads, and the work. The end, "", leads nowhere unless it matches."""
        states, after_word = place
        bit = 1 << ord(character) if character else 0
        at_word = bool(bit & WORD)
        at_boundary = at_word != bool(after_word)
        holds = {"A": after_word is None, "z": not bit, "b": at_boundary, "B": not at_boundary}
        visited: set[int] = set()
        reached: set[int] = set()
        stack = array("H", states).tolist()
        while stack:
            if (state := stack.pop()) in visited:
                continue
            visited.add(state)
            condition, successors = self._states[state]
            if isinstance(condition, int):
                if condition & bit:
                    reached.update(successors)
            elif condition is None or holds[condition.kind]:
                stack += successors
        if not character and _ACCEPT in visited:
            reached.add(_ACCEPT)
        return (_pack(reached), at_word), len(visited) + 10

    def _compile(self, node: Node, then: int) -> int:
        """The state from which `node` is matched, to go on at `then`."""
        self.size += 1
        if self.size > MAX_SIZE:
            raise PatternError(f"with its repetitions written out it has over {MAX_SIZE} parts")
        if isinstance(node, Series):
            for part in reversed(node.parts):
                then = self._compile(part, then)
            return then
        if isinstance(node, Choice):
            return self._add(None, [self._compile(option, then) for option in node.options])
        if isinstance(node, Repeat):
            return self._compile_repeat(node, then)
        return self._add(node, [then])

    def _compile_repeat(self, repeat: Repeat, then: int) -> int:
        body, least, most = repeat
        start = then
        if most is None:
            ways = [then]
            loop = self._add(None, ways)
            ways.append(self._compile(body, loop))
            start, least = (ways[1], least - 1) if least else (loop, 0)
        else:
            for _ in range(most - least):
                start = self._add(None, [self._compile(body, start), then])
        for _ in range(least):
            start = self._compile(body, start)
        return start

    def _add(self, condition: int | Anchor | None, successors: list[int]) -> int:
        self._states.append((condition, successors))
        return len(self._states) - 1
