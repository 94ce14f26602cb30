"""Checks a JSON Schema, and resolves each `$ref` within it or among its dependencies.

A URI is only ever a name here. Nothing is read from a file or a network.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin

from serdes.formats.json_schema.keywords import (
    ONE_SCHEMA,
    REFERENCES,
    SCHEMA_LISTS,
    SCHEMA_MAPS,
    SHAPES,
    UNDECLARED,
    draft_of,
    is_in_draft,
    is_names,
)
from serdes.formats.json_schema.nodes import JsonNode, make_node
from serdes.formats.json_text import read_json, with_sorted_keys, write_json
from serdes.formats.schema import (
    InvalidSchemaError,
    ParsedSchema,
    SchemaTooLargeError,
    SchemaType,
    shorten,
)

MAX_URI_LENGTH = 2000

_KNOWN = frozenset((*SHAPES, *ONE_SCHEMA, "const"))
_RESTRICT_NOTHING = frozenset(
    ("title", "description", "format", "definitions", "$defs", "$id", "$anchor", "$schema")
)


@dataclass(frozen=True, eq=False)
class JsonSchema(ParsedSchema):
    dependencies: Mapping[str, str]

    def graph(self) -> JsonNode:
        """The root node. It is built on demand, since a graph can be too deep to pickle."""
        document = read_json(self.canonical, Decimal)
        return _JsonSchemaReader(strict=False).read(document, self.dependencies)


def parse_json_schema(text: str, dependencies: Mapping[str, str], *, strict: bool) -> JsonSchema:
    document = read_json(text, Decimal)
    _JsonSchemaReader(strict=strict).read(document, dependencies)
    normalized = write_json(with_sorted_keys(document))
    return JsonSchema(SchemaType.JSON, write_json(document), normalized, dependencies)


class _Location(NamedTuple):
    path: str  # for messages
    base: str  # the URI that references are relative to
    draft: int
    strict: bool

    def at(self, step: object) -> "_Location":
        return _Location(shorten(f"{self.path}/{step}"), self.base, self.draft, self.strict)

    def invalid(self, problem: str) -> InvalidSchemaError:
        return InvalidSchemaError(f"At {self.path}, {problem}")


class _JsonSchemaReader:
    def __init__(self, *, strict: bool) -> None:
        self._strict = strict
        self._nodes: dict[int, JsonNode] = {}  # by the identity of the JSON object
        self._resources: dict[str, tuple[Any, _Location]] = {}  # by URI, an anchor's too
        self._references: list[tuple[JsonNode, str, str, _Location]] = []
        self._documents: list[Any] = []  # kept, so that no object's identity is used again

    def read(self, document: Any, dependencies: Mapping[str, str]) -> JsonNode:
        root = self._document(document, _Location("#", "", UNDECLARED, self._strict))
        for name, text in dependencies.items():
            location = _Location(f"{shorten(name)}#", name.removesuffix("#"), UNDECLARED, False)
            try:
                self._document(read_json(text, Decimal), location)
            except InvalidSchemaError as error:
                raise type(error)(f"In the reference {shorten(name)}: {error}") from None
        for node, keyword, uri, location in self._references:  # a target may add to the list
            node.branches.append(self._resolve(uri, location, is_dynamic=keyword != "$ref"))
        for node, _, _, location in self._references:
            _skip_to_target(node, location)
        return root.target()

    def _document(self, document: Any, location: _Location) -> JsonNode:
        self._documents.append(document)
        inner = self._enter(document, location) if isinstance(document, dict) else location
        self._resources.setdefault(location.base, (document, inner))
        return self._schema(document, location)

    def _enter(self, schema: dict[str, Any], location: _Location) -> _Location:
        """Take note of the names that a schema gives itself, and of its draft."""
        if draft := draft_of(schema.get("$schema")):
            location = location._replace(draft=draft)
        anchors = [schema.get("$anchor"), schema.get("$dynamicAnchor")]
        own_id = schema.get("id" if location.draft == 4 else "$id")
        # Up to draft 7 an id beside a `$ref` is ignored, though tools do put one at the top.
        is_ignored = "$ref" in schema and 4 <= location.draft <= 7 and location.path[-1:] != "#"
        if isinstance(own_id, str) and not is_ignored:
            address, _, anchor = own_id.partition("#")
            location = location._replace(base=_join(location, address))
            self._resources.setdefault(location.base, (schema, location))
            anchors.append(anchor)
        for name in anchors:
            if name and isinstance(name, str):
                self._resources.setdefault(f"{location.base}#{name}", (schema, location))
        return location

    def _schema(self, schema: Any, location: _Location) -> JsonNode:
        if isinstance(schema, bool):
            return JsonNode("plain" if schema else "never")
        if not isinstance(schema, dict):
            raise location.invalid("a schema must be an object, true or false")
        if id(schema) in self._nodes:
            return self._nodes[id(schema)]
        location = self._enter(schema, location)
        keywords = {}
        for key, value in schema.items():
            if key not in _KNOWN or not is_in_draft(key, location.draft):
                continue
            if key not in SHAPES or SHAPES[key][0](value):
                keywords[key] = self._value(key, value, location)
            elif location.strict:
                raise location.invalid(f'"{key}" must be {SHAPES[key][1]}')
        for key in _RESTRICT_NOTHING:
            keywords.pop(key, None)
        for name, needed in keywords.pop("dependencies", {}).items():
            key = "dependentRequired" if isinstance(needed, list) else "dependentSchemas"
            keywords.setdefault(key, {})[name] = needed
        if "$ref" in keywords and location.draft <= 7:  # those drafts ignore what stands beside it
            keywords = {"$ref": keywords["$ref"]}
        node = self._nodes[id(schema)] = make_node(keywords)
        node.has_default |= "default" in schema
        return node

    def _value(self, key: str, value: Any, location: _Location) -> Any:
        """The value of a keyword, with nodes in place of the schemas in it."""
        if key in REFERENCES:
            node = JsonNode("reference")
            self._references.append((node, key, value, location))
            return node
        if key in SCHEMA_LISTS or (key == "items" and isinstance(value, list)):
            inner = location.at(key)
            return [self._schema(each, inner.at(index)) for index, each in enumerate(value)]
        if key in ONE_SCHEMA:
            return self._schema(value, location.at(key))
        if key in SCHEMA_MAPS or key == "dependencies":
            inner = location.at(key)
            return {
                name: each
                if key == "dependencies" and is_names(each)
                else self._schema(each, inner.at(name))
                for name, each in value.items()
            }
        return dict(value) if key == "dependentRequired" else value

    def _resolve(self, uri: str, location: _Location, *, is_dynamic: bool) -> JsonNode:
        address, _, fragment = uri.partition("#")
        absolute = _join(location, address)
        # A dependency is named by the `$ref` as it is written, or by what that resolves to.
        names = [absolute, address, uri] if address else [absolute]
        for name in filter(self._resources.__contains__, names):
            value, inner = self._resources[name]
            if fragment.startswith("/"):
                found = _follow(value, unquote(fragment))
                if found is None and name == uri:  # the dependency is that part itself
                    found = value
            else:
                anchor = f"{inner.base}#{fragment}"
                found = self._resources.get(anchor, (None,))[0] if fragment else value
            if is_dynamic and (outermost := self._override(found, fragment)):
                found, inner = outermost
            if found is not None:
                return self._schema(found, inner._replace(path=shorten(uri)))
        if location.strict and not draft_of(absolute):
            raise location.invalid(
                f"the $ref {shorten(uri)} leads to nothing in the schema or its references"
            )
        return JsonNode("plain", {"unresolved": absolute + uri[len(address) :].rstrip("#")})

    def _override(self, target: Any, anchor: str) -> tuple[Any, _Location] | None:
        """The top document's dynamic anchor of the same name as the target's, which replaces it."""
        top = self._resources[""]
        found = self._resources.get(f"{top[1].base}#{anchor}") if anchor else top
        key, value = ("$dynamicAnchor", anchor) if anchor else ("$recursiveAnchor", True)
        both = (target, found and found[0])
        return found if all(isinstance(s, dict) and s.get(key) == value for s in both) else None


def _join(location: _Location, address: str) -> str:
    try:
        uri = urljoin(location.base, address) if address else location.base
    except ValueError:
        raise location.invalid(f"{shorten(address)} is not a URI") from None
    if len(uri) > MAX_URI_LENGTH:
        raise SchemaTooLargeError(f"A URI is longer than {MAX_URI_LENGTH} characters")
    return uri


def _follow(value: Any, pointer: str) -> Any:
    """What a JSON pointer points at, or None."""
    for step in pointer.split("/")[1:]:
        if isinstance(value, dict):
            value = value.get(step.replace("~1", "/").replace("~0", "~"))
        elif isinstance(value, list) and step.isdecimal() and len(step) < 9:
            value = value[int(step)] if int(step) < len(value) else None
        else:
            return None
    return value


def _skip_to_target(node: JsonNode, location: _Location) -> None:
    """Make each reference of a chain point at the chain's end."""
    chain: dict[JsonNode, None] = {}
    while node.kind == "reference":
        if node in chain:
            raise location.invalid("the $ref leads in a circle, and never to a schema")
        chain[node] = None
        node = node.branches[0]
    has_default = node.has_default
    for reference in reversed(chain):
        has_default = reference.has_default = reference.has_default or has_default
        reference.branches[0] = node
