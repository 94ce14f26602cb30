"""A node's end of one helper process: starts it, gives it a job, and ends it."""

import asyncio
import logging
import socket
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Callable
from typing import Any

from host.helpers import HelperDiedError
from host.real.helpers import messages
from host.real.helpers.messages import LENGTH, NEXT_STEP, JobOrder, JobReply

# The helper must find the same modules as the node, and none in its working directory (-P).
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from host.real.helpers.worker import main; main(int(sys.argv[1]))"
)
# A search may send a megabyte with each job. With the usual 200 KB, that takes many turns.
_SEND_BUFFER_BYTES = 2 << 20


class HelperProcess:
    def __init__(self) -> None:
        self.has_job = False  # whether a job has begun and has not come to its end
        self._loop = asyncio.get_running_loop()
        try:
            self._socket, theirs = socket.socketpair()
            with theirs:
                # Its standard input is a pipe that closes when this process ends, however it ends.
                # Its own process group keeps Ctrl-C from it, so that the node decides how it stops.
                # If it is stopped when this process ends, the system sends that group SIGHUP.
                self._child = subprocess.Popen(
                    [sys.executable, "-P", "-c", _PROGRAM, str(theirs.fileno()), *sys.path],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    process_group=0,
                )
        except OSError as error:
            raise HelperDiedError(f"Cannot start a helper process: {error}") from None
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)

    def is_alive(self) -> bool:
        return self._child.poll() is None

    async def run(self, job: Callable[..., Any], arguments: tuple[object, ...]) -> Any:
        return (await self._ask(JobOrder(job, arguments, False, logging.root.level)))[1]

    async def steps(
        self, job: Callable[..., Any], arguments: tuple[object, ...]
    ) -> AsyncIterator[Any]:
        kind, value = await self._ask(JobOrder(job, arguments, True, logging.root.level))
        while kind is JobReply.STEP:
            yield value
            kind, value = await self._ask(NEXT_STEP)

    async def kill(self) -> None:
        """End it in the middle of a job, and return once it can touch no file any more."""
        if self._socket.fileno() < 0:
            return  # it has been ended before
        self._child.kill()
        ended = self._loop.run_in_executor(None, self._child.communicate)
        cancellation = None
        while not ended.done():
            try:
                await asyncio.shield(ended)
            except asyncio.CancelledError as error:
                cancellation = error
        self._socket.close()
        if cancellation:
            raise cancellation

    def dismiss(self) -> None:
        """End it while it has no job. Nobody need wait for that."""
        self._child.kill()  # one that is stopped would not notice that its socket has closed
        self._socket.close()
        threading.Thread(target=self._child.communicate, name="helper-end").start()

    async def _ask(self, message: JobOrder | None) -> tuple[JobReply, Any]:
        """Send a message, and return the job's next value or its result, or raise its error."""
        parts = messages.encode(message)
        self.has_job = True
        await asyncio.sleep(0)  # a reply that is there at once must not keep the loop from others
        try:
            for part in parts:
                await self._loop.sock_sendall(self._socket, part)
            while (reply := await self._receive())[0] is JobReply.LOG:
                name, level, text = reply[1]
                logging.getLogger(name).log(level, "%s", text)
                await asyncio.sleep(0)
        except (OSError, EOFError):
            await self.kill()
            raise HelperDiedError(self._describe_death()) from None
        kind, content = reply
        self.has_job = kind is JobReply.STEP
        if kind is JobReply.ERROR:
            raise content
        return kind, content

    async def _receive(self) -> tuple[JobReply, Any]:
        (length,) = LENGTH.unpack(await self._read(LENGTH.size))
        reply: tuple[JobReply, Any] = messages.decode(await self._read(length))
        return reply

    async def _read(self, length: int) -> bytearray:
        buffer = bytearray(length)
        rest = memoryview(buffer)
        while rest:
            if not (count := await self._loop.sock_recv_into(self._socket, rest)):
                raise EOFError
            if rest := rest[count:]:
                await asyncio.sleep(0)
        return buffer

    def _describe_death(self) -> str:
        status = self._child.returncode
        how = f"was ended by signal {-status}" if status < 0 else f"ended with status {status}"
        return f"The helper process {self._child.pid} {how} during its job."
