"""A schema as lines for people to read, and the differences between two schemas.

A schema may have a megabyte, so `text_page` and `difference_page` are jobs for a helper process,
and return one page of lines.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from host.disk import Disk

PAGE_LINES = 500
CONTEXT_LINES = 3
_WIDTH = 100  # an object or an array that fits in this is printed on one line
_LONGEST_LINE = 1000  # a longer one is continued on the next
_DEEPEST_INDENT = 40
_MAX_STEPS = 2_000_000  # of the search for the shortest difference, which then takes a second


class SchemaLine(NamedTuple):
    kind: str  # same, removed, added, or skipped for a run of lines that are the same
    old: int | None  # its number in each version
    new: int | None
    text: str


class _NumberText(str):
    """A number as it was written, since a float would round it."""


def text_page(_: Disk, text: str, page: int) -> dict[str, Any]:
    lines = enumerate(readable_lines(text), 1)
    return _page([SchemaLine("same", None, number, line) for number, line in lines], page)


def difference_page(_: Disk, old_text: str, new_text: str, page: int) -> dict[str, Any]:
    lines, is_shortest = difference(readable_lines(old_text), readable_lines(new_text))
    counts = {kind: sum(line.kind == kind for line in lines) for kind in ("added", "removed")}
    return {**_page(list(_folded(lines)), page), **counts, "is_shortest": is_shortest}


def _page(lines: list[SchemaLine], page: int) -> dict[str, Any]:
    page = min(page, max(len(lines) - 1, 0) // PAGE_LINES)
    shown = [tuple(line) for line in lines[page * PAGE_LINES : (page + 1) * PAGE_LINES]]
    return {"lines": shown, "page": page, "size": PAGE_LINES, "total": len(lines)}


def readable_lines(text: str) -> list[str]:
    """The registry stores Avro and JSON Schema on one line, and Protobuf as it is to be read."""
    try:
        lines = _printed(json.loads(text, parse_int=_NumberText, parse_float=_NumberText), 0)
    except (ValueError, RecursionError):
        lines = text.replace("\r\n", "\n").rstrip("\n").split("\n")
    return [
        line[start : start + _LONGEST_LINE]
        for line in lines
        for start in range(0, len(line) or 1, _LONGEST_LINE)
    ]


def _printed(value: object, depth: int) -> list[str]:
    """Return a value's lines. All but the first are indented."""
    if isinstance(value, dict):
        brackets, members = "{}", [(f"{_scalar(name)}: ", each) for name, each in value.items()]
    elif isinstance(value, list):
        brackets, members = "[]", [("", each) for each in value]
    else:
        return [_scalar(value)]
    parts = [(label, _printed(each, depth + 1)) for label, each in members]
    # The two outer levels are always spread, so that each field of a record has its own line.
    if (depth > 1 or not parts) and all(len(lines) == 1 for _, lines in parts):
        joined = ", ".join(label + lines[0] for label, lines in parts)
        if len(joined) <= _WIDTH:
            return [brackets[0] + joined + brackets[1]]
    indent = "  " * min(depth, _DEEPEST_INDENT)
    printed = [brackets[0]]
    for label, lines in parts:
        printed += [f"{indent}  {label}{lines[0]}", *lines[1:]]
        printed[-1] += ","
    printed[-1] = printed[-1].removesuffix(",")
    return [*printed, indent + brackets[1]]


def _scalar(value: object) -> str:
    return value if isinstance(value, _NumberText) else json.dumps(value, ensure_ascii=False)


def difference(old: Sequence[str], new: Sequence[str]) -> tuple[list[SchemaLine], bool]:
    """Return all lines of both, and whether as few as possible are marked as changed.

    A line has not changed just because it has got a comma, by which another follows it.
    """
    a, b = ([line.removesuffix(",") for line in lines] for lines in (old, new))
    pairs = _common_lines(a, b)
    lines: list[SchemaLine] = []
    x = y = 0
    for next_x, next_y in [*(pairs or ()), (len(a), len(b))]:
        lines += (SchemaLine("removed", at + 1, None, old[at]) for at in range(x, next_x))
        lines += (SchemaLine("added", None, at + 1, new[at]) for at in range(y, next_y))
        x, y = next_x + 1, next_y + 1
        if next_y < len(b):
            lines.append(SchemaLine("same", x, y, new[next_y]))
    return lines, pairs is not None


def _common_lines(a: Sequence[str], b: Sequence[str]) -> list[tuple[int, int]] | None:
    """Return the indexes of the lines that stay, or None if finding them would take too long.

    This is Myers's algorithm, since difflib's can take cubic time and cannot be stopped. Lines that
    only one side has are left out first, which leaves little to search unless lines have moved.
    """
    shared = set(a) & set(b)
    xs, ys = ([at for at, line in enumerate(side) if line in shared] for side in (a, b))
    # For each diagonal: the furthest x reached, and the path there as a chain of matching runs.
    furthest: dict[int, tuple[int, Any]] = {1: (0, None)}
    steps = edits = 0
    while steps < _MAX_STEPS:
        for k in range(-edits, edits + 1, 2):
            down = k == -edits or (k != edits and furthest[k - 1][0] < furthest[k + 1][0])
            start, path = furthest[k + 1 if down else k - 1]
            x = start = start + (not down)
            while x < len(xs) and x - k < len(ys) and a[xs[x]] == b[ys[x - k]]:
                x += 1
            furthest[k] = x, (path := (path, start, x, k) if x > start else path)
            steps += 1 + x - start
            if x >= len(xs) and x - k >= len(ys):
                pairs: list[tuple[int, int]] = []
                while path:
                    path, start, end, diagonal = path
                    pairs += ((xs[at], ys[at - diagonal]) for at in reversed(range(start, end)))
                return pairs[::-1]
        edits += 1
    return None


def _folded(lines: list[SchemaLine]) -> Iterator[SchemaLine]:
    """Give the changes with a few lines around each, and the count of the lines between."""
    changed = (at for at, line in enumerate(lines) if line.kind != "same")
    near = {at + step for at in changed for step in range(-CONTEXT_LINES, CONTEXT_LINES + 1)}
    end = 0
    for at in [*sorted(near & set(range(len(lines)))), len(lines)]:
        if at > end:
            yield SchemaLine("skipped", None, None, str(at - end))
        yield from lines[at : at + 1]
        end = at + 1
