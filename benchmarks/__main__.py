"""The command: runs the chosen benchmarks one after another, and prints a table for each."""

import argparse
import math
import os
import platform
import sys
import tempfile
from pathlib import Path

from benchmarks import (
    backlog,
    commands,
    compaction,
    connect,
    failover,
    fixtures,
    mirror,
    replication,
    single,
    spark,
    tenants,
    transactions,
)
from benchmarks.frame import Run
from tests.support.cache import cache_directory
from tests.support.processes import MissingProgramError

BENCHMARKS = {
    "single": single,
    "backlog": backlog,
    "compaction": compaction,
    "replication": replication,
    "failover": failover,
    "transactions": transactions,
    "tenants": tenants,
    "mirror": mirror,
    "connect": connect,
    "spark": spark,
    "commands": commands,
    "fixtures": fixtures,
}


def parse_arguments() -> argparse.Namespace:
    summaries = (f"  {name:<12} {summary(name)}" for name in BENCHMARKS)
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        epilog="benchmarks:\n" + "\n".join(summaries),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="what to run (default: all)")
    parser.add_argument("--rounds", type=int, metavar="N", help="default: each benchmark's own")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the work (default: 1)")
    parser.add_argument(
        "--directory",
        type=Path,
        default=cache_directory(),
        help="where brokers keep their data meanwhile, up to 11 GB (default: %(default)s)",
    )
    arguments = parser.parse_args()
    for name in arguments.names:
        if name not in BENCHMARKS:
            parser.error(f"there is no benchmark {name!r}; choose from {', '.join(BENCHMARKS)}")
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not 0 < arguments.scale < math.inf:
        parser.error("--scale must be a number above 0")
    if not arguments.directory.is_dir():
        parser.error(f"--directory {arguments.directory} is not a directory")
    return arguments


def summary(name: str) -> str:
    return (BENCHMARKS[name].__doc__ or "").splitlines()[0]


def main() -> None:
    arguments = parse_arguments()
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"{machine}, Python {platform.python_version()}, scale {arguments.scale:g}")
    print("Each figure is the median of its rounds, ± half their range.", flush=True)
    for name in arguments.names or BENCHMARKS:
        benchmark = BENCHMARKS[name]
        with tempfile.TemporaryDirectory(prefix=f"{name}-", dir=arguments.directory) as directory:
            run = Run(Path(directory), arguments.rounds or benchmark.ROUNDS, arguments.scale)
            table = benchmark.measure(run)
        print(f"\n{name}: {summary(name)} Rounds: {run.rounds}.\n\n{table}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except MissingProgramError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
