"""Whether a log has lost records to damaged files, and whether the controller knows of it.

The controller takes an in-sync replica to hold every committed record. A damaged one does not, so
what it may still do depends on whether the controller has been told, and on whether another
replica could take its place. Kafka has no such state: it fails the whole log directory.
"""

from collections.abc import Callable
from enum import Enum, auto

from storage import files
from storage.log.local_log import LocalLog


class DamageState(Enum):
    """Where a log stands. Each state returns to NONE at an election, or a cut below the loss."""

    NONE = auto()
    # The controller still trusts the log. It is the only full copy, so it goes on being read.
    UNREPORTED = auto()
    # The controller still trusts the log, and another replica has every committed record. Reads
    # are refused, since a reader would pass over records that the other replica could give it.
    UNFIT = auto()
    # The controller knows. Damage that is found at a start counts as this, since the broker then
    # registers as one that did not stop cleanly.
    REPORTED = auto()


class LogDamage:
    """The state of one log. `from_offset` is the first offset that is lost, or None."""

    def __init__(self, local: LocalLog, from_offset: int | None) -> None:
        self.from_offset = from_offset
        self.state = DamageState.NONE if from_offset is None else DamageState.REPORTED
        self._local = local
        self._replaceable = False
        self._on_damage: Callable[[], None] | None = None

    def watch(self, on_damage: Callable[[], None]) -> None:
        """Have `on_damage` called soon after each loss of records."""
        self._on_damage = on_damage

    def set_replaceable(self, replaceable: bool) -> None:
        """Say whether another replica has every committed record."""
        self._replaceable = replaceable
        if self.state in (DamageState.UNREPORTED, DamageState.UNFIT):
            self._mark_unreported()

    def note_loss(self, offset: int) -> None:
        """Note that records from `offset` on have been lost."""
        if self.from_offset is None or offset < self.from_offset:
            self.from_offset = offset
            self._mark_unreported()
        if self._on_damage:
            self._local.host.tasks.soon(self._on_damage)

    def _mark_unreported(self) -> None:
        self.state = DamageState.UNFIT if self._replaceable else DamageState.UNREPORTED

    def mark_reported(self) -> None:
        """Note that the controller has ended its trust in this replica."""
        if self.from_offset is not None:
            self.state = DamageState.REPORTED

    def forget(self) -> None:
        """Note that nothing counts as missing any more. The caller has the folder synced."""
        if self.from_offset is not None:
            self._local.host.disk.remove(f"{self._local.folder}/{files.DAMAGE}")
            self.from_offset, self.state = None, DamageState.NONE
