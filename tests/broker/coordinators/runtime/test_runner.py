"""The runtime: replies wait for the log, and failures and new leaders bring a reload."""

import pytest

from broker.coordinators.runtime.runtime import partition_for
from protocol.errors import Code
from protocol.messages.groups.group_admin import ListGroupsRequest
from tests.harness.groups.requests import SESSION_MS, codes, offsets_in


@pytest.mark.parametrize(
    ("key", "java_hash"),
    [("", 0), ("hello", 99162322), ("Hello World", -862545276), ("😀", 1772899)],
)
def test_a_key_goes_to_the_partition_that_kafka_gives_it(key, java_hash):
    assert partition_for(key, 50) == abs(java_hash) % 50


def test_the_hash_without_a_positive_twin_goes_to_partition_zero():
    assert partition_for("polygenelubricants", 50) == 0


def test_a_commit_and_a_read_of_it_wait_for_the_high_watermark(bench):
    bench.partition.lagging = True
    commit, fetch = bench.send(bench.commit(5)), bench.send(bench.fetch())
    assert (commit.done, fetch.done) == (False, False)
    bench.partition.catch_up()
    assert codes(commit.response) == [Code.NONE]
    assert offsets_in(fetch.response) == {("t", 0): 5}


def test_a_new_leader_loads_past_the_high_watermark_and_answers_once_that_is_committed(bench):
    bench.partition.lagging = True
    bench.send(bench.commit(5))
    bench.reload()
    fetch = bench.send(bench.fetch())
    assert not fetch.done
    bench.partition.catch_up()
    assert offsets_in(fetch.response) == {("t", 0): 5}


def test_a_loading_shard_tells_clients_to_wait(bench):
    (member,) = bench.form(None)
    bench.lead()
    assert codes(bench.call(bench.commit(1))) == [Code.COORDINATOR_LOAD_IN_PROGRESS]
    assert codes(bench.call(bench.fetch([0]), 1)) == [Code.COORDINATOR_LOAD_IN_PROGRESS]
    assert bench.call(ListGroupsRequest()).error_code == Code.COORDINATOR_LOAD_IN_PROGRESS
    assert bench.call(bench.heartbeat(member, 2)).error_code == Code.NONE
    assert bench.call(bench.sync(member, 2)).error_code == Code.REBALANCE_IN_PROGRESS
    bench.finish_loading()
    assert codes(bench.call(bench.commit(1, member, 2))) == [Code.NONE]


def test_loaded_members_get_one_whole_session(bench):
    members = bench.form(None, None)
    bench.wait(SESSION_MS - 1000)
    bench.reload()
    bench.wait(SESSION_MS - 1000)
    assert bench.member_ids() == members
    bench.wait(1000)
    assert bench.member_ids() == []


def test_resigning_releases_held_requests_and_every_timer(bench):
    bench.form(None)
    joining = bench.enter()
    bench.resign()
    assert joining.response.error_code == Code.NOT_COORDINATOR
    assert codes(bench.call(bench.commit(1))) == [Code.NOT_COORDINATOR]
    bench.time.advance(0)
    assert bench.time.timers == {}


def test_resigning_stops_a_load(bench):
    bench.form(None)
    bench.lead()
    bench.resign()
    bench.finish_loading()
    assert bench.time.timers == {}


def test_a_write_that_fails_after_its_append_reloads_the_shard(bench):
    bench.partition.lagging = True
    commit = bench.send(bench.commit(5))
    bench.partition.catch_up(Code.REQUEST_TIMED_OUT)
    assert codes(commit.response) == [Code.COORDINATOR_NOT_AVAILABLE]
    assert bench.call(bench.fetch(), 7).error_code == Code.COORDINATOR_LOAD_IN_PROGRESS
    bench.finish_loading()
    assert bench.committed() == {("t", 0): 5}


def test_an_oversized_commit_changes_nothing_and_disturbs_nobody(bench):
    (member,) = bench.form(None)
    joining = bench.enter()
    response = bench.call(bench.commit(5, member, 2, partitions=range(300), text="x" * 4000))
    assert set(codes(response)) == {Code.INVALID_COMMIT_OFFSET_SIZE}
    assert (bench.committed(), joining.done) == ({}, False)


def test_an_assignment_that_cannot_be_stored_is_never_handed_out(bench):
    leader = bench.enter().response.member_id
    bench.partition.refusal = Code.NOT_ENOUGH_REPLICAS
    sync = bench.sync(leader, 1, {leader: b"mine"})
    assert bench.call(sync).error_code == Code.COORDINATOR_NOT_AVAILABLE
    assert bench.call(sync).error_code == Code.REBALANCE_IN_PROGRESS
