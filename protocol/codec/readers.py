"""Generates the code that reads a message."""

import struct
from typing import Any

from protocol.codec.generated import (
    ELEMENTS_IN_A_STEP,
    MAX_STRING_BYTES,
    NUMBERS_IN_A_STEP,
    GeneratedCode,
)
from protocol.errors import TooManyElementsError, WireError
from protocol.layout import Field, WireType, fields_of
from protocol.steps import Steps
from protocol.varint import read_unsigned
from protocol.wire import Message

# Strings and bytes are copied when they are decoded, and often sent back in the response. So,
# records aside, one message may hold only this much of them, or else so many bytes for each array
# element that its reader accepts, if that is more.
MAX_TEXT_BYTES = 8 << 20
_TEXT_BYTES_FOR_AN_ELEMENT = 32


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
        raise TooManyElementsError(f"over {most_bytes} bytes of names and data")


def _excess(elements: int, left_bytes: int) -> WireError:
    """The error for an array that claims more elements than can be there, or are allowed."""
    if elements > left_bytes:
        return WireError(f"{elements} elements in {left_bytes} bytes")
    return TooManyElementsError("too many elements")


def _skip_tags(data: memoryview, position: int, budget: int) -> tuple[int, int]:
    """Skip a message's tagged fields. Returns the new position, and the elements still allowed."""
    tags, position = read_unsigned(data, position)
    if tags > min(budget, len(data) - position):
        raise _excess(tags, len(data) - position)
    for _ in range(tags):
        size, position = read_unsigned(data, read_unsigned(data, position)[1])
        position += size
    return position, budget - tags


def _read_numbers(format_: str, count: int, data: memoryview, position: int) -> Steps[list[Any]]:
    numbers: list[Any] = []
    width = struct.calcsize(f">{format_}")
    for first in range(0, count, NUMBERS_IN_A_STEP):
        layout = f">{min(count - first, NUMBERS_IN_A_STEP)}{format_}"
        numbers += struct.unpack_from(layout, data, position + first * width)
        yield
    return numbers


_NAMES = {
    "check_text": _check_text,
    "excess": _excess,
    "long_text": _long_text,
    "new": object.__new__,
    "read_numbers": _read_numbers,
    "read_unsigned": read_unsigned,
    "skip_tags": _skip_tags,
    "struct": struct,
    "WireError": WireError,
}


class _ReaderCode(GeneratedCode):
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
        if not known and not self.in_steps:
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
                self.count_step()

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
                if kind.most:
                    problem = (
                        f"{{n}} {target.partition('.')[2]} in one list; the most is {kind.most}"
                    )
                    self.add(f"if n > {kind.most}: raise WireError(f'{problem}')")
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
            value = f"list(struct.unpack_from(f'>{{n}}{element.format}', buf, pos))"
            if self.in_steps:
                in_steps = f"(yield from read_numbers({element.format!r}, n, buf, pos))"
                value += f" if n < {ELEMENTS_IN_A_STEP} else {in_steps}"
            self.add(f"{target} = {value}")
            self.add(f"pos += n * {struct.calcsize('>' + element.format)}")
            return
        items, item = self.variable(), self.variable()
        self.add(f"{target} = {items} = []")
        # Most arrays have one element or none, and making a range for those takes extra time.
        with self.block("for _ in (0,) if n == 1 else range(n) if n else ():"):
            self.value(element, item)
            self.add(f"{items}.append({item})")
            self.count_step()


def compile_reader(cls: type, version: int, flexible: bool, in_steps: bool) -> Any:
    source = _ReaderCode(version, flexible, in_steps, _NAMES)
    truncated = f"raise WireError('{cls.__name__} v{version} ends early')"
    with source.block("def read(buf, pos, budget):"):
        source.add("size, most, text = len(buf), budget, 0")
        source.begin_steps()
        with source.block("try:"):
            source.message(cls, "result")
        source.add(f"except (struct.error, IndexError, OverflowError): {truncated} from None")
        source.add(f"if pos > size: {truncated}")
        source.add("return result, most - budget" if in_steps else "return result, pos")
    return source.build(cls, "read")
