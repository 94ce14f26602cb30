"""What a jump of the clock brings about at once, and what it leaves alone."""

import time
from contextlib import ExitStack, closing
from datetime import timedelta

import confluent_kafka
import pytest

from klamm.testing import KafkaCluster
from protocol.errors import Code
from protocol.messages.admin.configs import DescribeConfigsRequest
from protocol.messages.groups.consumer_groups import ConsumerGroupHeartbeatRequest
from protocol.messages.groups.group_admin import ListGroupsRequest
from protocol.messages.share.share_groups import ShareGroupHeartbeatRequest
from tests.harness import requests
from tests.harness.groups.requests import Requests, codes
from tests.harness.share.queue import Queue
from tests.harness.transactions.session import Session, coordinator_of, patiently
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

HOUR, DAY = 3600, 86_400
COMPACT = {"cleanup.policy": "compact"}


def values(brokers, topic="t"):
    return [record.value for record in brokers.read(topic)]


def coordinator(brokers, key="g", key_type=0, client_id="wire"):
    addresses = brokers.bootstrap_servers.split(",")
    with Wire(addresses[0]) as wire:
        wire = Wire(addresses[coordinator_of(wire, key, key_type) - 1], client_id=client_id)
    if not key_type:
        patiently(lambda: wire.call(Requests().fetch(), 7).error_code)
    return wire


def state(brokers):
    with coordinator(brokers) as wire:
        groups = wire.call(ListGroupsRequest()).groups
    return groups[0].group_state if groups else None


def join_classic(wire):
    joined = wire.call(Requests().join(), 3)
    assert not wire.call(Requests().sync(joined.member_id, joined.generation_id), 3).error_code
    return Requests().heartbeat(joined.member_id, joined.generation_id)


def join_consumer(wire):
    fields = {"rebalance_timeout_ms": 60_000, "topic_partitions": []}
    return join_by_heartbeat(wire, ConsumerGroupHeartbeatRequest, **fields)


def join_share(wire):
    return join_by_heartbeat(wire, ShareGroupHeartbeatRequest)


def join_by_heartbeat(wire, kind, **fields):
    member = {"group_id": "g", "member_id": "m"}
    joined = wire.call(kind(**member, member_epoch=0, subscribed_topic_names=["t"], **fields))
    assert not joined.error_code
    return kind(**member, member_epoch=joined.member_epoch)


def test_retention_takes_records_once_their_time_is_over(either):
    either.produce("t", "old")
    either.advance_clock(7 * DAY - 60)
    assert values(either) == [b"old"]
    either.advance_clock(timedelta(seconds=61))
    assert values(either) == []
    either.produce("t", "new")
    either.advance_clock(DAY)
    [record] = either.read("t")
    assert record.offset == 1
    assert abs(time.time() * 1000 - record.timestamp_ms) < 60_000


def test_compaction_comes_when_the_segment_rolls_and_tombstones_go_a_day_later(either):
    either.create_topic("t", config=COMPACT)
    either.produce("t", "a1", "a2", key="a")
    either.produce("t", "b1", None, key="b")
    either.advance_clock(6 * DAY)
    assert values(either) == [b"a1", b"a2", b"b1", None]
    either.advance_clock(DAY + HOUR)
    assert values(either) == [b"a2", None]
    either.advance_clock(23 * HOUR)  # the day has begun at the roll, and not at the last jump's end
    assert values(either) == [b"a2"]


def test_the_lags_of_compaction_count(clean):
    clean.create_topic("t", config=COMPACT | {"max.compaction.lag.ms": 60_000})
    late = {"segment.ms": 1000, "min.compaction.lag.ms": HOUR * 1000}
    clean.create_topic("late", config=COMPACT | late)
    for topic in ("t", "late"):
        clean.produce(topic, "1", None, key="a")
    clean.advance_clock(61)
    assert (values(clean), values(clean, "late")) == ([None], [b"1", None])
    clean.advance_clock(DAY + HOUR)
    assert (values(clean), values(clean, "late")) == ([], [])


def test_a_broker_that_was_down_catches_up_when_it_starts(either):
    either.produce("t", "old")
    away = [either.leader("t")] if isinstance(either, KafkaCluster) else []
    either.crash(*away)
    either.advance_clock(365 * DAY)
    either.restart(*away)
    if away:
        either.move_leader("t", to=away[0])
    assert values(either) == []
    assert either.now_ms() > (time.time() + 364 * DAY) * 1000


def test_a_cluster_that_cannot_commit_does_not_hold_the_jump_up(clean_cluster):
    clean_cluster.produce("t", "old")
    with coordinator(clean_cluster, "x", 1) as wire:
        assert not Session(wire, "t", "x").start().add()
    clean_cluster.stop(1)
    clean_cluster.stop(2)
    clean_cluster.advance_clock(8 * DAY)
    assert values(clean_cluster) == []


@pytest.mark.parametrize("join", [join_classic, join_consumer, join_share])
def test_a_session_ends_only_once_its_member_has_gone(either, join):
    either.create_topic("t")
    with coordinator(either) as wire:
        heartbeat = join(wire)
        either.advance_clock(8 * DAY)
        assert not wire.call(heartbeat).error_code
    either.advance_clock(1)
    assert state(either) != "Empty"
    either.advance_clock(45)
    assert state(either) == "Empty"


@pytest.mark.parametrize("join", [join_classic, join_consumer, join_share])
@pytest.mark.parametrize("silent", [True, ["billing"]])
def test_a_connected_member_can_be_declared_silent(clean, join, silent):
    with coordinator(clean, client_id="billing") as wire:
        heartbeat = join(wire)
        clean.advance_clock(46, silent=silent)
        assert wire.call(heartbeat).error_code == Code.UNKNOWN_MEMBER_ID


def test_a_live_member_is_given_real_time_to_rejoin_after_anothers_end(clean):
    group = Requests()
    with coordinator(clean) as live, coordinator(clean) as dead:
        first = join_classic(live)
        dead.send(group.join(), 3)
        eventually(lambda: live.call(first).error_code)
        joined = live.call(group.join(first.member_id), 3)
        live.call(group.sync(joined.member_id, joined.generation_id), 3)
        dead.receive()
        dead.close()
        clean.advance_clock(8 * DAY)
        assert len(live.call(group.join(first.member_id), 3).members) == 1


def test_a_member_that_a_restart_has_cut_off_keeps_its_session(clean):
    with coordinator(clean) as wire:
        heartbeat = join_classic(wire)
        clean.restart()
    clean.advance_clock(DAY)
    with coordinator(clean) as wire:
        assert not wire.call(heartbeat).error_code


def test_offsets_expire_a_week_after_the_last_session(either):
    count = 1 if isinstance(either, KafkaCluster) else 250  # more than one step of the check takes
    either.create_topic("t", count)
    with coordinator(either) as wire:
        member = join_classic(wire)
        commit = Requests().commit(
            1, member.member_id, member.generation_id, partitions=range(count)
        )
        assert not any(codes(wire.call(commit, 7)))
        either.advance_clock(30 * DAY)
        assert len(either.committed("g")) == count
    either.advance_clock(7 * DAY - 60)
    assert len(either.committed("g")) == count
    either.advance_clock(80)
    assert (either.committed("g"), state(either)) == ({}, None)


def test_lag_counts_what_a_group_can_still_read(clean):
    clean.produce("t", "a", "b", "c")
    with coordinator(clean) as wire:
        member = join_consumer(wire)
        assert (clean.committed("g"), clean.lag("g")) == ({}, {("t", 0): 3})
        commit = Requests().commit(1, member.member_id, member.member_epoch)
        assert codes(wire.call(commit, 9)) == [0]
        assert clean.lag("g") == {("t", 0): 2}
        clean.advance_clock(8 * DAY)
        assert (clean.committed("g"), clean.lag("g")) == ({("t", 0): 1}, {("t", 0): 0})
        with coordinator(clean, "x", 1) as other:
            assert not Session(other, "t", "x").start().add()
        clean.advance_clock(DAY)  # which aborts the transaction, and leaves a marker
        assert clean.lag("g") == {("t", 0): 0}
        clean.produce("t", "d")
        assert clean.lag("g") == {("t", 0): 2}  # offsets, of which the marker has one


def test_a_transaction_is_aborted_with_its_markers(either):
    either.create_topic("t")
    servers = either.bootstrap_servers
    settings = {"transactional.id": "x", "transaction.timeout.ms": 600_000, "log_level": 0}
    coordinator(either, "x", 1).close()
    producer = confluent_kafka.Producer({"bootstrap.servers": servers, **settings})
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.produce("t", "aborted")
    producer.flush(30)
    either.produce("t", "behind it")
    either.advance_clock(500)
    assert values(either) == []
    either.advance_clock(100)
    assert values(either) == [b"behind it"]
    with pytest.raises(confluent_kafka.KafkaException, match="fenced"):
        producer.commit_transaction(30)


def test_a_transaction_times_out_across_a_restart(clean):
    clean.create_topic("t")
    with coordinator(clean, "x", 1) as wire:
        Session(wire, "t", "x").start().write()
    clean.produce("t", "behind it")
    clean.advance_clock(40)
    clean.restart()
    assert values(clean) == []
    clean.advance_clock(20)
    assert values(clean) == [b"behind it"]


def test_a_record_lock_expires(clean):
    with closing(Queue(clean.bootstrap_servers, "t")) as queue:
        clean.produce("t", "job")
        slow, other = queue.member(), queue.member()
        assert slow.fetch() == [(0, 0, 1)]
        clean.advance_clock(10)
        assert other.peek() == []
        clean.advance_clock(20)
        assert other.peek() == [(0, 0, 2)]
        clean.advance_clock(29.9)  # the rest passes in real time
        assert slow.fetch() == [(0, 0, 3)]


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_real_clients_carry_on_after_a_jump_and_their_records_are_new(either, protocol):
    either.create_topic("t")
    coordinator(either).close()
    common = either.client().confluent_kafka
    group = {"group.id": "g", "group.protocol": protocol, "auto.offset.reset": "earliest"}
    with ExitStack() as stack:
        producer = confluent_kafka.Producer(common | {"enable.idempotence": True})
        consumer = confluent_kafka.Consumer(common | group | {"fetch.wait.max.ms": 20})
        stack.enter_context(producer)
        stack.callback(consumer.close)
        assignments = []
        consumer.subscribe(["t"], on_assign=lambda _, partitions: assignments.append(partitions))
        for value in (b"before", b"after"):
            producer.produce("t", value)
            assert producer.flush(30) == 0
            assert consumer.poll(30).value() == value
            consumer.commit(asynchronous=False)
            either.advance_clock(DAY)
            assert values(either) == [value]
            either.advance_clock(7 * DAY)
        assert (len(assignments), either.committed("g")) == (1, {("t", 0): 2})
    assert "Shrinking" not in either.log()


def test_a_request_in_flight_and_an_idle_connection_outlast_a_jump(clean):
    with Wire(clean.bootstrap_servers) as wire:
        clean.delay_next("DescribeConfigs", 0.3)
        wire.send(DescribeConfigsRequest(resources=[]))
        clean.advance_clock(365 * DAY)
        assert not wire.receive().results
        assert requests.describe(wire).brokers


def test_timestamps_stay_as_given_and_only_later_jumps_age_a_record(either):
    either.create_topic("t", config={"retention.ms": timedelta(hours=1).total_seconds() * 1000})
    either.advance_clock(8 * DAY)
    now_ms = int(time.time() * 1000)
    settings = either.client().confluent_kafka
    with confluent_kafka.Producer(settings) as producer:
        producer.produce("t", "v", timestamp=now_ms)
    either.produce("t", "v", timestamp_ms=now_ms - 1)
    either.advance_clock(HOUR / 2)
    either.advance_clock(HOUR / 2 - 60)
    assert [record.timestamp_ms for record in either.read("t")] == [now_ms, now_ms - 1]
    either.advance_clock(61)
    assert values(either) == []


def test_a_record_is_as_old_as_its_timestamp_says_by_either_clock(clean):
    clean.advance_clock(30 * DAY)
    clean.produce("backdated", "v", timestamp_ms=int(time.time() - 6 * DAY) * 1000)
    clean.produce("t", "v", timestamp_ms=clean.now_ms())
    clean.produce("mixed", "v", timestamp_ms=clean.now_ms())
    clean.advance_clock(DAY - 60)
    assert values(clean, "backdated") == [b"v"]
    clean.produce("mixed", "later")
    clean.advance_clock(61)
    assert values(clean, "backdated") == []
    clean.advance_clock(6 * DAY - 60)
    assert values(clean) == [b"v"]
    clean.advance_clock(61)
    assert (values(clean), values(clean, "mixed")) == ([], [b"v", b"later"])


def test_a_marker_after_a_jump_does_not_bring_compaction_forward(clean):
    clean.advance_clock(8 * DAY)
    clean.create_topic("t", config=COMPACT)
    clean.produce("t", "1", "2", key="a")
    with coordinator(clean, "x", 1) as wire:
        assert not Session(wire, "t", "x").start().add()
    clean.advance_clock(DAY)  # which aborts the transaction
    assert values(clean) == [b"1", b"2"]


def test_segments_that_begin_after_a_jump_roll_and_go_by_their_own_age(clean):
    clean.advance_clock(30 * DAY)
    clean.create_topic("t", config={"segment.ms": DAY * 1000})
    clean.create_topic("compacted", config=COMPACT)
    clean.produce("t", "old")
    clean.produce("compacted", "1", "2", key="a")
    clean.advance_clock(2 * DAY)
    clean.produce("t", "new")
    clean.crash()
    clean.advance_clock(5 * DAY - 60)
    clean.restart()
    assert (values(clean), values(clean, "compacted")) == ([b"old", b"new"], [b"1", b"2"])
    clean.advance_clock(61)
    assert (values(clean), values(clean, "compacted")) == ([b"new"], [b"2"])
