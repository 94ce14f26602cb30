"""The outside world, as one node sees it: time, randomness, network, disk and blocking work.

A node reaches all of these through the `Host` that it was handed, so several nodes can share a
process and a test can replace any part. `host.real` has the ones that touch the machine.
"""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Protocol, TypeVar

from host.disk import Disk
from host.network import Network
from host.tasks import Tasks

T = TypeVar("T")


class Clock(Protocol):
    def now_ms(self) -> int:
        """Wall time, for timestamps. It may jump."""

    def monotonic_ms(self) -> int:
        """Time that only goes forward, for timeouts."""


class Blocking(Protocol):
    async def __call__(self, work: Callable[[], T], /) -> T:
        """Run work that waits for a device, off the loop. Cancelling does not stop the work."""


@dataclass(slots=True, eq=False, repr=False)
class Host:
    """All that a node may touch."""

    clock: Clock
    random: Random
    network: Network
    disk: Disk
    blocking: Blocking
    tasks: Tasks
    max_connections: int = 1 << 31  # that clients can hold, and leave the node files to open
    note_connections: Callable[[int], None] = lambda count: None  # how many are open now

    def new_uuid(self) -> bytes:
        """A random id. Its text never starts with '-', which a command would take for a flag."""
        uuid = bytearray(self.random.randbytes(16))
        uuid[0] &= 0x7F
        uuid[6] = uuid[6] & 0x0F | 0x40
        uuid[8] = uuid[8] & 0x3F | 0x80
        return bytes(uuid)
