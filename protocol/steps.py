"""Work on long messages and batches, as generators that yield wherever their caller may pause.

A broker runs them in time slices (host/time_slice.py). Others run them with `at_once`.
"""

from collections.abc import Generator
from typing import TypeAlias, TypeVar

T = TypeVar("T")

Steps: TypeAlias = Generator[None, None, T]


def at_once(steps: Steps[T]) -> T:
    """Run work to its end without a pause, and return its result."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: T = end.value
        return result
