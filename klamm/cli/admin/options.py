"""The options that all these commands share, their verbs, and parsers for their values."""

import math
import re
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from common.settings import MAX_INT
from klamm.cli.admin.cluster import CommandClient, Selection

Work: TypeAlias = Callable[[CommandClient, Namespace], Awaitable[None]]

DEFAULT_SERVER = "localhost:9092"
DEFAULT_REGISTRY = "http://localhost:8081"
MAX_NAME_BYTES = 32_767  # of a string on the wire

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30}


def command(
    parser: ArgumentParser,
    work: Work | None = None,
    timeout_s: int = 10,
    *,
    of_registry: bool = False,
) -> None:
    """Give a command the shared options, and the `work` that it does if it has no verbs.

    A command may set the default `prepare` to a function that reads the user's input before any
    broker is called, and `connect` to False if it connects by itself. A command `of_registry` calls
    only the schema registry.
    """
    _add_shared(parser, timeout_s, of_registry)
    parser.set_defaults(bootstrap_server=None, command_config=None, json=False, timeout=timeout_s)
    parser.set_defaults(work=work, prog=parser.prog, prepare=None, connect=not of_registry)
    parser.set_defaults(schema_registry=None)


class Verbs:
    """Adds verbs to a command, such as `list` and `create` to `klamm topics`."""

    def __init__(self, parser: ArgumentParser, *, of_registry: bool = False) -> None:
        command(parser, of_registry=of_registry)
        self._of_registry = of_registry
        self._timeout_s = parser.get_default("timeout")
        self._verbs = parser.add_subparsers(title="verbs", metavar="VERB", required=True)

    def add(self, name: str, work: Work, summary: str) -> ArgumentParser:
        parser = self._verbs.add_parser(name, help=summary, description=summary)
        parser.set_defaults(work=work, prog=parser.prog)
        _add_shared(parser, self._timeout_s, self._of_registry)
        return parser


def _add_shared(parser: ArgumentParser, timeout_s: int, of_registry: bool) -> None:
    """Add the shared options, which may stand before or after the verb.

    They have no defaults here, or the verb's defaults would undo what was given before the verb.
    """
    add = parser.add_argument_group("connection and output", argument_default=SUPPRESS).add_argument
    if of_registry:
        add("--schema-registry", metavar="URL", help=f"default: {DEFAULT_REGISTRY}")
    else:
        add(
            "--bootstrap-server",
            metavar="HOST:PORT",
            help=f"brokers to ask first, with commas between (default: {DEFAULT_SERVER})",
        )
    add("--command-config", metavar="FILE", help="a client's properties, for TLS and a login")
    add(
        "--timeout",
        type=seconds,
        metavar="SECONDS",
        help=f"how long a step may take, with its retries (default: {timeout_s})",
    )
    add("--json", action="store_true", help="print JSON")


def number(least: int, most: int = MAX_INT) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[-+]?[0-9]{1,19}", text.strip()) or not least <= int(text) <= most:
            raise ArgumentTypeError(f"{text!r} is not a number from {least} to {most}")
        return int(text)

    return parse


def numbers(text: str) -> list[int]:
    return list(dict.fromkeys(map(number(0), text.split(","))))


def seconds(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?", text) or float(text) < 0.001:
        raise ArgumentTypeError(f"{text!r} is not a number of seconds above 0")
    return float(text)


def time_ms(text: str) -> int:
    from datetime import datetime  # it would add 1% to every command's start

    # A record's time may be pasted as `--json` or the console shows it.
    if re.fullmatch("[0-9]{11,15}", text := text.strip()):
        return int(text)
    try:
        time = datetime.fromisoformat(re.sub(" +(?=[-+Z])", "", re.sub("UTC$", "Z", text)))
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a time like 2025-03-01T09:30Z") from None
    if time.tzinfo is None:
        raise ArgumentTypeError(f"{text!r} needs a time zone: end it with Z, or like +01:00")
    return max(0, round(time.timestamp() * 1000))


def byte_count(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) ?([kmg]i?)?b?", text.strip().lower())
    if not match or not 1 <= (count := float(match[1]) * _UNITS[match[2] or ""]) < 1e18:
        raise ArgumentTypeError(f"{text!r} is not a number of bytes, like 500000, 50MB or 1GiB")
    return math.floor(count)


def name(text: str) -> str:
    """Accept any text that a request can carry as a string."""
    try:
        if 0 < len(text.encode()) <= MAX_NAME_BYTES:
            return text
    except UnicodeEncodeError:
        raise ArgumentTypeError(f"{text!r} is not UTF-8") from None
    raise ArgumentTypeError(f"expected 1 to {MAX_NAME_BYTES} bytes of text")


def pair(text: str) -> tuple[str, str]:
    key, equals, value = name(text).partition("=")
    if not equals or not key.strip():
        raise ArgumentTypeError("expected name=value")  # the text may be part of a secret
    return key.strip(), value.strip()


def selection(text: str) -> Selection:
    """Parse a topic, as in `orders`, or some of its partitions, as in `orders:0,2`."""
    topic, colon, partitions = text.partition(":")
    return Selection(name(topic), numbers(partitions) if colon else None)
