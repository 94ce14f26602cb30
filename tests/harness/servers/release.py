"""The last release of klamm, installed from this repository's history.

Tests write data with it and read that data with the working tree's code. The release is built as
a wheel and gets a virtual environment of its own in the cache. That environment borrows libraries
such as kazoo and pyspark from the one that runs the tests, but not the link to the working tree.
"""

import fcntl
import hashlib
import shutil
import sys
import sysconfig
import tempfile
from functools import cache
from pathlib import Path

from tests.harness.cache import cache_directory
from tests.harness.checkout import CHECKOUT
from tests.harness.processes import require, run

COMMIT = "4754e099eedb6f59013bb10fe4e35c9eb1cabfe0"


class MissingReleaseError(Exception):
    """The checkout's history does not reach the release. The message says how to get it."""


def released_klamm() -> tuple[str, ...]:
    """The release's `klamm` command, such as for `Broker(path, program=released_klamm())`."""
    return str(released_python()), "-I", "-m", "klamm"


@cache
def released_python(checkout: Path = CHECKOUT) -> Path:
    """The Python of the release's environment, which is installed on first use."""
    git = require("git", "Git")
    if run([git, "cat-file", "-e", COMMIT], cwd=checkout, check=False).returncode:
        raise MissingReleaseError(
            f"This test needs commit {COMMIT[:7]}, klamm's last release, and the git history of "
            f"{checkout} lacks it. In a shallow clone, run `git fetch --unshallow`. In a copy "
            "without history, clone the repository and run the tests there."
        )
    libraries = sysconfig.get_path("purelib")
    suffix = hashlib.sha256(f"{libraries} {sys.version}".encode()).hexdigest()[:8]
    environment = cache_directory() / f"klamm-{COMMIT[:7]}-{suffix}"
    finished = environment / "finished"
    with open(cache_directory() / "release.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            shutil.rmtree(environment, ignore_errors=True)
            _install(git, checkout, environment, libraries)
            finished.touch()
    return environment / "bin" / "python"


def _install(git: str, checkout: Path, environment: Path, libraries: str) -> None:
    run([sys.executable, "-m", "venv", "--without-pip", environment])
    with tempfile.TemporaryDirectory() as work:
        source = Path(work, "klamm.tar")
        run([git, "archive", "--prefix=klamm/", f"--output={source}", COMMIT], cwd=checkout)
        pip = [sys.executable, "-m", "pip", "--python", environment / "bin" / "python"]
        options = ["--no-deps", "--disable-pip-version-check"]
        run([*pip, "install", *options, source], cwd=work, timeout_s=600)
    # Python does not follow the .pth files of a folder that is added this way, and it is one of
    # those that points to the working tree.
    [site_packages] = environment.glob("lib/*/site-packages")
    (site_packages / "libraries.pth").write_text(f"{libraries}\n")
