"""One klamm broker beside one Apache Kafka broker.

Both get the same librdkafka clients and settings, on one partition with acks=all. Kafka runs in
KRaft mode, and two unmeasured rounds warm its JVM. kcat can be the limit with small records, so
broker CPU and the ready-made batches show what it hides.
"""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks import kcat
from benchmarks.brokers import RIVALS, Maker, launch_s, passing_topic
from benchmarks.frame import Figures, Run, Table, cpu_s, memory_mb
from benchmarks.workloads import end_to_end, pipeline_s, ready_made_batch, throughput
from tests.support.requests import describe
from tests.support.server import Server

ROUNDS = 5
LOADS = {100: 2_000_000, 1000: 600_000}  # records, by their size in bytes
BATCHES = 20_000
TRIPS = 3000
IDLE_S = 1


def measure(run: Run) -> Table:
    kcat.program()
    table = Table(*RIVALS)
    loads = [kcat.Load.write(run.directory, run.scaled(n), size) for size, n in LOADS.items()]
    with ExitStack() as running:
        brokers = {
            name: running.enter_context(make(run.directory / make.__name__, {}, None))
            for name, make in RIVALS.items()
        }
        run.alternate(table, brokers, lambda broker: under_load(run, broker, loads), warm_ups=2)
    run.alternate(table, RIVALS, lambda make: first_start(run, make))
    return table


def under_load(run: Run, broker: Server, loads: list[kcat.Load]) -> Figures:
    figures: Figures = {}
    loaded_mb = 0.0
    for load in loads:
        with passing_topic([broker]) as topic:
            figures |= throughput([broker], topic, load)
            loaded_mb = max(loaded_mb, memory_mb(broker))
    with passing_topic([broker]) as topic:
        count, cpu_before_s = run.scaled(BATCHES), cpu_s([broker])
        elapsed_s = pipeline_s(broker.address, topic, ready_made_batch(16, 1000), count)
        used_s = cpu_s([broker]) - cpu_before_s
        figures["ready-made 16 KB batches, requests/s"] = count / elapsed_s
        figures["broker CPU for them, µs/request"] = used_s / count * 1e6
    with passing_topic([broker]) as topic:
        figures |= end_to_end(broker.address, topic, run.scaled(TRIPS))
    return figures | {"memory loaded, MB": loaded_mb}


def first_start(run: Run, make: Maker) -> Figures:
    """A new broker with no data, until Metadata names it."""
    broker = make(Path(tempfile.mkdtemp(dir=run.directory)), {}, None)
    try:
        elapsed_s = launch_s(broker, lambda wire: describe(wire).brokers)
        time.sleep(IDLE_S)
        return {"memory idle, MB": memory_mb(broker), "launch to first answer, s": elapsed_s}
    finally:
        broker.kill()
