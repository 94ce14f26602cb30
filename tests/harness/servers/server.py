"""What klamm, Kafka and ZooKeeper share as servers under test.

A server keeps its directory, port and log across restarts. Subclasses give the command, and say
when it is ready.
"""

import signal
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar, Self

from tests.harness.ports import free_port
from tests.harness.processes import spawn
from tests.harness.waiting import eventually

START_TIMEOUT_S = 120
STOP_TIMEOUT_S = 60


def as_properties(*layers: Mapping[str, object] | None) -> dict[str, str]:
    """Properties as text. Later layers win, and a value of None takes a property out."""
    merged = {name: value for layer in layers for name, value in (layer or {}).items()}
    return {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in merged.items()
        if value is not None
    }


def write_properties(path: Path, properties: Mapping[str, str]) -> Path:
    """Write a file for Java's `Properties.load`."""
    lines = (f"{name}={value}\n" for name, value in properties.items())
    path.write_bytes("".join(map(_escaped, "".join(lines))).encode())
    return path


def _escaped(character: str) -> str:
    if character.isascii() and character != "\\":
        return character
    return "\\u" + character.encode("utf-16-be").hex(" ", 2).replace(" ", "\\u")


class Server(ABC):
    """One server process on loopback. As a context manager, it runs for the length of the block."""

    launched: ClassVar[list["Server"]] = []  # whose logs a failed test shows

    def __init__(self, directory: Path | str) -> None:
        self.directory = Path(directory).absolute()
        self.directory.mkdir(parents=True, exist_ok=True)
        self.data = self.directory / "data"
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.properties: dict[str, str] = {}
        self.process: subprocess.Popen[bytes] | None = None
        self.log_path = self.directory / "server.log"
        self.log_path.touch()
        self._launched_at_byte = 0

    @abstractmethod
    def command(self) -> Sequence[object]:
        """Prepare the server's files, and return the command that runs it."""

    @abstractmethod
    def accepts_clients(self) -> bool: ...

    def __repr__(self) -> str:
        return f"{type(self).__name__} at {self.address}"

    def __enter__(self) -> Self:
        return self if self.running else self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @property
    def pid(self) -> int:
        assert self.process, f"{self} was never started."
        return self.process.pid

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def launch(self) -> Self:
        """Start the process without waiting for it."""
        assert not self.running, f"{self} is running already."
        if self not in Server.launched:
            Server.launched.append(self)
        with self.log_path.open("ab") as log:
            self._launched_at_byte = log.tell()
            self.process = spawn(self.command(), cwd=self.directory, stdout=log, stderr=log)
        return self

    def wait_until_ready(self) -> Self:
        """Wait for a launched server. If it does not come up, the error holds its log."""
        try:
            eventually(self._is_ready, START_TIMEOUT_S)
        except AssertionError as error:
            self.kill()
            log = self.log_text(self._launched_at_byte)[-8000:]
            raise RuntimeError(f"{self} did not start. {error}\n{log}") from None
        return self

    def _is_ready(self) -> bool:
        assert self.process, "It was never launched."
        assert self.running, f"It ended with status {self.process.returncode}."
        return self.accepts_clients()

    def has_logged(self, text: str) -> bool:
        """Whether the log holds `text` since the last start."""
        return text in self.log_text(self._launched_at_byte)

    def start(self) -> Self:
        """Start the server, and wait until it accepts clients."""
        return self.launch().wait_until_ready()

    def stop(self) -> int | None:
        """Send SIGTERM and return the exit status. A server that does not stop is an error."""
        if self.process is None:
            return None
        self.process.terminate()
        self.resume()
        try:
            return self.process.wait(STOP_TIMEOUT_S)
        finally:
            self.kill()

    def kill(self) -> None:
        """kill -9."""
        if self.process:
            self.process.kill()
            self.process.wait()

    def restart(self) -> Self:
        """Stop cleanly, if running, and start again on the same port and data."""
        self.stop()
        return self.start()

    def pause(self) -> None:
        """Freeze the process with SIGSTOP."""
        assert self.process, f"{self} was never started."
        self.process.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        assert self.process, f"{self} was never started."
        self.process.send_signal(signal.SIGCONT)

    def log_text(self, from_byte: int = 0) -> str:
        """All that the server wrote to stdout and stderr, over all its runs."""
        return self.log_path.read_bytes()[from_byte:].decode(errors="replace")
