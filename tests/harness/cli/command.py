"""The real `klamm` command, aimed at one cluster."""

import json
import os
import pty
import select
import subprocess
from contextlib import contextmanager, suppress

import pytest

from tests.harness.cache import cache_directory
from tests.harness.processes import spawn
from tests.harness.security import KLAMM
from tests.harness.servers import kafka

PATIENCE_S = 60

# klamm, and the releases of Apache Kafka that the same commands must serve.
SERVERS = [
    pytest.param(None, id="klamm"),
    pytest.param(kafka.VERSION, id="kafka-3", marks=pytest.mark.conformance),
    pytest.param(kafka.VERSION_4, id="kafka-4", marks=pytest.mark.conformance),
]

# As a user has it: output is buffered, and modules are compiled once.
_ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if not name.startswith("PYTHON")},
    "PYTHONPYCACHEPREFIX": str(cache_directory() / "bytecode"),
}


class Klamm:
    """A command is a line that is split at spaces, and then any arguments that must not be."""

    def __init__(self, address, *options, timeout_s=PATIENCE_S):
        self.address = address
        server = ["--bootstrap-server", address] if address else []
        self._options = [*server, "--timeout", timeout_s, *options]

    @contextmanager
    def running(self, line, *more, **streams):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
        command = [*KLAMM, *self._options, *line.split(), *more]
        with spawn(command, bufsize=0, env=_ENVIRONMENT, **streams) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, line, *more, stdin=b"", status=0):
        with self.running(line, *more) as process:
            stdout, stderr = process.communicate(stdin, 2 * PATIENCE_S)
        assert b"Traceback" not in stderr, stderr.decode()
        assert status in (None, process.returncode), (process.returncode, stderr.decode())
        return subprocess.CompletedProcess(line, process.returncode, stdout, stderr.decode())

    def __call__(self, line, *more, stdin=b""):
        return self.run(line, *more, stdin=stdin).stdout

    def json(self, line, *more):
        return json.loads(self(line, *more, "--json"))

    def rows(self, line, *columns):
        return [tuple(row[name] for name in columns) for row in self.json(line)]

    def fails(self, status, line, *more, stdin=b""):
        """Returns the one line that explains why."""
        [sentence] = self.run(line, *more, stdin=stdin, status=status).stderr.splitlines()
        return sentence

    def on_a_terminal(self, line, stream):
        """What a terminal gets as this stream, `stdout` or `stderr`."""
        screen, terminal = pty.openpty()
        shown = b""
        with self.running(line, **{stream: terminal}) as process, open(screen, "rb", 0) as file:
            os.close(terminal)
            with suppress(OSError):  # which is how Linux tells of the other side's close
                while data := file.read(4096):
                    shown += data
            assert process.wait(PATIENCE_S) == 0, shown
        return shown.decode()


def next_line(pipe):
    assert select.select([pipe], [], [], PATIENCE_S)[0], "Nothing was printed."
    return pipe.readline()
