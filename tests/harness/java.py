"""Java, and jars that Maven fetches once into the shared cache."""

import fcntl
import hashlib
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tests.harness.cache import cache_directory
from tests.harness.processes import require, run

# For short-lived programs: the optimising compiler costs more than it saves.
QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m")

_COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
_POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>klamm</groupId><artifactId>peers</artifactId><version>0</version>
  <dependencies>{}</dependencies>
</project>
"""
_DEPENDENCY = (
    "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>{}"
    "</dependency>"
)
_ALONE = (
    "<exclusions><exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion></exclusions>"
)


def java() -> str:
    """The path of the Java launcher."""
    return require("java", "a JDK, version 17 or later")


def jars(name: str, artifacts: Sequence[str], *, transitive: bool = True) -> Path:
    """A folder with the jars of `artifacts`, each given as group:artifact:version."""
    exclusions = "" if transitive else _ALONE
    pom = _POM.format("".join(_DEPENDENCY.format(*a.split(":"), exclusions) for a in artifacts))
    cache = cache_directory()
    folder = cache / f"{name}-{hashlib.sha256(pom.encode()).hexdigest()[:8]}"
    if not folder.exists():
        # One lock for all folders, since Maven's own repository is not safe to share either.
        with open(cache / "maven.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.exists():
                _fetch(pom, folder)
    return folder


def _fetch(pom: str, folder: Path) -> None:
    java()
    maven = require("mvn", "Apache Maven")
    with tempfile.TemporaryDirectory(dir=folder.parent) as work:
        Path(work, "pom.xml").write_text(pom)
        run([maven, "-B", "-q", _COPY, "-DoutputDirectory=libs"], cwd=work, timeout_s=900)
        Path(work, "libs").rename(folder)
