"""The work that more than one benchmark gives its brokers. Each checks what comes out again."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from benchmarks import kcat, replay
from benchmarks.brokers import PARTITIONS, leaders
from benchmarks.contest import Side, Workload
from benchmarks.frame import MB, Figures, Run, cpu_s, latency_figures
from benchmarks.latency import Pace
from benchmarks.loads import SMALL, Load
from benchmarks.replay import Appender, spread
from protocol.names import by_topic
from tests.harness.requests import append, describe
from tests.harness.wire import Wire

CONNECTIONS = 50
_FIRST = 1  # the offset at which the work begins, after `_commit_first_records`
_DISTINCT_BATCHES = 9
_REREAD_S = 0.3  # one pass over a load can be too short to time
_JOIN_S = 0.3  # for a consumer to connect before the producer begins
_LATENCY_WARM_UP_S = 1


def bulk(load: Load, records: int, *, tls: bool = False, rereads: bool = True) -> Workload:
    """kcat produces a load and consumes it. Only the values count as bytes, before compression."""
    name = f"{load.name} over TLS" if tls else load.name

    def work(run: Run, side: Side, topic: str) -> Figures:
        count = run.scaled(records, 1000)
        lines, size_mb = load.file(run.directory, count), load.size_bytes(count) / MB
        address, options = side.address, []
        if tls:
            assert side.tls
            address, options = side.tls.address, [*kcat.tls_options(side.tls.authority)]
        _commit_first_records(side, topic)
        cpu_before_s = cpu_s(side.servers)
        produce_s = kcat.produce_s(address, topic, lines, "-z", load.codec, *options)
        consume_s = kcat.consume_s(address, topic, _FIRST, count, *options)
        figures = bulk_figures(name, size_mb / produce_s, size_mb / consume_s)
        figures[cpu_row(name)] = (cpu_s(side.servers) - cpu_before_s) / (size_mb / 1000)
        if rereads and not tls and len(side.brokers) == 1:
            pass_s = _reread_s(run, side, topic, load, count)
            figures[f"consume {name} by replay, MB/s"] = size_mb / pass_s
        return figures

    return Workload(work)


def bulk_figures(name: str, in_mb_per_s: float, out_mb_per_s: float) -> Figures:
    return {f"produce {name}, MB/s": in_mb_per_s, f"consume {name}, MB/s": out_mb_per_s}


def cpu_row(name: str) -> str:
    return f"broker CPU for {name}, s/GB in and out"


def _reread_s(run: Run, side: Side, topic: str, load: Load, count: int) -> float:
    passes_s: list[float] = []
    offsets, size_bytes = dict.fromkeys(range(PARTITIONS), _FIRST), load.size_bytes(count)
    while sum(passes_s) < _REREAD_S * run.scale:
        elapsed_s, stored_bytes = replay.read_s(side.address, topic, offsets, count)
        passes_s.append(elapsed_s)
        is_compressed = stored_bytes < size_bytes
        assert is_compressed == (load.codec != "none"), f"{load.name} took {stored_bytes} bytes."
    return sum(passes_s) / len(passes_s)


def with_consumer(load: Load, records: int) -> Workload:
    """kcat produces while another waits at the log's end. The time runs until that one has all."""

    def work(run: Run, side: Side, topic: str) -> Figures:
        count = run.scaled(records, 1000)
        lines, size_mb = load.file(run.directory, count), load.size_bytes(count) / MB
        _commit_first_records(side, topic)
        with ThreadPoolExecutor(1) as thread:
            following = thread.submit(kcat.follow, side.address, topic, _FIRST, count)
            time.sleep(_JOIN_S)
            cpu_before_s, started = cpu_s(side.servers), time.perf_counter()
            kcat.produce_s(side.address, topic, lines, "-z", load.codec)
            following.result()
            elapsed_s = time.perf_counter() - started
        name = f"{load.name} to a consumer that keeps up"
        return {
            f"{name}, MB/s": size_mb / elapsed_s,
            cpu_row(name): (cpu_s(side.servers) - cpu_before_s) / (size_mb / 1000),
        }

    return Workload(work)


def ready_made(load: Load, batch_kb: int, requests: int) -> Workload:
    """One connection pipelines batches to one broker. Java's producer fills 16 KB by default."""

    def work(run: Run, side: Side, topic: str) -> Figures:
        records, count = load.records_in(batch_kb * 1000), run.scaled(requests)
        writes = spread(load.batches(_DISTINCT_BATCHES, records), range(PARTITIONS))
        cpu_before_s = cpu_s(side.servers)
        elapsed_s = replay.pipeline_s(side.address, topic, writes, count)
        used_s = cpu_s(side.servers) - cpu_before_s
        replay.read_s(side.address, topic, dict.fromkeys(range(PARTITIONS), 0), count * records)
        name = f"ready-made {batch_kb} KB batches of {load.name}"
        return _request_figures(name, count, elapsed_s, used_s)

    return Workload(work)


def crowd(requests: int, partitions: int = PARTITIONS) -> Workload:
    """Many connections, each with one request of one small record in flight, to one partition."""

    def work(run: Run, side: Side, topic: str) -> Figures:
        count, addresses = run.scaled(requests), leaders(side.address, topic)
        batches = SMALL.batches(CONNECTIONS * _DISTINCT_BATCHES, 1)
        _commit_first_records(side, topic)
        with ExitStack() as connections:
            appenders = []
            for number in range(CONNECTIONS):
                wire = connections.enter_context(Wire(addresses[number % partitions]))
                describe(wire)  # so that accepting it is no part of the figures
                writes = spread(batches[number::CONNECTIONS], [number % partitions])
                appenders.append(Appender(wire, topic, writes))
            cpu_before_s = cpu_s(side.servers)
            elapsed_s = replay.crowd_s(appenders, count)
            used_s = cpu_s(side.servers) - cpu_before_s
        for address, led in by_topic((at, partition) for partition, at in addresses.items()):
            written = sum(a.answered for n, a in enumerate(appenders) if n % partitions in led)
            replay.read_s(address, topic, dict.fromkeys(led, _FIRST), written)
        places = "connections and partitions" if partitions == CONNECTIONS else "connections"
        name = f"one record a request on {CONNECTIONS} {places}"
        return _request_figures(name, count, elapsed_s, used_s)

    return Workload(work, partitions=partitions)


def _request_figures(name: str, count: int, elapsed_s: float, used_s: float) -> Figures:
    return {
        f"{name}, requests/s": count / elapsed_s,
        f"broker CPU for {name}, µs a request": used_s / count * 1e6,
    }


def steady(
    name: str, client: Callable[[str, str, Pace], list[float]], records: int, per_s: int
) -> Workload:
    def work(run: Run, side: Side, topic: str) -> Figures:
        pace = Pace(run.scaled(records), per_s, _LATENCY_WARM_UP_S * run.scale)
        samples_s = client(leaders(side.address, topic)[0], topic, pace)
        return latency_figures(f"end to end at {per_s:,}/s, {name}", samples_s)

    return Workload(work)


def _commit_first_records(side: Side, topic: str) -> None:
    """Followers can take a second to begin on a new partition, which is no part of throughput."""
    for partition, address in leaders(side.address, topic).items():
        with Wire(address) as leader:
            append(leader, topic, SMALL.batch(), partition)
