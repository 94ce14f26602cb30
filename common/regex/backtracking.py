"""Finds the match that `re` would find, with its groups, by trying one way after another.

Unlike `re`, it never takes a branch twice from the same position. So its work grows only with the
pattern's size times the text's length, unless the pattern looks around or refers to its groups.
"""

from collections.abc import Generator
from typing import NamedTuple

from common.regex.program import Opcode, Program
from common.regex.tree import BackReference


class Found(NamedTuple):
    end: int
    marks: tuple[int, ...]  # where group n begins and ends, at 2n and 2n + 1, or else -1


def backtrack(
    program: Program, state: int, text: str, at: int, ends: range, marks: tuple[int, ...]
) -> Generator[int, None, Found | None]:
    """Return the first match from `at` to one of `ends`, and meanwhile yield the work done."""
    tried: set[object] = set()
    # `empty` counts the enclosing rounds of repetitions that have matched no character so far.
    stack = [(state, at, 0, marks)]
    marks_work = len(marks) // 16  # for copying or hashing them
    while stack:
        state, at, empty, marks = way = stack.pop()
        opcode, argument, successors = program.states[state]
        yield 1 + (marks_work if program.reads_groups or opcode is Opcode.MARK else 0)
        end: int | None = at  # the position after this state, or None if the way fails here
        match opcode:
            case Opcode.CHARACTER:
                end = at + 1 if at < len(text) and argument(text[at]) else None
            case Opcode.BRANCH:
                if (key := way if program.reads_groups else way[:3]) not in tried:
                    tried.add(key)
                    stack += [(one, at, empty, marks) for one in reversed(successors)]
                    yield len(successors) // 4
                continue
            case Opcode.ACCEPT if at in ends:
                return Found(at, marks)
            case Opcode.ANCHOR if not argument.match(text, at):
                end = None
            case Opcode.MARK:
                marks = (*marks[:argument], at, *marks[argument + 1 :])
            case Opcode.BEGIN_ROUND:
                empty += 1
            case Opcode.END_ROUND if empty:
                empty, successors = empty - 1, successors[1:]
            case Opcode.CONDITIONAL if marks[2 * argument + 1] < 0:
                successors = successors[1:]
            case Opcode.BACK_REFERENCE:
                end = _refer(argument, text, at, marks)
                yield len(text) // 64
            case Opcode.LOOKAROUND:
                found = yield from _look_around(program, argument, text, at, marks)
                end, marks = found or (None, marks)
        if end is not None and successors:
            stack.append((successors[0], end, empty if end == at else 0, marks))
    return None


def _refer(reference: BackReference, text: str, at: int, marks: tuple[int, ...]) -> int | None:
    """Return the position after a second copy of what a group has matched, if there is one."""
    begin, end = marks[2 * reference.number : 2 * reference.number + 2]
    wanted, there = text[begin:end], text[at : at + end - begin]
    is_same = wanted.lower() == there.lower() if reference.ignores_case else wanted == there
    return at + len(there) if end >= 0 and is_same else None


def _look_around(
    program: Program, argument: tuple[str, int, int], text: str, at: int, marks: tuple[int, ...]
) -> Generator[int, None, Found | None]:
    """Match a part on its own, and return where and with which marks to go on after it."""
    kind, state, size = argument
    starts, ends = range(at, at + 1), range(len(text) + 1)
    if kind.startswith("<"):  # it reaches back by one character for each node at most
        starts, ends = range(0 if program.reads_groups else max(at - size, 0), at + 1), starts
    for start in starts:
        if found := (yield from backtrack(program, state, text, start, ends, marks)):
            return None if "!" in kind else found if kind == ">" else Found(at, found.marks)
    return Found(at, marks) if "!" in kind else None
