"""Reads a new SCRAM password for `klamm users` and `klamm enroll`.

It comes from a prompt or from standard input, because other users could see a command line.
"""

import argparse
import getpass
import sys

from common.settings import ConfigError
from protocol.scram import HASHES, MAX_ITERATIONS, MIN_ITERATIONS

MAX_PASSWORD_BYTES = 4096


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The password is asked for, or is the first line of standard input."
    parser.add_argument("user", metavar="USER", help="the name, without User:")
    parser.add_argument(
        "--mechanism",
        action="append",
        type=str.upper,
        choices=list(HASHES),
        help="the mechanism that the password is for (default: both)",
    )
    parser.add_argument(
        "--iterations",
        type=int,
        default=MIN_ITERATIONS,
        metavar="N",
        help=f"how often the password is hashed: {MIN_ITERATIONS} (default) to {MAX_ITERATIONS}",
    )


def check_arguments(args: argparse.Namespace) -> list[str]:
    """Check the options, and return the mechanisms to store. Raises ConfigError."""
    if not MIN_ITERATIONS <= args.iterations <= MAX_ITERATIONS:
        raise ConfigError(f"--iterations takes {MIN_ITERATIONS} to {MAX_ITERATIONS}")
    if not args.user or not args.user.isprintable() or args.user.startswith("User:"):
        raise ConfigError(f"{args.user!r} is not a user's name, like alice")
    return list(dict.fromkeys(args.mechanism or HASHES))


def read(user: str) -> str:
    """Return the password, which a terminal asks for twice. Raises ConfigError."""
    if sys.stdin.isatty():
        password = getpass.getpass(f"Password for {user}: ")
        if password != getpass.getpass("Again: "):
            raise ConfigError("the two passwords differ")
    else:
        line = sys.stdin.buffer.readline(MAX_PASSWORD_BYTES + 1).rstrip(b"\r\n")
        if len(line) > MAX_PASSWORD_BYTES:
            raise ConfigError(f"the password has more than {MAX_PASSWORD_BYTES} bytes")
        try:
            password = line.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise ConfigError("the password is not UTF-8") from None
    if not password:
        raise ConfigError("the password is empty; type it, or give it on standard input")
    return password
