"""What every benchmark is made of: sides, measured in turn, and a table that compares them.

A benchmark is a module with a docstring, a default number of `ROUNDS`, and `measure(run) -> Table`.
If it names its `WORKLOADS`, they can be run singly.
"""

import math
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import psutil

from benchmarks.table import Figures as Figures
from benchmarks.table import Table as Table
from tests.harness.servers.server import Server

MB = 1_000_000

Side = TypeVar("Side")


@dataclass
class Run:
    directory: Path
    rounds: int
    scale: float
    alone: bool = False  # only the first side, which is klamm where there is a rival
    only: Sequence[str] = ()  # the names of the workloads to run, if not all
    warm_ups: int | None = None  # instead of each benchmark's own number

    def wants(self, workload: str) -> bool:
        return not self.only or workload in self.only

    def sides(self, sides: Mapping[str, Side]) -> dict[str, Side]:
        """Those that this run measures."""
        return dict(list(sides.items())[: 1 if self.alone else None])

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
        names = list(self.sides(sides))
        warm_ups = warm_ups if self.warm_ups is None else self.warm_ups
        for number in range(1 - warm_ups, self.rounds + 1):
            stage = f"round {number} of {self.rounds}" if number > 0 else "warm-up"
            first = (number - 1) % len(names)
            for name in names[first:] + names[:first]:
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
    """User and system time so far, of all threads and of all helper processes, ended ones too."""
    used_s = 0.0
    for server in servers:
        helpers = helper_processes(server)
        ended = psutil.Process(server.pid).cpu_times()
        used_s += process_cpu_s(server.pid) + ended.children_user + ended.children_system
        for helper in helpers:
            with suppress(OSError, psutil.Error):  # it has just ended
                used_s += process_cpu_s(helper)
    return used_s


def helper_processes(server: Server) -> list[int]:
    return [child.pid for child in psutil.Process(server.pid).children()]


def process_cpu_s(pid: int) -> float:
    if sys.platform == "linux":
        # psutil counts in ticks of 10 ms there. This is the clock that clock_getcpuclockid names.
        return time.clock_gettime(~pid << 3 | 2)
    return float(sum(psutil.Process(pid).cpu_times()[:2]))


def compiling_s(servers: Iterable[Server]) -> float:
    """The part of `cpu_s` that a JVM's compiler threads took, as far as /proc tells."""
    ticks = 0
    for server in servers:
        for path in Path(f"/proc/{server.pid}/task").glob("*/stat"):
            with suppress(FileNotFoundError, ProcessLookupError):  # the thread has just ended
                name, _, fields = path.read_text().rpartition(") ")
                if "CompilerThre" in name:
                    ticks += sum(map(int, fields.split()[11:13]))
    return ticks / os.sysconf("SC_CLK_TCK")


def memory_mb(server: Server) -> float:
    """Resident memory."""
    return float(psutil.Process(server.pid).memory_info().rss) / MB


def peak_memory_mb(server: Server) -> float:
    """The most that was ever resident, added up for the server and its helper processes.

    Only Linux keeps that. Elsewhere it is what the server has now.
    """
    if sys.platform != "linux":
        return memory_mb(server)
    peaks_kib = []
    for pid in (server.pid, *helper_processes(server)):
        with suppress(FileNotFoundError, ProcessLookupError):  # a helper has just ended
            peaks_kib += re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return sum(map(int, peaks_kib)) * 1024 / MB
