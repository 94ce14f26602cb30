"""Compiles a message's declaration into a reader and a writer for one version.

Kafka generates such code when it is built, and klamm does so on first use. Each reader and writer
is a single function, with the nested messages inlined and one `struct` call for each run of
fixed-width fields. That is much quicker than walking the declaration for every request.

Each also comes as a generator that works in steps, for a message that is so long that it would hold
up the loop. Only trying shows that: the plain function is given `AT_ONCE_ELEMENTS` as its limit,
and if it raises TooManyElementsError, the generator starts again from the beginning.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, Protocol, TypeAlias, TypeVar

from protocol.codec.generated import ELEMENTS_IN_A_STEP, MAX_STRING_BYTES
from protocol.codec.readers import MAX_TEXT_BYTES, compile_reader
from protocol.codec.writers import compile_writer
from protocol.steps import Steps
from protocol.wire import EncodedArray, FileRecords, M, Message

__all__ = ["MAX_STRING_BYTES", "MAX_TEXT_BYTES"]

M_contra = TypeVar("M_contra", bound=Message, contravariant=True)

Part: TypeAlias = bytes | bytearray | memoryview | FileRecords

# (buffer, position, the most array elements to accept) -> (message, position after it)
Reader: TypeAlias = Callable[[memoryview, int, int], tuple[M, int]]

AT_ONCE_ELEMENTS = 1000  # which take about a millisecond


class Writer(Protocol[M_contra]):
    def __call__(self, message: M_contra, out: bytearray, max_elements: int = ..., /) -> list[Part]:
        """Append to `out`. Return that buffer, then any records and what follows them."""


def decode(cls: type[M], version: int, data: bytes | memoryview, *, flexible: bool = False) -> M:
    """Read one message from the start of `data`. Raises WireError if it is damaged."""
    return reader(cls, version, flexible)(memoryview(data), 0, len(data))[0]


def encode(message: Message, version: int, *, flexible: bool = False) -> bytes:
    """The bytes of a message. It must not hold records that are still in a file."""
    parts: list[Any] = writer(type(message), version, flexible)(message, bytearray())
    return b"".join(parts)


def encoded_array(
    cls: type[M], version: int, flexible: bool, count: int, data: bytes
) -> EncodedArray[M]:
    """Make an array of `count` messages whose bytes, one after another, are `data`."""
    return EncodedArray(count, data, partial(_decode_each, reader(cls, version, flexible), data))


def _decode_each(read: Reader[M], data: bytes) -> Iterator[M]:
    view, position = memoryview(data), 0
    while position < len(data):
        message, position = read(view, position, len(data))
        yield message


_compiled_reader: Callable[[type, int, bool, bool], Any] = cache(compile_reader)
_compiled_writer: Callable[[type, int, bool, bool], Any] = cache(compile_writer)


def reader(cls: type[M], version: int, flexible: bool) -> Reader[M]:
    """The reader for one version. On damaged input it raises WireError, and nothing else."""
    read: Reader[M] = _compiled_reader(cls, version, flexible, False)
    return read


def writer(cls: type[M], version: int, flexible: bool) -> Writer[M]:
    """The writer for one version, which leaves out the fields that this version lacks.

    A string longer than MAX_STRING_BYTES is a ValueError, except that an error message is cut.
    """
    write: Writer[M] = _compiled_writer(cls, version, flexible, False)
    return write


def read_in_steps(
    cls: type[M], version: int, flexible: bool, data: memoryview, position: int, max_elements: int
) -> Steps[tuple[M, int]]:
    """Do what a reader does, in steps. Returns the message and its number of array elements."""
    read = _compiled_reader(cls, version, flexible, True)
    steps: Steps[tuple[M, int]] = read(data, position, max_elements)
    return steps


def write_in_steps(
    message: Message, version: int, flexible: bool, out: bytearray
) -> Steps[list[Part]]:
    """Do what a writer does, in steps."""
    write = _compiled_writer(type(message), version, flexible, True)
    steps: Steps[list[Part]] = write(message, out)
    return steps


def free_in_steps(objects: list[Any]) -> Steps[None]:
    """Empty a list that has the last references to long messages, and free them bit by bit.

    Python would free all their elements at once. No message is changed, so it does no harm if one
    is still in use elsewhere.
    """
    while objects:
        for _ in range(min(len(objects), ELEMENTS_IN_A_STEP)):
            if isinstance(message := objects.pop(), Message):
                for name in message.__slots__:  # type: ignore[var-annotated]
                    value = getattr(message, name)
                    if type(value) is list and value and isinstance(value[0], Message):
                        objects += value
        yield
