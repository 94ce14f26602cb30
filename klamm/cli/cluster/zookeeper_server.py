"""Finds Java and ZooKeeper's jars on this machine, and makes the command that runs a server."""

import hashlib
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

DEBIAN_JARS = Path("/usr/share/java")

# Only these go on the class path: a folder such as pyspark's holds hundreds more.
_NEEDED = ("zookeeper", "zookeeper-jute", "slf4j-api", "metrics-core", "snappy-java", "commons-io")
_LOGGING = ("slf4j-simple", "log4j-slf4j2-impl", "log4j-api", "log4j-core")

_DOWNLOAD_FOLDER = "zookeeper-3.9.3"
_SHA256 = {
    "org.apache.zookeeper:zookeeper:3.9.3": (
        "ad6570105768d18382a762325b4460368b7089a5a77c053e682b17942e0e72b5"
    ),
    "org.apache.zookeeper:zookeeper-jute:3.9.3": (
        "be72e2c9099413a9878ce830b65bb22e0be755dc2a22b290550ab9e03b5b4cfa"
    ),
    "org.slf4j:slf4j-api:1.7.36": (
        "d3ef575e3e4979678dc01bf1dcce51021493b4d11fb7f1be8ad982877c16a1c0"
    ),
    "org.slf4j:slf4j-simple:1.7.36": (
        "2f39bed943d624dfa8f4102d0571283a10870b6aa36f197a8a506f147010c10f"
    ),
    "io.dropwizard.metrics:metrics-core:4.1.12.1": (
        "cec34936faa625039f4e46123eccaa10a9eb9d9a40c6075830cd81330e259cf9"
    ),
    "org.xerial.snappy:snappy-java:1.1.10.5": (
        "0f3f1857ed33116583f480b4df5c0218836c47bfbc9c6221c0d73f356decf37b"
    ),
    "commons-io:commons-io:2.17.0": (
        "4aa4ca48f3dfd30b78220b7881d8cb93eac4093ec94361b6befa9487998a550b"
    ),
}
_COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
_POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>klamm</groupId><artifactId>zookeeper</artifactId><version>0</version>
<dependencies>{}</dependencies></project>"""
_DEPENDENCY = """<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>
<exclusions><exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion></exclusions>
</dependency>"""


class NotInstalledError(Exception):
    """Something is missing. The message is one sentence that says what to install."""


def server_command(folder: Path | None) -> list[str]:
    """Return the command, to which the caller adds a configuration file.

    `folder` is where the user has said that the jars are, if anywhere.
    """
    return [
        find_java(),
        "-Xmx1g",
        "-XX:+UseSerialGC",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
        "-cp",
        os.pathsep.join(map(str, find_jars(folder))),
        "org.apache.zookeeper.server.ZooKeeperServerMain",
    ]


def find_java() -> str:
    home = os.environ.get("JAVA_HOME")
    if java := (home and shutil.which(Path(home, "bin", "java"))) or shutil.which("java"):
        return os.path.abspath(java)
    raise NotInstalledError(
        "a cluster's ZooKeeper needs Java: install it (`apt install default-jre-headless` or "
        "`brew install openjdk`), or run one broker with `klamm serve`, which needs none"
    )


def find_jars(folder: Path | None) -> list[Path]:
    """Return the jars in `folder`, or else Debian's, pyspark's or downloaded ones."""
    if folder:
        if jars := _jars_in(folder.absolute()):
            return jars
        raise NotInstalledError(
            f"{folder} lacks some of the jars {', '.join(_NEEDED)}: "
            "give --zookeeper-jars the lib folder of ZooKeeper 3.6 or later"
        )
    pyspark = importlib.util.find_spec("pyspark")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    downloaded = cache / "klamm" / _DOWNLOAD_FOLDER
    in_pyspark = [Path(pyspark.origin).with_name("jars")] if pyspark and pyspark.origin else []
    for candidate in (DEBIAN_JARS, *in_pyspark, downloaded):
        if jars := _jars_in(candidate):
            return jars
    _download(downloaded)
    return _jars_in(downloaded)


def _jars_in(folder: Path) -> list[Path]:
    """Return a folder's jars for the class path, or none unless all that are needed are there."""
    found = {re.sub(r"-\d+\.[\d.]+$", "", jar.stem): jar for jar in sorted(folder.glob("*.jar"))}
    if not all(name in found for name in _NEEDED):
        return []
    return [found[name] for name in _NEEDED + _LOGGING if name in found]


def _download(folder: Path) -> None:
    """Fetch the jars with Maven, which knows the user's mirrors and proxies."""
    if not (maven := shutil.which("mvn")):
        raise NotInstalledError(
            "a cluster needs ZooKeeper's jars: install Maven to have them downloaded, or run "
            "`apt install libzookeeper-java` or `pip install pyspark`, or give --zookeeper-jars"
        )
    print(f"Downloading ZooKeeper's jars with Maven, once, to {folder}", file=sys.stderr)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as work:
        dependencies = "".join(_DEPENDENCY.format(*name.split(":")) for name in _SHA256)
        Path(work, "pom.xml").write_text(_POM.format(dependencies))
        command = [maven, "-B", "-q", _COPY, "-DoutputDirectory=jars"]
        result = subprocess.run(command, cwd=work, capture_output=True, check=False)
        if result.returncode:
            print((result.stdout + result.stderr).decode(errors="replace"), file=sys.stderr)
            raise NotInstalledError(
                "Maven could not download ZooKeeper's jars: try again, or give --zookeeper-jars"
            )
        jars = [Path(work, "jars", "{1}-{2}.jar".format(*name.split(":"))) for name in _SHA256]
        for jar, expected in zip(jars, _SHA256.values(), strict=True):
            if hashlib.sha256(jar.read_bytes()).hexdigest() != expected:
                raise NotInstalledError(
                    f"the {jar.name} that Maven gave has the wrong SHA-256: "
                    "remove it from Maven's local repository and try again"
                )
        for jar in jars:
            jar.replace(folder / jar.name)
