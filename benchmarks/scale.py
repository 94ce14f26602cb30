"""klamm with ten times the partitions, connections or groups, against itself.

The large side has 10,000 partitions, 5,000 connections or 1,000 groups, and the small side a tenth
of that. Both do the same work, spread evenly over all that they have. Throughput should stay within
20%, and the memory for each should not grow. With 10,000 idle partitions replicated, a broker
should use under 2% of a core, and a new controller should take over within 5 s.
"""

import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import scale_cluster, scale_loads
from benchmarks.brokers import klamm
from benchmarks.frame import Figures, Run, Table, memory_mb
from benchmarks.scale_cluster import Replicated
from benchmarks.scale_loads import Load
from host.real.system import raise_open_file_limit
from tests.harness.servers.server import Server

ROUNDS = 5
CLUSTER_ROUNDS = 3  # at most, since each takes a minute
PROPERTIES = {"group.initial.rebalance.delay.ms": 1000}  # so that members join one generation
FACTORS = {"large": 10, "small": 1}
LOADS: dict[str, type[Load]] = {
    "partitions": scale_loads.Partitions,
    "connections": scale_loads.Connections,
    "groups": scale_loads.Groups,
}
_REMOVALS_AT_ONCE = 32
WORKLOADS = (*LOADS, "replicated")
TARGETS = {
    "partitions: produce, requests/s": 0.8,
    "partitions: fetch, requests/s": 0.8,
    "connections: produce, requests/s": 0.8,
    "groups: heartbeat and commit, requests/s": 0.8,
    **{f"{name}: memory, MB": 10 for name in LOADS},
}


def measure(run: Run) -> Table:
    raise_open_file_limit()
    table = Table(*FACTORS, targets=TARGETS)
    for name, kind in LOADS.items():
        if run.wants(name):
            compare(run, table, kind)
    if run.wants("replicated"):
        compare_clusters(replace(run, rounds=min(run.rounds, CLUSTER_ROUNDS)), table)
    return table


def compare_clusters(run: Run, table: Table) -> None:
    with scratch(run) as directory, ExitStack() as running:
        smallest = run.scaled(scale_cluster.SMALL, at_least=10)
        sides = {
            name: Replicated(running, directory / name, smallest * factor, run.scale)
            for name, factor in run.sides(FACTORS).items()
        }
        run.alternate(table, sides, Replicated.one_round)


def compare(run: Run, table: Table, kind: type[Load]) -> None:
    """Each side has one broker for all of its rounds."""
    with scratch(run) as directory, ExitStack() as running:
        sides: dict[str, Callable[[], Figures]] = {}
        smallest = run.scaled(kind.SMALL, at_least=10)
        passes = max(run.scaled(kind.TURNS) // (smallest * FACTORS["large"]), 1)
        for name, factor in run.sides(FACTORS).items():
            broker = klamm(directory / name, PROPERTIES)
            running.callback(broker.start().kill)
            empty_mb = memory_mb(broker)
            load = kind(broker, smallest * factor, passes * FACTORS["large"] // factor)
            running.callback(load.close)
            sides[name] = partial(one_round, broker, load, empty_mb)
        run.alternate(table, sides, lambda side: side(), warm_ups=1)


def one_round(broker: Server, load: Load, empty_mb: float) -> Figures:
    figures = load.one_round()
    figures["memory, MB"] = used_mb = memory_mb(broker)
    figures["memory for each, KB"] = (used_mb - empty_mb) * 1000 / load.count
    return {f"{type(load).__name__.lower()}: {row}": value for row, value in figures.items()}


@contextmanager
def scratch(run: Run) -> Iterator[Path]:
    """One at a time, removing the partitions' folders would take longer than the benchmark."""
    with TemporaryDirectory(dir=run.directory) as directory:
        yield Path(directory)
        folders = [f for at in ("*", "*/*") for f in Path(directory).glob(f"{at}/data/scale-*")]
        with ThreadPoolExecutor(_REMOVALS_AT_ONCE) as threads:
            list(threads.map(shutil.rmtree, folders))
