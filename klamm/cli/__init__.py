"""The `klamm` command. Each subcommand is a module, imported only when it is the one to run."""

import argparse
from collections.abc import Sequence
from importlib import import_module

from klamm import __version__

_COMMANDS = {
    "serve": "run a broker",
    "cluster": "run ZooKeeper and several brokers on this machine",
    "enroll": "store a SCRAM user without a running broker",
    "migrate": "copy a stopped standalone broker's metadata into an empty ZooKeeper",
    "connect": "run connectors that move data in and out, with Kafka Connect's REST API",
    "mirror": "copy topics and groups' offsets between clusters",
    "spark": "run a job of the data pipeline on Spark",
    "dump": "print and verify segments and indexes",
}


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="klamm", description="A Kafka-compatible broker.")
    parser.add_argument("--version", action="version", version=f"klamm {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"klamm {name}: {summary}")
        if name in arguments[:1]:
            module = import_module(f"klamm.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args(arguments)
    status: int = args.run(args)
    return status
