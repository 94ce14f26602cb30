"""How large a topic's znode is, which holds the replicas of all its partitions and their moves.

Kafka's format has no way to split it, and a write is limited. So a topic may fill most of its
znode while nothing moves, and only as many moves run at once as fit in the rest.
"""

from collections.abc import Sequence

from controller.metadata.cluster import PartitionState
from controller.store import MAX_WRITE_BYTES

MAX_BYTES = MAX_WRITE_BYTES - 1000  # less the znode's other fields, its path and the epoch's check
MAX_RESTING_BYTES = MAX_BYTES - 9000

# The znode is written again whenever a move ends, so moves do not fill all the room there is.
MAX_MOVES_BYTES = 300_000

TOO_LARGE = (
    f"The topic's list of replicas would take more than {MAX_RESTING_BYTES} bytes, and must fit "
    "into one znode. Use fewer partitions or replicas, or brokers with shorter ids."
)


def entry_bytes(index: int, replicas: Sequence[int]) -> int:
    """Of `"12":[1,2,3],` in one of the znode's three maps."""
    return len(f'"{index}":[]') + sum(len(str(r)) + 1 for r in replicas) if replicas else 0


def partition_bytes(index: int, state: PartitionState) -> int:
    return sum(entry_bytes(index, replicas) for replicas in state.assignment)


def topic_bytes(partitions: Sequence[PartitionState]) -> int:
    return sum(partition_bytes(index, state) for index, state in enumerate(partitions))
