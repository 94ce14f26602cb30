"""The outside world as one node sees it: time, randomness, network, disk and other cores.

A node (a broker, a Connect worker or a client) reaches these only through the `Host` that it was
given. So several nodes can share a process, and the simulation can replace every part. This package
has the interfaces, and `host.real` has the implementations that touch the machine.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from random import Random
from typing import Protocol, TypeVar

from host.disk import Disk
from host.helpers import Helpers
from host.network import Network
from host.second_core import NoSecondCore, SecondCore
from host.tasks import Tasks

T = TypeVar("T")


class Clock(Protocol):
    """The time, in milliseconds (Kafka's `Time`)."""

    def now_ms(self) -> int:
        """Return the wall time, for timestamps. It may jump in either direction."""

    def monotonic_ms(self) -> int:
        """Return a time that only goes forward, for timeouts."""


class Blocking(Protocol):
    async def __call__(self, work: Callable[[], T], /) -> T:
        """Run work that waits for a device on a thread. Cancelling does not stop the work."""


def _by_timestamp(topic_id: bytes, partition: int, offset: int, timestamp_ms: int) -> int:
    return timestamp_ms


async def _leave_to_first_use(module: str) -> None:
    """Do nothing. A simulation must run alike whether or not a module is loaded already."""


@dataclass(slots=True, eq=False, repr=False)
class Host:
    """Everything outside itself that a node may use."""

    clock: Clock
    random: Random
    network: Network
    disk: Disk
    blocking: Blocking
    tasks: Tasks
    helpers: Helpers
    second_core: SecondCore = field(default_factory=NoSecondCore)
    max_connections: int = 1 << 31  # the most that leave enough descriptors for the files
    note_connections: Callable[[int], None] = lambda count: None  # is told how many are open
    count_long_turns: Callable[[], int] = lambda: 0  # how often the loop has been held too long
    count_ready_sockets: Callable[[], int] = lambda: 0  # how many this pass of the loop serves
    # Imports a module on a thread, for one that would hold the loop at its first use.
    preload: Callable[[str], Awaitable[None]] = _leave_to_first_use
    # A test can move `clock` ahead of the producers' clocks. These two say by how much, and when by
    # `clock` a record counts as written, given its topic id, partition, offset and timestamp.
    ahead_ms: Callable[[], int] = lambda: 0
    written_ms: Callable[[bytes, int, int, int], int] = _by_timestamp

    def new_uuid(self) -> bytes:
        """Return a random id, as for a topic.

        Its text never starts with '-', which a command would take for an option.
        """
        uuid = bytearray(self.random.randbytes(16))
        uuid[0] &= 0x7F
        uuid[6] = uuid[6] & 0x0F | 0x40
        uuid[8] = uuid[8] & 0x3F | 0x80
        return bytes(uuid)
