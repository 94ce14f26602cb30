"""Turns the JSON of an Avro schema into types, and refuses what Java's parser refuses."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from serdes.formats.avro.defaults import check_defaults
from serdes.formats.avro.model import PRIMITIVES, AvroField, AvroType, namespace_of
from serdes.formats.avro.printer import print_avro
from serdes.formats.json_text import read_json, without_comments, write_json
from serdes.formats.schema import (
    InvalidSchemaError,
    ParsedSchema,
    SchemaTooLargeError,
    SchemaType,
    shorten,
)

MAX_NAME_LENGTH = 500  # of a full name: each type in a namespace holds a copy of it

_TYPE_KEYS = frozenset(
    ("type", "name", "namespace", "doc", "aliases", "fields", "items", "values", "size", "symbols")
)
_FIELD_KEYS = frozenset(("name", "type", "doc", "default", "order", "aliases"))
_DOUBLE = re.compile(r"[+-]?(NaN|Infinity|([0-9]++\.?[0-9]*+|\.[0-9]++)([eE][+-]?[0-9]++)?)")


@dataclass(frozen=True, eq=False)
class AvroSchema(ParsedSchema):
    root: AvroType
    named: Mapping[str, AvroType]  # by full name, with those of the dependencies

    def standalone(self) -> str:
        """The text with the dependencies' types defined in it, for a library that encodes data."""
        return print_avro(self.root, self.named, ())


def parse_avro(text: str, dependencies: Mapping[str, str], *, strict: bool) -> AvroSchema:
    named: dict[str, AvroType] = {}
    for dependency, name in {text: name for name, text in dependencies.items()}.items():
        try:
            _AvroParser(named, strict=False).read(dependency)
        except InvalidSchemaError as error:
            raise type(error)(f"In the reference {shorten(name)}: {error}") from None
    known = list(named)
    root = _AvroParser(named, strict=strict).read(text)
    canonical = print_avro(root, named, known)
    normalized = print_avro(root, named, known, normalize=True)
    return AvroSchema(SchemaType.AVRO, canonical, normalized, root, named)


class _AvroParser:
    """Reads one text, and adds its definitions to `named`."""

    def __init__(self, named: dict[str, AvroType], *, strict: bool) -> None:
        self._named = named
        self._strict = strict
        self._records: list[AvroType] = []
        self._namespaces: set[str] = set()  # those that are checked
        self._enclosing: list[str] = []  # the records whose fields are being read
        self._used: dict[str, str] = {}  # the first place where each name is used
        self._place = "the schema"

    def read(self, text: str) -> AvroType:
        root = self._type(read_json(without_comments(text), float), "")
        for name, place in self._used.items():  # a name may be used before its definition
            if name not in self._named:
                self._place = place
                raise self._invalid(f"the type {shorten(name)} is not defined")
        if self._strict:
            check_defaults(self._records, self._named)
        return root

    def _invalid(self, problem: str) -> InvalidSchemaError:
        return InvalidSchemaError(f"In {shorten(self._place)}, {problem}")

    def _type(self, node: Any, namespace: str) -> AvroType:
        if isinstance(node, str):
            return AvroType(node) if node in PRIMITIVES else self._reference(node, namespace)
        if isinstance(node, list):
            branches = [self._type(branch, namespace) for branch in node]
            if any(branch.kind == "union" for branch in branches):
                raise self._invalid("a union lies directly in a union")
            self._check_unique("union branch", (each.name or each.kind for each in branches))
            return AvroType("union", children=branches)
        if not isinstance(node, dict):
            raise self._invalid(f"{write_json(node)} is not a type")
        kind = self._text(node, "type")
        if kind in PRIMITIVES:
            return AvroType(kind, properties=_others(node, _TYPE_KEYS))
        if kind in ("array", "map"):
            item = self._type(self._get(node, "items" if kind == "array" else "values"), namespace)
            return AvroType(kind, children=[item], properties=_others(node, _TYPE_KEYS))
        if kind in ("record", "error", "enum", "fixed"):
            return AvroType("reference", self._define(node, kind, namespace))
        return self._reference(kind, namespace)

    def _reference(self, name: str, namespace: str) -> AvroType:
        full_name = name if "." in name else _qualify(name, namespace)
        # A name may also mean a type without a namespace, and in Avro 1.11 an enclosing record.
        is_plain = name in self._named or (name in self._enclosing and not self._strict)
        if is_plain and full_name not in self._named:
            full_name = name
        self._used.setdefault(full_name, self._place)
        return AvroType("reference", full_name)

    def _define(self, node: dict[str, Any], kind: str, outer: str) -> str:
        namespace = _optional_text(node, "namespace")
        name = self._full_name(self._text(node, "name"), outer if namespace is None else namespace)
        if name in PRIMITIVES:
            raise self._invalid(f"a type is named after the primitive {name}")
        named = AvroType("record" if kind == "error" else kind, name, is_error=kind == "error")
        named.doc = _optional_text(node, "doc")
        named.properties = _others(node, _TYPE_KEYS)
        outer_place, self._place = self._place, f"{kind} {name}"
        aliases = [self._full_name(alias, namespace_of(name)) for alias in self._aliases(node)]
        named.aliases = list(dict.fromkeys(aliases))
        if kind == "enum":
            self._read_enum(node, named)
        elif kind == "fixed":
            named.size = self._get(node, "size")
            if type(named.size) is not int or not 0 <= named.size < 2**31 - 8:
                raise self._invalid("the size is not a number of bytes")
        else:
            self._records.append(named)
            self._enclosing.append(name)
            named.fields = [self._field(field, name) for field in self._list(node, "fields")]
            self._enclosing.pop()
            self._check_unique("field", (field.name for field in named.fields))
        first = self._named.setdefault(name, named)
        if first is not named and _essence(first) != _essence(named):
            raise self._invalid("the name is defined for the second time, and differently")
        self._place = outer_place
        return name

    def _read_enum(self, node: dict[str, Any], enum: AvroType) -> None:
        enum.symbols = self._list(node, "symbols")
        for symbol in enum.symbols:
            if not isinstance(symbol, str):
                raise self._invalid("a symbol is not a string")
            self._check_name(symbol)
        self._check_unique("symbol", enum.symbols)
        enum.properties.pop("default", None)
        enum.default = _optional_text(node, "default")
        if enum.default is not None and enum.default not in enum.symbols:
            raise self._invalid(f"the default {shorten(enum.default)} is not one of the symbols")

    def _field(self, node: Any, record: str) -> AvroField:
        if not isinstance(node, dict):
            raise self._invalid("a field is not an object")
        name = self._text(node, "name")
        self._check_name(name)
        outer_place, self._place = self._place, f"field {record}.{name}"
        field_type = self._type(self._get(node, "type"), namespace_of(record))
        order = str(node.get("order", "ascending")).lower()
        if order not in ("ascending", "descending", "ignore"):
            raise self._invalid("the order is not ascending, descending or ignore")
        default = node.get("default")
        is_float = field_type.kind in ("float", "double")
        if is_float and isinstance(default, str) and _DOUBLE.fullmatch(default.strip()):
            default = float(default)  # JSON has no other way to write NaN and the infinities
        aliases = list(dict.fromkeys(self._aliases(node)))
        self._place = outer_place
        doc, properties = _optional_text(node, "doc"), _others(node, _FIELD_KEYS)
        return AvroField(
            name, field_type, doc, "default" in node, default, order, aliases, properties
        )

    def _aliases(self, node: dict[str, Any]) -> list[str]:
        aliases = self._list(node, "aliases") if "aliases" in node else []
        if not all(isinstance(alias, str) for alias in aliases):
            raise self._invalid("an alias is not a string")
        return aliases

    def _full_name(self, name: str, namespace: str) -> str:
        full_name = _qualify(name, namespace)
        namespace, dot, own = full_name.rpartition(".")
        if dot and namespace not in self._namespaces:
            self._namespaces.add(namespace)
            for part in namespace.split("."):
                self._check_name(part)
        self._check_name(own)
        return full_name

    def _check_name(self, name: str) -> None:
        if not self._strict or (name.isascii() and name.isidentifier()):
            return
        letters = name.replace("_", "a")
        if not letters[:1].isalpha() or not all(c.isalpha() or c.isdecimal() for c in letters):
            raise self._invalid(
                f"'{shorten(name)}' is not a name: use letters, digits and _, and no digit first"
            )

    def _check_unique(self, what: str, names: Iterable[str]) -> None:
        for name, count in Counter(names).items():
            if count > 1:
                raise self._invalid(f"the {what} {shorten(name)} appears more than once")

    def _get(self, node: dict[str, Any], key: str) -> Any:
        if key not in node:
            raise self._invalid(f'"{key}" is missing')
        return node[key]

    def _text(self, node: dict[str, Any], key: str) -> str:
        if not isinstance(value := self._get(node, key), str):
            raise self._invalid(f'"{key}" is not a string')
        return value

    def _list(self, node: dict[str, Any], key: str) -> list[Any]:
        if not isinstance(value := self._get(node, key), list):
            raise self._invalid(f'"{key}" is not an array')
        return value


def _qualify(name: str, namespace: str) -> str:
    full_name = name.removeprefix(".") if "." in name or not namespace else f"{namespace}.{name}"
    if len(full_name) > MAX_NAME_LENGTH:
        raise SchemaTooLargeError(
            f"The name {shorten(full_name)} is longer than {MAX_NAME_LENGTH} characters"
        )
    return full_name


def _essence(avro_type: AvroType) -> list[Any]:
    """What two definitions of one name must agree in: all but their docs and aliases."""
    fields = [
        (f.name, _essence(f.type), f.has_default, f.default, f.order, f.properties)
        for f in avro_type.fields
    ]
    own = [avro_type.kind, avro_type.name, avro_type.symbols, avro_type.size, avro_type.properties]
    return [*own, *fields, *map(_essence, avro_type.children)]


def _optional_text(node: dict[str, Any], key: str) -> str | None:
    value = node.get(key)
    return value if isinstance(value, str) else None


def _others(node: dict[str, Any], reserved: frozenset[str]) -> dict[str, Any]:
    return {key: value for key, value in node.items() if key not in reserved}
