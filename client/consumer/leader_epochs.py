"""The leader epochs of the records that a reader has seen in one partition (KIP-320).

They let a reader notice that the log was truncated. A fetch names the epoch of the last record that
was read. If the leader's log ends that epoch earlier, or lacks it, the leader answers with the last
epoch that both may have in common, and where that ends. The two logs agree up to the lower of their
ends of that epoch.
"""

from typing import TypeAlias

Epochs: TypeAlias = tuple[tuple[int, int], ...]  # each with its first offset, in rising order

_KEPT = 8  # only the latest epochs are remembered


def extended(epochs: Epochs, epoch: int, offset: int) -> Epochs:
    """The epochs with one more fact: that the record at `offset` has this epoch."""
    if epochs and epochs[-1][1] >= offset and epochs[-1][0] != epoch:
        # No record bears the last entry's epoch. It was only the leader's, while the log was idle.
        epochs = epochs[:-1]
    if epoch > (epochs[-1][0] if epochs else -1):
        return (*epochs, (epoch, offset))[-_KEPT:]
    return epochs


def epoch_before(epochs: Epochs, offset: int) -> int:
    """The epoch of the record before a position, or -1 if it is not known."""
    first = epochs[0][0] if epochs and epochs[0][1] == offset else -1
    return max((epoch for epoch, start in epochs if start < offset), default=first)


def diverged(epochs: Epochs, position: int, epoch: int, end_offset: int) -> tuple[Epochs, int]:
    """The epochs and the position to go on with, given where the leader's log ends `epoch`."""
    position = min(position, end_offset, *(start for later, start in epochs if later > epoch))
    kept = tuple(entry for entry in epochs if entry[0] <= epoch and entry[1] < position)
    return kept or extended((), epoch, position), position
