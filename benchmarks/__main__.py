"""The command: runs the chosen benchmarks one after another, and prints a table for each."""

import argparse
import itertools
import math
import os
import platform
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import (
    backlog,
    change_capture,
    chart,
    commands,
    connect,
    converters,
    delta,
    failover,
    fixtures,
    jdbc,
    mirror,
    pipeline,
    registry,
    replication,
    scale,
    search,
    share,
    single,
    spark,
    stalls,
    tenants,
    tools,
    transactions,
)
from benchmarks.frame import Run
from common.arguments import StrictParser
from tests.harness.cache import cache_directory
from tests.harness.processes import MissingProgramError

BENCHMARKS = {
    "single": single,
    "replication": replication,
    "tools": tools,
    "scale": scale,
    "stalls": stalls,
    "backlog": backlog,
    "failover": failover,
    "transactions": transactions,
    "share": share,
    "tenants": tenants,
    "mirror": mirror,
    "connect": connect,
    "jdbc": jdbc,
    "converters": converters,
    "registry": registry,
    "spark": spark,
    "pipeline": pipeline,
    "delta": delta,
    "capture": change_capture,
    "search": search,
    "commands": commands,
    "fixtures": fixtures,
}
CHARTED = ("single", "replication", "tools")  # those whose targets are ratios to Kafka


def parse_arguments() -> argparse.Namespace:
    summaries = (f"  {name:<12} {summary(name)}" for name in BENCHMARKS)
    workloads = (f"  {n:<12} {' '.join(workloads_of(n))}" for n in BENCHMARKS if workloads_of(n))
    parser = StrictParser(
        prog="python -m benchmarks",
        epilog="\n".join(["benchmarks:", *summaries, "", "workloads:", *workloads]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="what to run (default: all)")
    parser.add_argument("--rounds", type=int, metavar="N", help="default: each benchmark's own")
    parser.add_argument("--warm-ups", type=int, metavar="N", help="unmeasured rounds before those")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the work (default: 1)")
    parser.add_argument(
        "--directory",
        type=Path,
        default=cache_directory(),
        help="where brokers keep their data meanwhile, up to 12 GB (default: %(default)s)",
    )
    parser.add_argument("--markdown", action="store_true", help="print the tables as Markdown")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the targets' rows as SVG")
    parser.add_argument("--alone", action="store_true", help="measure only the first side, klamm")
    parser.add_argument(
        "--only", action="append", default=[], metavar="WORKLOAD", help="run just this; repeatable"
    )
    arguments = parser.parse_args()
    arguments.names = arguments.names or list(BENCHMARKS)
    check(parser, arguments)
    return arguments


def check(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> None:
    for name in arguments.names:
        if name not in BENCHMARKS:
            parser.error(f"there is no benchmark {name!r}; choose from {', '.join(BENCHMARKS)}")
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.warm_ups is not None and arguments.warm_ups < 0:
        parser.error("--warm-ups must be at least 0")
    if not 0 < arguments.scale < math.inf:
        parser.error("--scale must be a number above 0")
    if not arguments.directory.is_dir():
        parser.error(f"--directory {arguments.directory} is not a directory")
    for name, workload in itertools.product(arguments.names, arguments.only):
        if workload not in workloads_of(name):
            parser.error(f"{name} has no workload {workload!r}; --help lists them")
    if file := arguments.chart:
        if file.is_dir() or not file.parent.is_dir():
            parser.error(f"--chart {file} must name a file in a directory that exists")
        if arguments.alone or not any(name in CHARTED for name in arguments.names):
            parser.error(f"--chart needs one of {', '.join(CHARTED)}, run beside Kafka")


def workloads_of(name: str) -> list[str]:
    return list(getattr(BENCHMARKS[name], "WORKLOADS", ()))


def summary(name: str) -> str:
    return (BENCHMARKS[name].__doc__ or "").splitlines()[0]


def main() -> None:
    arguments = parse_arguments()
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"{machine}, Python {platform.python_version()}, scale {arguments.scale:g}")
    print("Each figure is the median of its rounds, ± half their range.")
    print("A ratio is the first side's figure over the best of the others'.", flush=True)
    choices = {name: getattr(arguments, name) for name in ("alone", "only", "warm_ups")}
    verdicts = {}
    for name in arguments.names:
        benchmark, started = BENCHMARKS[name], time.monotonic()
        rounds = arguments.rounds or benchmark.ROUNDS
        with tempfile.TemporaryDirectory(prefix=f"{name}-", dir=arguments.directory) as directory:
            table = benchmark.measure(Run(Path(directory), rounds, arguments.scale, **choices))
        print(f"\n{name}: {summary(name)} Rounds: {rounds}, in {time.monotonic() - started:.0f} s.")
        text = table.markdown() if arguments.markdown else table
        print(f"\n{text}\n\n{table.tally()}".rstrip(), flush=True)
        if arguments.chart and name in CHARTED:  # at once, so that a later failure loses nothing
            verdicts[name] = table.verdicts()
            arguments.chart.write_text(chart.draw(verdicts), encoding="utf-8")


if __name__ == "__main__":
    try:
        main()
    except MissingProgramError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
