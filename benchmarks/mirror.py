"""Copying a backlog between two klamm brokers, beside the real MirrorMaker 2.

Both mirrors are started, and have copied a first record, before anything is timed. Each is frozen
while its partition is filled, and timed from its release until the copy is readable as committed.
MirrorMaker 2 runs at-least-once, its fastest mode, with larger batches than its default.
"""

import time
from contextlib import ExitStack
from typing import NamedTuple

from benchmarks.brokers import PARTITIONS, klamm
from benchmarks.frame import MB, Figures, Run, Table, cpu_s, memory_mb, progress
from benchmarks.loads import LARGE, SMALL, Load
from benchmarks.replay import pipeline_s, spread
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


class Backlog(NamedTuple):
    name: str
    load: Load
    batch_records: int
    records: int


BACKLOGS = (
    Backlog("100 B records in 16 KB batches", SMALL, SMALL.records_in(16_000), 900_000),
    Backlog("1 KB records in 500 KB batches", LARGE, LARGE.records_in(500_000), 200_000),
    Backlog("100 B records, one to a batch", SMALL, 1, 100_000),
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
            create_topic(source.address, topic, PARTITIONS)
            properties = {**COMMON, **own, "topics": topic}
            mirror = kind(run.directory / topic, source.address, target.address, properties)
            running.callback(mirror.launch().kill)
            with Wire(source.address) as there, Wire(target.address) as here:
                append(there, topic, SMALL.batch())
                wait_for_offsets(here, f"A.{topic}", 1)
            mirror.pause()
            mirrors[name] = mirror
        table = Table(*mirrors)
        run.alternate(table, mirrors, lambda side: copy_all(run, source, target, side), warm_ups=1)
    return table


def copy_all(run: Run, source: Server, target: Server, mirror: Mirror) -> Figures:
    figures = {}
    topic = mirror.properties["topics"]
    for name, load, batch_records, records in BACKLOGS:
        count = run.scaled(records // batch_records)
        records = count * batch_records
        writes = spread(load.batches(9, batch_records), range(PARTITIONS))
        pipeline_s(source.address, topic, writes, count)
        with Wire(target.address) as wire:
            starts = stable_offsets(wire, f"A.{topic}")
            cpu_before_s, started = cpu_s([mirror]), time.perf_counter()
            mirror.resume()
            wait_for_offsets(wire, f"A.{topic}", sum(starts) + records)
            elapsed_s, used_s = time.perf_counter() - started, cpu_s([mirror]) - cpu_before_s
            # Markers take offsets too, so the last few records may have been still to come.
            eventually(lambda: count_records(wire, f"A.{topic}", starts) == records)  # noqa: B023
        mirror.pause()
        figures[f"{name}, records/s"] = records / elapsed_s
        figures[f"{name}, MB/s"] = records * load.record_bytes / MB / elapsed_s
        figures[f"{name}, mirror CPU, µs/record"] = used_s / records * 1e6
    return figures | {"mirror memory, MB": memory_mb(mirror)}


def stable_offsets(wire: Wire, topic: str) -> list[int]:
    """By partition. They are 0 while the topic does not exist."""
    every = [ListOffsetsPartition(partition_index=n, timestamp=LATEST) for n in range(PARTITIONS)]
    wanted = ListOffsetsTopic(name=topic, partitions=every)
    response = wire.call(ListOffsetsRequest(replica_id=-1, isolation_level=1, topics=[wanted]))
    return [max(found.offset, 0) for found in response.topics[0].partitions]


def wait_for_offsets(wire: Wire, topic: str, total: int) -> None:
    eventually(lambda: sum(stable_offsets(wire, topic)) >= total, 300, interval_s=0.005)


def count_records(wire: Wire, topic: str, starts: list[int]) -> int:
    count = 0
    for partition, end in enumerate(stable_offsets(wire, topic)):
        offset = starts[partition]
        while offset < end:
            for header, _ in batches(read(wire, topic, offset, partition=partition)):
                if offset < end:
                    count += 0 if header.is_control else header.count_
                    offset = header.last_offset + 1
    return count
