"""klamm and Apache Kafka, alone or as a cluster, with the same settings."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeAlias

from common.settings import MAX_LONG
from tests.harness.ports import free_port
from tests.harness.requests import create_topic, delete_topic, describe, end_offset
from tests.harness.servers import kafka as apache
from tests.harness.servers.broker import Broker
from tests.harness.servers.server import Server
from tests.harness.servers.zookeeper import ZooKeeper
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

# The heap and collector that kafka-server-start.sh chooses.
KAFKA_JVM = (
    "-server",
    "-Xms1G",
    "-Xmx1G",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
)

# A deleted topic's files must be gone before the next measurement, not a minute into it.
_QUICK_DELETION = {"log.segment.delete.delay.ms": 200}

# Kafka's default. Without it, klamm would wait for an fsync where a partition has one replica.
PAGE_CACHE = {"log.flush.interval.messages": MAX_LONG}

LONGEST_SESSION_MS = 3_600_000
PARTITIONS = 3

Maker: TypeAlias = Callable[[Path, Mapping[str, object], ZooKeeper | None], Server]


def klamm(
    directory: Path, properties: Mapping[str, object], zookeeper: ZooKeeper | None = None
) -> Server:
    """With its metrics served, since Kafka's are always on."""
    store = {"zookeeper.connect": zookeeper.address} if zookeeper else {}
    like_kafka = {**_QUICK_DELETION, **PAGE_CACHE, "http.port": free_port()}
    return Broker(directory, {**like_kafka, **store, **properties})


def kafka(
    directory: Path, properties: Mapping[str, object], zookeeper: ZooKeeper | None = None
) -> Server:
    return _prepared(directory, properties, apache.VERSION, zookeeper)


def kafka_4(
    directory: Path, properties: Mapping[str, object], zookeeper: ZooKeeper | None = None
) -> Server:
    return _prepared(directory, properties, apache.VERSION_4, zookeeper)


def _prepared(
    directory: Path,
    properties: Mapping[str, object],
    version: str,
    zookeeper: ZooKeeper | None = None,
    quorum: apache.Quorum | None = None,
) -> Server:
    properties = {**_QUICK_DELETION, "log.initial.task.delay.ms": 200, **properties}
    broker = apache.Kafka(
        directory, properties, version, zookeeper, quorum=quorum, jvm_options=KAFKA_JVM
    )
    broker.prepare()  # so that formatting its storage is no part of a launch
    return broker


RIVALS_3_9: dict[str, Maker] = {"klamm": klamm, f"Kafka {apache.VERSION}": kafka}
RIVALS: dict[str, Maker] = {**RIVALS_3_9, f"Kafka {apache.VERSION_4}": kafka_4}


@contextmanager
def cluster(
    make: Maker, directory: Path, properties: Mapping[str, object]
) -> Iterator[tuple[ZooKeeper | None, list[Server]]]:
    """A ZooKeeper, and brokers with the ids 1, 2 and 3. They are killed at the end.

    Kafka 4 has no ZooKeeper: its three brokers are also the controllers of a KRaft quorum.
    """
    properties = {"offsets.topic.replication.factor": 3, **properties}
    places = {number: directory / f"broker-{number}" for number in (1, 2, 3)}
    with ExitStack() as running:
        if make is kafka_4:
            zookeeper, quorum = None, apache.Quorum(len(places))
            brokers = [
                _prepared(place, {"node.id": n, **properties}, apache.VERSION_4, quorum=quorum)
                for n, place in places.items()
            ]
        else:
            zookeeper = ZooKeeper(
                directory / "zookeeper", {"maxSessionTimeout": LONGEST_SESSION_MS}
            )
            running.enter_context(zookeeper)
            brokers = [
                make(place, {"broker.id": n, **properties}, zookeeper)
                for n, place in places.items()
            ]
        for broker in brokers:
            running.callback(broker.launch().kill)
        for broker in brokers:
            with Wire(broker.wait_until_ready().address) as wire:
                eventually(lambda: len(describe(wire).brokers) == len(brokers))
        yield zookeeper, brokers


@contextmanager
def passing_topic(
    brokers: Sequence[Server],
    settings: Mapping[str, object] | None = None,
    partitions: int = PARTITIONS,
) -> Iterator[str]:
    """A topic with a replica of each partition on each broker. It leaves no files."""
    topic = f"bench-{time.monotonic_ns()}"
    create_topic(brokers[0].address, topic, partitions, replicas=len(brokers), settings=settings)
    yield topic
    delete_topic(brokers[0].address, topic)
    eventually(lambda: not any(any(broker.data.glob(f"{topic}-*")) for broker in brokers), 120)


def leaders(address: str, topic: str) -> dict[int, str]:
    """Their addresses, by partition."""
    with Wire(address) as wire:
        found = describe(wire, topic)
    addresses = {broker.node_id: f"{broker.host}:{broker.port}" for broker in found.brokers}
    return {p.partition_index: addresses[p.leader_id] for p in found.topics[0].partitions}


def count_records(address: str, topic: str) -> int:
    """The sum of the end offsets of a topic whose partitions this broker leads."""
    with Wire(address) as wire:
        partitions = describe(wire, topic).topics[0].partitions
        return sum(end_offset(wire, topic, each.partition_index) or 0 for each in partitions)


def launch_s(broker: Server, answers: Callable[[Wire], object]) -> float:
    """The time from starting the process until `answers` holds over a new connection."""

    def ask() -> object:
        assert broker.running, f"{broker} ended:\n{broker.log_text()}"
        try:
            with Wire(broker.address) as wire:
                return answers(wire)
        except ConnectionError:
            return False

    started = time.perf_counter()
    broker.launch()
    eventually(ask, 120, interval_s=0.005)
    return time.perf_counter() - started
