"""Copying a backlog between two klamm brokers, beside the real MirrorMaker 2.

Both mirrors are started, and have copied a first record, before anything is timed. Each is frozen
while its partition is filled, and timed from its release until the copy is readable as committed.
MirrorMaker 2 runs at-least-once, its fastest mode, with larger batches than its default.
"""

import time
from contextlib import ExitStack
from typing import NamedTuple

from benchmarks.brokers import klamm
from benchmarks.frame import MB, Figures, Run, Table, cpu_s, memory_mb, progress
from benchmarks.replay import pipeline_s
from benchmarks.workloads import ready_made_batch
from protocol.messages.log_offsets import (
    LATEST,
    ListOffsetsPartition,
    ListOffsetsRequest,
    ListOffsetsTopic,
)
from protocol.records.batch import batches
from tests.harness.requests import append, create_topic, read
from tests.harness.servers import kafka
from tests.harness.servers.mirror import Mirror, MirrorMaker
from tests.harness.servers.server import Server
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

ROUNDS = 3


class Workload(NamedTuple):
    name: str
    batch_records: int
    record_bytes: int
    records: int


BACKLOGS = (
    Workload("100 B records in 16 KB batches", 150, 100, 900_000),
    Workload("1 KB records in 500 KB batches", 500, 1000, 200_000),
    Workload("100 B records, one to a batch", 1, 100, 100_000),
)
COMMON = {"replication.factor": 1, "emit.heartbeats.enabled": False}
TUNED = {
    **{f"{topic}.storage.replication.factor": 1 for topic in ("config", "offset", "status")},
    **{f"{topic}.topic.replication.factor": 1 for topic in ("checkpoints", "offset-syncs")},
    "B.producer.batch.size": 512 << 10,
    "A.consumer.max.poll.records": 5000,
    "B.session.timeout.ms": 600_000,  # it must outlast a freeze
    "B.rebalance.timeout.ms": 600_000,
    "sync.topic.acls.enabled": False,
}


def measure(run: Run) -> Table:
    rivals = {"klamm": (Mirror, {}), f"MirrorMaker {kafka.VERSION}": (MirrorMaker, TUNED)}
    with ExitStack() as running:
        source, target = (running.enter_context(klamm(run.directory / x, {})) for x in "AB")
        mirrors = {}
        for name, (kind, own) in rivals.items():
            progress(f"{name}: starting")
            topic = kind.__name__
            create_topic(source.address, topic)
            properties = {**COMMON, **own, "topics": topic}
            mirror = kind(run.directory / topic, source.address, target.address, properties)
            running.callback(mirror.launch().kill)
            with Wire(source.address) as there, Wire(target.address) as here:
                append(there, topic, ready_made_batch(1, 100))
                wait_for_offset(here, f"A.{topic}", 1)
            mirror.pause()
            mirrors[name] = mirror
        table = Table(*mirrors)
        run.alternate(table, mirrors, lambda side: copy_all(run, source, target, side), warm_ups=1)
    return table


def copy_all(run: Run, source: Server, target: Server, mirror: Mirror) -> Figures:
    figures = {}
    topic = mirror.properties["topics"]
    for name, batch_records, record_bytes, records in BACKLOGS:
        count = run.scaled(records // batch_records)
        records = count * batch_records
        pipeline_s(source.address, topic, ready_made_batch(batch_records, record_bytes), count)
        with Wire(target.address) as wire:
            start = stable_offset(wire, f"A.{topic}")
            cpu_before_s, started = cpu_s([mirror]), time.perf_counter()
            mirror.resume()
            wait_for_offset(wire, f"A.{topic}", start + records)
            elapsed_s, used_s = time.perf_counter() - started, cpu_s([mirror]) - cpu_before_s
            # Markers take offsets too, so the last few records may have been still to come.
            eventually(lambda: count_records(wire, f"A.{topic}", start) == records)  # noqa: B023
        mirror.pause()
        figures[f"{name}, records/s"] = records / elapsed_s
        figures[f"{name}, MB/s"] = records * record_bytes / MB / elapsed_s
        figures[f"{name}, mirror CPU, µs/record"] = used_s / records * 1e6
    return figures | {"mirror memory, MB": memory_mb(mirror)}


def stable_offset(wire: Wire, topic: str) -> int:
    """-1 while the topic does not exist."""
    wanted = ListOffsetsTopic(
        name=topic, partitions=[ListOffsetsPartition(partition_index=0, timestamp=LATEST)]
    )
    response = wire.call(ListOffsetsRequest(replica_id=-1, isolation_level=1, topics=[wanted]))
    return response.topics[0].partitions[0].offset


def wait_for_offset(wire: Wire, topic: str, offset: int) -> None:
    eventually(lambda: stable_offset(wire, topic) >= offset, 300, interval_s=0.005)


def count_records(wire: Wire, topic: str, offset: int) -> int:
    count, end = 0, stable_offset(wire, topic)
    while offset < end:
        for header, _ in batches(read(wire, topic, offset)):
            if offset < end:
                count += 0 if header.is_control else header.count_
                offset = header.last_offset + 1
    return count
