"""What it costs that a partition with one replica waits for an fsync with acks=all.

Both sides are one klamm broker. The first has its default, and the second acknowledges from the
page cache, as Kafka does and as klamm does in the other benchmarks.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from benchmarks import kcat, single
from benchmarks.brokers import PAGE_CACHE, Maker, klamm
from benchmarks.contest import Side, contest
from benchmarks.frame import Run, Table
from tests.harness.servers.server import Server
from tests.harness.servers.zookeeper import ZooKeeper

ROUNDS = 5

WORKLOADS = {
    name: single.UNDER_LOAD[name]
    for name in ("100B", "1KB", "connections", "latency", "latency-replay")
}


def klamm_by_default(
    directory: Path, properties: Mapping[str, object], zookeeper: ZooKeeper | None = None
) -> Server:
    return klamm(directory, {**dict.fromkeys(PAGE_CACHE), **properties}, zookeeper)


SIDES: dict[str, Maker] = {"default": klamm_by_default, "page cache": klamm}


@contextmanager
def start(make: Maker, directory: Path) -> Iterator[Side]:
    broker = make(directory, {}, None)
    try:
        yield Side([broker.start()])
    finally:
        broker.kill()


def measure(run: Run) -> Table:
    kcat.program()
    table = Table(*SIDES)
    contest(run, table, start, WORKLOADS, makers=SIDES)
    return table
