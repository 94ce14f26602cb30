"""A 10 GB partition beside a 100 MB one, each on its own klamm broker.

Requests go one at a time, so a figure is a round trip. Reads are at random offsets, with both
partitions in the same state: each offset read once before, or the page cache emptied before each
read. Left alone, the small partition would come from memory and the large one from the disk.
"""

import os
import random
import time
from contextlib import ExitStack
from statistics import mean

from benchmarks.brokers import klamm, launch_s
from benchmarks.frame import MB, Figures, Run, Table, memory_mb, progress
from benchmarks.loads import LARGE, SMALL
from benchmarks.replay import pipeline_s, spread
from protocol.records.batch import read_header
from tests.harness.requests import append, create_topic, end_offset, read
from tests.harness.servers.server import Server
from tests.harness.wire import Wire

ROUNDS = 7
SIZES_BYTES = (10_000 * MB, 100 * MB)
BATCH_RECORDS = 16
READS = 3000
COLD_READS = 300
READ_BYTES = 64 << 10
APPENDS = 5000
TOPIC = "backlog"


def measure(run: Run) -> Table:
    batch = LARGE.batch(BATCH_RECORDS)
    filled: dict[Server, range] = {}
    with ExitStack() as running:
        brokers = {}
        for size_bytes in SIZES_BYTES:
            name = f"{size_bytes * run.scale / MB:,g} MB"
            progress(f"{name}: filling")
            broker = running.enter_context(klamm(run.directory / str(size_bytes), {}))
            create_topic(broker.address, TOPIC)
            count = run.scaled(size_bytes // len(batch))
            pipeline_s(broker.address, TOPIC, spread([batch]), count)
            brokers[name], filled[broker] = broker, range(count * BATCH_RECORDS)
        table = Table(*brokers)
        run.alternate(table, brokers, lambda b: reads_and_appends(run, b, filled[b]), warm_ups=1)
        run.alternate(table, brokers, clean_restart)
    return table


def reads_and_appends(run: Run, broker: Server, filled: range) -> Figures:
    appends = run.scaled(APPENDS)
    batch = SMALL.batch()  # so that the small partition stays small
    with Wire(broker.address) as wire:
        end = end_offset(wire, TOPIC)
        assert end
        started = time.perf_counter()
        for number in range(appends):
            assert append(wire, TOPIC, batch) == end + number
        figures = {"append one record, µs": (time.perf_counter() - started) / appends * 1e6}
        offsets = random.Random(end).choices(filled, k=run.scaled(READS))
        for at in offsets:
            read_us(wire, at)
        figures["read 64 KB from memory, µs"] = mean(read_us(wire, at) for at in offsets)
        if hasattr(os, "posix_fadvise"):
            os.sync()
            cold = (read_us(wire, at, evicting=broker) for at in offsets[: run.scaled(COLD_READS)])
            figures["read 64 KB from the disk, µs"] = mean(cold)
    return figures | {"memory, MB": memory_mb(broker)}


def read_us(wire: Wire, offset: int, evicting: Server | None = None) -> float:
    for path in (evicting.data / f"{TOPIC}-0").iterdir() if evicting else ():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    started = time.perf_counter()
    first = read_header(read(wire, TOPIC, offset, max_bytes=READ_BYTES))
    assert first.base_offset <= offset <= first.last_offset, f"{first} lacks {offset}."
    return (time.perf_counter() - started) * 1e6


def clean_restart(broker: Server) -> Figures:
    with Wire(broker.address) as wire:
        end = end_offset(wire, TOPIC)
    assert end
    started = time.perf_counter()
    broker.stop()
    stop_s = time.perf_counter() - started
    start_s = launch_s(broker, lambda wire: end_offset(wire, TOPIC) and read(wire, TOPIC, end - 1))
    return {
        "clean stop, s": stop_s,
        "launch to reading the last record, s": start_s,
        "clean restart, s": stop_s + start_s,
    }
