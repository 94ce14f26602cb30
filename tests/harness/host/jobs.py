"""Jobs for the tests of helper processes. A helper imports this file, so it imports little."""

import asyncio
import logging
import os
import signal

from host.real import real_host


class OddError(Exception):
    """Pickle alone cannot copy it, since its `__init__` does not take its `args`."""

    def __init__(self, word, number):
        super().__init__(f"{word} {number}")
        self.number = number


def write_and_read(disk, path, data):
    disk.replace(path, data)
    return disk.open(path).read(0, len(data))


def warn_and_fail(disk, number):
    logging.getLogger(__name__).warning("100%% of %s", number)
    raise OddError("odd", number)


def count_in_file(disk, path, count):
    for number in range(count):
        disk.write(path, b"%d" % number)
        yield number


def pid(disk):
    return os.getpid()


def die(disk):
    os.kill(os.getpid(), signal.SIGKILL)


def run_out_of_memory(disk):
    raise MemoryError


def tell_pid_and_spin(disk):
    yield os.getpid()
    while True:
        pass


def be_a_node():
    async def main():
        async with real_host().helpers.steps(tell_pid_and_spin) as steps:
            async for helper in steps:
                print(helper, flush=True)

    asyncio.run(main())


def starts_with(data, prefix):
    """A check for the second core. Two prefixes make its helper die or hang instead."""
    if number := {b"die": signal.SIGKILL, b"hang": signal.SIGSTOP}.get(prefix):
        os.kill(os.getpid(), number)
    return data[: len(prefix)] == prefix
