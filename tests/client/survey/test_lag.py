"""The reckoning of lag, as plain functions."""

import pytest

from client.admin.group_descriptions import MemberDescription
from client.survey.lag import GroupPosition, LagTotal, LogFacts, PartitionLag, partition_lag
from client.survey.survey import NextRecord

PLACE, NOW_MS = ("t", 0), 1_000_000


def lag(committed, record=None, start=0, stable=100, **group):
    facts = LogFacts(NOW_MS, {PLACE: 100}, {PLACE: start}, {PLACE: stable})
    if record:
        facts.next_records[PLACE, max(committed, start)] = record
    return partition_lag(GroupPosition([], {PLACE: committed}, **group), PLACE, facts)


@pytest.mark.parametrize(
    ("timestamp", "age_ms"),
    [(NOW_MS - 250, 250), (-1, None), (NOW_MS + 5000, 0), (NOW_MS + 3_600_000, None)],
)
def test_lag_in_time_is_known_only_for_a_credible_timestamp(timestamp, age_ms):
    found = lag(40, NextRecord(40, timestamp))
    assert (found.lag, found.lag_ms) == (60, age_ms)


def test_without_the_next_record_the_lag_is_known_but_not_its_time():
    assert lag(40)[2:4] == (60, None)


def test_a_log_that_has_expired_whole_leaves_no_lag():
    assert lag(40, start=100)[2:5] == (0, 0, 60)


def test_a_group_that_has_read_into_an_open_transaction_is_not_held_by_it():
    assert [lag(committed, stable=70).held for committed in (40, 70, 71)] == [30, 30, 0]


def test_a_share_group_lags_by_what_is_unfinished_and_still_there():
    assert lag(40, unfinished={PLACE: 7}).lag == 7
    assert lag(40, start=95, unfinished={PLACE: 60})[2:5] == (5, None, 55)
    assert lag(40, unfinished={PLACE: None}).lag is None


def test_a_rebalancing_group_is_measured_in_the_topics_of_its_commits():
    member = MemberDescription("m", None, "c", "h", [], None)
    assert list(GroupPosition([member], {PLACE: 1}).topics()) == ["t"]
    assert list(GroupPosition([], {PLACE: 1}).topics()) == []


@pytest.mark.parametrize("order", [1, -1])
def test_a_sum_with_an_unknown_part_is_unknown(order):
    known = lag(40, NextRecord(40, NOW_MS - 9))
    for other, wanted in (known, (120, 9)), (lag(90), (70, None)), (PartitionLag(1, None), None):
        total = LagTotal()
        for one in [known, other][::order]:
            total.add(one)
        assert (total.lag, total.lag_ms) == (wanted or (None, None))
