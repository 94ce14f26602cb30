"""A client that asks a broker next to nothing, and notes how much CPU goes by while it waits."""

import socket
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

from benchmarks.frame import process_cpu_s
from protocol.messages.api_versions import ApiVersionsRequest
from tests.harness.wire import Wire

_PAUSE_S = 0.005
_PATIENCE_S = 600


def run(parent: Connection, pid: int, port: int, health: bool) -> None:
    """Ask until the parent says stop, and then send it the most CPU seconds of any one wait.

    A wait is counted from the previous answer, so that no part of a long turn is missed.
    """
    ask = _asking_health(port) if health else _asking_versions(port)
    while not _is_answered(ask):
        time.sleep(_PAUSE_S)
    worst_s, before_s = 0.0, process_cpu_s(pid)
    parent.send("ready")
    is_last = False
    while not is_last:
        is_last = parent.poll(_PAUSE_S)
        is_answered = _is_answered(ask)
        with suppress(OSError):  # the process is gone
            now_s = process_cpu_s(pid)
            if is_answered:  # a broker that has closed its port keeps nobody waiting
                worst_s = max(worst_s, now_s - before_s)
            before_s = now_s
    parent.send(worst_s)


def _is_answered(ask: Callable[[], object]) -> bool:
    try:
        ask()
    except ConnectionError:
        return False
    return True


def _asking_versions(port: int) -> Callable[[], object]:
    wires: list[Wire] = []

    def ask() -> None:
        wire = wires.pop() if wires else Wire(f"127.0.0.1:{port}", timeout_s=_PATIENCE_S)
        wire.call(ApiVersionsRequest(), 0)
        wires.append(wire)

    return ask


def _asking_health(port: int) -> Callable[[], object]:
    def ask() -> None:
        with socket.create_connection(("127.0.0.1", port), _PATIENCE_S) as connection:
            connection.sendall(b"GET /health HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
            if not connection.recv(4096):
                raise ConnectionError

    return ask
