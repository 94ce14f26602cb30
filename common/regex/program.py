"""Turns a pattern's tree into a program, which is a list of states (Thompson's construction).

Each state tests something, and names the states that may follow it, the preferred one first.
"""

from enum import Enum, auto
from typing import Any

from common.regex import tree
from common.regex.tree import Node

ACCEPT = 0  # the number of the state in which a match ends


class Opcode(Enum):
    ACCEPT = auto()
    CHARACTER = auto()
    ANCHOR = auto()
    BRANCH = auto()
    MARK = auto()  # notes the position at which a group begins or ends
    # These two enclose one round of a repetition. After a round that has matched no character,
    # `END_ROUND` goes on at its second successor, which leaves the repetition, as `re` does.
    BEGIN_ROUND = auto()
    END_ROUND = auto()
    LOOKAROUND = auto()
    BACK_REFERENCE = auto()
    CONDITIONAL = auto()


class Program:
    def __init__(self, root: Node, max_size: int, has_groups: bool) -> None:
        """A program for a syntax without groups is smaller. Raises PatternError."""
        self.states: list[tuple[Opcode, Any, list[int]]] = [(Opcode.ACCEPT, None, [])]
        self.size = 0  # how many nodes the tree has, with its repetitions written out
        self._max_size = max_size
        self._has_groups = has_groups
        self.start = self._compile(root, ACCEPT)
        opcodes = {opcode for opcode, _, _ in self.states}
        self.reads_groups = bool(opcodes & {Opcode.BACK_REFERENCE, Opcode.CONDITIONAL})
        self.is_regular = not self.reads_groups and Opcode.LOOKAROUND not in opcodes

    def _compile(self, node: Node, then: int) -> int:
        """Add the states that match `node` and go on at `then`. Return the first of them."""
        self.size += 1
        if self.size > self._max_size:
            problem = f"with its repetitions written out it has over {self._max_size} parts"
            raise tree.PatternError(problem)
        match node:
            case tree.Series(parts):
                for part in reversed(parts):
                    then = self._compile(part, then)
                return then
            case tree.Alternatives(options):
                return self._add(Opcode.BRANCH, None, [self._compile(one, then) for one in options])
            case tree.Repeat():
                return self._compile_repeat(node, then)
            case tree.Capture(body, number):
                end = self._add(Opcode.MARK, 2 * number + 1, [then])
                return self._add(Opcode.MARK, 2 * number, [self._compile(body, end)])
            case tree.Lookaround(body, kind):
                size, start = self.size, self._compile(body, ACCEPT)
                return self._add(Opcode.LOOKAROUND, (kind, start, self.size - size), [then])
            case tree.BackReference():
                return self._add(Opcode.BACK_REFERENCE, node, [then])
            case tree.Conditional(number, options):
                starts = [self._compile(option, then) for option in options]
                return self._add(Opcode.CONDITIONAL, number, starts)
        return self._add(Opcode.CHARACTER if callable(node) else Opcode.ANCHOR, node, [then])

    def _compile_repeat(self, repeat: tree.Repeat, then: int) -> int:
        body, least, most, is_greedy = repeat
        # An empty round can change only what groups hold, and one character is never empty.
        is_plain = callable(body) or not self._has_groups
        start = then
        for _ in range(1 if most is None else most - least):
            ways = [then]
            branch = self._add(Opcode.BRANCH, None, ways)
            again = branch if most is None else start
            if is_plain:
                round_ = self._compile(body, again)
            else:
                end = self._add(Opcode.END_ROUND, None, [again, then])
                round_ = self._add(Opcode.BEGIN_ROUND, None, [self._compile(body, end)])
            ways.insert(0 if is_greedy else 1, round_)
            start = branch
            if is_plain and most is None and least:  # the loop serves for one required round too
                start, least = round_, least - 1
        for _ in range(least):
            start = self._compile(body, start)
        return start

    def _add(self, opcode: Opcode, argument: object, successors: list[int]) -> int:
        self.states.append((opcode, argument, successors))
        return len(self.states) - 1
