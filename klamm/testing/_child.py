"""The process that hosts a test's brokers, as the test's own process sees it.

Its standard input is a socket that carries commands and replies, each a line of JSON. It removes
its data and exits when that socket closes or the test's process ends. It logs to a temporary file
that has no name, so nothing is left behind.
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

from klamm.testing._waiting import attempts

_REPLY_TIMEOUT_S = 90  # longer than the child gives any command
_EXIT_TIMEOUT_S = 10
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
        self._log_start = 0
        self._last_log: str | None = None  # set by `close`
        self._lock = threading.Lock()
        self._sent = 0
        self._received = bytearray()
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(_REPLY_TIMEOUT_S)
        arguments = ["_testbed", str(self._owner), self._directory]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "klamm", *arguments],
                stdin=theirs.fileno(),
                stdout=self._log,
                stderr=self._log,
                start_new_session=True,  # so that it can clean up if our process group is killed
            )

    def call(self, command: str, **arguments: object) -> Any:
        """Run a command and return its result.

        Raises ValueError for a mistake of the test's, and BrokerError if the brokers fail.
        """
        if os.getpid() != self._owner:
            raise BrokerError("Only the process that started the brokers can give them commands.")
        with self._lock:
            self._sent += 1
            line = json.dumps([self._sent, command, arguments]).encode() + b"\n"
            try:
                self._socket.sendall(line)
                outcome, value = self._reply()
            except TimeoutError:
                raise self._error(f"gave no answer within {_REPLY_TIMEOUT_S} s") from None
            except OSError:
                raise self._error(self._how_it_ended()) from None
        if outcome != "done":
            raise (ValueError if outcome == "mistake" else BrokerError)(value)
        return value

    def log(self) -> str:
        if self._last_log is not None:
            return self._last_log
        data = os.pread(self._log.fileno(), self._log_bytes(), self._log_start)
        return data.decode(errors="replace")

    def forget_log(self) -> None:
        self._log_start = self._log_bytes()

    def close(self) -> None:
        if os.getpid() != self._owner or self._last_log is not None:
            return  # a forked copy of the test must leave the brokers alone
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # `close` would not do if a fork holds it too
        for _ in attempts(_EXIT_TIMEOUT_S):  # `Popen.wait` would time itself by the module `time`
            if self._process.poll() is not None:
                break
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._directory, ignore_errors=True)  # it is left if the child was killed
        with self._lock:
            self._last_log = self.log()
            self._log.close()
            self._socket.close()

    def _log_bytes(self) -> int:
        return os.fstat(self._log.fileno()).st_size

    def _reply(self) -> tuple[str, Any]:
        """Read the reply to the last command. Skip those to earlier calls that were interrupted."""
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

    def _how_it_ended(self) -> str:
        status = self._process.wait()
        return f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"

    def _error(self, problem: str) -> BrokerError:
        error = BrokerError(f"The brokers' process {problem}.")
        error.add_note(tail(self.log()))
        return error
