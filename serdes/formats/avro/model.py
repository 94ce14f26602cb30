"""The types of an Avro schema.

Wherever a record, an enum or a fixed is used, a type of the kind `reference` stands for it, and
the definition is in a table by full name. So the types form trees, even if the schema is recursive.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

PRIMITIVES = frozenset(("null", "boolean", "int", "long", "float", "double", "bytes", "string"))
NAMED_KINDS = frozenset(("record", "enum", "fixed"))


@dataclass(eq=False, slots=True)
class AvroType:
    kind: str  # a primitive, a named kind, array, map, union or reference
    name: str = ""  # the full name of a named kind or of a reference
    children: list["AvroType"] = field(default_factory=list)  # branches, or the one item type
    fields: list["AvroField"] = field(default_factory=list)
    symbols: list[str] = field(default_factory=list)
    default: str | None = None  # an enum's
    size: int = 0
    doc: str | None = None
    aliases: list[str] = field(default_factory=list)  # full names
    properties: dict[str, Any] = field(default_factory=dict)
    is_error: bool = False  # a record that was declared with the type `error`


@dataclass(eq=False, slots=True)
class AvroField:
    name: str
    type: AvroType
    doc: str | None
    has_default: bool
    default: Any
    order: str
    aliases: list[str]
    properties: dict[str, Any]


def resolve(avro_type: AvroType, named: Mapping[str, AvroType]) -> AvroType:
    return named[avro_type.name] if avro_type.kind == "reference" else avro_type


def namespace_of(full_name: str) -> str:
    return full_name.rpartition(".")[0]


def simple_name(full_name: str) -> str:
    return full_name.rpartition(".")[2]
