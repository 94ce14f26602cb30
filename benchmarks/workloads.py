"""The work that more than one benchmark gives its brokers. Each checks what comes out again."""

import time
from collections.abc import Callable
from contextlib import ExitStack

from benchmarks import kcat, replay
from benchmarks.contest import Side, Workload
from benchmarks.frame import MB, Figures, Run, cpu_s, latency_figures
from benchmarks.latency import Pace
from benchmarks.loads import Load
from protocol.records.record import BatchRecord, build_batch
from tests.harness.requests import append, describe
from tests.harness.wire import Wire

CONNECTIONS = 50
BATCH_BYTES = 16_000
_REREAD_S = 0.4  # one pass over a load can be too short to time
_LATENCY_WARM_UP_S = 1


def bulk(load: Load, records: int) -> Workload:
    """kcat produces a load and consumes it. Only the values count as bytes, before compression."""

    def work(run: Run, side: Side, topic: str) -> Figures:
        count = run.scaled(records)
        lines, size_mb = load.file(run.directory, count), load.size_bytes(count) / MB
        _commit_first_records(side, topic)
        cpu_before_s = cpu_s(side.servers)
        produce_s = kcat.produce_s(side.address, topic, lines, "-z", load.codec)
        consume_s = kcat.consume_s(side.address, topic, 1, count)
        figures = bulk_figures(load, size_mb / produce_s, size_mb / consume_s)
        figures[cpu_row(load)] = (cpu_s(side.servers) - cpu_before_s) / (size_mb / 1000)
        if len(side.brokers) == 1:
            pass_s = _reread_s(run, side, topic, load, count)
            figures[f"consume {load.name} by replay, MB/s"] = size_mb / pass_s
        return figures

    return work


def bulk_figures(load: Load, in_mb_per_s: float, out_mb_per_s: float) -> Figures:
    return {f"produce {load.name}, MB/s": in_mb_per_s, f"consume {load.name}, MB/s": out_mb_per_s}


def cpu_row(load: Load) -> str:
    return f"broker CPU for {load.name}, s/GB in and out"


def _reread_s(run: Run, side: Side, topic: str, load: Load, count: int) -> float:
    passes_s: list[float] = []
    while sum(passes_s) < _REREAD_S * run.scale:
        elapsed_s, stored_bytes = replay.read_s(side.address, topic, 1, count)
        passes_s.append(elapsed_s)
        compressed = stored_bytes < load.size_bytes(count)
        assert compressed == (load.codec != "none"), f"{load.name} took {stored_bytes} bytes."
    return sum(passes_s) / len(passes_s)


def ready_made(load: Load, requests: int) -> Workload:
    """One connection pipelines batches of the size that the Java producer fills by default."""

    def work(run: Run, side: Side, topic: str) -> Figures:
        values = load.values[: BATCH_BYTES // len(load.values[0])]
        batch, count = _batch(values), run.scaled(requests)
        leader = leaders(side, topic)[0]
        cpu_before_s = cpu_s(side.servers)
        elapsed_s = replay.pipeline_s(leader, topic, batch, count)
        used_s = cpu_s(side.servers) - cpu_before_s
        replay.read_s(leader, topic, 0, count * len(values))
        name = f"ready-made 16 KB batches of {load.name}"
        return {
            f"{name}, requests/s": count / elapsed_s,
            f"broker CPU for {name}, µs a request": used_s / count * 1e6,
        }

    return work


def crowd(requests: int) -> Workload:
    """Many connections, each with one request of one 100-byte record in flight."""

    def work(run: Run, side: Side, topic: str) -> Figures:
        count, leader = run.scaled(requests), leaders(side, topic)[0]
        _commit_first_records(side, topic)
        with ExitStack() as connections:
            wires = [connections.enter_context(Wire(leader)) for _ in range(CONNECTIONS)]
            for wire in wires:
                describe(wire)  # so that accepting it is no part of the figures
            cpu_before_s = cpu_s(side.servers)
            elapsed_s = replay.crowd_s(wires, topic, ready_made_batch(1, 100), count)
            used_s = cpu_s(side.servers) - cpu_before_s
        replay.read_s(leader, topic, 1, count)
        name = f"one record a request on {CONNECTIONS} connections"
        return {
            f"{name}, requests/s": count / elapsed_s,
            f"broker CPU for {name}, µs a request": used_s / count * 1e6,
        }

    return work


def steady(
    name: str, client: Callable[[str, str, Pace], list[float]], records: int, per_s: int
) -> Workload:
    def work(run: Run, side: Side, topic: str) -> Figures:
        pace = Pace(run.scaled(records), per_s, _LATENCY_WARM_UP_S * run.scale)
        samples_s = client(leaders(side, topic)[0], topic, pace)
        return latency_figures(f"end to end at {per_s:,}/s, {name}", samples_s)

    return work


def leaders(side: Side, topic: str) -> dict[int, str]:
    """Their addresses, by partition."""
    with Wire(side.address) as wire:
        found = describe(wire, topic)
    addresses = {broker.node_id: f"{broker.host}:{broker.port}" for broker in found.brokers}
    return {p.partition_index: addresses[p.leader_id] for p in found.topics[0].partitions}


def _commit_first_records(side: Side, topic: str) -> None:
    """Followers can take a second to begin on a new partition, which is no part of throughput."""
    for partition, address in leaders(side, topic).items():
        with Wire(address) as leader:
            append(leader, topic, ready_made_batch(1, 1), partition)


def ready_made_batch(records: int, record_bytes: int, key: bytes | None = None) -> bytearray:
    return _batch([bytes(record_bytes)] * records, key)


def _batch(values: list[bytes], key: bytes | None = None) -> bytearray:
    now_ms = int(time.time() * 1000)
    return build_batch(BatchRecord(n, now_ms, key, value, ()) for n, value in enumerate(values))
