"""Turns the bare values of `binary` into plain JSON and back, along their schema."""

from collections import Counter
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from serdes.codecs.avro import scalars
from serdes.codecs.avro.binary import AvroBinary
from serdes.formats.avro.model import AvroType, resolve
from serdes.formats.schema import shorten
from serdes.prefix import RecordFormatError

# What JSON makes of a value, as a Python type. All numbers count as int.
_SHAPES: dict[str, type] = {
    **dict.fromkeys(("int", "long", "float", "double"), int),
    "null": type(None),
    "boolean": bool,
    "array": list,
    "map": dict,
    "record": dict,
}


def _shape(avro_type: AvroType) -> type:
    return str if scalars.logical_type(avro_type) else _SHAPES.get(avro_type.kind, str)


def _shape_of(value: object) -> type:
    return int if isinstance(value, float | Decimal) else type(value)


class _UnionBranches:
    """A union's branches, and which of them JSON could not tell from another."""

    def __init__(self, union: AvroType, named: Mapping[str, AvroType]) -> None:
        self.types = [resolve(each, named) for each in union.children]
        self.names = [each.name or each.kind for each in self.types]
        self.shapes = list(map(_shape, self.types))
        counts = Counter(self.shapes)
        self.has_choice = len(self.types) - counts[type(None)] > 1
        # A wrapper is an object too, so beside one, a record or a map needs its own.
        self.wrapped = [counts[s] > 1 or (s is dict and self.has_choice) for s in self.shapes]


class AvroJsonForm:
    def __init__(self, binary: AvroBinary, named: Mapping[str, AvroType]) -> None:
        self._binary = binary
        self._named = named
        self._unions: dict[AvroType, _UnionBranches] = {}

    def _branches(self, union: AvroType) -> _UnionBranches:
        if union not in self._unions:
            self._unions[union] = _UnionBranches(union, self._named)
        return self._unions[union]

    def to_json(self, avro_type: AvroType, value: Any) -> Any:
        avro_type = resolve(avro_type, self._named)
        match avro_type.kind:
            case "record":
                return {f.name: self.to_json(f.type, value[f.name]) for f in avro_type.fields}
            case "array":
                return [self.to_json(avro_type.children[0], item) for item in value]
            case "map":
                return {k: self.to_json(avro_type.children[0], item) for k, item in value.items()}
            case "union":
                union, (index, value) = (
                    self._branches(avro_type),
                    self._binary.branch(avro_type, value),
                )
                shown = self.to_json(union.types[index], value)
                is_unusual = union.has_choice and _shape_of(shown) is not union.shapes[index]
                return {union.names[index]: shown} if union.wrapped[index] or is_unusual else shown
        try:
            return scalars.to_json(avro_type, value)
        except ValueError as expected:
            raise RecordFormatError(f"it does not fit its schema, which has {expected}") from None

    def from_json(
        self, avro_type: AvroType, value: Any, path: str = "", is_default: bool = False
    ) -> Any:
        """`path` leads to the value, for an error's message."""
        avro_type = resolve(avro_type, self._named)
        kind, children = avro_type.kind, avro_type.children
        if kind == "union":
            index, value = self._choose(self._branches(avro_type), value, is_default)
            if index is None:
                raise _misfit(path, value, " or ".join(self._branches(avro_type).names))
            bare = self.from_json(children[index], value, path, is_default)
            return self._binary.in_branch(avro_type, index, bare)
        if kind not in ("record", "array", "map"):
            try:
                return scalars.from_json(avro_type, value, is_default=is_default)
            except ValueError as expected:
                raise _misfit(path, value, expected) from None
        if _shape_of(value) is not _SHAPES[kind]:
            raise _misfit(path, value, "an array" if kind == "array" else "an object")
        if kind == "record":
            return self._record(avro_type, value, path, is_default)
        pairs = value.items() if kind == "map" else enumerate(value)
        items = {k: self.from_json(children[0], v, f"{path}[{k!r}]", is_default) for k, v in pairs}
        return items if kind == "map" else list(items.values())

    def _record(self, record: AvroType, value: dict[str, Any], path: str, is_default: bool) -> Any:
        if not is_default and (unknown := value.keys() - {field.name for field in record.fields}):
            raise RecordFormatError(f"{record.name} has no field {shorten(min(unknown))!r}")
        fields = {}
        for field in record.fields:
            at = f"{path}.{field.name}" if path else field.name
            if field.name in value:
                fields[field.name] = self.from_json(field.type, value[field.name], at, is_default)
            elif field.has_default:
                fields[field.name] = self.from_json(field.type, field.default, at, True)
            else:
                raise RecordFormatError(f"{shorten(at)} is missing, and has no default")
        return fields

    def _choose(
        self, union: _UnionBranches, value: Any, is_default: bool
    ) -> tuple[int | None, Any]:
        """Return the branch that a JSON value means, and the value without any wrapper.

        Only the value's outside decides, since trying whole branches could take exponential time.
        """
        wrapper = None
        if type(value) is dict and len(value) == 1 and not is_default:
            [(name, inner)] = value.items()
            wrapper = (union.names.index(name), inner) if name in union.names else None
        if wrapper and union.has_choice:
            return wrapper
        alike = [n for n, shape in enumerate(union.shapes) if shape is _shape_of(value)]
        for index in (*([] if is_default else alike), *range(len(union.types))):
            if _may_fit(union.types[index], value, is_default):
                return index, value
        valued = [n for n, shape in enumerate(union.shapes) if shape is not type(None)]
        # If only one branch can be meant, its own error says more than the union's.
        likely = alike if union.has_choice else valued
        return wrapper or (likely[0] if len(likely) == 1 else None, value)


def _may_fit(avro_type: AvroType, value: Any, is_default: bool) -> bool:
    if avro_type.kind == "record":
        needed = {field.name for field in avro_type.fields if not field.has_default}
        known = {field.name for field in avro_type.fields}
        return type(value) is dict and needed <= value.keys() <= known
    if avro_type.children:
        return type(value) is _SHAPES[avro_type.kind]
    try:
        scalars.from_json(avro_type, value, is_default=is_default)
    except ValueError:
        return False
    return True


def _misfit(path: str, value: object, expected: object) -> RecordFormatError:
    shown = {dict: "an object", list: "an array", type(None): "null"}.get(type(value))
    shown = shown or (repr(value) if isinstance(value, str) else str(value).lower())
    return RecordFormatError(f"{shorten(path) or 'it'} must be {expected}, not {shorten(shown)}")
