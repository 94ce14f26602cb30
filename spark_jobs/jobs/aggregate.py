"""aggregate: the user's aggregates over windows of event time, keyed by window and group."""

from argparse import Namespace
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as fn

from spark_jobs import columns, parsing
from spark_jobs.columns import named
from spark_jobs.errors import JobError
from spark_jobs.pipeline import Pipeline

_TIME = "klamm_time"
_IDENTITY = "klamm_identity"
_BOUNDS = ("window_start", "window_end")


def watermarked(rows: DataFrame, time_field: str | None, delay_ms: int) -> DataFrame:
    timed = rows.withColumn(_TIME, columns.event_time(rows, time_field))
    return timed.withWatermark(_TIME, f"{delay_ms} milliseconds")


def deduplicated(rows: DataFrame, fields: Sequence[str]) -> DataFrame:
    """The first of the rows that share these fields. A row that has none of them is unique."""
    values = [columns.chosen(rows, field) for field in fields]
    has_none = ~fn.array_contains(fn.array(*(value.isNotNull() for value in values)), True)
    place = fn.struct(*(columns.part(rows, part) for part in ("topic", "partition", "offset")))
    identity = fn.struct(*values, fn.when(has_none, place))
    return rows.withColumn(_IDENTITY, identity).dropDuplicatesWithinWatermark([_IDENTITY])


def aggregated(
    rows: DataFrame, window: Column, group_by: Sequence[str], aggregates: Sequence[str]
) -> DataFrame:
    """The columns window_start and window_end, then the groups, then the aggregates."""
    key = columns.part_names(rows).get("key")  # as bytes, JSON would show it in base64
    groups = [
        named(text).cast("string").alias(text) if text == key else columns.chosen(rows, text)
        for text in group_by
    ]
    # Spark's sessions need a group, and it would optimise a constant away.
    everything = fn.pmod(fn.hash(_TIME), fn.lit(1)).alias("klamm_group")
    totals = rows.groupBy(window, *(groups or [everything])).agg(*map(fn.expr, aggregates))
    names = totals.columns[1 if groups else 2 :]
    if len({name.lower() for name in (*_BOUNDS, *totals.columns)}) < len(totals.columns) + 2:
        raise JobError(f"two of the columns {', '.join(names)} need another name: use AS")
    span = named(totals.columns[0])
    bounds = span["start"].alias(_BOUNDS[0]), span["end"].alias(_BOUNDS[1])
    return totals.select(*bounds, *map(named, names))


def as_messages(totals: DataFrame, group_count: int) -> DataFrame:
    every = [named(name) for name in totals.columns]
    key = columns.as_json(*every[: len(_BOUNDS) + group_count])
    return totals.select(key.alias("key"), columns.as_json(*every).alias("value"))


def _window(args: Namespace) -> Column:
    if args.session_gap:
        return fn.session_window(_TIME, f"{args.session_gap} milliseconds")
    slide_ms = args.slide or args.window
    return fn.window(_TIME, f"{args.window} milliseconds", f"{slide_ms} milliseconds")


def run(pipeline: Pipeline, args: Namespace) -> None:
    if args.slide and args.slide > (args.window or 0):
        raise JobError("--slide needs a --window that is at least as long")
    if args.session_gap and args.emit == "updates":
        raise JobError("Spark emits a session only once it has closed, so leave out --emit updates")
    source = pipeline.source()
    pipeline.claim("time_field", "window", "slide", "session_gap", "group_by", "agg", "dedupe_by")
    parsed = parsing.parse(*pipeline.read(source), parsing.needs_time(args.time_field))
    rows = watermarked(parsed.rows, args.time_field, args.watermark)
    if args.dedupe_by:
        rows = deduplicated(rows, args.dedupe_by)
    totals = aggregated(rows, _window(args), args.group_by, args.agg)
    writer = pipeline.to_topic(as_messages(totals, len(args.group_by)), args.output_topic)
    is_final = args.session_gap or args.emit == "final"
    pipeline.stream(writer.outputMode("append" if is_final else "update"), parsed.dead_letters)
