"""The jars of Spark's Kafka connector and of its Avro module, which pyspark does not bring.

The Ivy that comes with Spark fetches them once for each version of Spark. It runs apart from the
job's JVM, because under spark-submit that has started before we can ask for a package.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from xml.sax.saxutils import quoteattr

import pyspark

from spark_jobs.engine import jvm
from spark_jobs.errors import JobError

_SCALA = "2.13"  # the only one of Spark 4
_MODULES = ("spark-sql-kafka-0-10", "spark-avro")
_KAFKA_JARS = (
    "spark-sql-kafka-0-10",
    "spark-token-provider-kafka-0-10",
    "kafka-clients",
    "commons-pool2",
)
_SETTINGS = """<ivysettings><settings defaultResolver="maven"/>
<resolvers><ibiblio name="maven" m2compatible="true" {}/></resolvers></ivysettings>"""
# Spark has the excluded ones already, and Hadoop's alone are 50 MB.
_DESCRIPTOR = """<ivy-module version="2.0"><info organisation="klamm" module="connector"/>
<dependencies>{}<exclude org="org.apache.hadoop"/><exclude org="org.scala-lang.modules"/>
</dependencies></ivy-module>"""
_DEPENDENCY = '<dependency org="org.apache.spark" name="{}_{}" rev="{}" conf="default->default"/>'


def jars_in(folder: Path) -> list[Path]:
    jars = sorted(folder.absolute().glob("*.jar"))
    if missing := [name for name in _KAFKA_JARS if not any(name in jar.name for jar in jars)]:
        raise JobError(f"{folder} lacks the jars of {', '.join(missing)}")
    return jars


def fetched(java: str, cache: Path, mirror: str | None) -> Path:
    """The folder in `cache` with the jars for the installed pyspark."""
    folder = cache / f"spark-{pyspark.__version__}-connector"
    if folder.exists():
        return folder
    print(f"klamm spark: fetching Spark's Kafka connector, once, to {folder}", file=sys.stderr)
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as name:
        work = Path(name)
        _resolve(java, work, mirror)
        for jar in (work / "jars").iterdir():
            if not jar.name.startswith((*_KAFKA_JARS, *_MODULES)):
                jar.unlink()
        try:
            (work / "jars").rename(folder)
        except OSError:
            if not folder.exists():  # otherwise another job has fetched them meanwhile
                raise
    return folder


def _resolve(java: str, work: Path, mirror: str | None) -> None:
    version = pyspark.__version__
    dependencies = "".join(_DEPENDENCY.format(name, _SCALA, version) for name in _MODULES)
    (work / "ivy.xml").write_text(_DESCRIPTOR.format(dependencies))
    root = f"root={quoteattr(mirror)}" if mirror else ""
    (work / "settings.xml").write_text(_SETTINGS.format(root))
    ivy = max(Path(jvm.spark_home(), "jars").glob("ivy-*.jar"))
    command = [java, "-jar", str(ivy), "-settings", "settings.xml", "-ivy", "ivy.xml"]
    command += ["-cache", "cache", "-retrieve", str(work / "jars" / "[artifact]-[revision].[ext]")]
    if subprocess.run(command, cwd=work, capture_output=True, check=False).returncode:
        raise JobError(
            f"could not fetch org.apache.spark:{_MODULES[0]}_{_SCALA}:{version} from "
            f"{'the mirror' if mirror else 'Maven Central'}: give a --maven-mirror that has it, "
            "or --connector-jars"
        )
