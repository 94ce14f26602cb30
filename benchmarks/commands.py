"""`klamm topics list` beside Kafka's `kafka-topics --list`, from launch to exit.

Both ask the same klamm broker, which has 20 topics. Python's modules are compiled by an unmeasured
round, as an installation would have them, and the JVM has its default options.
"""

import os
import resource
import time
from collections.abc import Sequence

from benchmarks.frame import Figures, Run, Table
from tests.harness import processes
from tests.harness.requests import create_topic
from tests.harness.security import KLAMM
from tests.harness.servers import kafka
from tests.harness.servers.broker import Broker

ROUNDS = 10
TOPICS = 20


def measure(run: Run) -> Table:
    tool = "org.apache.kafka.tools.TopicCommand"
    commands: dict[str, Sequence[object]] = {
        "klamm": [*KLAMM, "topics", "list"],
        f"Kafka {kafka.VERSION}": kafka.java_command(tool, "--list", jvm_options=()),
    }
    environment = os.environ | {
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(run.directory / "bytecode"),
    }
    table = Table(*commands)
    with Broker(run.directory / "broker") as broker:
        for number in range(TOPICS):
            create_topic(broker.address, f"topic-{number}")

        def list_topics(command: Sequence[object]) -> Figures:
            before_s, started = children_cpu_s(), time.perf_counter()
            result = processes.run(
                [*command, "--bootstrap-server", broker.address], env=environment
            )
            elapsed_s = time.perf_counter() - started
            assert result.stdout.count("topic-") == TOPICS, result
            return {"launch to exit, s": elapsed_s, "CPU, s": children_cpu_s() - before_s}

        run.alternate(table, commands, list_topics, warm_ups=1)
    return table


def children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
