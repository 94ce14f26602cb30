"""Broker 1's account of its followers 2 and 3, in an epoch that began at offset 100."""

from broker.replication.isr import REJOIN_PAUSE_MS, Isr

REPLICAS = (1, 2, 3)
LAG_MS = 1000


def leading(members):
    isr = Isr(leader=1, epoch_start_offset=100)
    isr.accept(REPLICAS, members, now_ms=0)
    return isr


def fetch(isr, replica, offset, leader_end, now_ms=0):
    isr.fetched(isr.followers[replica], offset, leader_end, now_ms)
    return isr.followers[replica]


def test_nothing_is_committed_until_every_member_has_fetched():
    isr = leading((1, 2, 3))
    fetch(isr, 2, 110, leader_end=120)
    assert isr.committed(120, 0) == -1
    fetch(isr, 3, 115, leader_end=120)
    assert isr.committed(120, 0) == 110


def test_a_follower_joins_only_beyond_the_high_watermark_and_the_epochs_start():
    isr = leading((1, 2))
    assert not isr.may_join(fetch(isr, 3, 90, 120), high_watermark=80, now_ms=0)
    assert not isr.may_join(fetch(isr, 3, 105, 120), high_watermark=110, now_ms=0)
    assert isr.may_join(fetch(isr, 3, 110, 120), high_watermark=110, now_ms=0)


def test_a_proposed_member_holds_the_high_watermark_until_a_newer_state():
    isr = leading((1,))
    fetch(isr, 3, 100, leader_end=100)
    isr.propose((1, 3))
    assert isr.committed(120, 0) == 100
    isr.accept(REPLICAS, (1,), now_ms=0)
    assert isr.committed(120, 0) == 120


def test_a_member_proposed_for_removal_holds_it_too():
    isr = leading((1, 2))
    fetch(isr, 2, 100, leader_end=100)
    isr.propose((1,))
    assert isr.committed(120, 0) == 100


def test_a_follower_that_was_turned_down_is_proposed_again_after_a_pause():
    isr = leading((1,))
    isr.propose((1, 3))
    isr.accept(REPLICAS, (1,), now_ms=0)
    follower = fetch(isr, 3, 100, leader_end=100)
    assert not isr.may_join(follower, 100, now_ms=1)
    assert isr.may_join(follower, 100, now_ms=REJOIN_PAUSE_MS)


def test_a_follower_that_is_always_one_fetch_behind_is_in_sync():
    isr = leading((1, 2))
    for step in range(10):
        fetch(isr, 2, 100 + step, leader_end=101 + step, now_ms=500 * step)
    assert isr.out_of_sync(110, 4600, LAG_MS) == []
    assert isr.out_of_sync(110, 5100, LAG_MS) == [2]


def test_a_long_silence_of_an_idle_log_is_no_lag():
    isr = leading((1, 2))
    fetch(isr, 2, 100, leader_end=100)
    assert isr.out_of_sync(100, 60_000, LAG_MS) == []
    isr.appending(100, now_ms=60_000)
    assert isr.out_of_sync(101, 60_001, LAG_MS) == []
    assert isr.out_of_sync(101, 61_001, LAG_MS) == [2]
