"""Three klamm brokers beside three of Apache Kafka's, with three replicas and acks=all.

Each cluster has its own ZooKeeper, and the topic has three partitions. A write needs all three
replicas in sync, so a cluster gains nothing by leaving a slow follower behind.
"""

from collections.abc import Sequence
from contextlib import ExitStack

from benchmarks import kcat
from benchmarks.brokers import RIVALS, cluster, passing_topic
from benchmarks.frame import Figures, Run, Table, memory_mb
from benchmarks.workloads import end_to_end, throughput
from tests.support.server import Server

ROUNDS = 5
LOADS = {100: 1_200_000, 1000: 250_000}  # records, by their size in bytes
TRIPS = 1000
SETTINGS = {"min.insync.replicas": 3}


def measure(run: Run) -> Table:
    kcat.program()
    table = Table(*RIVALS)
    loads = [kcat.Load.write(run.directory, run.scaled(n), size) for size, n in LOADS.items()]
    with ExitStack() as running:
        clusters = {
            name: running.enter_context(cluster(make, run.directory / make.__name__, {}))[1]
            for name, make in RIVALS.items()
        }
        run.alternate(table, clusters, lambda side: under_load(run, side, loads), warm_ups=2)
    return table


def under_load(run: Run, brokers: Sequence[Server], loads: list[kcat.Load]) -> Figures:
    figures: Figures = {}
    for load in loads:
        with passing_topic(brokers, SETTINGS) as topic:
            figures |= throughput(brokers, topic, load)
    with passing_topic(brokers, SETTINGS) as topic:
        figures |= end_to_end(brokers[0].address, topic, run.scaled(TRIPS))
    return figures | {"memory of the three, MB": sum(map(memory_mb, brokers))}
