"""The pauses between attempts."""

from random import Random

import pytest

from common.backoff import SLOW_MS, Backoff


def pauses(backoff, count):
    return [backoff.next_ms() for _ in range(count)]


@pytest.mark.parametrize(
    ("backoff", "expected"),
    [
        (Backoff(), [10, 20, 40, 80, 100, 100]),
        (Backoff(SLOW_MS), [50, 100, 200, 400, 500, 500]),
        (Backoff(1000, first_ms=300), [300, 600, 1000, 1000, 1000, 1000]),
        (Backoff(5, first_ms=300), [5] * 6),
        (Backoff(3), [1, 2, 3, 3, 3, 3]),
    ],
)
def test_pauses_double_up_to_the_limit(backoff, expected):
    assert pauses(backoff, 6) == expected


def test_a_reset_starts_a_new_series():
    backoff = Backoff()
    pauses(backoff, 3)
    assert backoff.failures == 3
    backoff.reset()
    assert (backoff.failures, backoff.next_ms()) == (0, 10)


def test_competitors_pause_for_different_times_within_the_limit():
    one, other = (pauses(Backoff(random=Random(seed)), 50) for seed in (1, 2))
    assert one != other
    assert max(one + other) <= 100
