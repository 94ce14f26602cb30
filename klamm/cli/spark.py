"""`klamm spark`: run a job of the data pipeline, or all the jobs of a pipeline's file.

It makes the checks that need no JVM, and imports pyspark only once it has found that installed.
"""

import argparse
import importlib.util
import os
import shutil
import signal
import socket
from collections.abc import Sequence
from pathlib import Path

from spark_jobs import options
from spark_jobs.errors import JobError
from spark_jobs.pipeline import definition, relations

FAILURES = (JobError, OSError)
_CONNECT_TIMEOUT_S = 3
_SPARK_RELEASES = ("4.0", "4.1", "4.2", "4.3")  # as the extra `spark` in pyproject.toml


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--script",
        action="store_true",
        help="print the file to run as `spark-submit $(klamm spark --script) JOB`",
    )
    options.add_convert(jobs := options.add_jobs(parser))
    summary = "the jobs that a TOML file describes, in one Spark"
    add = jobs.add_parser("run", help=summary, description=summary).add_argument
    add("file", type=Path, metavar="FILE")
    add("--once", action="store_true", help="have each job work off what is there, then stop")
    add("--check", action="store_true", help="only read the file, and list its jobs")


def run(args: argparse.Namespace) -> int:
    if args.script == bool(args.job):
        raise JobError("give either a JOB or --script; --help lists the jobs")
    if args.script:
        print(Path(__file__).resolve().with_name("spark_submit.py"))
        return 0
    on_terminate = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return _run_pipeline(args) if args.job == "run" else _run_job(args)
    except KeyboardInterrupt:
        has_an_end = args.once or args.job == "replay"
        return 130 if has_an_end else 0
    finally:
        signal.signal(signal.SIGTERM, on_terminate)


def _run_job(args: argparse.Namespace) -> int:
    options.settle(args)
    jars = _prepare([args])
    from spark_jobs import launch

    launch.run(args, jars)
    return 0


def _run_pipeline(args: argparse.Namespace) -> int:
    jobs = definition.read(args.file, once=args.once)
    relations.relate(jobs)
    if args.check:
        print(*jobs, sep="\n")
        return 0
    args.once = all(each.has_an_end for each in jobs)
    jars = _prepare([each.args for each in jobs])
    from spark_jobs.pipeline import runner

    runner.run(jobs, jars)
    return 0


def _prepare(jobs: Sequence[argparse.Namespace]) -> list[Path]:
    """Check what these jobs need of this machine, and give their jars."""
    if importlib.util.find_spec("pyspark") is None:
        # The newest pyspark that the jobs take is too new for Delta.
        wants_delta = any(each.job == "convert" or each.table_format == "delta" for each in jobs)
        package = "klamm[delta]" if wants_delta else "pyspark<4.4"
        raise JobError(f"the jobs need pyspark: install it with `pip install '{package}'`")
    from pyspark.version import __version__ as found

    if found.split(".")[:2] not in [release.split(".") for release in _SPARK_RELEASES]:
        span = f"{_SPARK_RELEASES[0]} to {_SPARK_RELEASES[-1]}"
        raise JobError(f"the jobs need pyspark {span}, not {found}")
    home = os.environ.get("JAVA_HOME")
    if not (java := shutil.which(Path(home, "bin", "java") if home else "java")):
        where = f"JAVA_HOME ({home})" if home else "the PATH"
        raise JobError(f"Spark needs Java 17 or later, and there is none in {where}")
    from spark_jobs.engine import connector

    sets = list(dict.fromkeys(each for args in jobs for each in connector.needed(args)))
    for servers in {args.bootstrap_server for args in jobs if args.job != "convert"}:
        if problem := _unreachable(servers):
            raise JobError(problem)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "klamm"
    return connector.jars(sets, jobs[0], java, cache)


def _unreachable(servers: str) -> str | None:
    """Why none of the servers takes a connection. Kafka's client would only time out."""
    for server in servers.split(","):
        host, _, port = server.strip().rpartition("://")[2].rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 65536):
            return f"--bootstrap-server takes HOST:PORT, not {server!r}"
        try:
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_TIMEOUT_S).close()
        except TimeoutError:
            return None  # it may only be busy, and Kafka's client has more patience
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or error
        else:
            return None
    return f"no broker answers at {servers}: {reason}"
