"""The columns of parsed records: the value's fields, and the record's own parts beside them.

A field always keeps its name. A part whose name is taken gets `kafka_` in front, and is known by a
tag in its column's metadata, which Parquet preserves.
"""

from collections.abc import Iterable

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as fn
from pyspark.sql.types import BinaryType, IntegralType, StringType

from spark_jobs.errors import JobError

PARTS = ("key", "headers", "topic", "partition", "offset", "timestamp")

_TAG = "klamm.part"
_JSON = {"ignoreNullFields": "false", "timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX"}
_END_OF_9999_MS = 253_402_300_800_000


def named(name: str) -> Column:
    """The column of exactly this name, whatever characters it has."""
    return fn.col("`" + name.replace("`", "``") + "`")


def chosen(frame: DataFrame, text: str) -> Column:
    """The column that a user means: the one of that name, or else an SQL expression."""
    return named(text) if text in frame.columns else fn.expr(text)


def as_part(column: Column, part: str, taken: Iterable[str]) -> Column:
    name, lowered = part, [other.lower() for other in taken]
    while name in lowered:
        name = f"kafka_{name}"
    return column.alias(name, metadata={_TAG: part})


def part_names(frame: DataFrame) -> dict[str, str]:
    """The name of each part's column."""
    return {each.metadata[_TAG]: each.name for each in frame.schema if _TAG in each.metadata}


def part(frame: DataFrame, which: str) -> Column:
    return named(part_names(frame)[which])


def field_names(frame: DataFrame) -> list[str]:
    return [each.name for each in frame.schema if _TAG not in each.metadata]


def event_time(frame: DataFrame, field: str | None) -> Column:
    """A timestamp, from one, from text or from epoch milliseconds. Null where there is none."""
    if field is None:
        return part(frame, "timestamp")
    column = chosen(frame, field)
    kind = frame.select(column).schema[0].dataType
    if isinstance(kind, IntegralType):
        return fn.when(column.between(0, _END_OF_9999_MS - 1), fn.timestamp_millis(column))
    if kind.typeName() not in ("timestamp", "timestamp_ntz", "date", "string"):
        raise JobError(
            f"the time field {field} is a {kind.simpleString().upper()}, but must be "
            "a TIMESTAMP, text, or a LONG of milliseconds"
        )
    moment = column.try_cast("timestamp")
    return fn.when(~is_far_off(moment), moment)


def is_far_off(moment: Column) -> Column:
    """Beyond the year 9999. One such time would move a watermark past every later record."""
    return fn.unix_millis(moment) >= _END_OF_9999_MS


def as_json(*columns: Column) -> Column:
    return fn.to_json(fn.struct(*columns), _JSON)


def as_value(frame: DataFrame, names: list[str]) -> Column:
    """A JSON object of these columns. A lone column `value` of text or bytes stands for itself."""
    if names == ["value"] and isinstance(frame.schema["value"].dataType, StringType | BinaryType):
        return named("value")
    return as_json(*map(named, names))


def as_key(frame: DataFrame, column: Column) -> Column:
    """Bytes as they are, and anything else as text."""
    is_bytes = isinstance(frame.select(column).schema[0].dataType, BinaryType)
    return column if is_bytes else column.cast("string")
