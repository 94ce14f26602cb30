"""Work that grows with a group, or with the number of groups, is done in small steps."""

import gc
import weakref

import pytest

from broker.coordinators.groups.offsets import stored_commit, writer
from broker.coordinators.runtime.runner import STEP_REPLIES
from broker.coordinators.runtime.work_queue import STEP_ITEMS
from broker.handlers.groups.large_requests import PART_SIZE
from host import time_slice
from protocol.errors import Code
from protocol.records.batch import read_header
from tests.harness.groups import logs
from tests.harness.groups.consumers import Consumers
from tests.harness.groups.requests import Requests, codes, offsets_in

MANY = 5 * STEP_ITEMS


@pytest.fixture(autouse=True)
def one_step_in_each_turn(monkeypatch):
    monkeypatch.setattr(time_slice.TimeSlice, "is_over", lambda _: True)


def most_in_a_turn(bench, count, duration_ms=0):
    """Let time pass, and return the most by which `count()` has risen in one callback."""
    rises, later = [0], bench.time.later

    def measured(callback):
        before = count()
        callback()
        rises.append(count() - before)

    for key, (due_ms, callback) in bench.time.timers.items():
        bench.time.timers[key] = due_ms, lambda callback=callback: measured(callback)
    bench.time.later = lambda delay_ms, callback: later(delay_ms, lambda: measured(callback))
    bench.time.advance(duration_ms)
    del bench.time.later
    return max(rises)


def most_records_in_a_turn(bench, duration_ms=0):
    return most_in_a_turn(bench, lambda: bench.partition.log_end_offset, duration_ms)


@pytest.fixture
def filled(bench):
    """It has one group with many offsets, and many groups with one."""
    bench.call(bench.commit(1, partitions=range(MANY)))
    for number in range(MANY):
        bench.call(Requests(f"small-{number}").commit(1))
    return bench


def test_a_large_commit_is_written_in_parts_and_answered_as_it_was_asked(bench):
    request = bench.commit(1, partitions=range(2 * PART_SIZE + 1))
    for name, partitions in [("missing", range(PART_SIZE - 1)), ("none", []), ("t", [0])]:
        request.topics += bench.commit(2, topic=name, partitions=partitions).topics
    response = bench.call(request)
    answered = [(t.name, [p.partition_index for p in t.partitions]) for t in response.topics]
    assert answered == [(t.name, [p.partition_index for p in t.partitions]) for t in request.topics]
    assert codes(response).count(Code.UNKNOWN_TOPIC_OR_PARTITION) == PART_SIZE - 1
    assert max(read_header(batch).count_ for batch in bench.partition.batches) == PART_SIZE
    assert bench.committed() == {("t", i): 1 if i else 2 for i in range(2 * PART_SIZE + 1)}


def test_offsets_are_fetched_in_steps(filled, monkeypatch):
    decoded, value = [], stored_commit.value
    monkeypatch.setattr(stored_commit, "value", lambda one: decoded.append(one) or value(one))
    answer = filled.send(filled.fetch())
    assert len(decoded) <= STEP_ITEMS
    assert most_in_a_turn(filled, decoded.__len__) <= STEP_ITEMS
    assert len(offsets_in(answer.response)) == MANY


def test_a_fetch_in_steps_is_refused_if_its_shard_is_unloaded_meanwhile(filled):
    answer = filled.send(filled.fetch())
    filled.resign()
    filled.time.advance(0)
    assert answer.response.groups[0].error_code == Code.NOT_COORDINATOR


def test_nobody_sees_or_joins_a_group_that_is_half_deleted(filled):
    answer = filled.send(filled.delete())
    busy = Code.COORDINATOR_LOAD_IN_PROGRESS
    assert codes(filled.call(filled.commit(2))) == [busy]
    assert filled.call(filled.fetch(), 7).error_code == filled.enter().response.error_code == busy
    assert most_records_in_a_turn(filled) <= STEP_ITEMS
    assert (answer.response.results[0].error_code, filled.committed()) == (Code.NONE, {})


def test_a_group_serves_again_after_the_log_has_refused_a_step_of_its_deletion(filled):
    answer = filled.send(filled.delete())
    filled.partition.refusal = Code.NOT_ENOUGH_REPLICAS
    filled.time.advance(0)
    assert answer.response.results[0].error_code == Code.COORDINATOR_NOT_AVAILABLE
    assert len(filled.committed()) == MANY - STEP_ITEMS


def test_offsets_expire_in_steps(filled):
    assert len(filled.group_ids()) == MANY + 1
    assert most_records_in_a_turn(filled, 61_000) <= 2 * STEP_ITEMS
    assert (filled.group_ids(), filled.coordinator.limits[0].used_bytes) == ([], {})


def test_a_deleted_topics_offsets_go_in_steps_and_spare_those_of_its_successor(filled):
    [on_deleted] = filled._metadata.on_topics_deleted
    on_deleted(["t"])
    filled.make_topic("t", b"2" * 16)
    filled.call(filled.commit(9))
    assert most_records_in_a_turn(filled) <= STEP_ITEMS
    assert (filled.group_ids(), filled.committed()) == (["g"], {("t", 0): 9})


def test_sessions_that_end_together_are_handled_one_at_a_time(new_bench):
    bench = new_bench()
    for number in range(100):
        bench.partition.append_records_to_leader(logs.group_batch(f"g{number}", 1, 1000))
    bench.reload()
    assert most_records_in_a_turn(bench, 1000) == 1
    assert bench.partition.log_end_offset == 200


def test_the_answers_of_a_large_rebalance_are_sent_in_steps(new_bench):
    bench = new_bench({"group.initial.rebalance.delay.ms": 1000})
    joins = [bench.enter() for _ in range(10 * STEP_REPLIES)]
    assert most_in_a_turn(bench, lambda: sum(join.done for join in joins), 2000) == STEP_REPLIES
    assert {join.response.generation_id for join in joins} == {1}


def test_a_transaction_holds_a_limited_number_of_offsets(bench, monkeypatch):
    monkeypatch.setattr(writer, "MAX_OFFSETS_IN_A_TRANSACTION", 2)
    bench.call(bench.commit(1))
    value = stored_commit.value(bench.coordinator.runtime.of("g").shard.offsets.get("g", "t", 0))

    def commit(*indexes):
        values = {("t", index): value for index in indexes}
        return bench.coordinator.ask(
            "g", lambda shard, effects: shard.commit(effects, "g", values, "User:a", (7, 0)), Code
        ).response

    assert [commit(0, 1), commit(2), commit(1)] == [None, Code.INVALID_COMMIT_OFFSET_SIZE, None]


def test_deleted_groups_and_unloaded_shards_need_no_garbage_collector(bench):
    bench.make_topic("t", b"t" * 16, 4000)
    bench.form(None)
    gc.disable()
    try:
        bench.call(Consumers("c").enter("a"))  # whose assignment is still being built
        shard = bench.coordinator.runtime.of("g").shard
        left = [weakref.ref(one) for one in (shard, shard.group("g"), shard.group("c"))]
        del shard
        bench.resign()
        bench.time.advance(0)
        assert [reference() for reference in left] == [None] * 3
    finally:
        gc.enable()
