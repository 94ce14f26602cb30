"""Bulk load from kcat: librdkafka with no interpreter in the way of each record."""

import os
import time
from collections.abc import Mapping
from pathlib import Path

from benchmarks.loads import HEADER, KEY_SEPARATOR
from tests.harness.processes import require, run

PRODUCER = {
    "acks": "all",
    "linger.ms": 5,
    "batch.size": 1_000_000,
    "batch.num.messages": 10_000,
}

# librdkafka stops fetching for up to a second whenever its queue is full, so it never may be.
CONSUMER = {
    "queued.min.messages": 10_000_000,
    "queued.max.messages.kbytes": 2_097_151,
    "fetch.wait.max.ms": 10,
}


def program() -> str:
    return require("kcat", "kcat, from apt or Homebrew")


def produce_s(address: str, topic: str, lines: Path, *options: object) -> float:
    """The time until every line is acknowledged. A line is a key, a tab and a value."""
    fields = ("-K", KEY_SEPARATOR, "-H", f"{HEADER[0]}={HEADER[1].decode()}")
    return _timed(address, topic, PRODUCER, "-P", *fields, *options, "-l", lines)[0]


def consume_s(address: str, topic: str, offset: int, records: int, *options: object) -> float:
    """The time to read each partition from `offset` to its end: exactly that many records."""
    return _counted_s(address, topic, records, "-o", offset, "-e", *options)


def follow(address: str, topic: str, offset: int, records: int) -> None:
    """Wait at each partition's `offset`, and return when that many records have come."""
    _counted_s(address, topic, records, "-o", offset, "-c", records)


def tls_options(authority: Path) -> tuple[str, ...]:
    return "-X", "security.protocol=SSL", "-X", f"ssl.ca.location={authority}"


def _counted_s(address: str, topic: str, records: int, *options: object) -> float:
    elapsed_s, marks = _timed(address, topic, CONSUMER, "-C", "-f", ".", *options)
    assert len(marks) == records, f"{records} records went in, and {len(marks)} came out."
    return elapsed_s


def _timed(
    address: str, topic: str, settings: Mapping[str, object], *options: object
) -> tuple[float, str]:
    command = [program(), "-F", os.devnull, "-q", "-b", address, "-t", topic]
    for name, value in settings.items():
        command += ["-X", f"{name}={value}"]
    started = time.perf_counter()
    output = run([*command, *options], timeout_s=600).stdout
    return time.perf_counter() - started, output
