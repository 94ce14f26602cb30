"""One klamm broker beside one of Apache Kafka 3.9 and one of 4.4.

All get the same clients and settings, on three partitions with acks=all. Both sides acknowledge
from the page cache, unless a row says that both flush, or that each has its default. Kafka runs in
KRaft mode, and unmeasured rounds warm its JVM. kcat can be the limit, so broker CPU and the
replayed requests show what it hides.
"""

import tempfile
import time
from pathlib import Path

from benchmarks import kcat, latency
from benchmarks.brokers import RIVALS, Maker, launch_s
from benchmarks.contest import Side, contest, one_broker
from benchmarks.frame import Figures, Run, Table, memory_mb, peak_memory_mb
from benchmarks.loads import LARGE, ONE_SIZE, SMALL
from benchmarks.workloads import bulk, crowd, ready_made, steady, with_consumer
from tests.harness.requests import describe

ROUNDS = 5
IDLE_S = 1

_LATENCY = steady("librdkafka", latency.with_librdkafka, 2000, per_s=1000)

UNDER_LOAD = {
    "1KB": bulk(LARGE, 400_000),
    "1KB-lz4": bulk(LARGE.compressed("lz4"), 200_000),
    "1KB-zstd": bulk(LARGE.compressed("zstd"), 100_000),
    "100B": bulk(SMALL, 1_000_000),
    "100B-lz4": bulk(SMALL.compressed("lz4"), 1_000_000),
    "100B-zstd": bulk(SMALL.compressed("zstd"), 500_000),
    "one-size": bulk(ONE_SIZE, 1_000_000),
    "tls": bulk(LARGE, 200_000, tls=True),
    "following": with_consumer(LARGE, 400_000),
    "following-100B": with_consumer(SMALL, 500_000),
    "batches": ready_made(LARGE, 16, 10_000),
    "batches-100B": ready_made(SMALL, 16, 6000),
    # A broker turns to its second core only after 0.2 to 0.4 s of full load.
    "large-batches": ready_made(SMALL, 500, 1200),
    "large-batches-lz4": ready_made(SMALL.compressed("lz4"), 500, 1200),
    "connections": crowd(30_000),
    "latency": _LATENCY,
    "latency-replay": steady("replay", latency.with_replay, 2000, per_s=1000),
    "flush-1KB": bulk(LARGE, 200_000, rereads=False).flushing(),
    "flush-connections": crowd(10_000).flushing(),
    "flush-partitions": crowd(5000, partitions=50).flushing(),
    "flush-latency": _LATENCY.flushing(),
    "default-1KB": bulk(LARGE, 200_000, rereads=False).by_default(),
    "default-connections": crowd(15_000).by_default(),
}
WORKLOADS = [*UNDER_LOAD, "launch"]

TARGETS = {
    "produce 1 KB records, MB/s": 1.2,
    "consume 1 KB records, MB/s": 1.0,
    "broker CPU for 1 KB records, s/GB in and out": 0.8,
    "produce 100 B records, MB/s": 1.0,
    "consume 100 B records, MB/s": 1.0,
    "broker CPU for 100 B records, s/GB in and out": 1.4,
    "produce 100 B records with lz4, MB/s": 1.0,
    "broker CPU for 100 B records with lz4, s/GB in and out": 1.4,
    "ready-made 16 KB batches of 100 B records, requests/s": 1.1,
    "one record a request on 50 connections, requests/s": 0.8,
    "broker CPU for one record a request on 50 connections, µs a request": 1.0,
    "end to end at 1,000/s, librdkafka p50, ms": 0.8,
    "end to end at 1,000/s, librdkafka p99, ms": 0.6,
    "both flush: one record a request on 50 connections, requests/s": 2.0,
    "both flush: one record a request on 50 connections and partitions, requests/s": 2.0,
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
