"""The quick way to read the JSON values that need no closer look.

Most values are plain: their names are spelled as in the schema, and each scalar has its type's
usual form. Spark's own conversions read such a value correctly, and a regular expression that is
made from the schema finds them. If the schema is flat, the expression's groups are the fields.
Otherwise `from_json` reads the value. A value on which a conversion fails, such as a number that is
out of range, is not plain either, and is left to json_values.py.
"""

import itertools
import re
from collections.abc import Mapping
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, types
from pyspark.sql import functions as fn
from pyspark.sql.types import ArrayType, DataType, MapType, StructField, StructType

from spark_jobs.engine import sql
from spark_jobs.engine.columns import JSON_NAME

_SPACE = r"[ \t\r\n]*+"
_HEX = "[0-9a-fA-F]"
_PAIR = rf"u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}"
_ESCAPE = rf'\\(?:["\\/bfnrt]|u(?![dD][89a-fA-F]){_HEX}{{4}}|{_PAIR})'
_STRING = rf'"[^"\\\x00-\x1f]*+(?:{_ESCAPE}[^"\\\x00-\x1f]*+)*+"'
_WHOLE = r"-?+(?:[1-9]\d*+|0)"
_DAY = r"\d{4}-\d\d-\d\d"
_LOCAL_TIME = rf"{_DAY}[T ]\d\d:\d\d:\d\d(?:\.\d{{1,9}}+)?+"
_NEVER = "(?!)"
_UNKNOWN_DEPTH = 3
_PARSED = "klamm_plain"
_FAILED = "klamm_failed"
_TEXT = "if(is_valid_utf8(string(value)), string(value), NULL)"

_SCALARS: dict[type[DataType], str] = {
    types.StringType: _STRING,
    types.BooleanType: "true|false",
    types.ByteType: rf"(?!-?\d{{3}}){_WHOLE}",  # Jackson would take 200 for -56
    types.ShortType: _WHOLE,
    types.IntegerType: _WHOLE,
    types.LongType: _WHOLE,
    types.FloatType: r"-?+(?:[1-9]\d{0,6}+|0)(?:\.\d{1,25}+)?+",
    types.DoubleType: r"-?+(?:[1-9]\d{0,14}+|0)(?:\.\d{1,25}+)?+(?:[eE]-\d{1,2}+)?+",
    types.DateType: f'"{_DAY}"',
    types.TimestampType: rf'"{_LOCAL_TIME}(?:Z|[-+]\d\d:\d\d)?+"',
    types.TimestampNTZType: f'"{_LOCAL_TIME}"',
}


class PlainValues(NamedTuple):
    """Expressions over `frame`. The fields hold only for the records where `is_plain` is true."""

    frame: DataFrame
    is_plain: str
    fields: dict[str, Column]
    has_every_field: bool = True  # false if some are mere nulls, as their type has no plain form


def read(
    records: DataFrame, schema: StructType, *, allows_nulls: bool, allows_unknown: bool
) -> PlainValues:
    """Read the plain values. One with a null or an unknown member is plain only if allowed."""
    pattern = _Pattern(allows_nulls, allows_unknown)
    whole = rf"{_SPACE}{pattern.object(schema, is_repeated=False)}{_SPACE}\z"
    if any(isinstance(each.dataType, StructType | ArrayType) for each in schema):
        return _read_nested(records, schema, whole)
    return _read_flat(records, schema, whole, pattern.groups)


def _read_nested(records: DataFrame, schema: StructType, whole: str) -> PlainValues:
    kind = _for_from_json(schema)
    assert isinstance(kind, StructType)
    matched = fn.expr(f"if({sql.matches(_TEXT, whole)}, string(value), NULL)")
    options = {"columnNameOfCorruptRecord": _FAILED}
    parsed = fn.from_json(matched, kind.add(_FAILED, types.StringType()), options)
    is_plain = f"({_PARSED} IS NOT NULL AND {_PARSED}.{_FAILED} IS NULL)"
    fields = {name: fn.col(_PARSED)[name] for name in schema.names}
    return PlainValues(records.withColumn(_PARSED, parsed), is_plain, fields)


def _read_flat(
    records: DataFrame, schema: StructType, whole: str, group_names: Mapping[str, str]
) -> PlainValues:
    """Spark has no function for all groups of a match, so they are joined and split again."""
    # The group `end` is set only by a whole match. No plain value has a zero byte.
    either = sql.literal(rf"^(?:{whole}(?<=(?<end>[\s}}]))|(?s:.*+))")
    groups = sql.literal("\0".join(f"${{{group}}}" for group in ("end", *group_names.values())))
    split = f"split(regexp_replace({_TEXT}, {either}, {groups}), {sql.literal(chr(0))})"
    scope = sql.SqlScope(prefix=_PARSED)
    texts = scope.let(split)
    values, failures = dict.fromkeys(schema.names, "NULL"), [f"{texts}[0] = ''"]
    for index, name in enumerate(group_names, 1):
        member = f"{texts}[{index}]"
        is_given = f"{texts}[0] != '' AND {member} NOT IN ('', 'null')"
        values[name] = scope.let(f"if({is_given}, {_converted(member, schema[name])}, NULL)")
        failures.append(f"({values[name]} IS NULL AND {is_given})")
    is_plain = scope.let(f"coalesce(NOT {sql.any_of(failures)}, false)")
    fields = {name: fn.expr(value) for name, value in values.items()}
    typed = {each.name for each in schema if not isinstance(each.dataType, types.NullType)}
    return PlainValues(scope.added_to(records), is_plain, fields, typed <= group_names.keys())


def _converted(member: str, field: StructField) -> str:
    if isinstance(field.dataType, types.StringType):
        unescaped = f"string(try_parse_json({member}))"
        bare = f"substr({member}, 2, length({member}) - 2)"
        return f"if(contains({member}, {sql.literal(chr(92))}), {unescaped}, {bare})"
    is_bare = isinstance(field.dataType, types.IntegralType | types.DoubleType | types.BooleanType)
    bare = member if is_bare else f"""replace({member}, '"')"""
    return f"try_cast({bare} AS {field.dataType.simpleString()})"


class _Pattern:
    """Builds the regular expression for the plain values of a schema, in Java's dialect."""

    def __init__(self, allows_nulls: bool, allows_unknown: bool) -> None:
        self._allows_nulls = allows_nulls
        self._allows_unknown = allows_unknown
        self._numbers = itertools.count()
        self.groups: dict[str, str] = {}  # the one that holds a field's text, for a flat schema

    def _value(self, kind: DataType, *, is_repeated: bool) -> str:
        if isinstance(kind, StructType):
            return self.object(kind, is_repeated=is_repeated)
        if isinstance(kind, ArrayType):
            element = self._value(kind.elementType, is_repeated=True)
            return rf"\[(?:{_SPACE}(?:{element}|null){_SPACE}(?:,|(?=\])))*+{_SPACE}\]"
        if isinstance(kind, types.DecimalType):
            fraction = rf"(?:\.\d{{1,{kind.scale}}}+)?+" if kind.scale else ""
            number = f"{_WHOLE}{fraction}"
            return f'{number}|"{number}"'
        return _SCALARS.get(type(kind), _NEVER)

    def object(self, schema: StructType, *, is_repeated: bool) -> str:
        """The pattern of an object that has each of its members once at most, in any order.

        Each member has an empty group too, which notes that it has been seen. Java keeps a group
        for the whole match, so that does not work for the objects of an array (`is_repeated`).
        Those are small, so there a lookahead checks that the name does not come again.
        """
        members, seen, required = {}, {}, []
        for each in schema:
            value = self._value(each.dataType, is_repeated=is_repeated)
            is_odd = JSON_NAME in each.metadata or re.search(r'["\\\x00-\x1f]', each.name)
            if not each.nullable and (is_odd or is_repeated or value == _NEVER):
                return _NEVER
            if is_odd:
                continue
            if self._allows_nulls and each.nullable:
                value += "|null"
            if is_repeated:
                rest = rf'(?:[^"{{}}]++|(?!"{_quoted(each.name)}"){_STRING})*+'
                members[each.name] = rf'"{_SPACE}:{_SPACE}(?:{value})(?={rest}\}})'
                continue
            number = next(self._numbers)
            members[each.name] = f'"{_SPACE}:{_SPACE}(?<v{number}>{value})(?<s{number}>)'
            seen[each.name] = rf"\k<s{number}>"
            required += [] if each.nullable else [seen[each.name]]
            if not value.startswith(_NEVER):
                self.groups[each.name] = f"v{number}"
        member = _branches(members)
        if self._allows_unknown:
            names = _branches(dict.fromkeys((each.name.lower() for each in schema), '"'))
            member += rf'|(?!(?iu:{names}))[ !#-\[\]-~]*+"{_SPACE}:{_SPACE}(?:{_anything()})'
        again = _branches({name: f'"{group}' for name, group in seen.items()})
        following = rf'{_SPACE}(?:,{_SPACE}(?="(?!{again}))|(?=\}}))'
        has_one = "" if is_repeated else f"(?:{'|'.join(seen.values()) or _NEVER})"
        return rf'\{{{_SPACE}(?:"(?:{member}){following})*+\}}{has_one}{"".join(required)}'


def _anything(depth: int = _UNKNOWN_DEPTH) -> str:
    """The pattern of any JSON value that is nested no deeper than this."""
    scalar = rf"{_STRING}|{_WHOLE}(?:\.\d++)?+(?:[eE][-+]?\d++)?+|true|false|null"
    if not depth:
        return scalar
    inner = rf"{_SPACE}(?:{_anything(depth - 1)}){_SPACE}"
    array = rf"\[(?:{inner}(?:,(?!{_SPACE}\])|(?=\])))*+{_SPACE}\]"
    members = rf"\{{(?:{_SPACE}{_STRING}{_SPACE}:{inner}(?:,(?!{_SPACE}\}})|(?=\}})))*+{_SPACE}\}}"
    return f"{scalar}|{array}|{members}"


def _branches(endings: Mapping[str, str]) -> str:
    """Any of these names and then its ending, as a tree, so that a wide schema is no slower."""
    if len(endings) < 2:
        return next((_quoted(name) + ending for name, ending in endings.items()), _NEVER)
    branches = []
    for first, names in itertools.groupby(sorted(endings), lambda name: name[:1]):
        rest = {name[1:]: endings[name] for name in names}
        inner = _branches(rest)
        branches.append(_quoted(first) + (inner if len(rest) == 1 else f"(?:{inner})"))
    return "|".join(branches)


def _quoted(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]", lambda found: rf"\x{{{ord(found[0]):x}}}", name)


def _for_from_json(kind: DataType) -> DataType:
    """The same type as `from_json` takes it."""
    if isinstance(kind, StructType):
        return StructType([StructField(each.name, _for_from_json(each.dataType)) for each in kind])
    if isinstance(kind, ArrayType):
        return ArrayType(_for_from_json(kind.elementType))
    if isinstance(kind, MapType):
        return MapType(kind.keyType, _for_from_json(kind.valueType))
    return types.StringType() if isinstance(kind, types.CharType | types.VarcharType) else kind
