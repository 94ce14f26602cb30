"""Large groups and transactions, and very many of them, in a broker that is running."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from benchmarks.frame import process_cpu_s
from benchmarks.stalls import coordinators
from benchmarks.stalls.coordinators import NO_CLEANER, OFFSET, prepare, wait_until_served
from benchmarks.stalls.stage import Stage, case
from broker.coordinators.transactions.metadata import ONGOING, ProducerIdAndEpoch, TxnStatus
from protocol.errors import Code
from protocol.messages.admin import topics
from protocol.messages.admin.transaction_admin import ListTransactionsRequest
from protocol.messages.find_coordinator import FindCoordinatorRequest
from protocol.messages.groups import group_admin, group_offsets
from protocol.names import OFFSETS_TOPIC, TRANSACTIONS_TOPIC, TopicPartition
from tests.harness.groups import logs
from tests.harness.groups.consumers import Consumers, partitions
from tests.harness.groups.requests import codes, offsets_in
from tests.harness.requests import delete_topic
from tests.harness.servers.broker import Broker
from tests.harness.transactions.session import Session
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

PATIENCE_S = 300
JOINS_ON_A_CONNECTION = 10

group = Consumers()


@contextmanager
def _watched(stage: Stage, broker: Broker) -> Iterator[Wire]:
    with Wire(broker.address, timeout_s=PATIENCE_S) as wire, stage.watch(broker):
        yield wire


def _running(stage: Stage, partition_count: int = 1, **properties: object) -> Broker:
    broker = stage.broker({name.replace("_", "."): value for name, value in properties.items()})
    coordinators.make_topics(broker.start(), partition_count)
    with Wire(broker.address) as wire:
        eventually(lambda: not wire.call(group.fetch(), 7).error_code)
    return broker


def _with_offsets(stage: Stage, groups: list[str], each: int, **properties: Any) -> Broker:
    """Return a broker that has loaded these groups, with so many offsets each."""
    broker, topic_id = prepare(stage, {**NO_CLEANER, **properties})
    batches = partial(logs.commit_batches, partitions=range(each), offset=OFFSET, topic_id=topic_id)
    logs.write_logs(broker.data, OFFSETS_TOPIC, groups, batches)
    wait_until_served(broker.start(), groups, coordinators.served_groups)
    return broker


def _wait_until_idle(broker: Broker) -> None:
    """Wait for half a second in which the broker does little but answer the quiet client."""
    used_s = 0.0
    while (now_s := process_cpu_s(broker.pid)) > used_s + 0.1:
        used_s = now_s
        time.sleep(0.5)


def _group_count(wire: Wire, *states: str) -> int | None:
    response = wire.call(group_admin.ListGroupsRequest(states_filter=states))
    return None if response.error_code else len(response.groups)


def _wait_for_no_group(wire: Wire, *states: str) -> None:
    eventually(lambda: _group_count(wire, *states) == 0, PATIENCE_S, 1)


@case("classic-rebalance", size=5000, ten_times=False)  # its record would exceed a batch
def classic_rebalance(stage: Stage, count: int) -> None:
    """Members join, get their assignments, are described and are removed by an operator."""
    broker = _running(stage, group_initial_rebalance_delay_ms=2000)
    with ExitStack() as connections:
        wires = [
            connections.enter_context(Wire(broker.address))
            for _ in range(-(-count // JOINS_ON_A_CONNECTION))
        ]
        own = [wires[number % len(wires)] for number in range(count)]
        with _watched(stage, broker) as admin:
            for wire in own:
                wire.send(group.join(session_timeout_ms=60_000), 3)
            joined = [wire.receive() for wire in own]
            ids = [one.member_id for one in joined]
            for wire, one in reversed(list(zip(own, joined, strict=True))):
                given = dict.fromkeys(ids, bytes(30)) if one.member_id == one.leader else None
                wire.send(group.sync(one.member_id, 1, given))
            assert all(wire.receive().assignment for wire in own)
            assert len(admin.call(group.describe()).groups[0].members) == count
            leave = group.leave("")
            leave.members = [group.leave(member).members[0] for member in ids]
            assert not any(member.error_code for member in admin.call(leave).members)


@case("target-assignment", size=10_000, ten_times=False)
def target_assignment(stage: Stage, partition_count: int) -> None:
    """One member gets all partitions. Then one comes for every ten, and the group is described."""
    broker = _running(stage, partition_count)
    count = max(partition_count // 10, 1)
    with _watched(stage, broker) as wire:
        wire.call(group.enter("first"))
        eventually(lambda: partitions(wire.call(group.enter("first")).assignment))
        for number in range(1, count):
            assert not wire.call(group.enter(f"m{number}")).error_code

        def is_assigned() -> bool:
            wire.call(group.enter("first"))
            [found] = wire.call(group.inspect()).groups
            return {len(partitions(one.target_assignment)) for one in found.members} == {10}

        eventually(is_assigned, PATIENCE_S, 0.5)


@case("pattern-subscriptions", size=10_000, ten_times=False)
def pattern_subscriptions(stage: Stage, topic_count: int) -> None:
    """Ten groups subscribe by a pattern that matches all topics."""
    broker = _running(stage)
    new = [
        topics.CreatableTopic(name=f"topic-{number}", num_partitions=1, replication_factor=1)
        for number in range(topic_count)
    ]
    with Wire(broker.address, timeout_s=PATIENCE_S) as wire:
        wire.call(topics.CreateTopicsRequest(topics=new, timeout_ms=PATIENCE_S * 1000))
    _wait_until_idle(broker)
    with _watched(stage, broker) as wire:
        for number in range(10):
            enter = Consumers(f"g{number}").enter("m", [], subscribed_topic_regex="topic-.*")
            assigned = partial(lambda enter: partitions(wire.call(enter).assignment), enter)
            assert len(eventually(assigned, PATIENCE_S, 0.2)) == topic_count


@case("one-large-group", size=100_000)
def one_large_group(stage: Stage, offsets: int) -> None:
    """All offsets of a group are fetched, and then the group is deleted."""
    broker = _with_offsets(stage, ["g"], offsets)
    with _watched(stage, broker) as wire:
        assert len(offsets_in(wire.call(group.fetch()))) == offsets
        assert not wire.call(group.delete()).results[0].error_code


def _commit_in(session: Session, indexes: list[int]) -> group_offsets.TxnOffsetCommitRequest:
    committed = [
        group_offsets.TxnOffsetCommitRequestPartition(partition_index=index, committed_offset=1)
        for index in indexes
    ]
    named = [group_offsets.TxnOffsetCommitRequestTopic(name="t", partitions=committed)]
    return group_offsets.TxnOffsetCommitRequest(
        group_id=session.group, topics=named, **session.sender()
    )


@case("large-commits", size=10_000, ten_times=False)
def large_commits(stage: Stage, partition_count: int) -> None:
    """A commit of all partitions, one that names each thirty times, and one in a transaction."""
    broker = _running(stage, partition_count)
    every = list(range(partition_count))
    with _watched(stage, broker) as wire:
        for named in (every, every * 29):
            assert set(codes(wire.call(group.commit(1, partitions=named)))) == {Code.NONE}
        session = Session(wire, "t").start()
        session.open_offsets()
        assert set(codes(wire.call(_commit_in(session, every)))) == {Code.NONE}
        session.finish(True)


@case("many-groups", size=100_000)
def many_groups(stage: Stage, count: int) -> None:
    """The groups are listed, a request names them all, and then their topic is deleted."""
    groups = [f"group-{number}" for number in range(count)]
    broker = _with_offsets(stage, groups, 1)
    named = groups[:250_000]
    with _watched(stage, broker) as wire:
        assert _group_count(wire) == count
        found = wire.call(FindCoordinatorRequest(coordinator_keys=named)).coordinators
        described = wire.call(group_admin.DescribeGroupsRequest(groups=named)).groups
        assert len(found) == len(described) == len(named)
        delete_topic(broker.address, "t")
        _wait_for_no_group(wire)


@case("offset-expiry", size=100_000)
def offset_expiry(stage: Stage, offsets: int) -> None:
    """One group has half of the offsets, and groups of ten have the rest. All have expired."""
    broker, topic_id = prepare(stage, {**NO_CLEANER, "offsets.retention.check.interval.ms": 1000})
    sizes = {"g": offsets // 2, **{f"group-{number}": 10 for number in range(offsets // 20)}}

    def batches(name: str) -> Iterator[bytearray]:
        return logs.commit_batches(name, range(sizes[name]), OFFSET, topic_id, time_ms=0)

    logs.write_logs(broker.data, OFFSETS_TOPIC, sizes, batches)
    with _watched(stage, broker.start()) as wire:
        _wait_for_no_group(wire)


@case("sessions-expire", size=10_000)
def sessions_expire(stage: Stage, members: int) -> None:
    """No member of any group returns after a restart. Half of them are in groups of one."""
    broker, _ = prepare(stage, NO_CLEANER)
    sizes = {f"small-{number}": 1 for number in range(members // 2)}
    sizes |= {f"large-{number}": min(members // 2, 5000) for number in range(-(-members // 10_000))}
    logs.write_logs(
        broker.data, OFFSETS_TOPIC, sizes, lambda name: [logs.group_batch(name, sizes[name], 2000)]
    )
    with _watched(stage, broker.start()) as wire:
        _wait_for_no_group(wire, "Stable", "PreparingRebalance")
        assert _group_count(wire) == len(sizes)


@case("coordinator-resigns", size=1_000_000, ten_times=False)
def coordinator_resigns(stage: Stage, offsets: int) -> None:
    """The offsets topic is deleted, so all of its shards are unloaded at once."""
    groups = [f"group-{number}" for number in range(max(offsets // 100, 1))]
    broker = _with_offsets(stage, groups, 100)
    with _watched(stage, broker) as wire:
        delete_topic(broker.address, OFFSETS_TOPIC)
        _wait_for_no_group(wire)
        _wait_until_idle(broker)


def _transaction_count(wire: Wire, *states: str) -> int | None:
    response = wire.call(ListTransactionsRequest(state_filters=states, producer_id_filters=()))
    return None if response.error_code else len(response.transaction_states)


@case("many-transactional-ids", size=100_000, ten_times=False)
def many_transactional_ids(stage: Stage, count: int) -> None:
    """The ids are loaded and listed."""
    broker, _ = prepare(stage, NO_CLEANER)
    ids = coordinators.write_transactional_ids(broker, count)
    with _watched(stage, broker.start()) as wire:
        wait_until_served(broker, ids, coordinators.served_ids)
        assert _transaction_count(wire) == count


@case("transactions-expire", size=10_000)
def transactions_expire(stage: Stage, count: int) -> None:
    """The open transactions have all timed out when their coordinator starts."""
    broker, _ = prepare(stage, NO_CLEANER)
    ids = {f"id-{number}": number for number in range(count)}

    def batches(txn_id: str) -> list[bytearray]:
        producer, added = ProducerIdAndEpoch(ids[txn_id], 0), (TopicPartition("t", 0),)
        return [logs.transaction_batch(txn_id, TxnStatus(producer, 1000, ONGOING, added, 0, 0))]

    logs.write_logs(broker.data, TRANSACTIONS_TOPIC, ids, batches)
    with _watched(stage, broker.start()) as wire:
        eventually(lambda: _transaction_count(wire, "CompleteAbort") == count, PATIENCE_S, 1)


@case("wide-transaction", size=10_000, ten_times=False)
def wide_transaction(stage: Stage, partition_count: int) -> None:
    """A transaction has every partition of a topic, and each gets its marker."""
    broker = _running(stage, partition_count)
    with _watched(stage, broker) as wire:
        session = Session(wire, "t").start()
        assert set(session.add_all(*range(partition_count)).values()) == {Code.NONE}
        assert not session.end(True)
        eventually(lambda: _transaction_count(wire, "CompleteCommit"), PATIENCE_S, 0.2)
