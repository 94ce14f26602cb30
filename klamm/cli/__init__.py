"""The `klamm` command: the table of its subcommands, and the choice among them.

Each subcommand is the module of its name, here or in `admin/commands/`, with the functions
`add_arguments` and `run`. Its `FAILURES` are the errors that end it with a sentence instead of a
traceback. Only the chosen module is imported, so that `klamm topics` does not load a broker.
"""

import argparse
import gc
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

from common.arguments import StrictParser
from common.settings import suggestion
from klamm import __version__

_ADMIN = {
    "topics": "list, describe, create, grow and delete topics",
    "produce": "write the lines of standard input to a topic",
    "consume": "print a topic's records",
    "backup": "save topics in a file, with their settings, schemas and groups' positions",
    "restore": "bring the topics of a backup into a cluster",
    "groups": "show consumer groups and their lag, and reset their offsets",
    "schemas": "list, show, register, check, compare and delete schemas",
    "transactions": "show transactions and producers, and abort a transaction",
    "configs": "show and change the settings of topics and brokers",
    "health": "check that clients can use the cluster, or wait until they can",
    "reassign": "move partitions between brokers",
    "elect": "give partitions back to their preferred leaders",
    "users": "manage SCRAM users",
    "acls": "say who may do what",
    "quotas": "limit users' and clients' rates",
}
_SECTIONS = {
    "run": {
        "serve": "run a broker",
        "cluster": "run ZooKeeper and several brokers on this machine",
        "connect": "run connectors that move data in and out, with Kafka Connect's REST API",
        "registry": "run a schema registry with Confluent's REST API",
        "mirror": "copy topics and groups' offsets between clusters",
        "spark": "run a job of the data pipeline on Spark",
    },
    "work with a running cluster, klamm's or Apache Kafka's": _ADMIN,
    "work on a broker's data": {
        "enroll": "store a SCRAM user without a running broker",
        "migrate": "copy a stopped standalone broker's metadata into an empty ZooKeeper",
        "recover": "rebuild a cluster whose ZooKeeper is lost from its brokers' directories",
        "dump": "print and verify segments and indexes",
    },
}
_SUMMARIES = {name: text for section in _SECTIONS.values() for name, text in section.items()}
# The admin commands' options, which may also stand before the command's name.
_SHARED = ("--bootstrap-server", "--command-config", "--timeout", "--json")
_EXAMPLES = """\
for example:
  klamm serve --topic orders:3
  klamm produce orders < lines.txt
  klamm consume orders --from-beginning --max-messages 2

`klamm COMMAND --help` shows a command's options."""


def main(arguments: Sequence[str]) -> int:
    """Run a command line, and return the exit status."""
    name, rest = _choose(arguments)
    if name == "serve":
        _import_asyncio_without_tls()
    parser, module = load_command(name)
    gc.freeze()  # what has been imported lasts, so the collector need never look at it
    try:
        return int(module.run(parser.parse_args(rest)))
    except getattr(module, "FAILURES", ()) as error:
        print(f"klamm {name}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _import_asyncio_without_tls() -> None:
    """Keep asyncio from loading OpenSSL, which takes 4 MB. It then acts as on a Python without ssl.

    A broker does not use asyncio's TLS, and imports ssl itself if its settings need that.
    """
    if "ssl" not in sys.modules:
        sys.modules["ssl"] = None  # type: ignore[assignment]
        import_module("asyncio")
        del sys.modules["ssl"]


def load_command(name: str) -> tuple[StrictParser, ModuleType]:
    """Import a subcommand, and return its parser and the module that runs it."""
    parser = StrictParser(f"klamm {name}", description=_SUMMARIES[name])
    if name in _ADMIN:
        # Importing without collections saves 5% of such a short command. A server does not do
        # that, because the garbage would cost it a megabyte for good.
        gc.disable()
        import_module(f"klamm.cli.admin.commands.{name}").add_arguments(parser)
        module = import_module("klamm.cli.admin.session")
        gc.enable()
    else:
        # Nearly all of that garbage dies young, so collecting only the youngest objects finds it.
        thresholds = gc.get_threshold()
        gc.set_threshold(thresholds[0], 1_000_000)
        module = import_module(f"klamm.cli.{name}")
        gc.set_threshold(*thresholds)
        module.add_arguments(parser)
    return parser, module


def _choose(arguments: Sequence[str]) -> tuple[str, list[str]]:
    """Return the subcommand's name and its arguments. Without one, print the help and exit."""
    if arguments and arguments[0] in _SUMMARIES:
        return arguments[0], list(arguments[1:])
    sections = (
        "\n".join([f"{title}:", *(f"  {name:<14}{text}" for name, text in commands.items())])
        for title, commands in _SECTIONS.items()
    )
    parser = StrictParser(
        "klamm",
        usage="klamm COMMAND ...",
        description="\n\n".join(["A Kafka-compatible broker, and its tools.", *sections]),
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"klamm {__version__}")
    parser.add_argument(*_SHARED, help=argparse.SUPPRESS)  # to name one that is cut short
    position = 0
    while (option := "".join(arguments[position : position + 1])).startswith("-"):
        if option.partition("=")[0] not in _SHARED:
            parser.parse_args([option])  # prints the help, the version or an error, and exits
        position += 1 if "=" in option or option == "--json" else 2
    if not option:
        parser.exit(2, parser.format_help())
    if option not in _SUMMARIES:
        parser.error(f"there is no command {option!r}.{suggestion(option, _SUMMARIES)}")
    return option, [*arguments[:position], *arguments[position + 1 :]]
