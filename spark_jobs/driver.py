"""Spark's driver, started in two steps: its JVM, and then a session.

The JVM alone is enough to check a job's topics and schemas, in half the time. Under spark-submit
it runs already, so the connector joins its class path at run time, in both cases alike.
"""

import atexit
import logging
import signal
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkRuntimeError
from pyspark.java_gateway import launch_gateway
from pyspark.logger import PySparkLogger
from pyspark.sql import SparkSession

from spark_jobs.errors import JobError
from spark_jobs.failures import first_line

_DEFAULTS = {
    "spark.ui.showConsoleProgress": "false",
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",  # or an odd date stops the job
}
_LOCAL_DEFAULTS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",  # it would listen on every interface
    "spark.sql.shuffle.partitions": "4",  # each one costs a state file in every batch
}


def start_jvm(args: Namespace, jars: Sequence[Path]) -> Any:
    """py4j's view of the JVM, with `jars` on its class path."""
    if SparkContext._gateway is None:
        SparkContext._ensure_initialized(gateway=_launch(args))
    jvm: Any = SparkContext._jvm
    loader = jvm.java.lang.Thread.currentThread().getContextClassLoader()
    for jar in jars:
        loader.addURL(jvm.java.net.URL(jar.as_uri()))
    utils = getattr(getattr(jvm.org.apache.spark.util, "Utils$"), "MODULE$")
    utils.initializeLogIfNecessary(False, True)  # or its first use would undo the level
    utils.setLogLevel(jvm.org.apache.logging.log4j.Level.toLevel(args.log_level or "OFF"))
    for name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):
        PySparkLogger.getLogger(name).disabled = not args.log_level
    logging.getLogger().addFilter(_is_not_py4j_interrupted)
    return jvm


def _is_not_py4j_interrupted(record: logging.LogRecord) -> bool:
    """py4j logs a traceback for a Ctrl-C that comes during one of its calls."""
    return not (record.exc_info and record.exc_info[0] is KeyboardInterrupt)


@contextmanager
def interrupts_deferred() -> Iterator[Callable[[], None]]:
    """Hold Ctrl-C and SIGTERM back until the function that is yielded is called.

    An exception in the middle of one of py4j's calls can break its connection, and the queries
    could then not be stopped. A second signal is not held back.
    """
    interrupted = False

    def note(*_: object) -> None:
        nonlocal interrupted
        check()
        interrupted = True

    def check() -> None:
        if interrupted:
            raise KeyboardInterrupt

    before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield check
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _launch(args: Namespace) -> Any:
    conf = SparkConf(loadDefaults=False).setAll(_chosen(args))
    with tempfile.TemporaryFile() as log:
        try:
            streams = {} if args.log_level else {"stderr": log}
            return launch_gateway(conf, streams)  # type: ignore[no-untyped-call]
        except PySparkRuntimeError:
            log.seek(0)
            lines = log.read().decode(errors="replace").splitlines()
            said = [line for line in lines if line.strip() and not line.startswith(("\t", "WARN"))]
            reason = f": {first_line(said[0])}" if said else ""
            raise JobError(f"Spark, which needs Java 17 or later, did not start{reason}") from None


def _chosen(args: Namespace) -> list[tuple[str, str]]:
    return [*args.conf, *([("spark.master", args.master)] if args.master else [])]


def start_session(args: Namespace, jars: Sequence[Path]) -> SparkSession:
    """The session, which lasts as long as the process. The user's settings win over ours."""
    conf = SparkConf().setAppName(f"klamm {args.job}")
    conf.set("spark.sql.session.timeZone", str(args.time_zone)).setAll(_chosen(args))
    is_local = conf.get("spark.master", "local").startswith("local")
    for name, value in (_DEFAULTS | (_LOCAL_DEFAULTS if is_local else {})).items():
        conf.setIfMissing(name, value)
    shipped = [conf.get("spark.jars", ""), *(jar.as_uri() for jar in jars)]
    conf.set("spark.jars", ",".join(filter(None, shipped)))
    conf.set("spark.log.level", args.log_level or "OFF")
    on_interrupt = signal.getsignal(signal.SIGINT)
    spark = SparkSession.builder.config(conf=conf).getOrCreate()
    # pyspark's handler calls the JVM, on the connection that the signal has just interrupted.
    signal.signal(signal.SIGINT, on_interrupt)
    atexit.register(spark.stop)
    return spark
