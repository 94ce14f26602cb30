"""Reads and writes the JSON of records, as opposed to that of schemas."""

import json
from collections.abc import Callable
from typing import Any, NoReturn

from serdes.prefix import RecordFormatError

TOO_DEEP = "it is nested too deeply"

dump = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode


def load(text: str, fraction: Callable[[str], object] = float) -> Any:
    """Parse strictly: a name that is given twice would silently lose one of its values."""
    try:
        return json.loads(
            text, parse_float=fraction, parse_constant=_refuse, object_pairs_hook=_without_doubles
        )
    except RecursionError:
        raise RecordFormatError(TOO_DEEP) from None
    except (ValueError, ArithmeticError) as error:
        raise RecordFormatError(f"it is not JSON: {error}") from None


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f'write {constant} as "{constant}"')


def _without_doubles(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("an object has one name twice")
    return members


def on_one_line(text: str) -> str:
    """Valid JSON has line breaks only between its tokens, so they can go without a second parse."""
    return text.strip().replace("\r", "").replace("\n", "")
