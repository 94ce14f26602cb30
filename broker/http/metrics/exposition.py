"""Writes metrics in Prometheus's text format, version 0.0.4."""

import hashlib
from collections.abc import Iterable
from itertools import accumulate
from typing import Any, TypeVar

from broker.network.request_metrics import BOUNDS_MS, Histogram
from host import Clock
from host.time_slice import finish_steps, in_slices, sort_in_steps

R = TypeVar("R", bound=tuple[Any, ...])

MAX_LABEL_LENGTH = 255

_BOUNDS = (*(f"{bound_ms / 1000:g}" for bound_ms in BOUNDS_MS), "+Inf")


def labels(**values: str) -> str:
    """Return a series' labels as they stand between its braces."""
    return ",".join(f'{name}="{_escaped(value)}"' for name, value in values.items())


def _escaped(value: str) -> str:
    if len(value) > MAX_LABEL_LENGTH:  # the digest keeps two long names apart
        value = f"{value[:MAX_LABEL_LENGTH]}~{hashlib.sha256(value.encode()).hexdigest()[:16]}"
    return value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")


class Exposition:
    """The text of one scrape. A metric whose name ends in `_total` is a counter."""

    def __init__(self, clock: Clock, max_series: int) -> None:
        self.omitted = 0  # how many rows `largest` has left out
        self._max_series = max_series
        self._clock = clock
        self._lines: list[str] = []

    def encode(self) -> bytes:
        return "".join(self._lines).encode()

    async def largest(self, rows: list[R]) -> list[R]:
        """Keep as many rows as a metric may have series: those whose first item is greatest."""
        if len(rows) <= self._max_series:
            return rows
        self.omitted += len(rows) - self._max_series
        by_size = await finish_steps(self._clock, sort_in_steps(rows, lambda row: -row[0]))
        return by_size[: self._max_series]

    def single(self, name: str, doc: str, value: float) -> None:
        """Add a metric that has no labels."""
        self._begin(name, doc)
        self._lines.append(f"klamm_{name} {value}\n")

    async def family(self, name: str, doc: str, series: Iterable[tuple[str, float | None]]) -> None:
        """Add a metric with many series, each given as its `labels` and its value or None."""
        self._begin(name, doc)
        async for at, value in in_slices(self._clock, series):
            if value is not None:
                self._lines.append(f"klamm_{name}{{{at}}} {value}\n")

    def histograms(self, name: str, doc: str, series: Iterable[tuple[str, Histogram]]) -> None:
        self._begin(name, doc, "histogram")
        for at, histogram in series:
            before, alone = (f"{at},", f"{{{at}}}") if at else ("", "")
            for bound, count in zip(_BOUNDS, accumulate(histogram.counts), strict=True):
                self._lines.append(f'klamm_{name}_bucket{{{before}le="{bound}"}} {count}\n')
            self._lines.append(f"klamm_{name}_sum{alone} {histogram.sum_ms / 1000}\n")
            self._lines.append(f"klamm_{name}_count{alone} {sum(histogram.counts)}\n")

    def _begin(self, name: str, doc: str, kind: str = "") -> None:
        kind = kind or ("counter" if name.endswith("_total") else "gauge")
        self._lines.append(f"# HELP klamm_{name} {doc}\n# TYPE klamm_{name} {kind}\n")
