"""The figures of one benchmark: each row's samples for every side, and how the first side compares.

A row's name ends with its unit. More is better where that is a rate, `.../s`, and less elsewhere.
The ratio is the first side's median over that of the best of the others, chosen row by row.
"""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

Figures: TypeAlias = dict[str, float]  # by row


def more_is_better(row: str) -> bool:
    return row.endswith("/s")


@dataclass(frozen=True)
class Verdict:
    """A row's ratio, beside the ratio that klamm aims for."""

    row: str
    ratio: float
    target: float

    @property
    def met(self) -> bool:
        return self.ratio >= self.target if more_is_better(self.row) else self.ratio <= self.target

    @property
    def word(self) -> str:
        return "met" if self.met else "missed"

    @property
    def bound(self) -> str:
        return f"{'≥' if more_is_better(self.row) else '≤'} {self.target:g}"

    @property
    def ratio_text(self) -> str:
        """With as many digits as it takes not to round a miss up to its target."""
        texts = (f"{self.ratio:.{digits}f}" for digits in range(2, 18))
        return next(t for t in texts if Verdict(self.row, float(t), self.target).met == self.met)


class Table:
    """`targets` holds the ratios to reach, by row. A side that has no figures gets no column."""

    def __init__(self, *sides: str, targets: Mapping[str, float] | None = None) -> None:
        self._sides = sides
        self._targets = targets or {}
        self._samples: dict[str, dict[str, list[float]]] = {}

    def add(self, side: str, figures: Figures) -> None:
        for row, value in figures.items():
            self._samples.setdefault(row, {name: [] for name in self._sides})[side].append(value)

    def ratio(self, row: str) -> float | None:
        first, *others = self._samples[row].values()
        medians = [statistics.median(samples) for samples in others if samples]
        best = (max if more_is_better(row) else min)(medians, default=0)
        return statistics.median(first) / best if first and best > 0 else None

    def verdicts(self) -> list[Verdict]:
        ratios = {row: self.ratio(row) for row in self._samples if row in self._targets}
        return [Verdict(row, r, self._targets[row]) for row, r in ratios.items() if r is not None]

    def __str__(self) -> str:
        lines = self._cells()
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join(
            "   ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
            for name, *cells in lines
        )

    def markdown(self) -> str:
        head, *rows = self._cells()
        rows = [[f"**{cell}**" if cell == "missed" else cell for cell in row] for row in rows]
        lines = [head, ["---", *["---:"] * (len(head) - 1)], *rows]
        return "\n".join(" ".join(f"| {' | '.join(line)} |".split()) for line in lines)

    def tally(self) -> str:
        """How many targets were met and missed, or nothing if none was judged."""
        if not (verdicts := self.verdicts()):
            return ""
        met, unmeasured = sum(v.met for v in verdicts), len(self._targets) - len(verdicts)
        rest = f", {unmeasured} not measured" if unmeasured else ""
        return f"Targets: {met} met, {len(verdicts) - met} missed{rest}."

    def _cells(self) -> list[list[str]]:
        verdicts = {verdict.row: verdict for verdict in self.verdicts()}
        lines = []
        for row, samples in self._samples.items():
            if verdict := verdicts.get(row):
                judged = [verdict.ratio_text, verdict.bound, verdict.word]
            else:
                ratio = self.ratio(row)
                judged = ["" if ratio is None else f"{ratio:.2f}", "", ""]
            lines.append([row, *map(_summary, samples.values()), *judged])
        head = ["", *self._sides, "ratio", "target", ""]
        used = [n for n in range(len(head)) if n == 0 or any(line[n] for line in lines)]
        return [[line[n] for n in used] for line in [head, *lines]]


def _summary(samples: Sequence[float]) -> str:
    if not samples:
        return ""
    median = statistics.median(samples)
    text = f"{median:,.0f}" if abs(median) >= 100 else f"{median:.3g}"
    if len(samples) == 1:
        return text
    spread = f"±{(max(samples) - min(samples)) / 2 / median:.0%}" if median > 0 else ""
    return f"{text} {spread:>5}"
