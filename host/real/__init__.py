"""The real `Host`: this machine's clocks, sockets, files, threads and helper processes."""

import asyncio
from collections.abc import Callable
from importlib import import_module
from random import SystemRandom
from typing import TypeVar

from host import Host
from host.real.clock import RealClock
from host.real.disk import RealDisk
from host.real.helpers import RealHelpers
from host.real.helpers.second_core import RealSecondCore
from host.real.network import RealNetwork
from host.real.system import keep_freed_memory, open_file_limit
from host.tasks import Tasks

T = TypeVar("T")


async def _in_thread(work: Callable[[], T], /) -> T:
    return await asyncio.get_running_loop().run_in_executor(None, work)


async def _preload(module: str) -> None:
    await _in_thread(lambda: import_module(module))


def real_host(*, alone: bool = False) -> Host:
    """Return a host for one node. Call this on the loop that the node will run on.

    The process's file descriptors are shared out. Files get a quarter and clients up to five
    eighths, which leaves some for other brokers. A node that is `alone` in its process may use
    three quarters for files, less one for each open connection.
    """
    keep_freed_memory()
    tasks = Tasks()
    network, disk = RealNetwork(tasks), RealDisk(_in_thread)
    limit = open_file_limit()
    host = Host(RealClock(), SystemRandom(), network, disk, _in_thread, tasks, RealHelpers(tasks))
    host.second_core = RealSecondCore(tasks, host.helpers.cores)
    host.preload = _preload
    host.max_connections = limit * 5 // 8
    if alone:
        host.note_connections = lambda count: disk.cache.resize(
            max(limit * 3 // 4 - count, limit // 4)
        )
        host.note_connections(0)
    return host
