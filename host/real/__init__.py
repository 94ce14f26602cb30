"""The host that is this machine."""

import asyncio
import time
from collections.abc import Callable
from random import SystemRandom
from typing import TypeVar

from host import Host
from host.real.disk import RealDisk
from host.real.network import RealNetwork
from host.real.system import keep_freed_memory, open_file_limit
from host.tasks import Tasks

T = TypeVar("T")


class RealClock:
    def now_ms(self) -> int:
        return time.time_ns() // 1_000_000

    def monotonic_ms(self) -> int:
        return time.monotonic_ns() // 1_000_000


async def _in_thread(work: Callable[[], T], /) -> T:
    return await asyncio.get_running_loop().run_in_executor(None, work)


def real_host(*, alone: bool = False) -> Host:
    """A host for one node. Call it on the loop that the node will run on.

    Files have a quarter of the descriptors, clients up to five eighths, and brokers need some.
    If the node is `alone` in its process, its files may have three quarters, less its connections.
    """
    keep_freed_memory()
    tasks = Tasks()
    network, disk = RealNetwork(tasks), RealDisk(_in_thread)
    limit = open_file_limit()
    host = Host(RealClock(), SystemRandom(), network, disk, _in_thread, tasks, limit * 5 // 8)
    if alone:
        host.note_connections = lambda count: disk.cache.resize(
            max(limit * 3 // 4 - count, limit // 4)
        )
        host.note_connections(0)
    return host
