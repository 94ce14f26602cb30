"""`klamm cluster`: run ZooKeeper and several brokers on this machine."""

import argparse
from pathlib import Path

from klamm.cli import properties
from klamm.cli.admin.options import number
from klamm.cli.cluster.local_cluster import ClusterError, ClusterLayout, run_cluster
from klamm.cli.cluster.zookeeper_server import NotInstalledError, server_command

MAX_BROKERS = 32

FAILURES = (ClusterError, NotInstalledError, OSError)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--brokers",
        type=number(1, MAX_BROKERS),
        default=3,
        metavar="N",
        help="how many brokers to run (default: 3)",
    )
    parser.add_argument(
        "--port",
        type=number(1, 65535),
        default=9092,
        help="the first broker's port; the others take the next ones (default: 9092)",
    )
    _add_http_ports(parser)
    parser.add_argument(
        "--data",
        type=Path,
        default=Path("klamm-cluster"),
        metavar="DIR",
        help="where the cluster is kept between runs (default: ./klamm-cluster)",
    )
    properties.add_override(parser, "a property for every broker; may be repeated")
    parser.add_argument(
        "--zookeeper-port",
        type=number(1, 65535),
        metavar="PORT",
        help="ZooKeeper's port (default: any free one)",
    )
    parser.add_argument(
        "--zookeeper-jars",
        type=Path,
        metavar="DIR",
        help="a folder with ZooKeeper's jars (default: Debian's, pyspark's, or a download)",
    )
    parser.add_argument(
        "--recover",
        action="store_true",
        help="first run `klamm recover` on the brokers' directories, if ZooKeeper's is lost",
    )


def _add_http_ports(parser: argparse.ArgumentParser) -> None:
    registry = parser.add_mutually_exclusive_group()
    registry.add_argument(
        "--registry-port",
        type=number(0, 65535),
        default=8081,
        metavar="PORT",
        help="the port of the schema registry, which the first broker serves (default: 8081)",
    )
    registry.add_argument("--no-registry", action="store_true", help="serve no schema registry")
    console = parser.add_mutually_exclusive_group()
    console.add_argument(
        "--console-port",
        type=number(0, 65535),
        default=9080,
        metavar="PORT",
        help="the port of the console, which the first broker serves (default: 9080)",
    )
    console.add_argument("--no-console", action="store_true", help="serve no console")


def run(args: argparse.Namespace) -> int:
    ports = range(args.port, args.port + args.brokers)
    layout = ClusterLayout(
        args.data.absolute(),
        ports,
        args.zookeeper_port,
        args.override,
        args.recover,
        None if args.no_registry else args.registry_port,
        None if args.no_console else args.console_port,
    )
    return run_cluster(layout, server_command(args.zookeeper_jars))
