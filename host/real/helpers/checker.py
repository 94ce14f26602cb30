"""A node's end of the helper process that checks data in shared memory.

The memory is a file without a name, so it needs no room in /dev/shm, and goes with the last process
that has it. checker_program.py is the helper's end, and describes what the two say to each other.
"""

import asyncio
import logging
import mmap
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import threading
from collections import deque
from contextlib import suppress
from functools import partial
from typing import BinaryIO

from host.real.helpers.checker_program import CPU, MEMORY_BYTES, SIZES, SLOTS, slot_in
from host.second_core import Check, SharedData

log = logging.getLogger(__name__)

MAX_QUEUED = 3  # checks that the helper has yet to finish. So many keep it busy
WATCH_S = 1.0  # a helper that finishes no check in one such period has hung
IDLE_WATCHES = 10  # after so many periods without work, the helper ends

_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[4:]; "
    "from host.real.helpers.checker_program import main; main(*sys.argv[1:4])"
)


class Checker:
    _socket: socket.socket
    _memory: memoryview

    def __init__(self) -> None:
        self.is_ready = False
        self._loop = asyncio.get_running_loop()
        self._free = list(range(SLOTS))
        self._verdicts: deque[asyncio.Future[bool]] = deque()  # in the order of their checks
        self._finished = 0
        self._has_ended = self._loop.create_future()

    @property
    def cpu_s(self) -> float:
        """What the helper has spent on checks."""
        return float(CPU.unpack_from(self._memory)[0]) if self.is_ready else 0.0

    def share(
        self, check: Check, data: memoryview, arguments: tuple[object, ...]
    ) -> SharedData | None:
        """Copy data to a slot, and have it checked unless the helper has enough to do."""
        if not (self.is_ready and self._free):
            return None
        has_time = len(self._verdicts) < MAX_QUEUED
        call = pickle.dumps((check, arguments)) if has_time else b""
        slot = slot_in(self._memory, number := self._free[-1])
        data_at = SIZES.size + len(call)
        if data_at + len(data) > len(slot):
            return None
        self._free.pop()
        SIZES.pack_into(slot, 0, len(call), len(data))
        slot[SIZES.size : data_at] = call
        (copy := slot[data_at : data_at + len(data)])[:] = data
        verdict = None
        if has_time:
            self._verdicts.append(verdict := self._loop.create_future())
            with suppress(OSError):  # it has died, which `_receive` will notice
                self._socket.send(bytes([number]))
        return SharedData(copy, verdict, partial(self._free.append, number))

    async def run(self, check: Check) -> bool:
        """Run the helper until it is idle, which gives True, or until it fails."""
        try:
            child = self._start(check)
        except OSError as error:
            log.warning("Cannot start a helper process for checks: %s", error)
            return False
        self._loop.add_reader(self._socket, self._receive)
        try:
            if problem := await self._watch():
                log.warning(
                    "The helper process %d %s. The loop does its checks.", child.pid, problem
                )
            return not problem
        finally:
            self.is_ready = False
            self._loop.remove_reader(self._socket)
            self._socket.close()
            child.kill()
            threading.Thread(target=child.wait, name="helper-end").start()
            while self._verdicts:
                self._give_verdict(False)

    def _start(self, check: Check) -> "subprocess.Popen[bytes]":
        with _nameless_file() as file:
            file.truncate(MEMORY_BYTES)
            self._memory = memoryview(mmap.mmap(file.fileno(), MEMORY_BYTES))
            self._socket, theirs = socket.socketpair()
            self._socket.setblocking(False)
            with theirs:
                shared = theirs.fileno(), file.fileno()
                arguments = [*map(str, shared), check.__module__, *sys.path]
                return subprocess.Popen(
                    [sys.executable, "-P", "-c", _PROGRAM, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    pass_fds=shared,
                    process_group=0,  # as for any helper: see process.py
                )

    async def _watch(self) -> str | None:
        """Wait until the helper is idle, or has a problem, which is then returned."""
        idle = 0
        while idle < IDLE_WATCHES:
            finished, has_work = self._finished, bool(self._verdicts)
            await asyncio.wait([self._has_ended], timeout=WATCH_S)
            if self._has_ended.done():
                return "has ended"
            if has_work and self._finished == finished:
                return "does not answer"
            idle = 0 if self._verdicts or self._finished > finished else idle + 1
        return None

    def _receive(self) -> None:
        try:
            replies = self._socket.recv(MAX_QUEUED)
        except BlockingIOError:
            return
        except OSError:
            replies = b""
        if not replies:
            self._loop.remove_reader(self._socket)
            self._has_ended.set_result(None)
        elif not self.is_ready:
            self.is_ready = True
        else:
            for reply in replies:
                self._give_verdict(bool(reply))

    def _give_verdict(self, is_sound: bool) -> None:
        self._finished += 1
        if not (verdict := self._verdicts.popleft()).done():  # or its task has been cancelled
            verdict.set_result(is_sound)


def _nameless_file() -> BinaryIO:
    if sys.platform == "linux":
        return open(os.memfd_create("klamm-checks"), "r+b")
    return tempfile.TemporaryFile()
