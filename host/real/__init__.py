"""The host that is this machine."""

import asyncio
import time
from collections.abc import Callable
from random import SystemRandom
from typing import TypeVar

from host import Host
from host.real.disk import RealDisk
from host.real.network import RealNetwork
from host.real.system import open_file_limit
from host.tasks import Tasks

T = TypeVar("T")


class RealClock:
    def now_ms(self) -> int:
        return time.time_ns() // 1_000_000

    def monotonic_ms(self) -> int:
        return time.monotonic_ns() // 1_000_000


async def _in_thread(work: Callable[[], T], /) -> T:
    return await asyncio.get_running_loop().run_in_executor(None, work)


def real_host() -> Host:
    """A host for one node. Call it on the loop that the node will run on."""
    tasks = Tasks()
    network, disk = RealNetwork(tasks), RealDisk(_in_thread)
    max_connections = open_file_limit() * 5 // 8  # logs take a quarter, and brokers need some
    return Host(RealClock(), SystemRandom(), network, disk, _in_thread, tasks, max_connections)
