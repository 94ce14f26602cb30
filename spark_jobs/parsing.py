"""Kafka's records, split into rows of fields and dead letters."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as fn
from pyspark.sql.types import StructType

from spark_jobs import columns
from spark_jobs.columns import PARTS
from spark_jobs.formats import Format

REASON_HEADER = "dead-letter-reason"
ORIGIN_HEADER = "dead-letter-origin"
UNPARSED = "unparsed"  # the metric in a query's progress

# Given the rows, why one of them is of no use to the job, or null.
Check: TypeAlias = Callable[[DataFrame], Column]

_PROBLEM = "klamm problem"


class Parsed(NamedTuple):
    rows: DataFrame
    dead_letters: DataFrame
    records: DataFrame  # all that came in, for a query that wants them counted but not parsed


def parse(
    records: DataFrame,
    values: Format,
    check: Check | None = None,
    *,
    keep_value: bool = False,
    has_tombstones: bool = False,
    label: str = "records",
) -> Parsed:
    """`label` tells one query's sources apart. Expected tombstones are not dead letters."""
    judged = _judge(records, values, check)
    problem = columns.named(_PROBLEM)
    is_dead = problem.isNotNull()
    if has_tombstones:
        is_dead &= columns.part(judged, "value").isNotNull()
    # Besides counting, this keeps Spark from copying the parser into the filters that follow.
    counted = judged.observe(label, fn.count_if(is_dead).alias(UNPARSED))
    rows = counted.where(problem.isNull()).drop(_PROBLEM)
    if not keep_value:
        rows = rows.drop(columns.part(rows, "value"))
    parts = (columns.part(counted, part).alias(part) for part in (*PARTS, "value"))
    return Parsed(rows, _dead_letters(counted.where(is_dead)), counted.select(*parts))


def needs_time(field: str | None) -> Check:
    reason = f"{field} is missing or not a time" if field else "the record has no timestamp"
    return lambda rows: fn.when(columns.event_time(rows, field).isNull(), reason)


def _judge(records: DataFrame, values: Format, check: Check | None) -> DataFrame:
    value, envelope = fn.col("value"), fn.col("envelope")
    opened = records.select(*PARTS, value, values.envelope(value).alias("envelope"))
    fields = opened.select(envelope["fields"]).schema[0].dataType
    assert isinstance(fields, StructType)
    problem = fn.when(value.isNull(), "the value is null")
    judged = opened.select(
        *(envelope["fields"][name].alias(name) for name in fields.names),
        *(columns.as_part(fn.col(part), part, fields.names) for part in (*PARTS, "value")),
        problem.otherwise(values.problem(value, envelope)).alias(_PROBLEM),
    )
    if check is None:
        return judged
    return judged.withColumn(_PROBLEM, fn.coalesce(columns.named(_PROBLEM), check(judged)))


def _dead_letters(failed: DataFrame) -> DataFrame:
    def header(name: str, text: Column) -> Column:
        return fn.struct(fn.lit(name).alias("key"), text.cast("binary").alias("value"))

    place = (columns.part(failed, part) for part in ("topic", "partition", "offset"))
    added = fn.array(
        header(REASON_HEADER, columns.named(_PROBLEM)),
        header(ORIGIN_HEADER, fn.format_string("%s-%d@%d", *place)),
    )
    return failed.select(
        columns.part(failed, "key").alias("key"),
        columns.part(failed, "value").alias("value"),
        fn.coalesce(fn.concat(columns.part(failed, "headers"), added), added).alias("headers"),
    )
