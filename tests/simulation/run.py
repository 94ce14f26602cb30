"""One seed: build a cluster, load it while things go wrong, heal it, and judge what happened."""

import logging
from contextlib import contextmanager
from random import Random
from typing import NamedTuple

from tests.simulation.faults import Faults
from tests.simulation.history import anomalies
from tests.simulation.invariants import Invariants, check_copies, unconverged
from tests.simulation.loop import PROCESS, VirtualLoop
from tests.simulation.workload import Workload
from tests.simulation.world import World

FAULTS_S = 25
HEALING_S = 90


class Outcome(NamedTuple):
    digest: int  # of all traffic: equal digests mean the same run
    steps: int
    counts: dict


def run_seed(seed, trace=None):
    """Raises whatever went wrong. `trace` is given each line that anybody logs."""
    return simulate(_seed(seed), trace)


def simulate(story, trace=None):
    loop = VirtualLoop()
    with _logging_to(trace, loop):
        return loop.run(story)


async def started(seed, brokers, properties):
    world = World(seed, brokers, properties)
    Invariants(world)
    for machine in world.brokers.values():
        machine.start()
    await converged(world)
    return world


async def converged(world):
    await world.until(lambda: unconverged(world), HEALING_S)


async def _seed(seed):
    random = Random(f"{seed} shape")
    min_isr, flushed = random.choice([1, 2, 2, 2]), random.random() < 0.25
    destructive = min_isr > 1 and random.random() < 0.7
    properties = {
        "min.insync.replicas": min_isr,
        "replica.fetch.max.bytes": random.choice([200, 1000, 1 << 20]),
        "replica.high.watermark.checkpoint.interval.ms": random.choice([1000, 5000]),
        **({"log.flush.interval.messages": 1} if flushed else {}),
    }
    world = await started(seed, random.choice([3, 3, 4, 5]), properties)
    # Abandoning a move discards copies, which is one loss too many beside a lost disk.
    workload = Workload(world, may_abandon_moves=not destructive, transacts=random.random() < 0.5)
    await workload.start()
    await Faults(world, destructive, flushed).run(FAULTS_S)
    logging.getLogger(__name__).warning("HEALED")
    await workload.stop_writing()
    await converged(world)
    await workload.finish()
    await converged(world)
    check_copies(world)
    found = anomalies(workload.history)
    assert not found, f"{found[0][0]}: {found[0][1]}, and {len(found) - 1} more"
    return Outcome(world.wires.digest, world.loop.steps, dict(world.counts))


@contextmanager
def _logging_to(trace, loop):
    class Handler(logging.Handler):
        def emit(self, record):
            if not loop.over:
                machine = process.machine if (process := PROCESS.get()) else "-"
                trace(f"{loop.now:8.3f} {machine:8} {record.getMessage()}")

    root = logging.getLogger()
    handlers, level = root.handlers, root.level
    root.handlers = [Handler()]
    root.setLevel(logging.INFO if trace else logging.CRITICAL + 1)
    try:
        yield
    finally:
        root.handlers = handlers
        root.setLevel(level)
