"""Quick tests of whether some bytes may hold a match, which spare a scan most of its records.

A clue looks at a whole unpacked batch, or at one record, and runs in C. It may say yes in vain. It
never says no to bytes that hold a match, however that is spelled.
"""

import re
from collections.abc import Callable
from decimal import Decimal
from itertools import groupby
from typing import TypeAlias

from client.search.json_fields import WantedValue
from protocol.varint import signed

Clue: TypeAlias = Callable[[bytes], bool]

# The only letters beyond ASCII whose lower case has ASCII in it: the kelvin sign, and a dotted I.
_LOWERED_TO = {"\u212a": "k", "\u0130": "i\u0307"}


def field_clue(spellings: tuple[bytes, ...]) -> Clue:
    """For a key, or a header's name or value, that is one of these. Its length comes before it."""
    needles = [signed(len(each)) + each for each in spellings]
    return lambda data: any(map(data.__contains__, needles))


def string_clue(text: str) -> Clue:
    """For a JSON string that contains this text."""
    part = _longest_part(text, _has_no_short_escape)
    needle, is_escaped = part.encode(), _escape_clue(part)
    return lambda data: needle in data or is_escaped(data)


def text_clue(lowered: str) -> Clue:
    """For this text in any letter case, in JSON or not."""
    part = _longest_part(lowered, lambda char: _has_no_short_escape(char) and _is_simple(char))
    odd = [letter for letter, lower in _LOWERED_TO.items() if set(lower) & set(part)]
    needle, is_escaped = part.encode(), _escape_clue(part + part.upper() + "".join(odd))
    has_case = part != part.upper()
    odd_bytes = [letter.encode() for letter in odd]

    def clue(data: bytes) -> bool:
        if needle in (data.lower() if has_case else data) or is_escaped(data):
            return True
        return any(each[:1] in data and each in data for each in odd_bytes)

    return clue


def number_clue(number: Decimal) -> Clue:
    """For a JSON number in any notation, all of which have its digits in a row, but for a point."""
    digits = "".join(map(str, number.as_tuple().digits)).strip("0").encode()
    return lambda data: digits in data.replace(b".", b"")


def value_clue(wanted: WantedValue) -> Clue:
    """For JSON that has this as a whole value."""
    as_typed, spelled = string_clue(wanted.text), wanted.spelled
    if isinstance(spelled, dict | list):
        return always
    if not isinstance(spelled, Decimal | str):
        return string_clue(wanted.text.strip("\ufeff \t\r\n"))
    as_spelled = string_clue(spelled) if isinstance(spelled, str) else number_clue(spelled)
    return lambda data: as_spelled(data) or as_typed(data)


def always(data: bytes) -> bool:
    return True


def _escape_clue(characters: str) -> Clue:
    r"""For any of these characters as a \u escape. Of a surrogate pair, the first half will do."""
    codes = sorted({each.encode("utf-16-be")[:2].hex() for each in characters})
    search = re.compile(rb"\\u(?i:%s)" % "|".join(codes).encode()).search
    return lambda data: b"\\" in data and search(data) is not None


def _longest_part(text: str, is_usable: Callable[[str], bool]) -> str:
    parts = ("".join(run) for usable, run in groupby(text, is_usable) if usable)
    return max(parts, key=len, default="")


def _has_no_short_escape(char: str) -> bool:
    """Surrogates are left out too, since they stand for bytes that are not UTF-8."""
    return char >= " " and char not in '"\\/' and not "\ud800" <= char <= "\udfff"


def _is_simple(char: str) -> bool:
    """Whether `bytes.lower`, which knows only ASCII, deals with the character's case."""
    return char.isascii() or char == char.upper()
