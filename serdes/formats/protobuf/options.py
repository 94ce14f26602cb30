"""Prints options. A custom option is an extension, so it is decoded with the schema's own types."""

from collections.abc import Sequence
from typing import Any

from google.protobuf import message_factory, text_encoding, text_format
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import Message

from serdes.formats.protobuf.descriptors import messages_of


class OptionPrinter:
    def __init__(self, files: Sequence[FileDescriptorProto]) -> None:
        self._pool = DescriptorPool()
        self._inner_scopes: set[str] = set()  # names that could hide a package of the same name
        for file in files:
            self._pool.Add(file)
            self._inner_scopes.update(file.package.split(".")[1:])
            self._inner_scopes.update(enum.name for enum in file.enum_type)
            self._inner_scopes.update(service.name for service in file.service)
            for _, message in messages_of(file):
                self._inner_scopes.update([message.name], (enum.name for enum in message.enum_type))

    def assignments(self, options: Message) -> list[str]:
        """Each option as `name = value`, in the order of their numbers."""
        data = options.SerializeToString()
        if not data:
            return []
        try:
            descriptor = self._pool.FindMessageTypeByName(options.DESCRIPTOR.full_name)
        except KeyError:
            pass  # nothing imports descriptor.proto, so there are no custom options
        else:
            options = message_factory.GetMessageClass(descriptor).FromString(data)
        return [
            f"{self._name(field)} = {self._value(field, item)}"
            for field, value in sorted(options.ListFields(), key=lambda pair: pair[0].number)
            for item in (
                [value] if isinstance(value, Message | str | bytes | int | float) else value
            )
        ]

    def _name(self, field: FieldDescriptor) -> str:
        if not field.is_extension:
            return str(field.name)
        first, dot, _ = field.full_name.partition(".")
        is_plain = dot and first not in self._inner_scopes
        return f"({field.full_name})" if is_plain else f"(.{field.full_name})"

    def _value(self, field: FieldDescriptor, value: Any) -> str:
        if isinstance(value, Message):
            body = text_format.MessageToString(value, as_one_line=True, as_utf8=True)
            return f"{{ {body} }}" if body else "{}"
        if isinstance(value, str | bytes):
            return quoted(value)
        if field.enum_type and value in field.enum_type.values_by_number:
            return str(field.enum_type.values_by_number[value].name)
        return repr(value).lower()


def quoted(value: str | bytes) -> str:
    """A string literal. The library gives bytes for a string that is not UTF-8."""
    if isinstance(value, bytes):
        return f'"{text_encoding.CEscape(value, as_utf8=False)}"'
    return f'"{text_encoding.CEscape(value.encode(), as_utf8=True)}"'
