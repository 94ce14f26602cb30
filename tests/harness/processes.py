"""Child processes that cannot outlive the run, even if the run is killed.

They join the process group of a guardian, which kills the group when its standard input closes.
"""

import os
import shutil
import subprocess
from collections.abc import Sequence
from functools import cache
from typing import Any

forbidden: set[str] = set()  # the programs that the current test may not use


class MissingProgramError(Exception):
    """A program that the run needs is not installed. The message says what to install."""


def require(program: str, package: str) -> str:
    """The path of `program`, which comes with `package`."""
    assert program not in forbidden, f"A test that runs `{program}` needs the mark `slow`."
    path = shutil.which(program)
    if path is None:
        raise MissingProgramError(f"`{program}` is not on the PATH: install {package}.")
    return path


@cache
def _guardian() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        ["sh", "-c", "read line; kill -s KILL 0"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
    )


def spawn(command: Sequence[object], **options: Any) -> subprocess.Popen[Any]:
    """`subprocess.Popen` under the guardian. The user's KAFKA_* variables are left out."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("KAFKA_")}
    options.setdefault("stdin", subprocess.DEVNULL)
    options.setdefault("env", inherited)
    return subprocess.Popen([*map(str, command)], process_group=_guardian().pid, **options)


def run(
    command: Sequence[object],
    *,
    stdin: str = "",
    check: bool = True,
    timeout_s: float = 120,
    **options: Any,
) -> subprocess.CompletedProcess[str]:
    """Run a program to its end. With `check`, a failure raises an error that shows its output."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with spawn(command, text=True, **pipes, **options) as process:
        try:
            stdout, stderr = process.communicate(stdin, timeout_s)
        finally:
            process.kill()
    if check and process.returncode:
        raise RuntimeError(f"{command} ended with {process.returncode}:\n{stdout}{stderr}")
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
