"""What a test waits for when it uses the fixture kafka_broker, or kafka_cluster.

The plug-in's cost is the time to import it, which every run of pytest pays.
"""

import sys
import time

from benchmarks.frame import Figures, Run, Table
from klamm.testing import KafkaBroker, KafkaCluster
from tests.support import processes

ROUNDS = 9

_LOAD = """
import time, pytest
started = time.perf_counter()
import klamm._pytest_plugin
print(time.perf_counter() - started)
"""


def measure(run: Run) -> Table:
    sides: dict[str, type[KafkaBroker | KafkaCluster]]
    sides = {"kafka_broker": KafkaBroker, "kafka_cluster": KafkaCluster}
    table = Table(*sides)
    run.alternate(table, sides, _one_test, warm_ups=1)
    return table


def _one_test(kind: type[KafkaBroker | KafkaCluster]) -> Figures:
    load_s = float(processes.run([sys.executable, "-c", _LOAD]).stdout)
    figures, since = {"importing the plug-in, ms": load_s * 1000}, time.perf_counter()

    def lap(name: str) -> None:
        nonlocal since
        earlier, since = since, time.perf_counter()
        figures[f"{name}, ms"] = (since - earlier) * 1000

    with kind() as brokers:
        lap("ready")
        brokers.produce("orders", "2 apples")
        brokers.read("orders", at_least=1)
        lap("a first topic, write and read")
        victim = [brokers.leader("orders")] if isinstance(brokers, KafkaCluster) else []
        brokers.crash(*victim)
        lap("crash")
        brokers.restart(*victim)
        lap("restart")
    lap("teardown")
    return figures
