"""Generates the code that writes a message."""

import struct
import sys
from typing import Any

from protocol.codec.generated import MAX_STRING_BYTES, GeneratedCode
from protocol.errors import TooManyElementsError
from protocol.layout import Field, WireType, fields_of
from protocol.varint import unsigned
from protocol.wire import EncodedArray, Message

_MAX_COPIED_BYTES = 16 << 10  # a larger array that is encoded already becomes a part of its own

_NAMES = {
    "EncodedArray": EncodedArray,
    "TooManyElementsError": TooManyElementsError,
    "unsigned": unsigned,
}


class _WriterCode(GeneratedCode):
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
                self.array(kind, kind.element, this)
            return
        self.length(kind, this)
        if kind.base is memoryview:
            self.add(f"if n: parts += out, {this}; out = bytearray()")
        else:
            self.add(f"out += {this}")

    def array(self, kind: WireType, element: WireType, this: str) -> None:
        """Generate the code for the `n` elements of an array."""
        if not kind.may_be_encoded:
            self.elements(element, this)
            return
        with self.block(f"if type({this}) is EncodedArray:"):
            self.add(f"if len({this}.data) <= {_MAX_COPIED_BYTES}: out += {this}.data")
            self.add(f"else: parts += out, {this}.data; out = bytearray()")
        with self.block("else:"):
            self.elements(element, this)

    def elements(self, element: WireType, this: str) -> None:
        if self.in_steps:
            this = f"tuple({this})"  # it may be a list that changes during a pause
        else:
            self.add("if (budget := budget - n) < 0: raise TooManyElementsError('a long message')")
        with self.block(f"for {(item := self.variable())} in {this}:"):
            self.value(element, item)
            self.count_step()

    def length(self, kind: WireType, this: str) -> None:
        self.add(f"n = len({this})")
        if kind.base is str:
            self.add(f"if n > {MAX_STRING_BYTES}: raise ValueError(f'a string of {{n}} bytes')")
        if self.flexible:
            self.add("if n < 127: out.append(n + 1)", "else: out += unsigned(n + 1)")
        else:
            self.fixed(self.length_format(kind), "n")


def compile_writer(cls: type, version: int, flexible: bool, in_steps: bool) -> Any:
    source = _WriterCode(version, flexible, in_steps, _NAMES)
    with source.block(f"def write(message, out, budget={sys.maxsize}):"):
        source.add("parts = []")
        source.begin_steps()
        source.message(cls, "message")
        source.add("parts.append(out)", "return parts")
    return source.build(cls, "write")
