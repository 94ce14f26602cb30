"""Packages from PyPI, npm and the Go module proxy, fetched once into the shared cache.

The user's own pip, npm and go do the fetching, so their mirrors and proxies apply.
"""

import fcntl
import hashlib
import shutil
import sys
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path

from tests.harness.cache import cache_directory
from tests.harness.processes import require, run

FETCH_TIMEOUT_S = 900

_PIP = (sys.executable, "-m", "pip", "--quiet")


def python_packages(*requirements: str) -> Path:
    """A folder for PYTHONPATH with just these, each given as name==version."""

    def install(folder: Path) -> None:
        _run([*_PIP, "install", "--no-deps", "--target", folder, *requirements], folder)

    return _cached("python", [sys.implementation.cache_tag, *requirements], install)


def python_source(requirement: str) -> Path:
    """The top folder of an unpacked source distribution."""

    def unpack(folder: Path) -> None:
        name, _ = requirement.split("==")
        _run([*_PIP, "download", "--no-deps", "--no-binary", name, requirement], folder)
        [archive] = folder.iterdir()
        with tarfile.open(archive) as source:
            source.extractall(folder, filter="data")
        archive.unlink()

    [top] = _cached("source", [requirement], unpack).iterdir()
    return top


def node_modules(*packages: str) -> Path:
    """A folder for NODE_PATH with these packages, each given as name@version."""

    def install(folder: Path) -> None:
        options = ["--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund"]
        _run([require("npm", "Node.js with npm"), "install", *options, *packages], folder)

    return _cached("node", list(packages), install) / "node_modules"


def go_program(source: Path, *modules: str) -> Path:
    """One source file, built against modules that are each given as path@version."""

    def build(folder: Path) -> None:
        go = require("go", "Go")
        shutil.copy(source, folder)
        _run([go, "mod", "init", "program"], folder)
        _run([go, "get", *modules], folder)
        _run([go, "build", "-mod=mod", "-o", "program"], folder)

    return _cached("go", [source.read_text(), *modules], build) / "program"


def _run(command: list[object], folder: Path) -> None:
    run(command, cwd=folder, timeout_s=FETCH_TIMEOUT_S)


def _cached(kind: str, inputs: list[str], fill: Callable[[Path], None]) -> Path:
    """The folder that `fill` makes from `inputs`. It appears whole or not at all."""
    folder = cache_directory() / f"{kind}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:8]}"
    with open(folder.with_name(f"{kind}.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as work:
                unfinished = Path(work, kind)
                unfinished.mkdir()
                fill(unfinished)
                unfinished.rename(folder)
    return folder
