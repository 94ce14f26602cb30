"""What a node and its helper process say to each other: pickles, each after its length.

The node sends a `JobOrder`. For a job that has steps it then sends `NEXT_STEP` for each further
value. The helper answers each message with any number of LOG replies and then one other reply.
Only these two processes have the socket, so each trusts the other's pickles.
"""

import pickle
import struct
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

LENGTH = struct.Struct(">Q")
NEXT_STEP = None


class JobOrder(NamedTuple):
    job: Callable[..., Any]
    arguments: tuple[object, ...]
    has_steps: bool
    log_level: int


class JobReply(Enum):
    """The kind of a reply. It is sent as a pair with its content."""

    LOG = auto()  # the logger's name, the level and the text
    STEP = auto()  # a value that the job has yielded
    RESULT = auto()  # what the job has returned
    ERROR = auto()  # what the job has raised


class _MessageParts:
    """The file that a message is pickled into. A large memoryview stays a part of its own.

    It keeps the view and not the PickleBuffer: Python 3.11 crashes when it collects a
    cycle that holds a PickleBuffer of a memoryview.
    """

    def __init__(self) -> None:
        self.first = self._last = bytearray(LENGTH.size)
        self.all: list[bytearray | memoryview] = [self.first]
        self.next_view = memoryview(b"")

    def write(self, data: bytes | pickle.PickleBuffer, /) -> None:
        if isinstance(data, pickle.PickleBuffer):
            self._last = bytearray()
            self.all += self.next_view, self._last
        else:
            self._last += data


class _MessagePickler(pickle.Pickler):
    def __init__(self, parts: _MessageParts) -> None:
        super().__init__(parts, pickle.HIGHEST_PROTOCOL)
        self._parts = parts

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, memoryview):
            self._parts.next_view = value
            return bytes, (pickle.PickleBuffer(value.toreadonly()),)
        # Copy an exception without calling its `__init__`, which may take other arguments.
        if isinstance(value, Exception) and not isinstance(value, OSError | UnicodeError):
            return _exception, (type(value), value.args), vars(value)
        return NotImplemented


def _exception(kind: type[Exception], arguments: tuple[object, ...]) -> Exception:
    error = kind.__new__(kind)
    error.args = arguments
    return error


def encode(message: object) -> list[bytearray | memoryview]:
    """Return the parts of a message, with its length in front."""
    parts = _MessageParts()
    _MessagePickler(parts).dump(message)
    LENGTH.pack_into(parts.first, 0, sum(map(len, parts.all)) - LENGTH.size)
    return parts.all


decode = pickle.loads  # takes a message without its length
