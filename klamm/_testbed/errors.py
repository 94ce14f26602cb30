"""The two ways in which a test's command can fail, apart from the brokers' own errors."""

from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")


class MistakeError(Exception):
    """A test has given a wrong argument."""


class UnableError(Exception):
    """The brokers are in no state to do what a test asks."""


def look_up(kind: str, name: str, known: Mapping[str, T], advice: str) -> T:
    """Look a name up. Raises MistakeError, with the nearest name or else with `advice`."""
    if name in known:
        return known[name]
    from difflib import get_close_matches

    plain = {each.replace("_", "").lower(): each for each in known}
    near = get_close_matches(name[:200].replace("_", "").lower(), plain, 1, 0.7)
    hint = f"Did you mean {plain[near[0]]}?" if near else advice
    raise MistakeError(f"There is no {kind} {name!r}. {hint}")
