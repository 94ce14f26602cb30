"""Prints a FileDescriptorProto as the text from which protoc makes the same descriptor.

Types have their full names. Messages keep their order even when all else is sorted, because a
record names its message by position. A map or a group takes such a position too, so a nested
message is printed before the maps and groups that follow it in the descriptor.
"""

import heapq
import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    Edition,
    EnumDescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
    ServiceDescriptorProto,
)
from google.protobuf.message import Message

from serdes.formats.protobuf.descriptors import oneof_of, type_keyword, written_label
from serdes.formats.protobuf.options import OptionPrinter, quoted

T = TypeVar("T")

_MAX_FIELD_NUMBER = 2**29 - 1
_MAX_INT32 = 2**31 - 1
_VISIBILITY = ("", "local ", "export ")  # since edition 2024


class _Statement(NamedTuple):
    """A field, a oneof or an extend block."""

    lines: list[str]
    positions: list[int]  # of the messages that its maps and groups declare


class _MessageScope(NamedTuple):
    """The messages of a file or of a message, and their positions by full name."""

    name: str
    messages: Sequence[DescriptorProto]
    positions: dict[str, int]


def _scope(name: str, messages: Sequence[DescriptorProto]) -> _MessageScope:
    positions = {f"{name}.{message.name}": index for index, message in enumerate(messages)}
    return _MessageScope(name, messages, positions)


class ProtoPrinter:
    def __init__(self, file: FileDescriptorProto, options: OptionPrinter, normalize: bool) -> None:
        self._file = file
        self._options = options
        self._normalize = normalize

    def text(self) -> str:
        file = self._file
        head = [f'syntax = "{file.syntax or "proto2"}";']
        if file.syntax == "editions":
            head = [f'edition = "{Edition.Name(file.edition).removeprefix("EDITION_")}";']
        if file.package:
            head.append(f"package {file.package};")
        scope = _scope(f".{file.package}" if file.package else "", file.message_type)
        sections = [
            head,
            self._imports(),
            self._option_lines(file.options),
            self._members(scope, [], file.extension),
            [line for enum in file.enum_type for line in self._enum(enum)],
            [line for service in file.service for line in self._service(service)],
        ]
        return "\n\n".join("\n".join(section) for section in sections if section) + "\n"

    def _sorted(self, items: Iterable[T], key: Callable[[T], Any]) -> list[T]:
        return sorted(items, key=key) if self._normalize else list(items)

    def _imports(self) -> list[str]:
        file = self._file
        kinds = dict.fromkeys(file.public_dependency, "public ")
        kinds |= dict.fromkeys(file.weak_dependency, "weak ")
        imports = self._sorted(enumerate(file.dependency), lambda pair: pair[1])
        for_options = self._sorted(getattr(file, "option_dependency", ()), str)
        lines = [f"import {kinds.get(index, '')}{quoted(name)};" for index, name in imports]
        return lines + [f"import option {quoted(name)};" for name in for_options]

    def _members(
        self,
        scope: _MessageScope,
        fields: list[_Statement],
        extensions: Iterable[FieldDescriptorProto],
    ) -> list[str]:
        """The fields, extend blocks and messages, ordered so that messages keep their positions."""
        extends = [
            self._block_of_fields(f"extend {extendee}", [], members, scope)
            for extendee, members in groupby(extensions, lambda field: field.extendee)
        ]
        implied = {index for each in fields + extends for index in each.positions}
        waiting = deque(index for index in range(len(scope.messages)) if index not in implied)
        due: list[tuple[float, _Statement]] = []
        for extend in reversed(extends):  # as late as the groups in it and after it allow
            due.append((min(extend.positions, default=due[-1][0] if due else math.inf), extend))
        early = [(min(field.positions, default=-1), field) for field in fields]
        lines: list[str] = []
        position = 0
        for _, statement in heapq.merge(early, reversed(due), key=lambda pair: pair[0]):
            while statement.positions and waiting and waiting[0] <= position:
                lines += self._message(scope.messages[waiting.popleft()], scope)
                position += 1
            lines += statement.lines
            position += len(statement.positions)
        for index in waiting:
            lines += self._message(scope.messages[index], scope)
        return lines

    def _message(self, message: DescriptorProto, outer: _MessageScope) -> list[str]:
        head = f"{_VISIBILITY[getattr(message, 'visibility', 0)]}message {message.name}"
        return _block(head, self._message_body(message, outer))

    def _message_body(self, message: DescriptorProto, outer: _MessageScope) -> list[str]:
        scope = _scope(f"{outer.name}.{message.name}", message.nested_type)
        oneofs: dict[int, list[FieldDescriptorProto]] = {}
        fields = self._sorted(message.field, lambda field: field.number)
        for field in fields:
            if (index := oneof_of(field)) is not None:
                oneofs.setdefault(index, []).append(field)
        statements = []
        for field in fields:
            if (index := oneof_of(field)) is None:
                statements.append(self._field(field, scope))
            elif members := oneofs.pop(index, None):
                oneof = message.oneof_decl[index]
                options = self._option_lines(oneof.options)
                statements.append(
                    self._block_of_fields(f"oneof {oneof.name}", options, members, scope)
                )
        last = _MAX_INT32 - 1 if message.options.message_set_wire_format else _MAX_FIELD_NUMBER
        reserved = [(each.start, each.end - 1) for each in message.reserved_range]
        return [
            *self._option_lines(message.options),
            *self._reserved(reserved, last, message.reserved_name),
            *self._members(scope, statements, message.extension),
            *(line for enum in message.enum_type for line in self._enum(enum)),
            *(
                f"extensions {_range(each.start, each.end - 1, last)}{self._suffix(each.options)};"
                for each in self._sorted(message.extension_range, lambda each: each.start)
            ),
        ]

    def _block_of_fields(
        self,
        head: str,
        options: list[str],
        fields: Iterable[FieldDescriptorProto],
        scope: _MessageScope,
    ) -> _Statement:
        parts = [self._field(field, scope) for field in fields]
        lines = _block(head, options + [line for part in parts for line in part.lines])
        return _Statement(lines, [index for part in parts for index in part.positions])

    def _field(self, field: FieldDescriptorProto, scope: _MessageScope) -> _Statement:
        label = written_label(field, self._file.syntax)
        position = scope.positions.get(field.type_name)
        tail = f"= {field.number}{self._suffix(field.options, _pseudo_options(field))}"
        if position is not None:
            message = scope.messages[position]
            if message.options.map_entry:
                key, value = map(_type_name, message.field)
                return _Statement([f"map<{key}, {value}> {field.name} {tail};"], [position])
            if field.type == field.TYPE_GROUP:
                head = f"{label} group {message.name} {tail}".lstrip()
                return _Statement(_block(head, self._message_body(message, scope)), [position])
        return _Statement([f"{label} {_type_name(field)} {field.name} {tail};".lstrip()], [])

    def _enum(self, enum: EnumDescriptorProto) -> list[str]:
        # The first value is the default, so it stays first.
        values = [*enum.value[:1], *self._sorted(enum.value[1:], lambda value: value.number)]
        reserved = [(each.start, each.end) for each in enum.reserved_range]
        body = [
            *self._option_lines(enum.options),
            *self._reserved(reserved, _MAX_INT32, enum.reserved_name),
            *(f"{value.name} = {value.number}{self._suffix(value.options)};" for value in values),
        ]
        return _block(f"{_VISIBILITY[getattr(enum, 'visibility', 0)]}enum {enum.name}", body)

    def _service(self, service: ServiceDescriptorProto) -> list[str]:
        body = self._option_lines(service.options)
        for method in service.method:
            request = "stream " * method.client_streaming + method.input_type
            response = "stream " * method.server_streaming + method.output_type
            head = f"rpc {method.name}({request}) returns ({response})"
            has_body = method.HasField("options")
            body += _block(head, self._option_lines(method.options)) if has_body else [f"{head};"]
        return _block(f"service {service.name}", body)

    def _reserved(
        self, ranges: list[tuple[int, int]], last: int, names: Iterable[str]
    ) -> list[str]:
        items = [_range(*each, last) for each in self._sorted(ranges, tuple)]
        is_bare = self._file.syntax == "editions"
        items += [name if is_bare else quoted(name) for name in self._sorted(names, str)]
        return [f"reserved {item};" for item in items]

    def _option_lines(self, options: Message) -> list[str]:
        return [f"option {each};" for each in self._options.assignments(options)]

    def _suffix(self, options: Message, first: Sequence[str] = ()) -> str:
        assignments = [*first, *self._options.assignments(options)]
        return f" [{', '.join(assignments)}]" if assignments else ""


def _pseudo_options(field: FieldDescriptorProto) -> list[str]:
    """What the text has among a field's options, and the descriptor has beside them."""
    options = []
    if field.HasField("default_value"):
        value = field.default_value
        if field.type == field.TYPE_STRING:
            value = quoted(value)
        elif field.type == field.TYPE_BYTES:
            value = f'"{value}"'  # the descriptor holds it escaped
        options.append(f"default = {value}")
    if field.HasField("json_name"):
        options.append(f"json_name = {quoted(field.json_name)}")
    return options


def _type_name(field: FieldDescriptorProto) -> str:
    return field.type_name or type_keyword(field)


def _range(first: int, last: int, highest: int) -> str:
    return str(first) if first == last else f"{first} to {'max' if last == highest else last}"


def _block(head: str, body: list[str]) -> list[str]:
    return [f"{head} {{", *(f"  {line}" for line in body), "}"] if body else [f"{head} {{}}"]
