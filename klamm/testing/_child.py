"""The process that hosts a test's brokers, as the test's process sees it.

Its standard input is a socket that carries commands and replies, a line of JSON each. It removes
its data and exits when that socket ends or we do. Its log is a file without a name.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from typing import Any

_PATIENCE_S = 90  # longer than the child gives any command
_EXIT_S = 10
_SHOWN_LINES = 200


class BrokerError(RuntimeError):
    """The brokers could not do what a test asked."""


def tail(log: str) -> str:
    return "\n".join(log.splitlines()[-_SHOWN_LINES:])


class BrokerProcess:
    def __init__(self) -> None:
        self._owner = os.getpid()
        self._directory = os.path.join(tempfile.gettempdir(), f"klamm-{os.urandom(8).hex()}")
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._last_log: str | None = None  # set by `close`
        self._turn = threading.Lock()
        self._sent = 0
        self._received = bytearray()
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(_PATIENCE_S)
        arguments = ["_testbed", str(self._owner), self._directory]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "klamm", *arguments],
                stdin=theirs.fileno(),
                stdout=self._log,
                stderr=self._log,
                start_new_session=True,  # what kills our process group must leave it to clean up
            )

    def call(self, command: str, **arguments: object) -> Any:
        """Raises ValueError for the test's mistakes, and BrokerError."""
        if os.getpid() != self._owner:
            raise BrokerError("Only the process that started the brokers can give them commands.")
        with self._turn:
            self._sent += 1
            line = json.dumps([self._sent, command, arguments]).encode() + b"\n"
            try:
                self._socket.sendall(line)
                outcome, value = self._reply()
            except TimeoutError:
                raise self._error(f"gave no answer within {_PATIENCE_S} s") from None
            except OSError:
                raise self._error(self._fate()) from None
        if outcome != "done":
            raise (ValueError if outcome == "mistake" else BrokerError)(value)
        return value

    def log(self) -> str:
        if self._last_log is not None:
            return self._last_log
        descriptor = self._log.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def close(self) -> None:
        if os.getpid() != self._owner or self._last_log is not None:
            return  # a fork that unwinds its copy of the stack must leave the brokers alone
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # unlike `close`, whoever else holds it
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_S)
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._directory, ignore_errors=True)  # it is left if the child was killed
        with self._turn:
            self._last_log = self.log()
            self._log.close()
            self._socket.close()

    def _reply(self) -> tuple[str, Any]:
        """Replies to calls that were interrupted, as by a test's time limit, are passed over."""
        while True:
            searched = 0
            while (end := self._received.find(b"\n", searched)) < 0:
                searched = len(self._received)
                if not (data := self._socket.recv(1 << 18)):
                    raise ConnectionError
                self._received += data
            number, outcome, value = json.loads(self._received[:end])
            del self._received[: end + 1]
            if number == self._sent:
                return outcome, value

    def _fate(self) -> str:
        status = self._process.wait()
        return f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"

    def _error(self, fate: str) -> BrokerError:
        error = BrokerError(f"The brokers' process {fate}.")
        error.add_note(tail(self.log()))
        return error
