"""Prints Avro types with the keys in the order of Java's `Schema.toString`."""

from collections.abc import Iterable, Mapping
from typing import Any

from serdes.formats.avro.model import PRIMITIVES, AvroField, AvroType, namespace_of, simple_name
from serdes.formats.json_text import too_deep, with_sorted_keys, write_json
from serdes.formats.schema import MAX_DEPTH

_TYPE_WORDS = PRIMITIVES | {"record", "enum", "array", "map", "union", "fixed"}


def print_avro(
    root: AvroType, named: Mapping[str, AvroType], known: Iterable[str], *, normalize: bool = False
) -> str:
    """The text of `root`. Each named type is defined at its first use, unless it is `known`."""
    return write_json(_AvroPrinter(named, set(known), normalize).type(root, "", 0))


class _AvroPrinter:
    def __init__(self, named: Mapping[str, AvroType], known: set[str], normalize: bool) -> None:
        self._named = named
        self._known = known
        self._normalize = normalize

    def type(self, avro_type: AvroType, namespace: str, depth: int) -> Any:
        if depth > MAX_DEPTH:  # a definition moves to its first use, which may lie deeper
            raise too_deep()
        kind = avro_type.kind
        if kind == "reference":
            if avro_type.name in self._known:
                return _relative(avro_type.name, namespace)
            self._known.add(avro_type.name)
            return self._definition(self._named[avro_type.name], namespace, depth)
        children = [self.type(child, namespace, depth + 1) for child in avro_type.children]
        if kind == "union":
            return children
        node = {"type": kind}
        if children:
            node["items" if kind == "array" else "values"] = children[0]
        node |= self._properties(avro_type.properties)
        return node if len(node) > 1 else kind

    def _definition(self, named: AvroType, outer: str, depth: int) -> dict[str, Any]:
        namespace = namespace_of(named.name)
        node: dict[str, Any] = {"type": "error" if named.is_error else named.kind}
        node["name"] = simple_name(named.name)
        if namespace != outer:
            node["namespace"] = namespace
        if named.doc is not None:
            node["doc"] = named.doc
        if named.kind == "record":
            node["fields"] = [self._field(field, namespace, depth + 3) for field in named.fields]
        elif named.kind == "enum":
            node["symbols"] = named.symbols
            if named.default is not None:
                node["default"] = named.default
        else:
            node["size"] = named.size
        node |= self._properties(named.properties)
        if named.aliases:
            node["aliases"] = [
                _relative(alias, namespace) if "." in alias or not namespace else f".{alias}"
                for alias in self._aliases(named.aliases)
            ]
        return node

    def _field(self, field: AvroField, namespace: str, depth: int) -> dict[str, Any]:
        node = {"name": field.name, "type": self.type(field.type, namespace, depth)}
        if field.doc is not None:
            node["doc"] = field.doc
        if field.has_default:
            node["default"] = field.default
        if field.order != "ascending":
            node["order"] = field.order
        if field.aliases:
            node["aliases"] = self._aliases(field.aliases)
        node |= self._properties(field.properties)
        return node

    def _aliases(self, aliases: list[str]) -> list[str]:
        return sorted(aliases) if self._normalize else aliases

    def _properties(self, properties: dict[str, Any]) -> Any:
        return with_sorted_keys(properties) if self._normalize else properties


def _relative(full_name: str, namespace: str) -> str:
    space, _, name = full_name.rpartition(".")
    return name if space == namespace and name not in _TYPE_WORDS else full_name
