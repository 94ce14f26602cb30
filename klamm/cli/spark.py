"""`klamm spark`: run a job of the data pipeline. This file is also the script for spark-submit.

It makes the checks that need no JVM. As a script it may run under a Python in which klamm is not
installed, so it imports klamm's packages only once it has said where they are.
"""

import argparse
import importlib.util
import os
import shutil
import signal
import socket
import sys
from pathlib import Path

_CONNECT_TIMEOUT_S = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    from spark_jobs import options

    parser.add_argument(
        "--script",
        action="store_true",
        help="print the file to run as `spark-submit $(klamm spark --script) JOB`",
    )
    options.add_jobs(parser)


def run(args: argparse.Namespace) -> int:
    from spark_jobs import options
    from spark_jobs.errors import JobError

    if args.script == bool(args.job):
        return _refuse("give either a JOB or --script; --help lists the jobs")
    if args.script:
        print(Path(__file__).resolve())
        return 0
    on_terminate = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        options.settle(args)
        return _launch(args)
    except (JobError, OSError) as error:
        return _refuse(str(error))
    except KeyboardInterrupt:
        has_an_end = args.once or args.job == "replay"
        return 130 if has_an_end else 0
    finally:
        signal.signal(signal.SIGTERM, on_terminate)


def _launch(args: argparse.Namespace) -> int:
    if importlib.util.find_spec("pyspark") is None:
        return _refuse("the jobs need pyspark: install it with `pip install pyspark`")
    from pyspark.version import __version__ as found

    if int(found.partition(".")[0]) < 4:
        return _refuse(f"the jobs need pyspark 4 or later, not {found}")
    home = os.environ.get("JAVA_HOME")
    if not (java := shutil.which(Path(home, "bin", "java") if home else "java")):
        where = f"JAVA_HOME ({home})" if home else "the PATH"
        return _refuse(f"Spark needs Java 17 or later, and there is none in {where}")
    if problem := _unreachable(args.bootstrap_server):
        return _refuse(problem)
    from spark_jobs import connector, pipeline

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "klamm"
    folder = args.connector_jars or connector.fetched(java, cache, args.maven_mirror)
    pipeline.run(args, connector.jars_in(folder))
    return 0


def _unreachable(servers: str) -> "str | None":
    """Why none of the servers takes a connection. Kafka's client would only time out."""
    for server in servers.split(","):
        host, _, port = server.strip().rpartition("://")[2].rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 65536):
            return f"--bootstrap-server takes HOST:PORT, not {server!r}"
        try:
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_TIMEOUT_S).close()
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or error
        else:
            return None
    return f"no broker answers at {servers}: {reason}"


def _refuse(sentence: str) -> int:
    print(f"klamm spark: {sentence}", file=sys.stderr)
    return 1


if __name__ == "__main__":
    if sys.hexversion < 0x030B0000:  # spark-submit takes whatever python3 it finds
        sys.exit(_refuse("the jobs need Python 3.11 or later: set PYSPARK_PYTHON"))
    # Last, so that the pyspark which spark-submit chose wins over one installed beside klamm.
    sys.path.append(str(Path(__file__).resolve().parents[2]))
    sys.argv.insert(1, "spark")
    from klamm.__main__ import main

    sys.exit(main())
