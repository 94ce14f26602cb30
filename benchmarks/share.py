"""A share group of 1 and of 20 members drains one partition, beside Kafka 4.4.

The members are Java 4.4's share consumer with its defaults, as threads of one JVM that serves both
sides. They accept every record, and each must arrive exactly once. The records are in batches of
16 KB, as Java's producer makes them. Like Kafka, klamm keeps the acknowledgements in the page
cache. The last rows show its default on a lone broker, where each waits for an fsync.
"""

import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from benchmarks.brokers import kafka_4, klamm
from benchmarks.contest import COMPILING
from benchmarks.frame import Figures, Run, Table, compiling_s, cpu_s
from benchmarks.loads import LARGE, SMALL, Load
from benchmarks.tools import TOOL_JVM
from tests.harness import processes
from tests.harness.requests import base_offset, create_topic, produce_request
from tests.harness.servers import kafka
from tests.harness.servers.broker import Broker
from tests.harness.servers.server import Server
from tests.harness.share.requests import configure
from tests.harness.wire import Wire

ROUNDS = 3
PROGRAM = Path(processes.__file__).with_name("programs") / "ShareLoad.java"
BATCH_BYTES = 16 << 10
MEMBERS = (1, 20)
WORKLOADS = {
    "small": (SMALL, 1_200_000),
    "1KB": (LARGE, 400_000),
}
PROPERTIES = {
    "offsets.topic.num.partitions": 1,
    "share.coordinator.state.topic.num.partitions": 1,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    # Members get their partitions with a heartbeat, and would wait five seconds for it.
    "group.share.min.heartbeat.interval.ms": 1000,
    "group.share.heartbeat.interval.ms": 1000,
}
RIVAL = f"Kafka {kafka.VERSION_4}"


def case(load: Load, members: int) -> str:
    return f"{load.name}, {members} member{'s' * (members > 1)}"


TARGETS = {f"{case(load, n)}, records/s": 0.8 for load, _ in WORKLOADS.values() for n in MEMBERS}


def measure(run: Run) -> Table:
    table = Table("klamm", RIVAL, targets=TARGETS)
    with ExitStack() as running:
        program = running.enter_context(consumers())
        brokers = {
            name: running.enter_context(make(run.directory / make.__name__, PROPERTIES, None))
            for name, make in run.sides({"klamm": klamm, RIVAL: kafka_4}).items()
        }
        for broker in brokers.values():
            fill(run, broker)
        run.alternate(table, brokers, partial(drain_all, run, program, ""), warm_ups=2)
        for broker in brokers.values():
            broker.kill()
        flushing = running.enter_context(Broker(run.directory / "flushing", PROPERTIES))
        fill(run, flushing)
        run.alternate(table, {"klamm": flushing}, partial(drain_all, run, program, "with fsync: "))
    return table


@contextmanager
def consumers() -> Iterator[subprocess.Popen[bytes]]:
    command = kafka.java_command(str(PROGRAM), version=kafka.VERSION_4, jvm_options=TOOL_JVM)
    with processes.spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        try:
            yield program
        finally:
            program.kill()


def sizes(run: Run) -> dict[str, tuple[Load, int]]:
    """By topic. The members take some thousands of records while they join, which are not timed."""
    wanted = {name: workload for name, workload in WORKLOADS.items() if run.wants(name)}
    return {name: (load, run.scaled(count, 100_000)) for name, (load, count) in wanted.items()}


def fill(run: Run, broker: Server) -> None:
    for topic, (load, count) in sizes(run).items():
        create_topic(broker.address, topic)
        in_a_batch = load.records_in(BATCH_BYTES)
        whole = load.batches(len(load.events) // in_a_batch, in_a_batch)
        batches = [*islice(cycle(whole), count // in_a_batch)]
        if rest := count % in_a_batch:
            batches.append(load.batch(rest))
        with Wire(broker.address) as wire:
            for batch in batches:
                base_offset(wire.call(produce_request(topic, batch, acks=1)))


def drain_all(run: Run, program: subprocess.Popen[bytes], prefix: str, broker: Server) -> Figures:
    assert program.stdin
    assert program.stdout
    figures, before_s = {}, (compiling_s([broker]), cpu_s([broker]))
    for topic, (load, count) in sizes(run).items():
        for members in MEMBERS:
            group = f"group-{time.monotonic_ns()}"
            with Wire(broker.address) as wire:
                wire.call(configure(group, {"share.auto.offset.reset": "earliest"}))
            cpu_before_s = cpu_s([broker])
            program.stdin.write(f"{broker.address} {topic} {group} {members} {count}\n".encode())
            program.stdin.flush()
            timed, elapsed_ns, repeated, fewest = map(int, program.stdout.readline().split())
            assert not repeated, f"{repeated} records came twice."
            assert fewest, "A member got no records."
            assert timed > count // 4, "The members had most records before all had joined."
            name = prefix + case(load, members)
            figures[f"{name}, records/s"] = timed / elapsed_ns * 1e9
            figures[f"{name}, broker CPU, µs a record"] = (
                (cpu_s([broker]) - cpu_before_s) / count * 1e6
            )
    if compiled_s := compiling_s([broker]) - before_s[0]:  # it shows whether Kafka has warmed up
        figures[COMPILING] = 100 * compiled_s / (cpu_s([broker]) - before_s[1])
    return figures
