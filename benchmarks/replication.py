"""Three brokers of klamm, Kafka 3.9 and Kafka 4.4, with three replicas and acks=all.

klamm and Kafka 3.9 each have a ZooKeeper, whose CPU counts as the brokers'. Kafka 4.4's brokers are
their own KRaft quorum. The topic has three partitions. A write needs all three replicas in sync, so
a cluster gains nothing by leaving a slow follower behind.
"""

from benchmarks import kcat, latency
from benchmarks.brokers import RIVALS
from benchmarks.contest import Side, contest, three_brokers
from benchmarks.frame import Figures, Run, Table, peak_memory_mb
from benchmarks.loads import LARGE, SMALL
from benchmarks.workloads import bulk, crowd, steady, with_consumer

ROUNDS = 5

WORKLOADS = {
    "100B": bulk(SMALL, 800_000),
    "1KB": bulk(LARGE, 250_000),
    "100B-lz4": bulk(SMALL.compressed("lz4"), 500_000),
    "1KB-zstd": bulk(LARGE.compressed("zstd"), 100_000),
    "following": with_consumer(LARGE, 150_000),
    "connections": crowd(10_000),
    "latency": steady("librdkafka", latency.with_librdkafka, 700, per_s=200),
    "latency-replay": steady("replay", latency.with_replay, 700, per_s=200),
}

TARGETS = {
    "produce 100 B records, MB/s": 1.3,
    "broker CPU for 100 B records, s/GB in and out": 0.7,
    "produce 1 KB records, MB/s": 1.3,
    "broker CPU for 1 KB records, s/GB in and out": 0.7,
    "end to end at 200/s, librdkafka p50, ms": 0.8,
    "end to end at 200/s, librdkafka p99, ms": 0.7,
    "end to end at 200/s, replay p50, ms": 0.8,
    "end to end at 200/s, replay p99, ms": 0.7,
}


def measure(run: Run) -> Table:
    kcat.program()
    table = Table(*RIVALS, targets=TARGETS)
    contest(run, table, three_brokers, WORKLOADS, afterwards=memory)
    return table


def memory(side: Side) -> Figures:
    return {
        "peak memory of the three, MB": sum(map(peak_memory_mb, side.brokers)),
        "the same with any ZooKeeper, MB": sum(map(peak_memory_mb, side.servers)),
    }
