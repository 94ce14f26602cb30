"""One seed: build a cluster, load it while things go wrong, heal it, and judge what happened."""

import gc
import logging
from collections import Counter
from contextlib import contextmanager
from random import Random
from typing import NamedTuple
from unittest.mock import patch

from broker.cluster import stores
from tests.harness.simulation import faults, rare_paths, sharing, slips
from tests.harness.simulation.fakes.loop import PROCESS, VirtualLoop
from tests.harness.simulation.history import anomalies
from tests.harness.simulation.invariants import Invariants, check_copies, unconverged
from tests.harness.simulation.limits import small_limits
from tests.harness.simulation.workload import KINDS, Workload
from tests.harness.simulation.world import SINGLE_REPLICAS, World

HEALING_S = 90
WITH_ONE_REPLICA = [  # what is counted a second time in the seeds whose topics have one replica
    *("fault lose_power", "fault black_out", "acknowledged", "offset commits"),
    *("committed transactions", "reassignments"),
]


class Outcome(NamedTuple):
    digest: int  # of all traffic: equal digests mean the same run
    steps: int
    counts: dict


def run_seed(seed, trace=None):
    """Raises whatever went wrong. `trace` is given each line that anybody logs."""
    reached, shares = Counter(), sharing.ShareHistory()
    gc.disable()  # nearly all that a run makes is garbage at its end, and little before
    try:
        with rare_paths.counted(reached), small_limits(seed), shares.watching_sessions():
            return simulate(_seed(seed, reached, shares), trace)
    finally:
        gc.collect(0)
        gc.enable()


def simulate(story, trace=None):
    loop = VirtualLoop()
    with _logging_to(trace, loop), patch.object(stores, "SqliteFile", slips.SavedOnDrive):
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


def _shape(random):
    """Properties, workloads and faults. A run with a few of each goes deeper than one with all."""
    min_isr, flushed = random.choice([1, 2, 2, 2]), random.random() < 0.2
    if single := random.random() < 0.15:  # every topic has one replica, and no flush setting
        min_isr, flushed = 1, False
    kinds = random.sample(faults.HARMLESS, random.randint(2, 6)) + faults.IF_FLUSHED * flushed
    kinds += ["lose_power", "lose_power", *faults.IF_FLUSHED] * single
    kinds += ["ambush"] * 2 * (random.random() < 0.2)  # much must go right for one to succeed
    if min_isr > 1:
        kinds += random.sample(faults.DESTRUCTIVE, random.choice([0, 1, 2, 2, 3]))
    kinds += ["restart"] * ("restore_backup" in kinds)  # which makes the backups of clean stops
    properties = {
        **({"min.insync.replicas": min_isr} if min_isr == 1 or random.random() < 0.5 else {}),
        "zookeeper.session.timeout.ms": 1500,
        "replica.lag.time.max.ms": 1500,
        "replica.fetch.wait.max.ms": random.choice([500, 1200]),
        "replica.fetch.max.bytes": random.choice([200, 1000, 1 << 20]),
        "replica.high.watermark.checkpoint.interval.ms": random.choice([1000, 5000]),
        "log.dirs": random.choice(["/data", "/data", "/data,/more"]),
        "log.index.interval.bytes": random.choice([100, 4096]),
        "log.cleaner.backoff.ms": 1500,
        **({"log.flush.interval.messages": 1} if flushed else {}),
        **(SINGLE_REPLICAS if single else {}),
        **({"log.scrub.interval.ms": 2000} if "rot" in kinds else {}),
    }
    workloads = random.sample(KINDS, random.choice([1, 1, 1, 2, 2, 3]))
    if single and (extra := random.choice(["moves", "group", "transform"])) not in workloads:
        workloads.append(extra)
    if "deletion" in workloads:
        properties["log.retention.check.interval.ms"] = 300
    elif random.random() < 0.1:
        kinds += faults.IF_NOTHING_IS_DELETED
    return properties, workloads, kinds


async def _seed(seed, reached, shares):
    random, log = Random(f"{seed} shape"), logging.getLogger(__name__)
    properties, workloads, kinds = _shape(random)
    if sharing.is_in_seed(seed):
        properties, workloads = properties | sharing.PROPERTIES, [*workloads, "share"]
    log.warning("SHAPE %s %s %s", workloads, kinds, properties)
    brokers = random.choice([4, 4, 5] if "moves" in workloads else [3, 3, 3, 4])
    world = await started(seed, brokers, properties)
    world.is_crowded = world.random("crowd").random() < 0.3
    # Abandoning a move discards copies, which is one loss too many beside a lost disk.
    may_abandon = world.has_single_replicas or set(kinds).isdisjoint(faults.DESTRUCTIVE)
    workload = Workload(world, workloads, may_abandon, shares)
    await workload.start()
    trouble = faults.Faults(world, kinds)
    await trouble.run(random.choice([2, 3, 3, 4, 8]))
    log.warning("HEALED")
    stopping = world.spawn(workload.stop_writing())
    await world.until(
        lambda: trouble.unhealed() or unconverged(world) or (not stopping.done() and "a writer"),
        HEALING_S,
    )
    await workload.finish(lambda: converged(world))
    await converged(world)
    check_copies(world)
    found = anomalies(workload.history)
    assert not found, f"{found[0][0]}: {found[0][1]}, and {len(found) - 1} more"
    assert not (problem := next(shares.problems(), None)), problem
    counts = world.counts + reached + Counter({"drained backlogs": world.wires.drains})
    counts.update(f"workload {kind}" for kind in workloads)
    if world.has_single_replicas:
        counts.update({f"{name}, one replica": counts[name] for name in WITH_ONE_REPLICA})
    return Outcome(world.wires.digest, world.loop.steps, dict(counts))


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
