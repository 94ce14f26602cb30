"""Long-lived sides that take turns at the same workloads, with the machine to themselves.

A JVM has to live through all rounds to stay warm, but an idle KRaft quorum takes a sixth of a core.
So every process of a side is frozen between its turns, and no side's sessions run out meanwhile.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeAlias

from benchmarks.brokers import (
    LONGEST_SESSION_MS,
    PAGE_CACHE,
    PARTITIONS,
    RIVALS,
    Maker,
    cluster,
    klamm,
    passing_topic,
)
from benchmarks.frame import Figures, Run, Table, compiling_s, cpu_s, progress
from common.settings import MAX_LONG
from tests.harness.ports import free_port
from tests.harness.security import Authority
from tests.harness.servers.server import Server

_PATIENT = {
    "zookeeper.session.timeout.ms": LONGEST_SESSION_MS,
    "replica.lag.time.max.ms": LONGEST_SESSION_MS,
}
_PATIENT_KRAFT = {
    "broker.session.timeout.ms": LONGEST_SESSION_MS,
    "controller.quorum.fetch.timeout.ms": LONGEST_SESSION_MS,
}
_THAW_S = 0.5  # for the timers that fell due while a side was frozen
COMPILING = "JIT compilers' share of the brokers' CPU, %"
_WARM_PERCENT = 10
MOST_WARM_UPS = 15


class TlsListener(NamedTuple):
    address: str
    authority: Path


@dataclass(frozen=True)
class Side:
    brokers: list[Server]
    zookeeper: Server | None = None
    tls: TlsListener | None = None

    @property
    def address(self) -> str:
        return self.brokers[0].address

    @property
    def servers(self) -> list[Server]:
        """All whose CPU counts. KRaft's controllers are inside its brokers, so ZooKeeper does."""
        return [self.zookeeper, *self.brokers] if self.zookeeper else self.brokers

    def freeze(self) -> None:
        for server in self.servers:
            server.pause()

    def thaw(self) -> None:
        for server in self.servers:
            server.resume()
        time.sleep(_THAW_S)


class Workload(NamedTuple):
    """Work for a new topic, which is deleted afterwards."""

    work: Callable[[Run, Side, str], Figures]
    settings: Mapping[str, object] = {"flush.messages": MAX_LONG}  # both use the page cache
    partitions: int = PARTITIONS
    label: str = ""  # it goes before the name of each row

    def flushing(self) -> "Workload":
        return self._replace(settings={"flush.messages": 1}, label="both flush: ")

    def by_default(self) -> "Workload":
        """Each side has its own default, if its broker has no setting for flushes."""
        return self._replace(settings={}, label="defaults: ")

    def measure(self, run: Run, side: Side) -> Figures:
        settings = {"min.insync.replicas": len(side.brokers), **self.settings}
        with passing_topic(side.brokers, settings, self.partitions) as topic:
            return {self.label + row: value for row, value in self.work(run, side, topic).items()}


Start: TypeAlias = Callable[[Maker, Path], AbstractContextManager[Side]]


@contextmanager
def one_broker(make: Maker, directory: Path) -> Iterator[Side]:
    """It has a second listener for TLS, and leaves it to each topic when to flush."""
    authority, address = Authority(directory / "certificates"), f"127.0.0.1:{free_port()}"
    own = dict.fromkeys(PAGE_CACHE) if make is klamm else _PATIENT_KRAFT
    broker = make(directory, {**own, **authority.stores(authority.broker)}, None)
    _add_tls_listener(broker, address)
    try:
        yield Side([broker.start()], tls=TlsListener(address, authority.certificate))
    finally:
        broker.kill()


def _add_tls_listener(broker: Server, address: str) -> None:
    properties = broker.properties
    for name in properties.keys() & {"listeners", "advertised.listeners"}:
        properties[name] += f",SSL://{address}"
    if "controller.listener.names" in properties:
        protocols = "PLAINTEXT:PLAINTEXT,SSL:SSL,CONTROLLER:PLAINTEXT"
        properties["listener.security.protocol.map"] = protocols


@contextmanager
def three_brokers(make: Maker, directory: Path) -> Iterator[Side]:
    properties = _PATIENT if make is klamm else _PATIENT | _PATIENT_KRAFT
    with cluster(make, directory, properties) as (zookeeper, brokers):
        yield Side(brokers, zookeeper)


def contest(
    run: Run,
    table: Table,
    start: Start,
    workloads: Mapping[str, Workload],
    *,
    afterwards: Callable[[Side], Figures] = lambda _: {},
) -> None:
    """A turn is each workload once, on a topic that needs all its replicas, then `afterwards`."""
    chosen = [workload for name, workload in workloads.items() if run.wants(name)]
    if not chosen:
        return

    def turn(side: Side) -> Figures:
        side.thaw()
        figures: Figures = {}
        cpu_before_s, compiling_before_s = cpu_s(side.brokers), compiling_s(side.brokers)
        for workload in chosen:
            figures |= workload.measure(run, side)
        side.freeze()
        figures |= afterwards(side)
        if compiling_before_s:  # shows how warm a JVM was
            used_s = cpu_s(side.brokers) - cpu_before_s
            share = (compiling_s(side.brokers) - compiling_before_s) / used_s
            figures[COMPILING] = 100 * share
        return figures

    with ExitStack() as running:
        sides = {}
        for name, make in run.sides(RIVALS).items():
            progress(f"{name}: starting")
            sides[name] = running.enter_context(start(make, run.directory / make.__name__))
            sides[name].freeze()
        if run.warm_ups is None and not run.alone:
            for name, side in sides.items():
                table.add(name, warm_up(name, partial(turn, side)))
        run.alternate(table, sides, turn)


def warm_up(name: str, turn: Callable[[], Figures]) -> Figures:
    """Unmeasured turns, until a JVM has nearly stopped compiling. Says how many it took.

    Compiling comes in bursts, so one quiet turn is not enough.
    """
    shares = []
    for count in range(1, MOST_WARM_UPS + 1):
        progress(f"{name}: warm-up {count}")
        shares.append(turn().get(COMPILING))
        if count >= 2 and all((share or 0) <= _WARM_PERCENT for share in shares[-2:]):
            break
    return {} if shares[-1] is None else {"rounds of warming up": count}
