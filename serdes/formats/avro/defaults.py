"""Checks that the default of each field is a value of the field's type."""

from collections.abc import Iterable, Mapping
from typing import Any

from serdes.formats.avro.model import AvroType, resolve
from serdes.formats.json_text import too_deep, write_json
from serdes.formats.schema import MAX_DEPTH, InvalidSchemaError, SchemaTooLargeError, shorten

# Trying each branch of wide unions on each part of a large default could take quadratic time.
_MAX_STEPS = 1_000_000
_INTEGER_BITS = {"int": 31, "long": 63}


def check_defaults(records: Iterable[AvroType], named: Mapping[str, AvroType]) -> None:
    checker = _DefaultChecker(named)
    for record in records:
        for field in record.fields:
            if field.has_default and not checker.fits(field.type, field.default, 0):
                raise InvalidSchemaError(
                    f"Invalid default for field {shorten(f'{record.name}.{field.name}')}: "
                    f"{shorten(write_json(field.default))} is not a value of its type"
                )


class _DefaultChecker:
    def __init__(self, named: Mapping[str, AvroType]) -> None:
        self._named = named
        self._records: dict[tuple[AvroType, int], bool] = {}  # by type and identity of the value
        self._steps = 0

    def fits(self, avro_type: AvroType, value: Any, depth: int) -> bool:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise SchemaTooLargeError(f"Checking the defaults takes over {_MAX_STEPS:,} steps")
        if depth > MAX_DEPTH:  # as when a record's default needs itself
            raise too_deep()
        avro_type = resolve(avro_type, self._named)
        kind, children = avro_type.kind, avro_type.children
        if kind == "union":
            return any(self.fits(branch, value, depth + 1) for branch in children)
        if kind == "record":
            return isinstance(value, dict) and self._fits_record(avro_type, value, depth + 1)
        if children:
            if not isinstance(value, list if kind == "array" else dict):
                return False
            items = value.values() if isinstance(value, dict) else value
            return all(self.fits(children[0], item, depth + 1) for item in items)
        return _fits_scalar(kind, value)

    def _fits_record(self, record: AvroType, value: dict[str, Any], depth: int) -> bool:
        key = (record, id(value))
        if key not in self._records:
            self._records[key] = all(
                (field.name in value or field.has_default)
                and self.fits(field.type, value.get(field.name, field.default), depth)
                for field in record.fields
            )
        return self._records[key]


def _fits_scalar(kind: str, value: Any) -> bool:
    if kind == "null":
        return value is None
    if kind == "boolean":
        return isinstance(value, bool)
    if bits := _INTEGER_BITS.get(kind):
        return type(value) is int and -(1 << bits) <= value < 1 << bits
    if kind in ("float", "double"):
        return type(value) in (int, float)
    return isinstance(value, str)  # Java asks no more of an enum's or a fixed's default either
