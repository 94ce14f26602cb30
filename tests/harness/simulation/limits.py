"""Lets the small logs of some seeds take the paths of large ones."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from storage.log import local_log, truncation
from storage.producer_state import entries, manager, producers, rebuilding

MANY_PRODUCERS = [
    (manager, "SNAPSHOT_INTERVAL_BATCHES", 5),
    (producers, "_MOST_UNPACKED", 2),
    (producers, "_ITEMS_PER_PART", 2),
    (entries, "_SMALL_SNAPSHOT_PRODUCERS", 1),
    (truncation, "_CUT_STEP_BYTES", 300),
    (local_log, "_LARGE_FILE_BYTES", 100),
]
LONG_REPLAYS = [(rebuilding, "_SHORT_REPLAY_BYTES", 0), (rebuilding, "_LONG_REPLAY_BYTES", 2000)]


@contextmanager
def small_limits(seed):
    with ExitStack() as undo:
        for limit in MANY_PRODUCERS * (seed % 4 >= 2) + LONG_REPLAYS * (seed % 5 >= 3):
            undo.enter_context(patch.object(*limit))
        yield
