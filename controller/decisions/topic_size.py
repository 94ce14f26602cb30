"""Works out the size of a topic's znode, which lists the replicas of all its partitions.

Kafka's format has no way to split that znode, and ZooKeeper limits the size of a write. A
reassignment makes it larger for a while. So a topic may fill most of its znode, and only as many
reassignments run at once as fit in the rest.
"""

from collections.abc import Sequence

from controller.metadata.cluster import PartitionState
from controller.store.operations import MAX_WRITE_BYTES
from host.time_slice import sliced

# These limit the three maps of replicas. The rest of a write takes less than 1,000 bytes.
MAX_BYTES = MAX_WRITE_BYTES - 1000
MAX_RESTING_BYTES = MAX_BYTES - 9000  # while no partition is being reassigned

# The most that running reassignments may add. The znode is written again whenever one of them
# ends, so they do not fill all the space there is.
MAX_MOVES_BYTES = 300_000

TOO_LARGE = (
    f"The topic's list of replicas would take more than {MAX_RESTING_BYTES} bytes, and must fit "
    "into one znode. Use fewer partitions or replicas, or brokers with shorter ids."
)


def entry_bytes(index: int, replicas: Sequence[int]) -> int:
    """Return the size of an entry like `"12":[1,2,3],` in one of the znode's three maps."""
    return len(f'"{index}":[]') + sum(len(str(r)) + 1 for r in replicas) if replicas else 0


def partition_bytes(index: int, state: PartitionState) -> int:
    return sum(entry_bytes(index, replicas) for replicas in state.assignment)


async def topic_bytes(partitions: Sequence[PartitionState]) -> int:
    return sum([partition_bytes(i, state) async for i, state in sliced(enumerate(partitions))])
