"""Reads records from standard input and writes them to standard output, as bytes or JSON.

A pipe can stall for good. So it is read and written on threads that nothing waits for at the exit,
while the loop goes on with heartbeats and signals.
"""

import asyncio
import base64
import json
import os
import re
import select
import threading
from argparse import ArgumentTypeError
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from client.producer.producer import Outgoing
from common.settings import MAX_LONG
from protocol.names import TopicPartition
from protocol.records.record import BatchRecord

T = TypeVar("T")

_STDIN, _STDOUT = 0, 1
_READ_BYTES = 1 << 20
_ESCAPES = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"0": b"\0", b"\\": b"\\"}


def read() -> asyncio.Future[bytes]:
    """Read what there is of the input, as soon as there is any. At its end, that is empty."""
    return _on_a_thread(lambda: os.read(_STDIN, _READ_BYTES))


def write(data: bytes) -> asyncio.Future[None]:
    def write_all() -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(_STDOUT, rest) :]

    return _on_a_thread(write_all)


def reader_has_left() -> bool:
    """Whether the output's reader has gone, so that `| head` ends even an idle command."""
    poll = select.poll()
    poll.register(_STDOUT, select.POLLOUT)
    return any(events & (select.POLLERR | select.POLLHUP) for _, events in poll.poll(0))


def _on_a_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except OSError as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(future)


def escaped(text: str) -> bytes:
    r"""An argument's bytes, in which \n, \r, \t, \0 and \\ are escapes."""
    return re.sub(rb"\\([nrt0\\])", lambda match: _ESCAPES[match[1]], os.fsencode(text))


def separator(text: str) -> bytes:
    if not text:
        raise ArgumentTypeError("expected at least one character")
    return escaped(text)


def to_json(name: TopicPartition, record: BatchRecord) -> bytes:
    document = {
        **name._asdict(),
        "offset": record.offset,
        "timestamp": record.timestamp,
        "key": _dump(record.key),
        "value": _dump(record.value),
        "headers": [[_dump(key), _dump(value)] for key, value in record.headers],
    }
    return json.dumps(document).encode()


def from_json(line: bytes) -> Outgoing:
    """Parse a line that `to_json` wrote. Only its value is required. Raises ValueError."""
    try:
        document = json.loads(line)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(document, dict) or "value" not in document:
        raise ValueError('it is not an object with a "value"')
    timestamp, pairs = document.get("timestamp"), document.get("headers", [])
    if timestamp is not None and (type(timestamp) is not int or not -1 <= timestamp <= MAX_LONG):
        raise ValueError('"timestamp" is not a number of milliseconds')
    partition = document.get("partition")
    if partition is not None and (type(partition) is not int or partition < 0):
        raise ValueError('"partition" is not a number from 0 up')
    if not isinstance(pairs, list) or any(type(p) is not list or len(p) != 2 for p in pairs):
        raise ValueError('"headers" is not a list of [name, value]')
    headers = [(_load(name) or b"", _load(value)) for name, value in pairs]
    value, key = _load(document["value"]), _load(document.get("key"))
    return Outgoing(value, key, partition, headers, timestamp)


def _dump(data: bytes | None) -> object:
    try:
        return None if data is None else data.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data or b"").decode()}


def _load(value: Any) -> bytes | None:
    match value:
        case None:
            return None
        case str():
            return value.encode()
        case {"base64": str(text)}:
            return base64.b64decode(text, validate=True)
    raise ValueError('a key or a value is neither text, null nor {"base64": ...}')
