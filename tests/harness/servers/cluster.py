"""Real `klamm serve` processes on a real ZooKeeper."""

import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from protocol.messages.metadata import MetadataResponse, MetadataResponsePartition
from protocol.wire import M, Request
from tests.harness.requests import describe
from tests.harness.servers.broker import Broker
from tests.harness.servers.zookeeper import ZooKeeper
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

DEFAULTS = {
    "zookeeper.session.timeout.ms": 3000,
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
}


class Cluster:
    """Brokers 1 to `size` under a chroot of their own. `cluster[2]` is broker 2.

    As a context manager, it runs for the length of the block.
    """

    def __init__(
        self,
        directory: Path,
        zookeeper: ZooKeeper,
        properties: Mapping[str, object] | None = None,
        size: int = 3,
    ) -> None:
        self.connect = f"{zookeeper.address}/{uuid.uuid4()}"
        self.brokers: dict[int, Broker] = {}
        self._directory = directory
        self._properties = {**DEFAULTS, "zookeeper.connect": self.connect, **(properties or {})}
        for _ in range(size):
            self.add()

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()
        for broker in self.brokers.values():
            assert "Traceback" not in broker.log_text(), f"{broker} logged an internal error."

    def __getitem__(self, broker_id: int) -> Broker:
        return self.brokers[broker_id]

    @property
    def bootstrap(self) -> str:
        return ",".join(broker.address for broker in self.brokers.values())

    def add(self, properties: Mapping[str, object] | None = None) -> Broker:
        """One more broker, which is not started."""
        broker_id = len(self.brokers) + 1
        given = {**self._properties, "broker.id": broker_id, **(properties or {})}
        broker = self.brokers[broker_id] = Broker(self._directory / f"broker-{broker_id}", given)
        return broker

    def start(self) -> None:
        """Start the brokers that do not run, and wait until each knows of all."""
        for broker in [broker.launch() for broker in self.brokers.values() if not broker.running]:
            broker.wait_until_ready()
        for broker in self.brokers.values():
            with Wire(broker.address) as wire:
                eventually(lambda wire=wire: len(describe(wire).brokers) == len(self.brokers))

    def kill(self) -> None:
        for broker in self.brokers.values():
            broker.kill()

    def describe(self, *topics: str) -> MetadataResponse:
        """As the first broker that answers sees it."""

        def ask() -> MetadataResponse | None:
            for broker in self.brokers.values():
                with suppress(OSError), Wire(broker.address, timeout_s=0.5) as wire:
                    return describe(wire, *topics)
            return None

        return eventually(ask)

    def partition(self, topic: str, index: int = 0) -> MetadataResponsePartition:
        partitions = eventually(lambda: self.describe(topic).topics[0].partitions)
        return next(found for found in partitions if found.partition_index == index)

    def controller_id(self) -> int:
        """The controller, once the brokers name one whose process runs."""

        def running() -> list[int]:
            return [i for i in [self.describe().controller_id] if self[i].running]

        return eventually(running)[0]

    def call(self, broker_id: int, request: Request[M], version: int | None = None) -> M:
        with Wire(self[broker_id].address) as wire:
            return wire.call(request, version)

    def call_controller(self, request: Request[M]) -> M:
        return self.call(self.controller_id(), request)

    def wait_for(self, topic: str, index: int = 0, timeout_s: float = 30, **wanted: Any) -> None:
        """Wait for a partition's `leader`, `isr` (a set) or `replicas` (a list)."""

        def now() -> dict[str, object]:
            found = self.partition(topic, index)
            state = {
                "leader": found.leader_id,
                "isr": set(found.isr_nodes),
                "replicas": found.replica_nodes,
            }
            return {name: state[name] for name in wanted}

        with suppress(AssertionError):
            eventually(lambda: now() == wanted, timeout_s)
        assert now() == wanted

    def wait_until_in_sync(self, *topics: str) -> None:
        def in_sync() -> bool:
            partitions = [p for topic in self.describe(*topics).topics for p in topic.partitions]
            return bool(partitions) and all(
                set(p.isr_nodes) == set(p.replica_nodes) for p in partitions
            )

        eventually(in_sync, 60)
