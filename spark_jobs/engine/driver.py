"""Spark's driver, started in two steps: its JVM, and then a session.

The JVM alone is enough to check a job's topics and schemas, in half the time. Under spark-submit
it runs already, so the connector joins its class path at run time, in both cases alike.
"""

import atexit
import logging
import signal
import tempfile
import threading
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pyspark import SparkConf
from pyspark.errors import PySparkRuntimeError
from pyspark.logger import PySparkLogger
from pyspark.sql import SparkSession

from spark_jobs import arguments
from spark_jobs.engine import delta, jvm
from spark_jobs.engine.failures import first_line
from spark_jobs.errors import JobError

_DEFAULTS = {
    "spark.ui.showConsoleProgress": "false",
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",  # or an odd date stops the job
    # Each batch is a query of its own, so what one has loaded is of no use to the next.
    "spark.sql.streaming.stateStore.unloadOnCommit": "true",
    "spark.sql.streaming.stateStore.maintenanceInterval": "5s",
    "spark.sql.ui.retainedExecutions": "10",
    # These let a batch use the code that was compiled for the one before. With isolation, each
    # query has a class loader of its own, and the cache of compiled code goes by that.
    "spark.sql.artifact.isolation.enabled": "false",
    "spark.sql.codegen.cache.maxEntries": "1000",
    # The JVM never compiles a longer method, and the checks of a value easily make one.
    "spark.sql.codegen.hugeMethodLimit": "8000",
}
# Avro's decoder allocates whatever length a value claims, unless these properties limit it.
_AVRO_LIMITS = {
    "org.apache.avro.limits.string.maxLength": 64 << 20,
    "org.apache.avro.limits.bytes.maxLength": 64 << 20,
    "org.apache.avro.limits.collectionItems.maxLength": 4 << 20,
}
_LOCAL_DEFAULTS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",  # it would listen on every interface
    "spark.sql.shuffle.partitions": "4",  # each one costs a state file in every batch
}
# Stack frames, warnings, and Java's echo of variables such as JAVA_TOOL_OPTIONS start like this.
_NO_REASON = ("\t", "WARN", "Picked up ", "NOTE: Picked up ")
_POLL_S = 0.05


def start_jvm(args: Namespace, jars: Sequence[Path]) -> None:
    """Start the JVM unless it runs, and put `jars` on its class path."""
    if not jvm.is_running():
        _launch(args)
    view = jvm.view()
    loader = view.java.lang.Thread.currentThread().getContextClassLoader()
    for jar in jars:
        loader.addURL(view.java.net.URL(jar.as_uri()))
    for name, limit in _AVRO_LIMITS.items():
        view.java.lang.System.getProperties().putIfAbsent(name, str(limit))
    utils = getattr(getattr(view.org.apache.spark.util, "Utils$"), "MODULE$")
    utils.initializeLogIfNecessary(False, True)  # or its first use would undo the level
    utils.setLogLevel(view.org.apache.logging.log4j.Level.toLevel(args.log_level or "OFF"))
    for name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):
        PySparkLogger.getLogger(name).disabled = not args.log_level
    logging.getLogger().addFilter(_is_not_py4j_interrupted)


def _is_not_py4j_interrupted(record: logging.LogRecord) -> bool:
    """py4j logs a traceback for a Ctrl-C that comes during one of its calls."""
    return not (record.exc_info and record.exc_info[0] is KeyboardInterrupt)


class DeferredInterrupt:
    """Whether Ctrl-C or SIGTERM has come. The jobs of a pipeline share one."""

    has_come = False

    def check(self) -> None:
        if self.has_come:
            raise KeyboardInterrupt

    def sleep(self, seconds: float) -> None:
        until_s = time.monotonic() + seconds
        while time.monotonic() < until_s:
            self.check()
            time.sleep(_POLL_S)


@contextmanager
def interrupts_deferred(spark: SparkSession, interrupt: DeferredInterrupt) -> Iterator[None]:
    """Have Ctrl-C and SIGTERM cancel Spark's work, and raise KeyboardInterrupt only afterwards.

    It is raised by `interrupt.check`, or in place of the failure of that work. An exception in the
    middle of one of py4j's calls could break its connection. A second signal is not held back.
    Only the main thread gets signals, so a pipeline sets `interrupt` for the threads of its jobs.
    """

    def note(*_: object) -> None:
        interrupt.check()
        interrupt.has_come = True
        threading.Thread(target=spark.sparkContext.cancelAllJobs, daemon=True).start()

    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield
    except Exception:
        interrupt.check()
        raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _launch(args: Namespace) -> None:
    """These settings show on the JVM's command line, so secret ones wait for the session."""
    public = [each for each in _chosen(args) if not arguments.is_secret(each[0])]
    conf = SparkConf(loadDefaults=False).setAll(public)
    with tempfile.TemporaryFile() as log:
        try:
            jvm.launch(conf, {} if args.log_level else {"stderr": log})
        except PySparkRuntimeError:
            log.seek(0)
            lines = log.read().decode(errors="replace").splitlines()
            said = [line for line in lines if line.strip() and not line.startswith(_NO_REASON)]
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
    delta.configure(conf, jars, is_local=is_local)
    shipped = [conf.get("spark.jars", ""), *(jar.as_uri() for jar in jars)]
    conf.set("spark.jars", ",".join(filter(None, shipped)))
    flags = [f"-D{name}={limit}" for name, limit in _AVRO_LIMITS.items()]
    flags.append(conf.get("spark.executor.extraJavaOptions", ""))
    conf.set("spark.executor.extraJavaOptions", " ".join(flags))
    conf.set("spark.log.level", args.log_level or "OFF")
    on_interrupt = signal.getsignal(signal.SIGINT)
    spark = SparkSession.builder.config(conf=conf).getOrCreate()
    # pyspark's handler calls the JVM, on the connection that the signal has just interrupted.
    signal.signal(signal.SIGINT, on_interrupt)
    atexit.register(spark.stop)
    # This starts the state stores' coordinator. Spark 4.2 needs it to read a checkpoint's state,
    # but starts it only for a stream.
    _ = spark.streams
    return spark
