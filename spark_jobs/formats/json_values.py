"""Values in JSON, read against a schema without changing any of them.

Spark's `from_json` rounds, guesses and drops. So a value is parsed as a VARIANT, which keeps what
was written, and the schema is compiled into Spark SQL that converts and checks each of its parts.
That is skipped for the values that json_plain.py can read.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as fn
from pyspark.sql.types import (
    ArrayType,
    CharType,
    DataType,
    MapType,
    NullType,
    StringType,
    StructField,
    StructType,
    VarcharType,
)

from spark_jobs.engine import jvm, sql
from spark_jobs.engine.columns import JSON_NAME, is_case_sensitive
from spark_jobs.engine.failures import RAISED, explained
from spark_jobs.engine.sql import SqlScope, literal
from spark_jobs.errors import JobError
from spark_jobs.formats import json_plain
from spark_jobs.formats.base import NOT_PLAIN, NOT_UTF8, NULL_VALUE, Decoded
from spark_jobs.formats.json_scalars import STRINGS, Scalar, converted, has_rounded_number

OBJECT = "klamm_object"  # the column with the value's object as a VARIANT

_AS_MAP = "MAP<STRING, VARIANT>"
_END_MARK = 7_305_196_418_827_364_591
# Python and others write NaN and Infinity without quotes, which Spark's parser refuses.
_BARE_WORD = rf'(?s)\G((?:[^"NI-]++|{STRINGS}|-(?!I))*+)(NaN|-?Infinity)'
# Half of a surrogate pair is no character, and the parser would put a question mark for it.
_HALF_PAIR = r"(?is)^(?:[^\\]++|\\ud[89ab]..\\ud[c-f]|\\(?!ud[89a-f]).)*+\\"
_HAS_A_TYPE = literal(r"(?:^|: |ARRAY<)(?:BIGINT|BOOLEAN|DECIMAL|DOUBLE|STRING|VARIANT)")


class _Part(NamedTuple):
    """Spark SQL for one part of a value."""

    value: str
    problem: str
    is_partial: str = "false"  # `value` does not tell all of it, such as its unknown or null fields
    has_new_fields: str = "false"  # it has unknown fields whose type could be inferred


@dataclass(frozen=True)
class JsonFormat:
    """JSON objects, with a schema that the user gave or that inference.py has found so far."""

    schema: StructType
    is_inferred: bool = False

    def decode(
        self, records: DataFrame, *, wants_rest: bool = False, assumes_plain: bool = False
    ) -> Decoded:
        # An unknown or null field is part of the rest, and an inferred schema must hear of one.
        allows_unknown = not (wants_rest or self.is_inferred)
        frame, is_plain, plain, has_every_field = json_plain.read(
            records, self.schema, allows_nulls=not wants_rest, allows_unknown=allows_unknown
        )
        if assumes_plain and has_every_field:
            # Even where they do not run, the checks nearly double a record's cost.
            stop = f"raise_error('{RAISED}{NOT_PLAIN}')"
            return Decoded(frame, plain, f"if({is_plain}, {sql.NO_TEXT}, {stop})")
        checked = self._checked(frame, f"if({is_plain}, NULL, string(value))")
        fields = {
            name: fn.when(fn.expr(is_plain), plain[name]).otherwise(value)
            for name, value in checked.fields.items()
        }
        problem = f"if({is_plain}, NULL, {checked.problem})"
        return checked._replace(fields=fields, problem=problem)

    def _checked(self, records: DataFrame, given_text: str) -> Decoded:
        """Read a value's text the slow way, with a check of each part."""
        scope = SqlScope()
        text = scope.let(given_text)
        whole = self._unwrapped(scope, _parsed(scope, text))
        is_exact = is_case_sensitive(records.sparkSession)
        fields = _Object(_Compiler(scope, is_exact, self.is_inferred), whole, self.schema, "")
        half_pair = f"contains({text}, '\\\\u') AND {text} RLIKE {literal(_HALF_PAIR)}"
        loses_digits = f"{fields.is_partial} AND {has_rounded_number(fields.rest)}"
        checks = {
            f"NOT is_valid_utf8({text}) OR {half_pair}": NOT_UTF8,
            f"is_variant_null({whole})": NULL_VALUE,
            f"{fields.members} IS NULL": "the value is not one JSON object",
            fields.has_no_known_field: "the value has none of the schema's fields",
        }
        problems = [f"if({when}, {literal(why)}, NULL)" for when, why in checks.items()]
        return Decoded(
            scope.added_to(records).withColumn(OBJECT, fn.expr(whole)),
            {name: fn.expr(value) for name, value in fields.values.items()},
            sql.first_of([*problems, fields.problem]),
            f"if({fields.is_partial}, to_json({fields.rest}), NULL)",
            f"if({loses_digits}, 'a number has too many digits to be kept', NULL)",
            fields.has_new_fields,
        )

    def _unwrapped(self, scope: SqlScope, whole: str) -> str:
        """The payload of Connect's envelope, unless the schema describes that envelope."""
        names = {name.lower() for name in self.schema.names}
        if "payload" in names and names <= {"schema", "payload"}:
            return whole
        schema, payload = (f"try_variant_get({whole}, '$.{n}')" for n in ("schema", "payload"))
        is_envelope = (
            f"{payload} IS NOT NULL AND size(try_cast({whole} AS {_AS_MAP})) = 2 AND "
            f"(is_variant_null({schema}) OR try_variant_get({schema}, '$.type') IS NOT NULL)"
        )
        return scope.let(f"if({is_envelope}, {payload}, {whole})")


def _parsed(scope: SqlScope, text: str) -> str:
    """The one JSON value that is the whole text.

    The parser ignores what follows its first value, so it gets an array of the text and a mark.
    """

    def parse(inner: str) -> str:
        return f"try_parse_json(concat('[', {inner}, ',{_END_MARK}]'))"

    mended = f"regexp_replace(ltrim('\ufeff', {text}), {literal(_BARE_WORD)}, '$1\"$2\"')"
    pair = scope.let(f"coalesce({parse(text)}, {parse(mended)})")
    is_whole = f"try_variant_get({pair}, '$[1]', 'BIGINT') = {_END_MARK}"
    return scope.let(f"if({is_whole}, try_variant_get({pair}, '$[0]'), NULL)")


def _is_given(variant: str) -> str:
    return f"({variant} IS NOT NULL AND NOT is_variant_null({variant}))"


def _has_a_type(variant: str) -> str:
    """Null, [] and {} say nothing about the type of their field."""
    return f"coalesce(schema_of_variant({variant}) RLIKE {_HAS_A_TYPE}, false)"


@dataclass(frozen=True)
class _Compiler:
    """Makes the Spark SQL that reads a VARIANT as a given type."""

    scope: SqlScope
    is_case_sensitive: bool
    is_inferred: bool

    def read(self, variant: str, kind: DataType, path: str) -> _Part:
        if isinstance(kind, NullType):  # inferred for a field that has been null so far
            return _Part("NULL", sql.NO_TEXT, has_new_fields=_has_a_type(variant))
        if isinstance(kind, StructType):
            part = self._struct(variant, kind, path)
        elif isinstance(kind, ArrayType):
            elements = self.scope.let(f"try_cast({variant} AS ARRAY<VARIANT>)")
            part = self._each(elements, kind.elementType, f"{path}[]")
        elif isinstance(kind, MapType):
            members = self.scope.let(f"try_cast({variant} AS {_AS_MAP})")
            part = self._each(f"map_values({members})", kind.valueType, f"{path}[]")
            entries = f"map_from_arrays(map_keys({members}), {part.value})"
            part = part._replace(value=entries)
        else:
            scalar = Scalar(variant, self.scope.let(f"try_cast({variant} AS STRING)"))
            value = f"if({scalar.text} IS NULL, NULL, {converted(scalar, kind)})"
            part = _Part(value, sql.NO_TEXT)
            if isinstance(kind, StringType | CharType | VarcharType):  # 12 is not the same as "12"
                was_other = f"({scalar.text} IS NOT NULL AND NOT {scalar.is_string})"
                part = part._replace(is_partial=was_other)
        value = self.scope.let(part.value)
        name = kind.simpleString().upper().partition("<")[0].replace("BIGINT", "LONG")
        misfit = literal(f"{path} does not fit {name}")
        problem = f"if({_is_given(variant)}, {misfit}, NULL)"
        problem = f"if({value} IS NULL, {problem}, {part.problem})"
        return part._replace(value=value, problem=problem)

    def _struct(self, variant: str, kind: StructType, path: str) -> _Part:
        fields = _Object(self, variant, kind, f"{path}.")
        members = ", ".join(f"{literal(name)}, {value}" for name, value in fields.values.items())
        value = f"if({fields.members} IS NULL, NULL, named_struct({members}))"
        return _Part(value, fields.problem, fields.is_partial, fields.has_new_fields)

    def _each(self, elements: str, kind: DataType, path: str) -> _Part:
        """Read each of an array's elements. The array's problem is the first that they have."""
        inner = SqlScope(self.scope)
        element = inner.name()
        one = _Compiler(inner, self.is_case_sensitive, self.is_inferred).read(element, kind, path)
        members = ", ".join(f"'{name}', {text}" for name, text in one._asdict().items())
        body = inner.around(f"named_struct({members})")
        read = self.scope.let(f"transform({elements}, {element} -> {body})")

        def some(flag: str) -> str:
            is_never = getattr(one, flag) == "false"
            return "false" if is_never else f"coalesce(array_contains({read}.{flag}, true), false)"

        problem = f"get(array_compact({read}.problem), 0)"
        return _Part(f"{read}.value", problem, some("is_partial"), some("has_new_fields"))


class _Object:
    """Spark SQL for a JSON object that is read as the fields of a struct.

    A field takes the member of exactly its name. Failing that, it takes a member that no field
    names exactly, and whose name differs only in case.
    """

    def __init__(self, compiler: _Compiler, variant: str, schema: StructType, prefix: str) -> None:
        self._compiler = compiler
        let = compiler.scope.let
        self.members = let(f"try_cast({variant} AS {_AS_MAP})")
        names = [json_name(each) for each in schema]
        exact = [let(f"{self.members}[{literal(name)}]") for name in names]
        self._others = self._unnamed(names, exact)
        keys = [self._key(*each) for each in zip(names, exact, strict=True)]
        found = [
            let(f"coalesce({member}, {self.members}[{key}])")
            for member, key in zip(exact, keys, strict=True)
        ]
        parts = [
            compiler.read(member, each.dataType, prefix + name)
            for member, each, name in zip(found, schema, names, strict=True)
        ]
        self.values = {each.name: r.value for each, r in zip(schema, parts, strict=True)}
        self.problem = sql.first_of(self._problems(schema, parts, prefix))
        self.has_no_known_field = f"NOT {sql.any_of(f'{each} IS NOT NULL' for each in found)}"
        # A member is told if a column of its name holds all of it. The others are the rest.
        told = {
            key: f"({part.value} IS NOT NULL AND NOT {part.is_partial})"
            for key, part, each in zip(keys, parts, schema, strict=True)
            if JSON_NAME not in each.metadata
        }
        count = sql.count_of(list(told.values()))
        self.is_partial = let(f"coalesce(size({self.members}) > {count}, false)")
        untold = self._except([f"if({is_told}, {key}, NULL)" for key, is_told in told.items()])
        self.rest = f"to_variant_object({untold})"
        self.has_new_fields = "false"
        if compiler.is_inferred:
            member = compiler.scope.name()
            is_new = f"exists(map_values({self._except(keys)}), {member} -> {_has_a_type(member)})"
            inner = (part.has_new_fields for part in parts)
            self.has_new_fields = f"({self.is_partial} AND {sql.any_of([is_new, *inner])})"

    def _unnamed(self, names: list[str], exact: list[str]) -> tuple[str, str] | None:
        """The keys that no field names exactly, and the same in lower case. Usually null."""
        if self._compiler.is_case_sensitive or not names:
            return None
        scope = self._compiler.scope
        count = sql.count_of([f"{member} IS NOT NULL" for member in exact])
        is_needed = f"{count} < least(size({self.members}), {len(names)})"
        keys = f"array_except(map_keys({self.members}), array({', '.join(map(literal, names))}))"
        others, key = scope.let(f"if({is_needed}, {keys}, NULL)"), scope.name()
        return others, scope.let(f"transform({others}, {key} -> lower({key}))")

    def _key(self, name: str, exact: str) -> str:
        """The key of the member that the field of this name takes."""
        if self._others is None:
            return literal(name)
        keys, lowered = self._others
        similar = f"get({keys}, int(array_position({lowered}, lower({literal(name)}))) - 1)"
        return f"if({exact} IS NULL, {similar}, {literal(name)})"

    def _except(self, keys: list[str]) -> str:
        """The members without those of these keys, which may be null."""
        key, member = self._compiler.scope.name(), self._compiler.scope.name()
        is_listed = f"array_position(array({', '.join([*keys, sql.NO_TEXT])}), {key}) > 0"
        return f"map_filter({self.members}, ({key}, {member}) -> NOT {is_listed})"

    def _problems(self, schema: StructType, parts: list[_Part], prefix: str) -> Iterator[str]:
        if self._others:
            _, lowered = self._others
            names = ", ".join(f"lower({literal(json_name(each))})" for each in schema)
            wanted = f"array_intersect({lowered}, array({names}))"
            key = self._compiler.scope.name()
            is_twice = f"size({lowered}) - size(array_remove({lowered}, {key})) > 1"
            reason = f"concat({literal(prefix)}, get(filter({wanted}, {key} -> {is_twice}), 0), "
            yield reason + "' is there twice, in different case')"
        for each, part in zip(schema, parts, strict=True):
            yield part.problem
            if not each.nullable:
                missing = literal(f"{prefix}{each.name} is missing")
                yield f"if({part.value} IS NULL, {missing}, NULL)"


def needs_wider_number(problem: str) -> str:
    """Whether a problem is of the kind that an inferred schema can solve by widening."""
    return sql.any_of(f"endswith({problem}, ' fit {name}')" for name in ("LONG", "DECIMAL(38,0)"))


def json_name(field: StructField) -> str:
    """The name that a field has in the values, which its column cannot always have."""
    return str(field.metadata.get(JSON_NAME, field.name))


def parse_schema(ddl: str) -> StructType:
    with explained("the schema is not a list of fields such as 'id LONG, shop STRING'"):
        parsed = jvm.view().org.apache.spark.sql.types.StructType.fromDDL(ddl)
    return StructType.fromJson(json.loads(parsed.json()))


def check_schema(kind: DataType, is_exact: bool) -> None:
    """Refuse a given schema that no JSON could be read with. `is_exact` means case-sensitive."""
    if isinstance(kind, StructType):
        if len({name if is_exact else name.lower() for name in kind.names}) < len(kind):
            raise JobError(
                "the schema names a field twice; for names that differ only in case, "
                "give --conf spark.sql.caseSensitive=true"
            )
        for each in kind:
            check_schema(each.dataType, is_exact)
    elif isinstance(kind, ArrayType):
        check_schema(kind.elementType, is_exact)
    elif isinstance(kind, MapType):
        if not isinstance(kind.keyType, StringType):
            raise JobError("the keys of a JSON object are text, so write MAP<STRING, …>")
        check_schema(kind.valueType, is_exact)
