"""What options mean, and how a replay divides its range. None of it needs a JVM."""

from argparse import ArgumentTypeError
from datetime import datetime

import pytest

from protocol.names import TopicPartition
from spark_jobs import arguments
from spark_jobs.offsets import next_step

A, B, C = (TopicPartition("t", number) for number in range(3))


def test_lists_split_only_outside_of_brackets_and_quotes():
    items = ["max_by(a, b) AS x", "',(' AS y", "`p,q`", "m['a,b']"]
    assert arguments.items(" , ".join(items)) == items


def test_a_position_is_a_name_an_offset_a_time_or_offsets():
    assert arguments.position("latest") == "latest"
    assert arguments.position("20260302") == 20260302
    assert arguments.position("2026-03-02") == datetime(2026, 3, 2)
    assert arguments.position('{"t": {"1": 5}}') == {B: 5}


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (arguments.position, "01/02/2026"),
        (arguments.position, '{"t": 5}'),
        (arguments.position, '{"t": {"0": -1}}'),
        (arguments.duration_ms, "5"),
        (arguments.duration_ms, "1 month"),
        (arguments.length_ms, "0s"),
        (arguments.topics, "a,,b"),
        (arguments.topics, "a b"),
        (arguments.count, "0"),
        (arguments.zone, "../etc"),
    ],
)
def test_a_value_that_is_unclear_is_refused(kind, text):
    with pytest.raises(ArgumentTypeError):
        kind(text)


@pytest.mark.parametrize("limit", [1, 2, 7, 1000])
def test_a_replay_s_batches_use_the_limit_and_reach_the_end(limit):
    position, end = {A: 0, B: 10, C: 9}, {A: 3, B: 30, C: 4}
    sizes = []
    while step := next_step(position, end, limit):
        sizes.append(sum(offset - position[each] for each, offset in step.items()))
        position |= step
    assert position == {A: 3, B: 30, C: 9}
    assert sizes == [min(limit, 23 - done) for done in range(0, 23, limit)]
