"""`klamm topics list` beside Kafka's `kafka-topics --list`, and the rates of backup and restore.

Both ask the same klamm broker, which has 20 topics. Python's modules are compiled by an unmeasured
round, as an installation would have them, and the JVM has its default options.

`klamm backup` and `klamm restore` then move a topic of three partitions, which has 1 KB records in
batches of 16 KB, as Java's producer makes them. Their time is from launch to exit too. Kafka has no
such tool.
"""

import os
import resource
import time
from collections.abc import Sequence

from benchmarks.frame import MB, Figures, Run, Table
from benchmarks.loads import LARGE
from benchmarks.replay import pipeline_s, spread
from tests.harness import processes
from tests.harness.requests import create_topic, delete_topic
from tests.harness.security import KLAMM
from tests.harness.servers import kafka
from tests.harness.servers.broker import Broker

ROUNDS = 10
TOPICS = 20
BACKUP_BATCHES = 32_000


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
        create_topic(broker.address, "saved", 3)
        writes = spread(LARGE.batches(60, LARGE.records_in(16_000)), range(3))
        pipeline_s(broker.address, "saved", writes, run.scaled(BACKUP_BATCHES, len(writes)))

        def back_up_and_restore(klamm: Sequence[object]) -> Figures:
            file, figures = run.directory / "saved.backup", {}
            for words in ["backup", "saved", file], ["restore", file, "saved=restored"]:
                before_s, started = children_cpu_s(), time.perf_counter()
                command = [*klamm, *words, "--bootstrap-server", broker.address]
                processes.run(command, env=environment)
                size_mb, elapsed_s = file.stat().st_size / MB, time.perf_counter() - started
                figures[f"{words[0]}, MB/s"] = size_mb / elapsed_s
                figures[f"{words[0]}, CPU s per GB"] = (
                    (children_cpu_s() - before_s) / size_mb * 1000
                )
            file.unlink()
            delete_topic(broker.address, "restored")
            return figures

        run.alternate(table, {"klamm": KLAMM}, back_up_and_restore, warm_ups=1)
    return table


def children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
