"""A file of JSON lines goes into a topic, by klamm's worker and by Kafka Connect's.

Both write to one klamm broker, with their default settings. The time runs from the REST call that
creates the connector until the topic holds the last line.
"""

import time
from contextlib import ExitStack
from itertools import count

from benchmarks.brokers import count_records, klamm, passing_topic
from benchmarks.frame import Figures, Run, Table, cpu_s, memory_mb
from benchmarks.loads import SMALL
from tests.harness.connect.apache import ApacheWorker
from tests.harness.connect.worker import Worker
from tests.harness.servers.kafka import VERSION
from tests.harness.waiting import eventually

ROUNDS = 3

_LINES = 500_000


def measure(run: Run) -> Table:
    lines, numbers = run.scaled(_LINES), count()
    file = SMALL.file(run.directory, lines, keys=False)
    kinds = {"klamm": Worker, f"Kafka Connect {VERSION}": ApacheWorker}

    def load(worker: Worker) -> Figures:
        name = f"source-{next(numbers)}"
        with passing_topic([broker]) as topic:
            spent_s, started = cpu_s([worker]), time.perf_counter()
            worker.create(name, "FileStreamSource", {"file": file, "topic": topic})
            eventually(lambda: count_records(broker.address, topic) >= lines, 120)
            figures = {
                "file source, lines/s": lines / (time.perf_counter() - started),
                "worker's CPU, µs a line": (cpu_s([worker]) - spent_s) / lines * 1e6,
                "worker's memory, MB": memory_mb(worker),
            }
            worker.call("DELETE", f"/connectors/{name}")
        return figures

    with klamm(run.directory / "broker", {}) as broker, ExitStack() as running:
        defaults = {"offset.flush.interval.ms": None}
        workers = {
            name: running.enter_context(kind(run.directory / kind.__name__, broker, defaults))
            for name, kind in kinds.items()
        }
        table = Table(*workers)
        run.alternate(table, workers, load, warm_ups=1)
    return table
