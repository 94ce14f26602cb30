"""`ingest` into a Delta table, beside the same job into plain Parquet.

The orders have nested fields, a list and free text, and span three days. They are read as one
backlog, and as a run of small batches, where each commit and the compaction count. Both formats use
one Spark, which an unmeasured round warms, so that a figure is the job alone.
"""

import json
import shutil
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path
from random import Random

from benchmarks import kcat
from benchmarks.frame import Figures, Run, Table, progress
from benchmarks.spark import PARTITIONS
from spark_jobs.demo.events import OPENING
from tests.harness.requests import create_topic
from tests.harness.servers.broker import Broker
from tests.harness.spark_jobs.worker import Worker

ROUNDS = 3
RECORDS = 1_000_000
WORKLOADS = ("backlog", "batches")
BATCHES = 20
TARGET = 0.7

SCHEMA = (
    "id LONG, customer STRUCT<id LONG, email STRING, country STRING>, status STRING, amount LONG, "
    "items ARRAY<STRUCT<sku STRING, count INT, price DOUBLE>>, note STRING, at TIMESTAMP"
)
WORDS = ("please", "ring", "twice", "leave", "at", "the", "door", "gift", "before", "noon", "call")


def measure(run: Run) -> Table:
    formats = {"Delta": "delta", "Parquet": "parquet"}
    table = Table(*formats, targets={f"{name}, records/s": TARGET for name in WORKLOADS})
    count = run.scaled(RECORDS, at_least=BATCHES)
    with (
        Broker(run.directory / "broker") as broker,
        Worker(sys.executable, run.directory) as worker,
    ):
        progress("filling the topic")
        create_topic(broker.address, "orders", PARTITIONS)
        lines = run.directory / "orders"
        total = write_orders(lines, count)
        kcat.produce_s(broker.address, "orders", lines)

        def timed(table_format: str, workload: str, folder: Path) -> Figures:
            options = ["--bootstrap-server", broker.address, "--topics", "orders", "--once"]
            options += ["--schema", SCHEMA, "--time-field", "at", "--checkpoint", folder / "ck"]
            options += ["--output", folder / "lake", "--table-format", table_format]
            if workload == "batches":
                options += ["--max-records-per-batch", count // BATCHES]
            cpu_before_s, started = worker.cpu_s(), time.perf_counter()
            worker.run("ingest", *options)
            elapsed_s, used_s = time.perf_counter() - started, worker.cpu_s() - cpu_before_s
            query = f"SELECT count(*), sum(amount) FROM {table_format}.`{folder / 'lake'}`"
            assert worker.first_row(query) == [count, total], "The table lacks orders."
            return {f"{workload}, records/s": count / elapsed_s, f"{workload} CPU, s": used_s}

        def one_round(table_format: str) -> Figures:
            figures = {}
            for workload in filter(run.wants, WORKLOADS):
                folder = Path(tempfile.mkdtemp(dir=run.directory))
                figures |= timed(table_format, workload, folder)
                shutil.rmtree(folder)
            return figures

        # Spark has Delta only if its first job has.
        first = ["--bootstrap-server", broker.address, "--topics", "orders", "--schema", SCHEMA]
        first += ["--start", "latest", "--output", "first", "--checkpoint", "first-ck", "--once"]
        worker.run("ingest", *first, "--table-format", "delta")
        run.alternate(table, formats, one_round, warm_ups=1)
    return table


def write_orders(path: Path, count: int) -> int:
    """Write a line for each order, with its key before a tab, and give the sum of the amounts."""
    chance, total = Random(1), 0
    with path.open("w") as file:
        for n in range(count):
            customer = chance.randrange(200_000)
            items = [
                {
                    "sku": f"SKU-{chance.randrange(30_000):05}",
                    "count": chance.randint(1, 4),
                    "price": chance.randrange(99, 20_000) / 100,
                }
                for _ in range(chance.randint(1, 4))
            ]
            order = {
                "id": n,
                "customer": {
                    "id": customer,
                    "email": f"customer{customer}@example.com",
                    "country": chance.choice(("AT", "DE", "CH", "IT")),
                },
                "status": chance.choice(("placed", "paid", "shipped")),
                "amount": round(sum(100 * item["price"] * item["count"] for item in items)),
                "items": items,
                "note": " ".join(chance.choices(WORDS, k=chance.randint(1, 8))),
                "at": (OPENING + timedelta(days=2) * n / count).isoformat(timespec="milliseconds"),
            }
            total += order["amount"]
            file.write(f"{customer}\t{json.dumps(order, separators=(',', ':'))}\n")
    return total
