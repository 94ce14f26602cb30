"""Runs many seeds, whatever becomes of each, and adds up what they did."""

import gc
import traceback
from collections import Counter

from tests.harness.simulation import faults, rare_paths, workload
from tests.harness.simulation.run import WITH_ONE_REPLICA, run_seed

EVERYWHERE = [
    *(f"fault {kind}" for kind in faults.HARMLESS + faults.DESTRUCTIVE + faults.IF_FLUSHED),
    *(f"fault {kind}" for kind in faults.IF_NOTHING_IS_DELETED),
    *("standalone starts refused", "standalone runs", "standalone directories refused"),
    *("foreign directories refused", "recoveries"),
    *(f"workload {kind}" for kind in workload.KINDS),
    *rare_paths.PATHS,
    *(f"{name}, one replica" for name in WITH_ONE_REPLICA),
    *("acknowledged", "offset commits", "committed transactions", "aborted transactions"),
    *("reassignments", "topics made anew", "proposals held up", "crashes within a step"),
    *("ends of version 1", "ends of version 2", "late ends refused"),
    *("share acknowledgements", "share redeliveries", "dead letters"),
    "drained backlogs",
]


class Hunt:
    def __init__(self):
        self.seeds = 0
        self.counts = Counter()  # over the seeds that passed
        self.failures = []

    def run(self, seeds):
        for seed in seeds:
            self.seeds += 1
            try:
                self.counts.update(run_seed(seed).counts)
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                self.failures.append(f"seed {seed}: {error!r} in {place.name}")
                print(self.failures[-1], flush=True)
            if self.seeds % 50 == 0:
                gc.collect()  # a seed leaves about 1 MB that only a full collection frees
        return self

    def __str__(self):
        struck = sum(count for name, count in self.counts.items() if name.startswith("fault "))
        totals = {"seeds": self.seeds, "failed seeds": len(self.failures), "faults": struck}
        rows = [*totals.items(), *sorted(self.counts.items())]
        return "\n".join(f"{count:>10,} {name}" for name, count in rows)


def check_seeds(first, count):
    """They pass, and between them go everywhere. Since any change shifts them, more may help."""
    hunt = Hunt().run(range(first, first + count))
    while (missed := [name for name in EVERYWHERE if not hunt.counts[name]]) and (
        hunt.seeds < 5 * count and not hunt.failures
    ):
        hunt.run([first + hunt.seeds])
    print(hunt)
    assert not hunt.failures, "\n".join(hunt.failures)
    assert not missed, f"no seed had {missed}"
