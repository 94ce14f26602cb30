"""Restarts and failovers of the coordinators: how long their groups and producers have to wait.

The seconds count from the launch of the process, or from the signal that stops the old leader.
Clients ask for one key of each partition all the while. A case's logs are written as they would be
if nothing had ever compacted them, which is the worst case, and are measured so with the cleaner
switched off. `commits-compacted` and `commits-failover` run with the default settings.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from benchmarks.stalls.stage import Stage, case
from broker.coordinators.runtime.runtime import partition_for
from broker.coordinators.transactions.metadata import COMPLETE_COMMIT, ProducerIdAndEpoch, TxnStatus
from protocol.errors import Code
from protocol.messages.admin.transaction_admin import DescribeTransactionsRequest
from protocol.messages.find_coordinator import FindCoordinatorRequest
from protocol.messages.groups import group_offsets
from protocol.names import OFFSETS_TOPIC, TRANSACTIONS_TOPIC
from tests.harness.groups import logs
from tests.harness.requests import create_topic, describe
from tests.harness.servers.broker import Broker
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

OFFSET = 7
PATIENCE_S = 600
NO_CLEANER = {"log.cleaner.enable": False}
GROUPS = [f"group-{number}" for number in range(1000)]

Served = Callable[[Wire, Sequence[str]], list[str]]  # returns the keys that have had an answer


def prepare(
    stage: Stage, properties: Mapping[str, object] | None = None, partitions: int = 1
) -> tuple[Broker, bytes]:
    """Return a stopped broker that has both internal topics and a topic `t`, with the id of `t`."""
    broker = stage.broker(properties).start()
    topic_id = make_topics(broker, partitions)
    broker.stop()
    return broker, topic_id


def make_topics(broker: Broker, partitions: int = 1) -> bytes:
    create_topic(broker.address, "t", partitions)
    with Wire(broker.address) as wire:
        for key_type in (0, 1):
            find = FindCoordinatorRequest(key="any", key_type=key_type)
            eventually(lambda find=find: not wire.call(find, 3).error_code)
        return describe(wire, "t").topics[0].topic_id


def served_groups(wire: Wire, groups: Sequence[str]) -> list[str]:
    topics = [group_offsets.OffsetFetchRequestTopic(name="t", partition_indexes=[0])]
    wanted = [group_offsets.OffsetFetchRequestGroup(group_id=one, topics=topics) for one in groups]
    answers = wire.call(group_offsets.OffsetFetchRequest(groups=wanted)).groups
    served = [answer for answer in answers if not answer.error_code]
    assert all(answer.topics[0].partitions[0].committed_offset == OFFSET for answer in served)
    return [answer.group_id for answer in served]


def served_ids(wire: Wire, ids: Sequence[str]) -> list[str]:
    answers = wire.call(DescribeTransactionsRequest(transactional_ids=ids)).transaction_states
    assert all(answer.error_code != Code.TRANSACTIONAL_ID_NOT_FOUND for answer in answers)
    return [answer.transactional_id for answer in answers if not answer.error_code]


def wait_until_served(broker: Broker, keys: Sequence[str], served: Served) -> tuple[float, float]:
    """Ask as clients with a back-off of 50 ms do. Return when the first and the last was served."""
    waiting = set({partition_for(key, logs.PARTITIONS): key for key in keys[:2000]}.values())
    first_s, deadline_s = 0.0, time.monotonic() + PATIENCE_S
    while True:
        with suppress(OSError), Wire(broker.address, timeout_s=PATIENCE_S) as wire:
            while time.monotonic() < deadline_s:
                if found := served(wire, sorted(waiting)):
                    first_s = first_s or time.monotonic()
                    waiting.difference_update(found)
                if not waiting:
                    return first_s, time.monotonic()
                time.sleep(0.05)
        assert broker.running
        assert time.monotonic() < deadline_s
        time.sleep(0.02)


def _note(stage: Stage, event: str, began_s: float, served_s: tuple[float, float]) -> None:
    stage.figures[f"first served {event}, s"] = served_s[0] - began_s
    stage.figures[f"last served {event}, s"] = served_s[1] - began_s


def _restart(stage: Stage, broker: Broker, event: str, keys: Sequence[str], served: Served) -> None:
    began_s = time.monotonic()
    broker.launch()
    with stage.watch(broker, health=True):
        _note(stage, event, began_s, wait_until_served(broker, keys, served))


def _after_both_stops(
    stage: Stage, broker: Broker, keys: Sequence[str], served: Served = served_groups
) -> None:
    """The first start finds the logs as `kill -9` would leave them if nothing had been flushed."""
    _restart(stage, broker, "after a crash", keys, served)
    broker.stop()
    _restart(stage, broker, "after a clean stop", keys, served)


def _write_commits(broker: Broker, topic_id: bytes, commits: int, in_one: int = 1) -> None:
    """A thousand groups commit ten partitions each, again and again."""
    batches = partial(
        logs.commit_batches, partitions=range(10), offset=OFFSET, topic_id=topic_id, in_one=in_one
    )
    logs.write_logs(broker.data, OFFSETS_TOPIC, GROUPS, batches, max(commits // 10_000, 1))


@case("commits-compacted", size=1_000_000)
def commits_compacted(stage: Stage, commits: int) -> None:
    """A broker that has been running has had time to compact its commits."""
    broker, topic_id = prepare(stage)
    _write_commits(broker, topic_id, commits)
    _wait_until_compacted(broker.start())
    broker.kill()
    _after_both_stops(stage, broker, GROUPS)


def _wait_until_compacted(broker: Broker) -> None:
    def is_compacted() -> bool:
        with suppress(FileNotFoundError):
            files = broker.data.glob(f"{OFFSETS_TOPIC}-*/*.log")
            return sum(path.stat().st_size for path in files) < logs.PARTITIONS * 300_000
        return False

    eventually(is_compacted, PATIENCE_S, 0.2)


@case("commits-failover", size=1_000_000, ten_times=False)
def commits_failover(stage: Stage, commits: int) -> None:
    """The leader of all fifty partitions stops, and a follower takes over."""
    twice = {"offsets.topic.replication.factor": 2, "transaction.state.log.replication.factor": 2}
    properties = {**twice, "auto.leader.rebalance.enable": False}
    follower, leader = (stage.broker(properties, in_cluster=True).start() for _ in range(2))
    topic_id = make_topics(leader)
    for broker in (follower, leader):
        broker.stop()
        _write_commits(broker, topic_id, commits)
    wait_until_served(leader.start(), GROUPS, served_groups)
    _wait_until_compacted(follower.start())
    with Wire(leader.address) as wire:
        state = partial(describe, wire, OFFSETS_TOPIC)
        eventually(lambda: all(len(p.isr_nodes) == 2 for p in state().topics[0].partitions), 120)
    with stage.watch(follower):
        began_s = time.monotonic()
        assert leader.process
        leader.process.terminate()
        _note(stage, "by the follower", began_s, wait_until_served(follower, GROUPS, served_groups))


@case("commits-of-one", size=1_000_000)
def commits_of_one(stage: Stage, commits: int) -> None:
    """Each commit is a batch of its own."""
    broker, topic_id = prepare(stage, NO_CLEANER)
    _write_commits(broker, topic_id, commits)
    _after_both_stops(stage, broker, GROUPS)


@case("commits-of-ten", size=1_000_000)
def commits_of_ten(stage: Stage, commits: int) -> None:
    broker, topic_id = prepare(stage, NO_CLEANER)
    _write_commits(broker, topic_id, commits, in_one=10)
    _after_both_stops(stage, broker, GROUPS)


@case("commits-in-transactions", size=1_000_000)
def commits_in_transactions(stage: Stage, commits: int) -> None:
    """Each transaction commits ten partitions."""
    broker, topic_id = prepare(stage, NO_CLEANER)

    def batches(group: str) -> list[bytearray]:
        producer_id = GROUPS.index(group)
        return list(
            logs.commit_batches(group, range(10), OFFSET, topic_id, producer_id=producer_id)
        )

    logs.write_logs(broker.data, OFFSETS_TOPIC, GROUPS, batches, max(commits // 10_000, 1))
    _after_both_stops(stage, broker, GROUPS)


@case("commits-all-live", size=1_000_000, ten_times=False)
def commits_all_live(stage: Stage, commits: int) -> None:
    """No commit supersedes another. Each group has a hundred."""
    broker, topic_id = prepare(stage, NO_CLEANER)
    groups = [f"group-{number}" for number in range(max(commits // 100, 1))]
    batches = partial(logs.commit_batches, partitions=range(100), offset=OFFSET, topic_id=topic_id)
    logs.write_logs(broker.data, OFFSETS_TOPIC, groups, batches)
    _after_both_stops(stage, broker, groups)


def write_transactional_ids(broker: Broker, count: int, repeats: int = 1) -> list[str]:
    ids = {f"id-{number}": number for number in range(count)}

    def batches(txn_id: str) -> list[bytearray]:
        producer = ProducerIdAndEpoch(ids[txn_id], 0)
        status = TxnStatus(producer, 60_000, COMPLETE_COMMIT, updated_ms=logs.now_ms())
        return [logs.transaction_batch(txn_id, status)]

    logs.write_logs(broker.data, TRANSACTIONS_TOPIC, ids, batches, repeats)
    return list(ids)


@case("transaction-log", size=1_000_000)
def transaction_log(stage: Stage, records: int) -> None:
    """Ten thousand transactional ids have a record for each step of their many transactions."""
    broker, _ = prepare(stage, NO_CLEANER)
    ids = write_transactional_ids(broker, 10_000, max(records // 10_000, 1))
    _after_both_stops(stage, broker, ids, served_ids)
