"""A line for each batch and one for the whole run, and the job's position in a consumer group.

The group is for people and monitors. A job resumes from its checkpoint alone, so a commit that
fails is a warning, and is tried again.
"""

from collections import Counter
from dataclasses import dataclass, field

from spark_jobs.engine.kafka import KafkaAccess
from spark_jobs.errors import JobError, warn
from spark_jobs.offsets import Offsets


@dataclass(frozen=True)
class RecordCounts:
    """What has become of the records that were read."""

    used: int = 0
    duplicate: int = 0
    rejected: Counter[str] = field(default_factory=Counter)  # by reason

    def __add__(self, other: "RecordCounts") -> "RecordCounts":
        duplicate = self.duplicate + other.duplicate
        return RecordCounts(self.used + other.used, duplicate, self.rejected + other.rejected)

    @property
    def read(self) -> int:
        return self.used + self.duplicate + self.rejected.total()

    def __str__(self) -> str:
        counts = f"{self.read:,} read, {self.used:,} used, {self.duplicate:,} duplicate"
        ordered = sorted(self.rejected.items(), key=lambda each: (-each[1], each[0]))
        # A reason may name an inferred field, whose name anyone who can produce has chosen.
        reasons = "; ".join(f"{count:,} {printable(reason)}" for reason, count in ordered)
        counts += f", {self.rejected.total():,} rejected"
        return f"{counts} ({reasons})" if reasons else counts


class ProgressReport:
    def __init__(self, kafka: KafkaAccess, group: str) -> None:
        self._kafka = kafka
        self._group = group
        self._uncommitted: Offsets = {}
        self._warning = ""
        self._total: RecordCounts | None = None

    def show(self, batch: int, account: RecordCounts, seconds: float, lag: int) -> None:
        self._total = (self._total or RecordCounts()) + account
        rate = account.read / max(seconds, 0.001)
        print(f"batch {batch}: {account}, {rate:,.0f} records/s, lag {lag:,}", flush=True)

    def show_total(self, place_of_rejected: str) -> bool:
        """Print the run's total, if it has had a batch, and say whether it has."""
        if self._total is not None:
            place = f", kept in {place_of_rejected}" if self._total.rejected else ""
            print(f"total: {self._total}{place}", flush=True)
        return self._total is not None

    def commit(self, offsets: Offsets) -> None:
        self._uncommitted |= offsets
        if not self._uncommitted:
            return
        try:
            self._kafka.commit(self._group, self._uncommitted)
            self._uncommitted, self._warning = {}, ""
        except JobError as error:
            if str(error) != self._warning:
                self._warning = str(error)
                warn(str(error))


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
