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
from collections.abc import Callable, Container, Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

from client.producer.producer import Outgoing
from common.settings import MAX_LONG
from protocol.names import TopicPartition
from protocol.records.record import BatchRecord

T = TypeVar("T")

_STDIN, _STDOUT = 0, 1
_READ_BYTES = 1 << 20
_ESCAPES = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"0": b"\0", b"\\": b"\\"}


class DecodedData(NamedTuple):
    """A key or value that has been read with its schema."""

    text: str  # JSON
    schema: int | str  # the id or the GUID that it named


def read() -> asyncio.Future[bytes]:
    """Read what there is of the input, as soon as there is any. At its end, that is empty."""
    return on_a_thread(lambda: os.read(_STDIN, _READ_BYTES))


def write(data: bytes) -> asyncio.Future[None]:
    def write_all() -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(_STDOUT, rest) :]

    return on_a_thread(write_all)


def reader_has_left() -> bool:
    """Whether the output's reader has gone, so that `| head` ends even an idle command."""
    poll = select.poll()
    poll.register(_STDOUT, select.POLLOUT)
    return any(events & (select.POLLERR | select.POLLHUP) for _, events in poll.poll(0))


def on_a_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    """Run work that may wait for long. The command can end without it."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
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


def to_json(
    name: TopicPartition, record: BatchRecord, decoded: Mapping[str, DecodedData], **more: object
) -> bytes:
    """`decoded` may hold the "key" and the "value", which then stand in the line as JSON."""
    document = {
        **name._asdict(),
        "offset": record.offset,
        "timestamp": record.timestamp,
        **more,
        "key": _dump(record.key),
        "value": _dump(record.value),
        "headers": [[_dump(key), _dump(value)] for key, value in record.headers],
    }
    if not decoded:
        return json.dumps(document).encode()
    members = {name: json.dumps(value) for name, value in document.items()}
    for side, each in decoded.items():
        members |= {side: _in_ascii(each.text), f"{side}_schema": json.dumps(each.schema)}
    return ("{" + ", ".join(f'"{name}": {text}' for name, text in members.items()) + "}").encode()


def _in_ascii(json_text: str) -> str:
    """Escape as `json.dumps` does. Parsing the text again would round its numbers."""
    return re.sub("[^ -~\t]+", lambda match: json.dumps(match[0])[1:-1], json_text)


def from_json(line: bytes, to_encode: Container[str] = ()) -> Outgoing:
    """Parse a line that `to_json` wrote. Only its value is required. Raises ValueError.

    `to_encode` may hold "key" and "value". Those are returned as JSON, for a schema to encode.
    """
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
    value, key = (_load_side(line, document, side, side in to_encode) for side in ("value", "key"))
    return Outgoing(value, key, partition, headers, timestamp)


def _load_side(line: bytes, document: dict[str, Any], side: str, as_json: bool) -> bytes | None:
    if as_json:
        return None if document.get(side) is None else _member_text(line, side)
    if f"{side}_schema" in document:
        raise ValueError(f"its {side} was decoded, and needs --schema-registry and a subject")
    return _load(document.get(side))


def _member_text(line: bytes, wanted: str) -> bytes:
    """Cut one member's value out of a valid JSON object, so that its numbers keep every digit."""
    text, read = line.decode(), json.JSONDecoder().raw_decode
    position = 0
    while True:
        name, position = read(text, text.index('"', position))
        start = len(text) - len(text[position:].lstrip(" \t\r\n:"))
        _, position = read(text, start)
        if name == wanted:
            return text[start:position].encode()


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
