"""The transforms that change the fields of a record's key or value (KIP-66).

Each takes a Struct or a plain dict, and passes a null on. As in Kafka, one that can work on either
the key or the value comes as two classes, like `InsertField$Key` and `InsertField$Value`.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, TypeAlias

from common.settings import ConfigError
from connect.converters.logical import moment_of
from connect.converters.schema_cache import cache_by_schema
from klamm import __version__
from klamm.connector import DataError, Option, Record, Schema, SinkRecord, Struct, Transform

_Fields: TypeAlias = Mapping[str, Any]
_ValueAndSchema: TypeAlias = tuple[Any, Schema | None]

_NULL_IS_DEFAULT = Option(
    "replace.null.with.default", bool, False, "Whether a field's default stands in for null."
)


class _FieldTransform(Transform):
    version = __version__

    def fields_of(self, value: Any, schema: Schema | None) -> tuple[_Fields, Schema | None]:
        """Return a value's fields, with defaults filled in, and its schema if it is a struct."""
        if not isinstance(value, dict):
            raise DataError(f"only a struct or a map has fields, not {type(value).__name__}")
        schema = value.schema if isinstance(value, Struct) else schema
        if not schema or schema.type != "struct":
            return value, None
        replaces = self.config[_NULL_IS_DEFAULT.name]
        in_place_of_null = {
            name: field.default if replaces or not field.optional else None
            for name, field in schema.fields.items()
            if value.get(name) is None
        }
        return value | in_place_of_null, schema


class _KeyOrValueTransform(_FieldTransform):
    on_key: ClassVar[bool]

    @abstractmethod
    def change(self, fields: _Fields, schema: Schema | None, record: Record) -> _ValueAndSchema:
        """Return what takes the place of the key or the value that has these fields."""

    def apply(self, record: Record) -> Record:
        if self.on_key and record.key is not None:
            fields, schema = self.fields_of(record.key, record.key_schema)
            record.key, record.key_schema = self.change(fields, schema, record)
        elif not self.on_key and record.value is not None:
            fields, schema = self.fields_of(record.value, record.value_schema)
            record.value, record.value_schema = self.change(fields, schema, record)
        return record


def variant(transform: type[_KeyOrValueTransform], name: str) -> type[Transform]:
    """Make the subclass of `transform` that works on the "Key" or on the "Value"."""
    return type(f"{transform.__name__}${name}", (transform,), {"on_key": name == "Key"})


def _with_schema(fields: _Fields, schema: Schema | None) -> _ValueAndSchema:
    return Struct(schema, fields) if schema else fields, schema


def _field(schema: Schema, name: str) -> Schema:
    if name not in schema.fields:
        raise DataError(f"the struct has no field {name!r}")
    return schema.fields[name]


class ExtractField(_KeyOrValueTransform):
    """Replaces the key or the value with one of its fields."""

    options = (
        Option("field", doc="The field that takes the place of the whole."),
        _NULL_IS_DEFAULT,
    )

    def change(self, fields: _Fields, schema: Schema | None, record: Record) -> _ValueAndSchema:
        name = self.config["field"]
        return fields.get(name), schema and _field(schema, name)


_INSERTED = {
    "topic.field": Schema("string"),
    "partition.field": Schema("int32"),
    "offset.field": Schema("int64"),
    "timestamp.field": Schema.TIMESTAMP,
    "static.field": Schema("string"),
}


class InsertField(_KeyOrValueTransform):
    """Adds fields that hold the record's topic, partition, offset or time, or a fixed text."""

    options = (
        *(
            Option(key, str, None, "A name. With a ! after it, it is required.")
            for key in _INSERTED
        ),
        Option("static.value", str, None, "What static.field holds."),
        _NULL_IS_DEFAULT,
    )

    def check(self) -> None:
        if not any(self.config[key] for key in _INSERTED):
            raise ConfigError("static.field", f"set one of {', '.join(_INSERTED)}")
        if self.config["static.field"] and self.config["static.value"] is None:
            raise ConfigError("static.value", "it is required with static.field")

    def start(self) -> None:
        given = {key: self.config[key] for key in _INSERTED if self.config[key]}
        self._names = {key: text[:-1] if text[-1] in "!?" else text for key, text in given.items()}
        self._added = {
            self._names[key]: replace(_INSERTED[key], optional=not text.endswith("!"))
            for key, text in given.items()
        }
        self._extended = cache_by_schema(self._extend)

    def _extend(self, schema: Schema) -> Schema:
        for name in self._added.keys() & schema.fields.keys():
            raise DataError(f"the struct has a field {name!r} already")
        return replace(schema, fields={**schema.fields, **self._added})

    def change(self, fields: _Fields, schema: Schema | None, record: Record) -> _ValueAndSchema:
        offset = record.offset if isinstance(record, SinkRecord) else None
        if offset is None and "offset.field" in self._names:
            raise DataError("offset.field is for sinks: a source's record has no offset yet")
        time_ms = record.timestamp_ms
        known = {
            "topic.field": record.topic,
            "partition.field": record.partition,
            "offset.field": offset,
            "timestamp.field": moment_of(time_ms) if schema and time_ms is not None else time_ms,
            "static.field": self.config["static.value"],
        }
        added = {name: known[key] for key, name in self._names.items() if known[key] is not None}
        return _with_schema({**fields, **added}, schema and self._extended(schema))


def _renames(text: str) -> dict[str, str]:
    pairs = [list(map(str.strip, item.split(":"))) for item in text.split(",") if item.strip()]
    if any(len(pair) != 2 or not all(pair) for pair in pairs):
        raise ValueError("expected a list of old:new")
    return {pair[0]: pair[1] for pair in pairs}


class ReplaceField(_KeyOrValueTransform):
    """Drops and renames fields."""

    options = (
        Option("exclude", list, (), "The fields to drop."),
        Option("include", list, (), "The only fields to keep."),
        Option("blacklist", list, (), "The earlier name of exclude."),
        Option("whitelist", list, (), "The earlier name of include."),
        Option("renames", _renames, {}, "A list of old:new."),
        _NULL_IS_DEFAULT,
    )

    def start(self) -> None:
        self._dropped = self.config["exclude"] or self.config["blacklist"]
        self._kept = self.config["include"] or self.config["whitelist"]
        self._reduced = cache_by_schema(lambda old: replace(old, fields=self._select(old.fields)))

    def _select(self, fields: _Fields) -> dict[str, Any]:
        kept = [k for k in fields if k not in self._dropped and (not self._kept or k in self._kept)]
        renamed = {self.config["renames"].get(name, name): fields[name] for name in kept}
        if len(renamed) < len(kept):
            raise DataError("renames gives two fields the same name")
        return renamed

    def change(self, fields: _Fields, schema: Schema | None, record: Record) -> _ValueAndSchema:
        return _with_schema(self._select(fields), schema and self._reduced(schema))


class ValueToKey(_FieldTransform):
    """Makes a new key from some of the value's fields."""

    options = (
        Option("fields", list, doc="The value's fields that form the key."),
        _NULL_IS_DEFAULT,
    )

    def start(self) -> None:
        self._names: Sequence[str] = self.config["fields"]
        self._key_schema = cache_by_schema(
            lambda schema: Schema("struct", fields={k: _field(schema, k) for k in self._names})
        )

    def apply(self, record: Record) -> Record:
        fields, schema = self.fields_of(record.value, record.value_schema)
        key = {name: fields.get(name) for name in self._names}
        record.key, record.key_schema = _with_schema(key, schema and self._key_schema(schema))
        return record
