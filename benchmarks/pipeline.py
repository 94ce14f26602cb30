"""Clean JSON through `ingest` and `aggregate`, beside the same jobs of klamm 0.1.0.

That release left parsing to Spark's `from_json`, so this shows what it costs to check every value
and account for every record. Both read one topic on one broker. Each has a Spark of its own for all
its rounds, which an unmeasured round warms, so that a figure is the job alone.
"""

import json
import os
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks import kcat
from benchmarks.frame import Figures, Run, Table, progress
from benchmarks.spark import PARTITIONS, write_orders
from spark_jobs.demo.events import ORDER_SCHEMA
from tests.harness.processes import run as run_program
from tests.harness.requests import create_topic
from tests.harness.servers.broker import Broker
from tests.harness.servers.release import released_python
from tests.harness.spark_jobs.worker import Worker

ROUNDS = 3
RECORDS = 1_500_000
WORKLOADS = ("ingest", "aggregate")
TARGET = 0.8


def measure(run: Run) -> Table:
    pythons = {"klamm": sys.executable, "klamm 0.1.0": released_python()}
    table = Table(*pythons, targets={f"{job}, records/s": TARGET for job in WORKLOADS})
    count = run.scaled(RECORDS)
    with ExitStack() as running:
        address = running.enter_context(Broker(run.directory / "broker")).address
        progress("filling the topic")
        create_topic(address, "orders", PARTITIONS)
        lines = write_orders(run.directory / "orders", count)
        kcat.produce_s(address, "orders", lines)
        workers = {
            name: running.enter_context(Worker(python, run.directory))
            for name, python in run.sides(pythons).items()
        }

        def one_round(worker: Worker) -> Figures:
            figures = {}
            for job in filter(run.wants, WORKLOADS):
                folder = Path(tempfile.mkdtemp(dir=run.directory))
                figures |= timed(worker, job, address, folder, count)
                shutil.rmtree(folder)
            return figures

        run.alternate(table, workers, one_round, warm_ups=1)
    return table


def timed(worker: Worker, job: str, address: str, folder: Path, count: int) -> Figures:
    options = ["--bootstrap-server", address, "--topics", "orders", "--schema", ORDER_SCHEMA]
    options += ["--time-field", "at", "--checkpoint", folder / "ck", "--once"]
    output = f"totals-{time.monotonic_ns()}"
    if job == "ingest":
        options += ["--output", folder / "lake"]
    else:
        options += ["--window", "1 minute", "--group-by", "shop", "--agg", "sum(amount) AS total"]
        options += ["--output-topic", output]
    cpu_before_s, started = worker.cpu_s(), time.perf_counter()
    worker.run(job, *options)
    elapsed_s, used_s = time.perf_counter() - started, worker.cpu_s() - cpu_before_s
    if job == "ingest":
        [total] = worker.first_row(f"SELECT sum(amount) FROM parquet.`{folder / 'lake'}`")
    else:
        reader = [kcat.program(), "-F", os.devnull, "-q", "-b", address, "-t", output, "-C", "-e"]
        total = sum(json.loads(line)["total"] for line in run_program(reader).stdout.splitlines())
    assert total == count, f"{count} orders went into {job}, and their amounts come to {total}."
    return {f"{job}, records/s": count / elapsed_s, f"{job} CPU, s": used_s}
