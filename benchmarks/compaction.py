"""Compacting 5 million records beside a producer, at two numbers of keys.

The keys come round in a cycle, so the work is done when the first record left is the first of the
last cycle. The producer sends on a schedule and counts from when a request was due, so one stall
of the broker counts against every request that it delays.
"""

import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import kcat
from benchmarks.brokers import klamm
from benchmarks.frame import Figures, Run, Table, latency_figures, memory_mb
from benchmarks.replay import pipeline_s
from benchmarks.workloads import ready_made_batch
from protocol.messages.admin.configs import (
    IncrementalAlterableConfig,
    IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResource,
)
from protocol.records.batch import batches
from protocol.records.record import read_records
from tests.harness.requests import append, check, create_topic, end_offset, read
from tests.harness.servers.server import Server
from tests.harness.wire import Wire

ROUNDS = 1
RECORDS = 5_000_000
KEYS = (2_500_000, 250_000)
SEGMENT_BYTES = 32 << 20
SEND_EVERY_S = 0.005
LOOK_EVERY_S = 0.1
GIVE_UP_AFTER_S = 1800
TOPIC, BYSTANDER = "compacted", "bystander"


def measure(run: Run) -> Table:
    kcat.program()
    sides = {f"{keys:,} keys": keys for keys in (run.scaled(KEYS[0], 10), run.scaled(KEYS[1]))}
    table = Table(*sides)
    run.alternate(table, sides, lambda keys: on_a_new_broker(run, run.scaled(RECORDS, 20), keys))
    return table


def on_a_new_broker(run: Run, records: int, keys: int) -> Figures:
    with (
        tempfile.TemporaryDirectory(dir=run.directory) as directory,
        klamm(Path(directory), {"log.cleaner.backoff.ms": 100}) as broker,
    ):
        fill(broker, records, keys, run.scaled(SEGMENT_BYTES, 1 << 20))
        create_topic(broker.address, BYSTANDER)
        before_mb = memory_mb(broker)
        with ThreadPoolExecutor(1) as pool:
            compacting = pool.submit(compact, broker, records - keys)
            samples_s = produce_until(broker, compacting.done)
        elapsed_s, peak_mb = compacting.result()
    return {
        f"compacting {records:,} records, s": elapsed_s,
        **latency_figures("produce meanwhile", samples_s),
        "produce meanwhile at worst, ms": max(samples_s) * 1000,
        "memory before, MB": before_mb,
        "memory at its peak, MB": peak_mb,
    }


def fill(broker: Server, records: int, keys: int, segment_bytes: int) -> None:
    settings = {"segment.bytes": segment_bytes, "min.cleanable.dirty.ratio": 0}
    create_topic(broker.address, TOPIC, settings=settings)
    lines = broker.directory / "records"
    with lines.open("wb") as file:
        file.writelines(b"key-%012d:%084d\n" % (number % keys, number) for number in range(records))
    kcat.produce_s(broker.address, TOPIC, lines, "-K", ":")
    lines.unlink()
    with Wire(broker.address) as wire:
        assert end_offset(wire, TOPIC) == records
    # The active segment is never compacted, so push the last records out of it.
    padding = ready_made_batch(1, 500_000, key=b"padding")
    pipeline_s(broker.address, TOPIC, padding, segment_bytes // len(padding) + 1)
    os.sync()


def compact(broker: Server, first_survivor: int) -> tuple[float, float]:
    """Turn compaction on. Returns the seconds that it took, and the broker's most memory."""
    policy = IncrementalAlterableConfig(name="cleanup.policy", config_operation=0, value="compact")
    resource = IncrementalAlterConfigsResource(
        resource_type=2, resource_name=TOPIC, configs=[policy]
    )
    request = IncrementalAlterConfigsRequest(resources=[resource], validate_only=False)
    with Wire(broker.address) as wire:
        started = time.perf_counter()
        check(wire.call(request).responses[0].error_code, "Turning compaction on")
        peak_mb = memory_mb(broker)
        while (first := first_offset(wire)) < first_survivor:
            assert time.perf_counter() - started < GIVE_UP_AFTER_S, "Compaction never finished."
            time.sleep(LOOK_EVERY_S)
            peak_mb = max(peak_mb, memory_mb(broker))
        assert first == first_survivor, f"Offset {first_survivor}, the newest of its key, is gone."
        return time.perf_counter() - started, peak_mb


def first_offset(wire: Wire) -> int:
    """That of the first record, past any batches that compaction has left empty."""
    offset = 0
    while True:
        header, batch = next(batches(read(wire, TOPIC, offset, max_bytes=1)))
        for record in read_records(batch):
            return record.offset
        offset = header.last_offset + 1


def produce_until(broker: Server, finished: Callable[[], bool]) -> list[float]:
    batch = ready_made_batch(1, 100)
    samples_s: list[float] = []
    with Wire(broker.address) as wire:
        due = time.perf_counter()
        while not (samples_s and finished()):
            time.sleep(max(0, due - time.perf_counter()))
            append(wire, BYSTANDER, batch)
            samples_s.append(time.perf_counter() - due)
            due += SEND_EVERY_S
    return samples_s
