"""The same Spark job over 5 million orders, on klamm and on Apache Kafka.

The job is `klamm spark aggregate`: it parses JSON and totals it by minute and shop. All rounds
share one Spark, which an unmeasured round over a tenth of the orders warms, so that a figure is
the job alone. Spark is the limit on both sides, so broker CPU shows what the time hides.
"""

import io
import json
import os
import tempfile
import time
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

from benchmarks import kcat
from benchmarks.brokers import RIVALS_3_9
from benchmarks.frame import Figures, Run, Table, cpu_s, memory_mb, progress
from klamm import cli
from spark_jobs.demo.events import ORDER_SCHEMA
from tests.harness.processes import run as run_program
from tests.harness.requests import create_topic
from tests.harness.servers.server import Server

ROUNDS = 3
RECORDS = 5_000_000
PARTITIONS = 4
SHOPS = 20


def measure(run: Run) -> Table:
    kcat.program()
    table = Table(*RIVALS_3_9)
    counts = {"warm-up": run.scaled(RECORDS // 10), "orders": run.scaled(RECORDS)}
    with ExitStack() as running:
        brokers = {
            name: running.enter_context(make(run.directory / make.__name__, {}, None))
            for name, make in run.sides(RIVALS_3_9).items()
        }
        for topic, count in counts.items():
            progress(f"filling {topic}")
            lines = write_orders(run.directory / topic, count)
            for broker in brokers.values():
                create_topic(broker.address, topic, PARTITIONS)
                kcat.produce_s(broker.address, topic, lines)
            lines.unlink()
        for name, broker in brokers.items():
            progress(f"{name}: warm-up")
            aggregate(run, broker, "warm-up", counts["warm-up"])
        run.alternate(table, brokers, lambda b: aggregate(run, b, "orders", counts["orders"]))
    return table


def write_orders(path: Path, count: int) -> Path:
    """A line for each order, with its key before a tab. Each has the amount 1."""
    with path.open("w") as file:
        for n in range(count):
            second = n * 3600 // count
            at = f"2026-03-02T09:{second // 60:02}:{second % 60:02}Z"
            file.write(f'{n}\t{{"id":{n},"shop":"shop-{n % SHOPS}","amount":1,"at":"{at}"}}\n')
    return path


def aggregate(run: Run, broker: Server, topic: str, count: int) -> Figures:
    checkpoint = tempfile.mkdtemp(dir=run.directory)
    output = f"totals-{time.monotonic_ns()}"
    create_topic(broker.address, output)
    job = ["spark", "aggregate", "--bootstrap-server", broker.address, "--topics", topic, "--once"]
    job += ["--schema", ORDER_SCHEMA, "--time-field", "at", "--window", "1 minute"]
    job += ["--group-by", "shop", "--agg", "sum(amount) AS total"]
    job += ["--output-topic", output, "--checkpoint", checkpoint]
    cpu_before_s, started = cpu_s([broker]), time.perf_counter()
    with redirect_stdout(io.StringIO()):
        assert cli.main(job) == 0, "The job failed."
    elapsed_s, used_s = time.perf_counter() - started, cpu_s([broker]) - cpu_before_s
    reader = [
        kcat.program(),
        "-F",
        os.devnull,
        "-q",
        "-b",
        broker.address,
        "-t",
        output,
        "-C",
        "-e",
    ]
    total = sum(json.loads(line)["total"] for line in run_program(reader).stdout.splitlines())
    assert total == count, f"{count} orders went in, and the totals come to {total}."
    return {
        f"aggregate {count:,} records, records/s": count / elapsed_s,
        "broker CPU for the job, s": used_s,
        "broker memory, MB": memory_mb(broker),
    }
