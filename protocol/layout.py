"""Works out from a message's declaration which fields one version sends, and as what types.

This is the first half of compiling a message. `protocol.codec` generates code from the result.
"""

import types
from collections.abc import Iterator, Sequence
from dataclasses import MISSING, dataclass, fields
from itertools import groupby
from typing import Annotated, Any, Union, get_args, get_origin

from protocol.wire import FieldMark, Fixed


@dataclass(slots=True, eq=False, repr=False)
class WireType:
    """A field's type in one version."""

    base: Any  # str, bytes, memoryview, Sequence, a message class, or None if fixed-width
    nullable: bool = False
    format: str = ""  # for `struct`, if it is fixed-width
    element: "WireType | None" = None
    optional: bool = False  # None is a legal value, even if this version cannot send it
    clipped: bool = False  # an error message is cut to fit, since it may quote a long name
    most: int | None = None  # elements that a reader accepts in an array
    may_be_encoded: bool = False  # an array that may be given as an `EncodedArray`


@dataclass(slots=True, eq=False, repr=False)
class Field:
    """A field in one version."""

    name: str
    type: WireType
    default: Any
    present: bool
    tag: int | None


def _parse(annotation: Any, version: int) -> tuple[WireType, dict[str, int]]:
    """A field's type in one version, and its marks (`since`, `until` and so on) by name."""
    extras: Sequence[Any] = ()
    if get_origin(annotation) is Annotated:
        annotation, *extras = get_args(annotation)
    marks = {extra.name: extra.value for extra in extras if isinstance(extra, FieldMark)}
    formats = [extra.format for extra in extras if isinstance(extra, Fixed)]
    if formats or annotation is bool:
        return WireType(None, format=formats[0] if formats else "?"), marks
    optional = False
    if get_origin(annotation) in (Union, types.UnionType):
        optional = types.NoneType in get_args(annotation)
        annotation = get_args(annotation)[0]
    nullable = optional and version >= marks.get("nullable_since", 0)
    if get_origin(annotation) in (Sequence, list):
        element, _ = _parse(get_args(annotation)[0], version)
        return WireType(Sequence, nullable, element=element, optional=optional), marks
    return WireType(annotation, nullable, optional=optional), marks


def fields_of(cls: Any, version: int, flexible: bool) -> list[Field]:
    """All fields of a message class, each with whether that version has it."""
    result = []
    for field in fields(cls):
        kind, marks = _parse(field.type, version)
        kind.clipped = field.name == "error_message"
        kind.most = marks.get("at_most")
        kind.may_be_encoded = "may_be_encoded" in marks
        present = marks.get("since", 0) <= version <= marks.get("until", version)
        present = present and (flexible or "tag" not in marks)
        if field.default is MISSING and (not present or "tag" in marks):
            raise TypeError(f"{cls.__name__}.{field.name} may be absent, so it needs a default")
        result.append(Field(field.name, kind, field.default, present, marks.get("tag")))
    return result


def runs(declared: list[Field]) -> Iterator[tuple[str, list[Field]]]:
    """Group the untagged fields that are sent, so that one `struct` call handles each fixed run.

    Adjacent fixed-width fields come with their `struct` format, and the others with an empty one.
    """
    inline = [field for field in declared if field.present and field.tag is None]
    for fixed, group in groupby(inline, lambda field: bool(field.type.format)):
        run = list(group)
        yield "".join(field.type.format for field in run) if fixed else "", run


def tagged(declared: list[Field]) -> list[Field]:
    """The tagged fields that the version has, in the order of their tags."""
    found = [field for field in declared if field.present and field.tag is not None]
    return sorted(found, key=lambda field: field.tag or 0)
