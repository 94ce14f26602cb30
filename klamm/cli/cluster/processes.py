"""Child processes whose output is merged into ours, and which do not outlive this process.

They run in a process group of their own, so that Ctrl-C reaches only us and we choose the order in
which they stop. The group's leader is a shell that kills the whole group when its standard input
closes, which happens however this process ends.
"""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path


def say(name: str, line: str) -> None:
    """Print a line under the name of the process that it comes from."""
    with suppress(OSError):  # a closed terminal must not keep us from stopping the children
        print(f"{name:<9} | {line}", file=sys.stderr, flush=True)


class ChildProcess(asyncio.SubprocessProtocol):
    """A process. Each line of its output is shown under its name, if `show` accepts it."""

    def __init__(self, name: str, show: Callable[[str], bool]) -> None:
        self.name = name
        self.ended = asyncio.Event()
        self._show = show
        self._partial_line = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.SubprocessTransport)
        self._transport = transport
        say(self.name, f"Started as process {transport.get_pid()}")

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        for line in lines:
            if self._show(text := line.decode(errors="replace")):
                say(self.name, text)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._partial_line:
            self.pipe_data_received(1, b"\n")
        self._transport.close()
        self.ended.set()

    @property
    def status(self) -> int | None:
        return self._transport.get_returncode()

    @property
    def how_it_ended(self) -> str:
        status = self.status or 0
        return f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"

    def send(self, number: signal.Signals) -> None:
        if self.status is None:
            # The transport's own method may reap the child behind the loop's back.
            with suppress(ProcessLookupError):
                os.kill(self._transport.get_pid(), number)


class ProcessGroup:
    """A context manager that starts child processes. Leaving it kills those that still run."""

    def __init__(self, directory: Path, environment: dict[str, str]) -> None:
        self._directory = directory
        self._environment = environment
        self._all: list[ChildProcess] = []

    def __enter__(self) -> "ProcessGroup":
        self._leader = subprocess.Popen(
            ["/bin/sh", "-c", "read line; kill -s KILL 0"], stdin=subprocess.PIPE, process_group=0
        )
        return self

    def __exit__(self, *exception: object) -> None:
        self._leader.communicate()

    async def start(
        self, name: str, command: Sequence[str], show: Callable[[str], bool]
    ) -> ChildProcess:
        _, child = await asyncio.get_running_loop().subprocess_exec(
            lambda: ChildProcess(name, show),
            *command,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            cwd=self._directory,
            env=self._environment,
            process_group=self._leader.pid,
        )
        self._all.append(child)
        return child

    def kill(self) -> None:
        for child in self._all:
            child.send(signal.SIGKILL)


async def stop(children: Sequence[ChildProcess], timeout_s: float) -> None:
    """Ask the processes to stop, and kill those that take longer than `timeout_s`."""
    for child in children:
        child.send(signal.SIGTERM)
        child.send(signal.SIGCONT)
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            for child in children:
                await child.ended.wait()
    for child in children:
        child.send(signal.SIGKILL)
        await child.ended.wait()
