"""Compiles a message's declaration into a reader and a writer for one version.

Kafka generates such code when it is built, and klamm does so on first use. Each reader and writer
is a single function, with the nested messages inlined and one `struct` call for each run of
fixed-width fields. That is much quicker than walking the declaration for every request.
"""

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import count
from typing import Any, TypeAlias

from protocol.errors import WireError
from protocol.layout import Field, WireType, fields_of, runs, tagged
from protocol.varint import read_unsigned, unsigned
from protocol.wire import FileRecords, M, Message

Part: TypeAlias = bytes | bytearray | memoryview | FileRecords

# (buffer, position, the most array elements to accept) -> (message, position after it)
Reader: TypeAlias = Callable[[memoryview, int, int], tuple[M, int]]

# (message, buffer to append to) -> that buffer, then any records and what follows them
Writer: TypeAlias = Callable[[M, bytearray], list[Part]]

MAX_STRING_BYTES = 0x7FFF  # in flexible versions too

# Strings and bytes are copied when they are decoded, and often sent back in the response. So,
# records aside, one message may hold only this much of them, or else so many bytes for each array
# element that its reader accepts, if that is more.
MAX_TEXT_BYTES = 8 << 20
_TEXT_BYTES_FOR_AN_ELEMENT = 32


def decode(cls: type[M], version: int, data: bytes | memoryview, *, flexible: bool = False) -> M:
    """Read one message from the start of `data`. Raises WireError if it is damaged."""
    return reader(cls, version, flexible)(memoryview(data), 0, len(data))[0]


def encode(message: Message, version: int, *, flexible: bool = False) -> bytes:
    """The bytes of a message. It must not hold records that are still in a file."""
    parts: list[Any] = writer(type(message), version, flexible)(message, bytearray())
    return b"".join(parts)


def _long_text(data: memoryview) -> str:
    """Decode a long string, and refuse it if it could not be sent back in a response.

    A string can grow in decoding, because each byte that is not UTF-8 becomes three.
    """
    text = str(data[: MAX_STRING_BYTES + 1], "utf-8", "replace")
    if len(text.encode()) > MAX_STRING_BYTES:
        raise WireError(f"a string is longer than {MAX_STRING_BYTES} bytes")
    return text


def _check_text(size_bytes: int, max_elements: int) -> None:
    """Refuse a message whose strings and bytes together exceed their limit."""
    most_bytes = max(MAX_TEXT_BYTES, _TEXT_BYTES_FOR_AN_ELEMENT * max_elements)
    if size_bytes > most_bytes:
        raise WireError(f"over {most_bytes} bytes of names and data; see max.request.partitions")


def _excess(elements: int, left_bytes: int) -> WireError:
    """The error for an array that claims more elements than can be there, or are allowed."""
    if elements > left_bytes:
        return WireError(f"{elements} elements in {left_bytes} bytes")
    return WireError("too many elements; see max.request.partitions")


def _skip_tags(data: memoryview, position: int, budget: int) -> tuple[int, int]:
    """Skip a message's tagged fields. Returns the new position, and the elements still allowed."""
    tags, position = read_unsigned(data, position)
    if tags > min(budget, len(data) - position):
        raise _excess(tags, len(data) - position)
    for _ in range(tags):
        size, position = read_unsigned(data, read_unsigned(data, position)[1])
        position += size
    return position, budget - tags


class _GeneratedCode(ABC):
    """The text of a function that is being generated, and the objects that it refers to."""

    def __init__(self, version: int, flexible: bool) -> None:
        self.version = version
        self.flexible = flexible
        self._lines: list[str] = []
        self._depth = 0
        self._numbers = count()
        self._globals: dict[str, Any] = {
            "check_text": _check_text,
            "excess": _excess,
            "long_text": _long_text,
            "new": object.__new__,
            "read_unsigned": read_unsigned,
            "skip_tags": _skip_tags,
            "struct": struct,
            "unsigned": unsigned,
            "WireError": WireError,
        }

    def add(self, *lines: str) -> None:
        self._lines += ["    " * self._depth + line for line in lines]

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        self.add(opening)
        self._depth += 1
        yield
        self._depth -= 1

    def variable(self) -> str:
        return f"v{next(self._numbers)}"

    def constant(self, value: object) -> str:
        """Make an object available to the generated code, and return its name there."""
        name = self.variable()
        self._globals[name] = value
        return name

    def fields(self, declared: list[Field], this: str) -> None:
        """Generate the code for each field of the message in the variable `this`, in wire order."""
        for layout, run in runs(declared):
            if layout:
                self.fixed(layout, ", ".join(f"{this}.{field.name}" for field in run))
            else:
                for field in run:
                    self.value(field.type, f"{this}.{field.name}")
        if self.flexible:
            self.tags(tagged(declared), this)

    @abstractmethod
    def fixed(self, layout: str, places: str, /) -> None: ...

    @abstractmethod
    def value(self, kind: WireType, place: str, /) -> None: ...

    @abstractmethod
    def tags(self, known: list[Field], this: str, /) -> None: ...

    def length_format(self, kind: WireType) -> str:
        return "h" if kind.base is str else "i"

    def build(self, cls: type, name: str) -> Any:
        origin = f"<{name} {cls.__name__} v{self.version}>"
        exec(compile("\n".join(self._lines), origin, "exec"), self._globals)
        return self._globals[name]


class _ReaderCode(_GeneratedCode):
    """Generates a reader. Its code reads from `buf` at `pos`, and keeps each length in `n`.

    `budget` is how many more array elements the message may have. A slice past the end of `buf` is
    merely short, so the code checks `pos` only once, at the end.
    """

    def message(self, cls: Any, target: str) -> None:
        declared = fields_of(cls, self.version, self.flexible)
        this = self.variable()
        self.add(f"{target} = {this} = new({self.constant(cls)})")
        for field in declared:
            if not field.present or field.tag is not None:
                self.add(f"{this}.{field.name} = {self.constant(field.default)}")
        self.fields(declared, this)

    def fixed(self, layout: str, targets: str) -> None:
        packing = struct.Struct(">" + layout)
        self.add(f"{targets}, = {self.constant(packing.unpack_from)}(buf, pos)")
        self.add(f"pos += {packing.size}")

    def varint(self, target: str) -> None:
        self.add(f"{target}, pos = read_unsigned(buf, pos)")

    def compact_length(self, *, often_long: bool) -> None:
        self.add("if (n := buf[pos] - 1) < 127: pos += 1")
        if often_long:
            self.add("elif buf[pos + 1] < 128: n += 128 * buf[pos + 1] - 128; pos += 2")
        self.add("else: n, pos = read_unsigned(buf, pos); n -= 1")

    def tags(self, known: list[Field], this: str) -> None:
        self.add("if not buf[pos]: pos += 1")
        if not known:
            self.add("else: pos, budget = skip_tags(buf, pos, budget)")
            return
        number, end = self.variable(), self.variable()
        with self.block("else:"):
            self.varint("n")
            self.spend()
            with self.block("for _ in range(n):"):
                self.varint(number)
                self.varint(end)
                self.add(f"{end} += pos")
                for field in known:
                    with self.block(f"if {number} == {field.tag}:"):
                        self.tagged_value(field.type, f"{this}.{field.name}")
                        self.add(f"if pos > {end}: raise WireError('a tagged field overruns')")
                self.add(f"pos = {end}")

    def tagged_value(self, kind: WireType, target: str) -> None:
        if kind.format or not issubclass(kind.base, Message):
            self.value(kind, target)
        else:
            self.message(kind.base, target)  # None stands for an absent tag, not for null

    def spend(self) -> None:
        """Generate the check that `n` more elements can be there, and are within the budget."""
        self.add("if n > size - pos or (budget := budget - n) < 0: raise excess(n, size - pos)")

    def value(self, kind: WireType, target: str) -> None:
        if kind.format:
            self.fixed(kind.format, target)
        elif not issubclass(kind.base, Message):
            self.sized(kind, target)
        elif kind.nullable:
            self.fixed("b", "n")
            self.add(f"if n < 0: {target} = None")
            with self.block("else:"):
                self.message(kind.base, target)
        else:
            self.message(kind.base, target)

    def sized(self, kind: WireType, target: str) -> None:
        """Generate the code for a value that opens with its length: a string, bytes or an array."""
        if self.flexible:
            self.compact_length(often_long=kind.base is memoryview)
        else:
            self.fixed(self.length_format(kind), "n")
        refusal = "raise WireError('a field that must have a value is null')"
        self.add(f"if n < 0: {f'{target} = None' if kind.nullable else refusal}")
        with self.block("else:"):
            if kind.element:
                self.array(kind.element, target)
                return
            value = "buf[pos:pos + n]"
            if kind.base is not memoryview:
                self.add(f"if (text := text + n) > {MAX_TEXT_BYTES}: check_text(text, most)")
            if kind.base is str:
                short = f"n <= {MAX_STRING_BYTES // 3}"
                decoded = f"{value}.tobytes().decode('utf-8', 'replace')"
                value = f"{decoded} if {short} else long_text({value})"
            elif kind.base is bytes:
                value += ".tobytes()"
            self.add(f"{target} = {value}", "pos += n")

    def array(self, element: WireType, target: str) -> None:
        self.spend()
        if len(element.format) == 1:
            self.add(f"{target} = list(struct.unpack_from(f'>{{n}}{element.format}', buf, pos))")
            self.add(f"pos += n * {struct.calcsize('>' + element.format)}")
            return
        items, item = self.variable(), self.variable()
        self.add(f"{target} = {items} = []")
        # Most arrays have one element or none, and making a range for those takes extra time.
        with self.block("for _ in (0,) if n == 1 else range(n) if n else ():"):
            self.value(element, item)
            self.add(f"{items}.append({item})")


class _WriterCode(_GeneratedCode):
    """Generates a writer. Its code appends to `out`, but puts records into `parts` uncopied."""

    def message(self, cls: Any, this: str) -> None:
        self.fields(fields_of(cls, self.version, self.flexible), this)

    def fixed(self, layout: str, values: str) -> None:
        self.add(f"out += {self.constant(struct.Struct('>' + layout).pack)}({values})")

    def tags(self, known: list[Field], this: str) -> None:
        self.add("out.append(0)")
        if not known:
            return
        count_at, start = self.variable(), self.variable()
        if len(known) > 1:
            self.add(f"{count_at} = len(out) - 1")
        else:
            count_at = "-1"
        for field in known:
            value = f"{this}.{field.name}"
            if field.default is None:
                is_set = f"{value} is not None"
            else:
                is_set = value if field.default == () else f"{value} != {field.default!r}"
            with self.block(f"if {is_set}:"):
                self.add(f"out[{count_at}] += 1", f"out += {unsigned(field.tag or 0)!r}")
                self.add(f"{start} = len(out)")
                self.value(
                    WireType(field.type.base, False, field.type.format, field.type.element), value
                )
                self.add(f"out[{start}:{start}] = unsigned(len(out) - {start})")

    def value(self, kind: WireType, source: str) -> None:
        if kind.format:
            self.fixed(kind.format, source)
            return
        this = source
        if not source.isidentifier():
            self.add(f"{(this := self.variable())} = {source}")
        if not kind.optional:
            self.present(kind, this)
            return
        self.add(f"if {this} is None: out += {self.absent(kind)!r}")
        with self.block("else:"):
            self.present(kind, this)

    def absent(self, kind: WireType) -> bytes:
        if issubclass(kind.base, Message):
            return b"\xff"
        return self.length_bytes(kind, -1 if kind.nullable else 0)

    def length_bytes(self, kind: WireType, length: int) -> bytes:
        if self.flexible:
            return unsigned(length + 1)
        return struct.pack(">" + self.length_format(kind), length)

    def present(self, kind: WireType, this: str) -> None:
        if issubclass(kind.base, Message):
            if kind.nullable:
                self.add("out.append(1)")
            self.message(kind.base, this)
            return
        if kind.base is str:
            clip = f"[:{MAX_STRING_BYTES // 4}]" if kind.clipped else ""
            self.add(f"{this} = {this}{clip}.encode()")
        if kind.element:
            self.add(f"if not {this}: out += {self.length_bytes(kind, 0)!r}")
            with self.block("else:"):
                self.length(kind, this)
                with self.block(f"for {(item := self.variable())} in {this}:"):
                    self.value(kind.element, item)
            return
        self.length(kind, this)
        if kind.base is memoryview:
            self.add(f"if n: parts += out, {this}; out = bytearray()")
        else:
            self.add(f"out += {this}")

    def length(self, kind: WireType, this: str) -> None:
        self.add(f"n = len({this})")
        if kind.base is str:
            self.add(f"if n > {MAX_STRING_BYTES}: raise ValueError(f'a string of {{n}} bytes')")
        if self.flexible:
            self.add("if n < 127: out.append(n + 1)", "else: out += unsigned(n + 1)")
        else:
            self.fixed(self.length_format(kind), "n")


def _compile_reader(cls: type, version: int, flexible: bool) -> Any:
    source = _ReaderCode(version, flexible)
    truncated = f"raise WireError('{cls.__name__} v{version} ends early')"
    with source.block("def read(buf, pos, budget):"):
        source.add("size, most, text = len(buf), budget, 0")
        with source.block("try:"):
            source.message(cls, "result")
        source.add(f"except (struct.error, IndexError, OverflowError): {truncated} from None")
        source.add(f"if pos > size: {truncated}", "return result, pos")
    return source.build(cls, "read")


def _compile_writer(cls: type, version: int, flexible: bool) -> Any:
    source = _WriterCode(version, flexible)
    with source.block("def write(message, out):"):
        source.add("parts = []")
        source.message(cls, "message")
        source.add("parts.append(out)", "return parts")
    return source.build(cls, "write")


_compiled_reader: Callable[[type, int, bool], Any] = cache(_compile_reader)
_compiled_writer: Callable[[type, int, bool], Any] = cache(_compile_writer)


def reader(cls: type[M], version: int, flexible: bool) -> Reader[M]:
    """The reader for one version. On damaged input it raises WireError, and nothing else."""
    read: Reader[M] = _compiled_reader(cls, version, flexible)
    return read


def writer(cls: type[M], version: int, flexible: bool) -> Writer[M]:
    """The writer for one version, which leaves out the fields that this version lacks.

    A string longer than MAX_STRING_BYTES is a ValueError, except that an error message is cut.
    """
    write: Writer[M] = _compiled_writer(cls, version, flexible)
    return write
