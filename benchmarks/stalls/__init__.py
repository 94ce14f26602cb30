"""Events that could hold the broker's loop, each at a real size and at ten times that.

While an event plays, a quiet client asks the broker a trivial question again and again. A case's
first row is the CPU time that the broker spent within one of that client's waits, at the worst.
Unlike the wait itself, that does not depend on what else the machine is doing. The second row is
the CPU time of the whole event, helper processes included, which should grow no faster than the
size. `stage.py` has what the cases share, and each other file has the cases of one area.
"""

import importlib
import pkgutil
import shutil
import sys
import time
from contextlib import closing

from benchmarks.frame import Run, Table, progress
from benchmarks.stalls.stage import CASES, Stage

ROUNDS = 1
SIZES = {"at its size": 1, "at ten times": 10}

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")  # which adds its cases

WORKLOADS = list(CASES)


def measure(run: Run) -> Table:
    """With `--alone`, each case is played at its own size only."""
    table = StallTable()
    for name, case in CASES.items():
        for side, factor in run.sides(SIZES).items():
            if not run.wants(name) or factor > case.most_times:
                continue
            for _ in range(run.rounds):
                progress(f"{name}, {side}")
                directory, started = run.directory / name, time.monotonic()
                with closing(Stage(directory, run.scale)) as stage:
                    case.play(stage, run.scaled(case.size * factor))
                shutil.rmtree(directory, ignore_errors=True)
                table.add(side, {f"{name}: {row}": value for row, value in stage.figures.items()})
                progress("")
                figures = "; ".join(f"{row}: {value:.3g}" for row, value in stage.figures.items())
                took_s = time.monotonic() - started
                print(f"{name}, {side} ({took_s:.0f} s): {figures}", file=sys.stderr, flush=True)
    return table


class StallTable(Table):
    """Its columns are sizes and not rivals, so it has no ratios."""

    def __init__(self) -> None:
        super().__init__(*SIZES)

    def ratio(self, row: str) -> None:
        return None
