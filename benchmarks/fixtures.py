"""What a test waits for when it uses the fixture kafka_broker, or kafka_cluster.

The plug-in's cost is the CPU time that it adds to every run of pytest, in a fresh environment with
klamm installed as users have it. That is more than its import: pytest also goes through the list
of the distribution's files, and from Python 3.12 on looks for each of them on disk.
"""

import os
import sys
import time
from pathlib import Path

from benchmarks.frame import Figures, Run, Table
from klamm.testing import KafkaBroker, KafkaCluster
from tests.harness import processes

ROUNDS = 9

_DAY_S = 86_400
_CHECKOUT = Path(__file__).parent.parent

# Times pytest's start up to the point where its plug-ins are loaded and configured.
_START = """
import gc, time, pytest
gc.disable()  # a collection costs more than the plug-in, and falls where it will
started = time.process_time()

class Stopwatch:
    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session):
        spent_s = time.process_time() - started
        print("\\n", session.config.pluginmanager.has_plugin("klamm"), spent_s)

pytest.main(["--capture=no", "-qq"], [Stopwatch()])
"""


class _Installation:
    def __init__(self, directory: Path) -> None:
        self._python = directory / "venv/bin/python"
        self._project = directory / "project"
        self._project.mkdir()
        processes.run([sys.executable, "-m", "venv", "--without-pip", directory / "venv"])
        pip = [sys.executable, "-m", "pip", "--python", self._python]
        processes.run([*pip, "install", _CHECKOUT, "pytest"], timeout_s=600)
        [self._entry_points] = directory.glob("venv/lib/*/site-packages/klamm-*/entry_points.txt")
        self._declared = self._entry_points.read_text()

    def plug_in_cost_s(self) -> float:
        """A start takes many times the difference, so the quickest of several stands for each."""
        pairs = [(self._start_s(True), self._start_s(False)) for _ in range(5)]
        return min(with_it for with_it, _ in pairs) - min(without for _, without in pairs)

    def _start_s(self, plugged_in: bool) -> float:
        self._entry_points.write_text(self._declared if plugged_in else "")
        environment = {n: v for n, v in os.environ.items() if not n.startswith("PYT")}
        result = processes.run([self._python, "-c", _START], cwd=self._project, env=environment)
        loaded, spent_s = result.stdout.split()
        assert loaded == str(plugged_in), result
        return float(spent_s)


def measure(run: Run) -> Table:
    sides: dict[str, type[KafkaBroker | KafkaCluster]]
    sides = {"kafka_broker": KafkaBroker, "kafka_cluster": KafkaCluster}
    table = Table(*sides)
    installation = _Installation(run.directory)

    def one_run(kind: type[KafkaBroker | KafkaCluster]) -> Figures:
        cost_ms = installation.plug_in_cost_s() * 1000
        return {"the plug-in's cost to pytest's start, CPU ms": cost_ms, **_one_test(kind)}

    run.alternate(table, sides, one_run, warm_ups=1)
    return table


def _one_test(kind: type[KafkaBroker | KafkaCluster]) -> Figures:
    figures: Figures = {}
    since = time.perf_counter()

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
        brokers.advance_clock(8 * _DAY_S)
        lap("a jump of the clock, with retention")
        assert not brokers.read("orders")
        brokers.create_topic("prices", config={"cleanup.policy": "compact"})
        brokers.produce("prices", "80", "95", key="apple")
        since = time.perf_counter()
        brokers.advance_clock(8 * _DAY_S)
        lap("a jump of the clock, with compaction")
        assert len(brokers.read("prices")) == 1
        since = time.perf_counter()
        brokers.reset()
        lap("reset")
    lap("teardown")
    return figures
