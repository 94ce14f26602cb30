"""Ports that stay free while their server is down.

They lie below the ephemeral range of Linux and macOS, so no outgoing connection takes one. A
process claims port N by locking byte N of a shared file, and keeps the claim until it exits.
"""

import fcntl
import socket
from collections.abc import Iterator

from tests.harness.cache import cache_directory

_PORTS = range(20_000, 32_000)


def _claims() -> Iterator[int]:
    with open(cache_directory() / "ports.lock", "w") as claims:
        for port in _PORTS:
            try:
                fcntl.lockf(claims, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
                with socket.socket() as probe:
                    probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            yield port
    raise RuntimeError(f"No port is free between {_PORTS.start} and {_PORTS.stop}.")


_free = _claims()


def free_port() -> int:
    """A loopback port that no other test, in this process or another, will be given."""
    return next(_free)
