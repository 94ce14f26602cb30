"""One klamm broker beside one of Apache Kafka 3.9 and one of 4.4.

All get the same clients and settings, on one partition with acks=all. Kafka runs in KRaft mode, and
unmeasured rounds warm its JVM. kcat can be the limit, so broker CPU and the replayed requests show
what it hides.
"""

import tempfile
import time
from pathlib import Path

from benchmarks import kcat, latency
from benchmarks.brokers import RIVALS, Maker, launch_s
from benchmarks.contest import Side, contest, one_broker
from benchmarks.frame import Figures, Run, Table, memory_mb, peak_memory_mb
from benchmarks.loads import COMPRESSED, LARGE, SMALL, VARIED
from benchmarks.workloads import bulk, crowd, ready_made, steady
from tests.harness.requests import describe

ROUNDS = 5
IDLE_S = 1

UNDER_LOAD = {
    "100B": bulk(SMALL, 2_000_000),
    "1KB": bulk(LARGE, 600_000),
    "lz4": bulk(COMPRESSED, 250_000),
    "varied": bulk(VARIED, 1_000_000),
    "batches": ready_made(LARGE, 15_000),
    "batches-100B": ready_made(SMALL, 5000),
    "connections": crowd(40_000),
    "latency": steady("librdkafka", latency.with_librdkafka, 2000, per_s=1000),
    "latency-replay": steady("replay", latency.with_replay, 2000, per_s=1000),
}
WORKLOADS = [*UNDER_LOAD, "launch"]

TARGETS = {
    "produce 100 B records, MB/s": 1.0,
    "consume 100 B records, MB/s": 1.0,
    "consume 100 B records by replay, MB/s": 1.0,
    "broker CPU for 100 B records, s/GB in and out": 1.0,
    "produce 1 KB records, MB/s": 1.2,
    "consume 1 KB records, MB/s": 1.0,
    "consume 1 KB records by replay, MB/s": 1.0,
    "broker CPU for 1 KB records, s/GB in and out": 0.7,
    "produce 1 KB records with lz4, MB/s": 1.2,
    "ready-made 16 KB batches of 1 KB records, requests/s": 1.2,
    "broker CPU for one record a request on 50 connections, µs a request": 1.0,
    "end to end at 1,000/s, librdkafka p50, ms": 0.8,
    "end to end at 1,000/s, librdkafka p99, ms": 0.7,
    "end to end at 1,000/s, replay p50, ms": 0.8,
    "end to end at 1,000/s, replay p99, ms": 0.7,
    "peak memory under load, MB": 0.1,
    "memory idle, MB": 0.1,
    "launch to first answer, s": 0.08,
}


def measure(run: Run) -> Table:
    kcat.program()
    table = Table(*RIVALS, targets=TARGETS)
    contest(run, table, one_broker, UNDER_LOAD, afterwards=memory)
    if run.wants("launch"):
        run.alternate(table, RIVALS, lambda make: first_start(run, make))
    return table


def memory(side: Side) -> Figures:
    return {"peak memory under load, MB": peak_memory_mb(side.brokers[0])}


def first_start(run: Run, make: Maker) -> Figures:
    """A new broker with no data, until Metadata names it."""
    broker = make(Path(tempfile.mkdtemp(dir=run.directory)), {}, None)
    try:
        elapsed_s = launch_s(broker, lambda wire: describe(wire).brokers)
        time.sleep(IDLE_S)
        return {"memory idle, MB": memory_mb(broker), "launch to first answer, s": elapsed_s}
    finally:
        broker.kill()
