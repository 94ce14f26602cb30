"""Waiting on conditions, so that no test has to sleep."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def eventually(
    predicate: Callable[[], T | None], timeout_s: float = 30, interval_s: float = 0.02
) -> T:
    """Call `predicate` until it gives a true value, and return that. Exceptions pass through."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout_s
    while not (value := predicate()):
        if time.monotonic() > deadline:
            raise AssertionError(f"The condition was still {value!r} after {timeout_s} s.")
        time.sleep(interval_s)
    return value
