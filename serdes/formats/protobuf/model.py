"""A parsed Protobuf schema, as plain data."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from serdes.formats.schema import ParsedSchema

if TYPE_CHECKING:
    from google.protobuf.descriptor import FileDescriptor


class ProtobufField(NamedTuple):
    """What compatibility depends on. A map is a field whose type is the message of its entries."""

    name: str
    type: str  # a scalar's keyword, or enum, message, group or map
    type_name: str  # the full name, if the type is not a scalar
    label: str  # optional, required or repeated if the text says so, and otherwise empty
    oneof: str


@dataclass(frozen=True, eq=False)
class ProtobufSchema(ParsedSchema):
    files: tuple[bytes, ...]  # FileDescriptorProtos, each after its imports, and this one last
    package: str
    messages: Mapping[str, Mapping[int, ProtobufField]]  # of all files, by full name and number
    declared: tuple[str, ...]  # the messages of this file, without those of maps' entries

    @property
    def serialized(self) -> str:
        """The FileDescriptorProto in base64, as `format=serialized` returns it."""
        return base64.b64encode(self.files[-1]).decode()

    def file_descriptor(self) -> "FileDescriptor":
        """This file's descriptor, in a new pool that holds its imports too."""
        from google.protobuf.descriptor_pool import DescriptorPool

        pool = DescriptorPool()
        descriptors: list[FileDescriptor] = [pool.AddSerializedFile(file) for file in self.files]
        return descriptors[-1]
