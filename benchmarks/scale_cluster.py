"""The scale benchmark's cluster: three brokers on ZooKeeper, each holding every partition.

Every partition has records. A round leaves the cluster idle, and then kills the controller, which
leads a third of the partitions. The clock starts when ZooKeeper drops its registration. The
takeover is done when both survivors' Metadata names a new controller and a living leader for every
partition, and each of those leaders has answered a ListOffsets for it without an error.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from benchmarks import loads
from benchmarks.brokers import cluster, klamm
from benchmarks.failover import kill_and_wait_for_session_end
from benchmarks.frame import Figures, cpu_s, memory_mb
from benchmarks.scale_loads import (
    check_writes,
    count_records,
    create_partitions,
    read_from,
    write_to,
)
from protocol.messages.admin.leadership import ElectLeadersRequest
from protocol.messages.log_offsets import ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic
from protocol.names import TopicPartition, by_topic
from tests.harness.requests import FETCH_BY_NAME, describe
from tests.harness.servers.server import Server
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

SMALL = 1000
SETTLE_S = 6  # for the checkpoint that follows the last write
PATIENCE_S = 300
IDLE_S = 10  # two turns of the checkpoints and of the check for laggards
LOOK_EVERY_S = 0.02

Shares = dict[int, list[TopicPartition]]  # by leader


class Replicated:
    """One cluster for all rounds. `held` ends it."""

    def __init__(self, held: ExitStack, directory: Path, count: int, scale: float) -> None:
        zookeeper, servers = held.enter_context(cluster(klamm, directory, {}))
        assert zookeeper
        self._zookeeper = zookeeper
        self._brokers = dict(enumerate(servers, 1))
        self._count = count
        self._scale = scale
        self._topics = list(dict(create_partitions(servers[0].address, count, replicas=3)))
        self._writes = 0
        with self._wires() as wires:
            self._write(wires, self._wait_until_served(wires))

    def one_round(self) -> Figures:
        self._mend()
        servers = list(self._brokers.values())
        time.sleep(SETTLE_S * self._scale)
        figures = {
            "busiest idle broker, % of a core": idle_percent(servers, IDLE_S * self._scale),
            "largest broker, MB": max(map(memory_mb, servers)),
            **self._take_over(),
        }
        return {f"replicated partitions: {row}": value for row, value in figures.items()}

    def _take_over(self) -> Figures:
        with self._wires() as wires:
            victim = describe(wires[1]).controller_id
            del wires[victim]
            began = kill_and_wait_for_session_end(self._zookeeper, self._brokers[victim], victim)
            shares = self._wait_until_served(wires)
            served_s = time.perf_counter() - began
            self._write(wires, shares)
            written_s = time.perf_counter() - began
            found = [wires[n].call(read_from(shares[n], 0, 1 << 20), FETCH_BY_NAME) for n in shares]
        assert count_records(found) == self._writes * self._count
        return {
            "a new controller takes over, s": served_s,
            "and each has taken an acks=all write, s": written_s,
        }

    def _mend(self) -> None:
        """Bring back the last round's victim, and give it its third of the leads again."""
        for broker in self._brokers.values():
            if not broker.running:
                broker.start()
                eventually(partial(self._has_flushed, broker), PATIENCE_S, interval_s=0.2)
        with self._wires() as wires:

            def preferred_lead() -> bool:
                cluster = describe(wires[1], *self._topics)
                states = [each for topic in cluster.topics for each in topic.partitions]
                if any(len(each.isr_nodes) < len(wires) for each in states):
                    return False
                if all(each.leader_id == each.replica_nodes[0] for each in states):
                    return True
                wires[cluster.controller_id].call(ElectLeadersRequest(topic_partitions=None))
                return False

            eventually(preferred_lead, PATIENCE_S, interval_s=0.5)
            self._wait_until_served(wires)

    def _has_flushed(self, broker: Server) -> bool:
        """A broker is not idle while it makes durable what it found after a crash."""
        text = (broker.data / "recovery-point-offset-checkpoint").read_text()
        lines = text.splitlines()[3:]  # after the version, the count and the checksum
        return sum(int(line.split()[2]) >= self._writes - 1 for line in lines) == self._count

    def _wait_until_served(self, wires: Mapping[int, Wire]) -> Shares:
        return eventually(partial(served_shares, wires, self._topics), PATIENCE_S, LOOK_EVERY_S)

    def _write(self, wires: Mapping[int, Wire], shares: Shares) -> None:
        batch = loads.SMALL.batch()
        for leader, names in shares.items():
            wires[leader].send(write_to(names, batch))
        check_writes(wires[leader].receive() for leader in shares)
        self._writes += 1

    @contextmanager
    def _wires(self) -> Iterator[dict[int, Wire]]:
        with ExitStack() as held:
            yield {
                number: held.enter_context(Wire(broker.address, timeout_s=PATIENCE_S))
                for number, broker in self._brokers.items()
            }


def idle_percent(brokers: Sequence[Server], duration_s: float) -> float:
    before_s, started = [cpu_s([broker]) for broker in brokers], time.perf_counter()
    time.sleep(duration_s)
    used_s = [cpu_s([broker]) - then_s for broker, then_s in zip(brokers, before_s, strict=True)]
    return 100 * max(used_s) / (time.perf_counter() - started)


def served_shares(wires: Mapping[int, Wire], topics: Sequence[str]) -> Shares | None:
    """Who leads what, once these brokers agree that they are the cluster and serve all of it."""
    if any(describe(wire).controller_id not in wires for wire in wires.values()):
        return None  # the cheap question first, so that asking does not slow the takeover
    shares, *others = (shares_as_told(wire, topics) for wire in wires.values())
    settled = all(other == shares for other in others) and shares.keys() <= wires.keys()
    if settled and all(serves(wires[leader], names) for leader, names in shares.items()):
        return shares
    return None


def shares_as_told(wire: Wire, topics: Sequence[str]) -> Shares:
    shares: Shares = {}
    for name, topic in zip(topics, describe(wire, *topics).topics, strict=True):
        if topic.error_code:
            return {-1: []}
        for each in topic.partitions:
            shares.setdefault(each.leader_id, []).append(TopicPartition(name, each.partition_index))
    return shares


def serves(wire: Wire, names: Sequence[TopicPartition]) -> bool:
    asked = by_topic((t, ListOffsetsPartition(partition_index=i, timestamp=-1)) for t, i in names)
    topics = [ListOffsetsTopic(name=topic, partitions=items) for topic, items in asked]
    found = wire.call(ListOffsetsRequest(replica_id=-1, topics=topics)).topics
    return not any(each.error_code for topic in found for each in topic.partitions)
