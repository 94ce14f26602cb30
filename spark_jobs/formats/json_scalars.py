"""One JSON value as a type that has no parts: its true value, or null if the type cannot hold it.

A number may come in quotes, as many writers send their longs and decimals, but must be spelled as
JSON spells it. So "12,50" and "007" are not numbers.
"""

from typing import NamedTuple

from pyspark.sql import types

from spark_jobs.engine import sql
from spark_jobs.formats import times

_WHOLE = r"-?(?:0|[1-9]\d*+)"
_NUMBER = rf"{_WHOLE}(?:\.\d++)?(?:[eE][-+]?\d{{1,3}})?"
_ZERO = r"-?0(?:\.0++)?(?:[eE].*)?"
_SHORT_WITH_EXPONENT = r"-?(?:\d|(?=[\d.]{3,16}[eE])\d++\.\d++)[eE][-+]?\d{1,2}"
_BASE64 = r"(?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"
_MIDNIGHT = r"[T ]00:00(?::00(?:\.0++)?)?(?:Z|\+00:?00)?"

STRINGS = r'"(?:[^"\\]++|\\.)*+"'
# Spark's parser rounds a number to a double if it has an exponent, or more than 38 digits.
_ROUNDED = r"[\d.]{17,}+[eE]|[\d.]{40}|\d{39}|[\d.]++[eE][-+]?\d{3}"
_HAS_ROUNDED = sql.literal(rf'(?s)^(?:[^"\d]++|{STRINGS}|(?!{_ROUNDED})[\d.]++)*+\d')
_HAS_CONNECT_DECIMAL = "contains(string(value), 'org.apache.kafka.connect.data.Decimal')"


class Scalar(NamedTuple):
    variant: str
    text: str  # a string without its quotes, or anything else as JSON

    @property
    def is_string(self) -> str:
        return f"(schema_of_variant({self.variant}) = 'STRING')"

    @property
    def is_rounded(self) -> str:
        """SQL for whether the parser has changed a number here. Most text is ruled out cheaply."""
        openings = ", ".join(str(ord(each)) for each in "-0123456789I[{")
        return f"(ascii({self.text}) IN ({openings}) AND {has_rounded_number(self.variant)})"


def has_rounded_number(variant: str) -> str:
    """Whether the parser may have changed a number in this part of the column `value`."""
    has_double = f"contains(schema_of_variant({variant}), 'DOUBLE')"
    return f"if({has_double}, string(value) RLIKE {_HAS_ROUNDED}, false)"


def converted(scalar: Scalar, kind: types.DataType) -> str:
    """SQL for the value as this type, which gives null if that would change it."""
    text, name = scalar.text, kind.simpleString()
    match kind:
        case types.StringType():
            return f"if({scalar.is_rounded}, NULL, {text})"
        case types.CharType() | types.VarcharType():
            return f"if(length({text}) > {kind.length} OR {scalar.is_rounded}, NULL, {text})"
        case types.IntegralType():
            plain = f"try_cast({text} AS {name})"
            other = f"try_cast({_decimal(scalar, 38, 0)} AS {name})"  # such as 12.0 or 1e3
            return f"if(string({plain}) = {text}, {plain}, {other})"
        case types.DecimalType():
            # Connect writes a decimal's bytes in base64, which can look like a number.
            is_bytes = f"{_HAS_CONNECT_DECIMAL} AND {scalar.is_string}"
            return f"if({is_bytes}, NULL, {_decimal(scalar, kind.precision, kind.scale)})"
        case types.DoubleType() | types.FloatType():
            return _floating(scalar, name)
        case types.BooleanType():
            return f"CASE {text} WHEN 'true' THEN true WHEN 'false' THEN false END"
        case types.TimestampType():
            number = times.from_number(f"try_cast({text} AS DECIMAL(29, 9))")
            return f"coalesce({times.from_text(text)}, if({scalar.is_string}, NULL, {number}))"
        case types.TimestampNTZType():
            return f"if({sql.matches(text, times.LOCAL_TIME)}, try_cast({text} AS {name}), NULL)"
        case types.DateType():
            return _date(text)
        case types.BinaryType():
            return (
                f"if({scalar.is_string} AND {sql.matches(text, _BASE64)}, unbase64({text}), NULL)"
            )
        case types.VariantType():
            return f"if({scalar.is_rounded}, NULL, {scalar.variant})"
    return f"if({scalar.is_string}, try_cast({text} AS {name}), NULL)"  # an interval, or a time


def _decimal(scalar: Scalar, precision: int, scale: int) -> str:
    """SQL for the value as a DECIMAL, which gives null where a cast would round."""
    text = scalar.text
    cast = f"try_cast({text} AS DECIMAL({precision}, {scale}))"
    is_plain = sql.matches(text, rf"{_WHOLE}(?:\.(?=\d)\d{{0,{scale}}}0*+)?")
    is_short = sql.matches(text, _SHORT_WITH_EXPONENT)  # so a double tells it from any other
    is_same = f"{is_short} AND double({cast}) = try_cast({text} AS DOUBLE)"
    return f"if(({is_plain} OR {is_same}) AND NOT {scalar.is_rounded}, {cast}, NULL)"


def _floating(scalar: Scalar, name: str) -> str:
    """A fraction becomes the nearest number that the type has. A whole number must stay itself."""
    text = scalar.text
    cast = f"try_cast({text} AS {name})"
    as_long = f"nullif(try_cast({cast} AS BIGINT), {2**63 - 1})"  # 2^63 is cast to the largest
    is_same = f"coalesce(string({as_long}), format_string('%.0f', double({cast}))) = {text}"
    return (
        f"CASE WHEN {text} IN ('NaN', 'Infinity', '-Infinity') "
        f"THEN if({scalar.is_string}, {cast}, NULL) "
        f"WHEN NOT {sql.matches(text, _NUMBER)} OR abs({cast}) = double('Infinity') THEN NULL "
        f"WHEN {cast} = 0 THEN if({sql.matches(text, _ZERO)} AND NOT {scalar.is_rounded}, "
        f"{cast}, NULL) "
        f"WHEN length({text}) < 8 OR NOT {sql.matches(text, _WHOLE)} THEN {cast} "
        f"WHEN {is_same} THEN {cast} END"
    )


def _date(text: str) -> str:
    is_day = sql.matches(text, f"{times.DAY}(?:{_MIDNIGHT})?")
    is_compact = sql.matches(text, r"[1-9]\d{7}")
    dashed = f"concat_ws('-', left({text}, 4), substr({text}, 5, 2), right({text}, 2))"
    return f"try_cast(CASE WHEN {is_day} THEN {text} WHEN {is_compact} THEN {dashed} END AS DATE)"
