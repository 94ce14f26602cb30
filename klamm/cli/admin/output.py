"""What commands print: results on stdout, as a table or as JSON, and all else on stderr.

Names come from other clients, so whatever could break a line or drive a terminal is escaped.
"""

import json
import sys
import unicodedata
from argparse import Namespace
from collections.abc import Mapping, Sequence

Row = Mapping[str, object]


def escape(text: str, spared: str = "") -> str:
    """Escape the characters that cannot be printed, except those in `spared`."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in spared else ascii(c)[1:-1] for c in text)


def note(text: str) -> None:
    """Tell the user something that is not a result."""
    print(escape(text), file=sys.stderr, flush=True)


def done(args: Namespace, sentence: str, **facts: object) -> None:
    """Print the outcome of one change: the sentence, or with --json the facts."""
    print(json.dumps(facts) if args.json else escape(sentence), flush=True)


def table(args: Namespace, rows: Sequence[Row], if_empty: str = "") -> None:
    """Print rows as a table or as JSON. Their keys are the headings, and the names in JSON."""
    if args.json:
        print(json.dumps(rows, indent=2 if sys.stdout.isatty() else None))
    elif rows:
        print("\n".join(map(str.rstrip, map("  ".join, zip(*_columns(rows), strict=True)))))
    elif if_empty:
        note(if_empty)
    sys.stdout.flush()


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _columns(rows: Sequence[Row]) -> list[list[str]]:
    columns = []
    for name in rows[0]:
        values = [row[name] for row in rows]
        cells = [name.upper().replace("_", "-"), *map(_cell, values)]
        widths = list(map(_width, cells))
        widest, numeric = max(widths), any(type(value) in (int, float) for value in values)
        pads = (" " * (widest - width) for width in widths)
        columns.append([p + c if numeric else c + p for c, p in zip(cells, pads, strict=True)])
    return columns


def _cell(value: object) -> str:
    """A value as text. It is never empty, so that `awk` counts the columns right."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        value = ",".join(map(str, value))
    return "-" if value in (None, "") else escape(str(value))


def _width(text: str) -> int:
    """How many columns of a terminal a text takes."""
    if text.isascii():
        return len(text)
    spacing = (c for c in text if not unicodedata.combining(c))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)
