"""The leader epochs of the records that a reader has seen in one partition (KIP-320). No I/O.

A fetch names the epoch of the last record read. If the leader's log ends that epoch earlier, or
lacks it, the log has been truncated, and the leader answers with the last epoch that both may have
in common and where that ends. The logs agree up to the lower of the two ends.
"""

from typing import TypeAlias

Epochs: TypeAlias = tuple[tuple[int, int], ...]  # each epoch with its first offset, both rising

_KEPT = 8


def extended(epochs: Epochs, epoch: int, offset: int) -> Epochs:
    """With the fact that the record at `offset` has this epoch."""
    if epochs and epochs[-1][1] >= offset and epochs[-1][0] != epoch:
        epochs = epochs[:-1]  # that was the leader's epoch while there was nothing to read
    if epoch > (epochs[-1][0] if epochs else -1):
        return (*epochs, (epoch, offset))[-_KEPT:]
    return epochs


def epoch_before(epochs: Epochs, offset: int) -> int:
    """The epoch that goes with a position: that of the record before it. -1 if it is not known."""
    first = epochs[0][0] if epochs and epochs[0][1] == offset else -1
    return max((epoch for epoch, start in epochs if start < offset), default=first)


def diverged(epochs: Epochs, position: int, epoch: int, end_offset: int) -> tuple[Epochs, int]:
    """The epochs and the position to go on with, given where the leader's log ends `epoch`."""
    position = min(position, end_offset, *(start for later, start in epochs if later > epoch))
    kept = tuple(entry for entry in epochs if entry[0] <= epoch and entry[1] < position)
    return kept or extended((), epoch, position), position
