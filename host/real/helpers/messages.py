"""What a node and its helper process say to each other: pickles, each after its length.

The node sends a `JobOrder`. For a job that has steps it then sends `NEXT_STEP` for each further
value. The helper answers each message with any number of LOG replies and then one other reply.
Only these two processes have the socket, so each trusts the other's pickles.
"""

import io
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


class _MessagePickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        """Copy an exception without calling its `__init__`, which may take other arguments."""
        if isinstance(value, Exception) and not isinstance(value, OSError | UnicodeError):
            return _exception, (type(value), value.args), vars(value)
        return NotImplemented


def _exception(kind: type[Exception], arguments: tuple[object, ...]) -> Exception:
    error = kind.__new__(kind)
    error.args = arguments
    return error


def encode(message: object) -> memoryview:
    """Return a message with its length in front."""
    buffer = io.BytesIO()
    buffer.seek(LENGTH.size)
    _MessagePickler(buffer, pickle.HIGHEST_PROTOCOL).dump(message)
    frame = buffer.getbuffer()
    LENGTH.pack_into(frame, 0, len(frame) - LENGTH.size)
    return frame


decode = pickle.loads  # takes a message without its length
