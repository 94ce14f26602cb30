"""Bulk load from kcat: librdkafka with no interpreter in the way of each record."""

import os
import time
from collections.abc import Mapping
from pathlib import Path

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


def produce_s(address: str, topic: str, lines: Path, *options: str) -> float:
    """The time until every line is acknowledged."""
    return _timed(address, topic, PRODUCER, "-P", *options, "-l", lines)[0]


def consume_s(address: str, topic: str, offset: int, records: int) -> float:
    """The time to read each partition from `offset` to its end: exactly that many records."""
    elapsed_s, marks = _timed(address, topic, CONSUMER, "-C", "-o", offset, "-e", "-f", ".")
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
