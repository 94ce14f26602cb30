"""Kafka's own performance tools, against one broker of klamm, Kafka 3.9 and Kafka 4.4.

The tools are those of 4.4 for every side, with their defaults: an idempotent producer with acks=all
and 16 KB batches, and a consumer in a group. Each is a new JVM, so the producer's rate leaves out
the first third of its records. EndToEndLatency sends a record when the last has arrived, which is
not a steady rate, so its rows have no target. The tools send no keys or headers, and the records of
EndToEndLatency have one size.
"""

import re

from benchmarks import single
from benchmarks.brokers import RIVALS, count_records
from benchmarks.contest import Side, Workload, contest, one_broker
from benchmarks.frame import MB, Figures, Run, Table, cpu_s
from benchmarks.loads import LARGE, SMALL, Load
from benchmarks.workloads import bulk_figures, cpu_row
from tests.harness import processes
from tests.harness.servers import kafka

ROUNDS = 3
TOOL_JVM = ("-Xmx512M", "-XX:+UseG1GC", "-Duser.language=en", "-Duser.country=US")


def bulk(load: Load, records: int) -> Workload:
    """ProducerPerformance, then ConsumerPerformance. The producer draws values at random."""

    def work(run: Run, side: Side, topic: str) -> Figures:
        count, record_mb = run.scaled(records, 100), load.record_bytes / MB
        place = ("--bootstrap-server", side.address, "--topic", topic, "--num-records", count)
        payloads = load.file(run.directory, len(load.events), keys=False)
        producer = ("--payload-file", payloads, "--throughput", -1, "--warmup-records", count // 3)
        codec = ("--command-property", f"compression.type={load.codec}")
        cpu_before_s = cpu_s(side.servers)
        produced = tool("ProducerPerformance", *place, *producer, *codec)
        consumed = tool("ConsumerPerformance", *place, "--group", topic)
        used_s = cpu_s(side.servers) - cpu_before_s
        check_stored(side, topic, count)
        rates = produced_per_s(produced) * record_mb, consumed_per_s(consumed, count) * record_mb
        return bulk_figures(load.name, *rates) | {
            cpu_row(load.name): used_s / (count * record_mb / 1000)
        }

    return Workload(work)


def end_to_end(load: Load, trips: int) -> Workload:
    """EndToEndLatency itself checks that each record comes back, alone and unchanged."""

    def work(run: Run, side: Side, topic: str) -> Figures:
        count, cpu_before_s = run.scaled(trips, 10), cpu_s(side.servers)
        output = tool("EndToEndLatency", side.address, topic, count, "all", load.record_bytes)
        used_s = cpu_s(side.servers) - cpu_before_s
        check_stored(side, topic, count)
        name = f"end to end, {load.name}"
        return {
            # Its percentiles are cut to whole milliseconds, which is more than a trip takes.
            f"{name}, mean, ms": float(find(r"Avg latency: ([\d.]+) ms", output)),
            f"broker CPU for {name}, µs a record": used_s / count * 1e6,
        }

    return Workload(work)


def tool(name: str, *arguments: object) -> str:
    command = kafka.java_command(
        f"org.apache.kafka.tools.{name}", *arguments, version=kafka.VERSION_4, jvm_options=TOOL_JVM
    )
    return processes.run(command, timeout_s=600).stdout


def find(pattern: str, output: str) -> str:
    found = re.search(pattern, output)
    assert found, f"The tool printed nothing like {pattern!r}:\n{output}"
    return found[1]


def produced_per_s(output: str) -> float:
    return float(find(r"steady state records sent, ([\d.]+) records/sec", output))


def consumed_per_s(output: str, count: int) -> float:
    """The rate from the moment that the consumer had joined its group."""
    lines = [line.split(", ") for line in output.splitlines() if line.count(", ") > 5]
    summary = dict(zip(*lines, strict=True))
    consumed = int(summary["data.consumed.in.nMsg"])
    assert consumed == count, f"{count} records went in, and {consumed} came out."
    return float(summary["fetch.nMsg.sec"])


def check_stored(side: Side, topic: str, count: int) -> None:
    stored = count_records(side.address, topic)
    assert stored == count, f"{count} records went in, and the logs hold {stored}."


WORKLOADS = {
    "100B": bulk(SMALL, 1_000_000),
    "1KB": bulk(LARGE, 150_000),
    "lz4": bulk(LARGE.compressed("lz4"), 150_000),
    "zstd": bulk(LARGE.compressed("zstd"), 150_000),
    "latency": end_to_end(SMALL, 2000),
    "latency-1KB": end_to_end(LARGE, 2000),
}

_ROWS = {row for load in (SMALL, LARGE) for row in bulk_figures(load.name, 0, 0)}
_ROWS |= {cpu_row(SMALL.name), cpu_row(LARGE.name)}
TARGETS = {row: target for row, target in single.TARGETS.items() if row in _ROWS}


def measure(run: Run) -> Table:
    table = Table(*RIVALS, targets=TARGETS)
    contest(run, table, one_broker, WORKLOADS)
    return table
