"""The program of a helper process: runs the jobs that its node sends, one after another."""

import logging
import os
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

from host.real import system
from host.real.disk import RealDisk
from host.real.helpers import messages
from host.real.helpers.messages import LENGTH, JobOrder, JobReply

T = TypeVar("T")


def main(descriptor: int) -> NoReturn:
    system.end_with_parent()
    threading.Thread(target=_end_with_the_node, daemon=True).start()
    system.keep_freed_memory()
    node = _NodeSocket(descriptor)
    logging.root.addHandler(_LogForwarder(node))
    try:
        while True:
            node.send(*_run_next_job(node))
    except Exception:
        traceback.print_exc()
        os._exit(1)  # at once, or the node would kill it and report that as the cause


def _end_with_the_node() -> None:
    """Wait until standard input closes, and stop at once: a new broker may need the same files."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def _run_next_job(node: "_NodeSocket") -> tuple[JobReply, object]:
    """A lack of memory, or a job that cannot be loaded, ends the process: the job is not wrong."""
    order: JobOrder = node.receive()
    try:
        logging.root.setLevel(order.log_level)
        result = order.job(RealDisk(_no_threads), *order.arguments)
        if not order.has_steps:
            return JobReply.RESULT, result
        for value in result:
            node.send(JobReply.STEP, value)
            node.receive()
        return JobReply.RESULT, None
    except MemoryError:
        raise
    except Exception as error:
        error.add_note("In a helper process:\n" + "".join(traceback.format_tb(error.__traceback__)))
        return JobReply.ERROR, error


async def _no_threads(work: Callable[[], T], /) -> T:
    raise NotImplementedError("A job has no event loop, so it must use the plain methods.")


class _NodeSocket:
    """The connection to the node. When that breaks, the node is gone and this process ends."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._reader = self._socket.makefile("rb")

    def send(self, kind: JobReply, content: object) -> None:
        parts = messages.encode((kind, content))
        try:
            for part in parts:
                self._socket.sendall(part)
        except OSError:
            os._exit(0)

    def receive(self) -> Any:
        (length,) = LENGTH.unpack(self._read(LENGTH.size))
        return messages.decode(self._read(length))

    def _read(self, length: int) -> bytes:
        with suppress(OSError):
            if len(data := self._reader.read(length)) == length:
                return data
        os._exit(0)


class _LogForwarder(logging.Handler):
    """Sends what a job logs to the node, which writes it in its own format."""

    def __init__(self, node: _NodeSocket) -> None:
        super().__init__()
        self._node = node

    def emit(self, record: logging.LogRecord) -> None:
        self._node.send(JobReply.LOG, (record.name, record.levelno, self.format(record)))
