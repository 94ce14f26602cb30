"""What every benchmark is made of: two sides, measured in turn, and a table that compares them.

A benchmark is a module with a docstring, a default number of `ROUNDS`, and `measure(run) -> Table`.
"""

import math
import os
import statistics
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias, TypeVar

import psutil

from tests.support.server import Server

MB = 1_000_000

Side = TypeVar("Side")
Figures: TypeAlias = dict[str, float]  # by row; a row's name ends with its unit


class Table:
    """Each row's samples for two sides. The ratio is the first side's median over the second's."""

    def __init__(self, first: str, second: str) -> None:
        self._sides = (first, second)
        self._samples: dict[str, dict[str, list[float]]] = {}

    def add(self, side: str, figures: Figures) -> None:
        for row, value in figures.items():
            self._samples.setdefault(row, {name: [] for name in self._sides})[side].append(value)

    def __str__(self) -> str:
        lines = [["", *self._sides, "ratio"]]
        for row, samples in self._samples.items():
            first, second = map(statistics.median, samples.values())
            ratio = f"{first / second:.2f}" if second > 0 else "-"
            lines.append([row, *map(_summary, samples.values()), ratio])
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join(
            "   ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
            for name, *cells in lines
        )


def _summary(samples: Sequence[float]) -> str:
    median = statistics.median(samples)
    text = f"{median:,.0f}" if abs(median) >= 100 else f"{median:.3g}"
    if len(samples) == 1:
        return text
    spread = f"±{(max(samples) - min(samples)) / 2 / median:.0%}" if median > 0 else ""
    return f"{text} {spread:>5}"


@dataclass
class Run:
    directory: Path
    rounds: int
    scale: float

    def scaled(self, amount: int, at_least: int = 1) -> int:
        return max(at_least, round(amount * self.scale))

    def alternate(
        self,
        table: Table,
        sides: Mapping[str, Side],
        measure: Callable[[Side], Figures],
        *,
        warm_ups: int = 0,
    ) -> None:
        """Measure each side in every round. They take turns to go first, on a disk at rest."""
        for number in range(1 - warm_ups, self.rounds + 1):
            stage = f"round {number} of {self.rounds}" if number > 0 else "warm-up"
            for name in sides if number % 2 else reversed(list(sides)):
                progress(f"{name}: {stage}")
                os.sync()
                figures = measure(sides[name])
                if number > 0:
                    table.add(name, figures)
        progress("")


def progress(text: str) -> None:
    """Keep one line of a terminal up to date."""
    if sys.stderr.isatty():
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)


def percentile(samples: Sequence[float], rank: float) -> float:
    return sorted(samples)[math.ceil(len(samples) * rank / 100) - 1]


def latency_figures(name: str, samples_s: Sequence[float]) -> Figures:
    return {f"{name} p{rank}, ms": percentile(samples_s, rank) * 1000 for rank in (50, 99)}


def cpu_s(servers: Iterable[Server]) -> float:
    """User and system time so far."""
    return sum(sum(psutil.Process(server.pid).cpu_times()[:2]) for server in servers)


def memory_mb(server: Server) -> float:
    """Resident memory."""
    return float(psutil.Process(server.pid).memory_info().rss) / MB
