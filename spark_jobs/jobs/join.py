"""join: each pair of records from two topics that share a key and lie close in event time."""

from argparse import Namespace
from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as fn

from spark_jobs import columns, formats, parsing
from spark_jobs.options import SIDES
from spark_jobs.pipeline import Pipeline, Source


def as_side(
    rows: DataFrame, side: str, keys: Sequence[str], time_field: str | None, delay_ms: int
) -> DataFrame:
    """The fields as the struct `side`, with side_time, and side_0, side_1… to join on."""
    values = [columns.chosen(rows, key) for key in keys] or [columns.part(rows, "key")]
    return rows.select(
        fn.struct(*map(columns.named, columns.field_names(rows))).alias(side),
        columns.event_time(rows, time_field).alias(f"{side}_time"),
        *(value.alias(f"{side}_{number}") for number, value in enumerate(values)),
    ).withWatermark(f"{side}_time", f"{delay_ms} milliseconds")


def joined(left: DataFrame, right: DataFrame, within_ms: int, how: str) -> DataFrame:
    """Messages whose value has both sides, and whose key is what they were joined on."""
    keys = [(fn.col(a), fn.col(b)) for a, b in zip(left.columns, right.columns, strict=True)][2:]
    bound = fn.expr(f"INTERVAL {within_ms} MILLISECONDS")
    is_near = fn.col("right_time").between(fn.col("left_time") - bound, fn.col("left_time") + bound)
    pairs = left.join(right, [*(a == b for a, b in keys), is_near], how)
    shared = [fn.coalesce(a, b) for a, b in keys]
    key = columns.as_key(pairs, shared[0])
    if len(shared) > 1:
        key = fn.to_json(fn.array(*(value.cast("string") for value in shared)))
    return pairs.select(key.alias("key"), columns.as_json(*map(fn.col, SIDES)).alias("value"))


def _source(pipeline: Pipeline, args: Namespace, side: str) -> Source:
    """A side that says anything about its format takes none of the common options for it."""
    names = ("format", "schema", "avro_schema")
    own = [getattr(args, f"{side}_{name}") for name in names]
    name, ddl, avro_file = own if any(own) else [getattr(args, name) for name in names]
    if avro_file and args.format == "confluent-avro":
        name = name or args.format
    values = formats.choose(pipeline.jvm, name, ddl, avro_file)
    return Source(*pipeline.subscribe([getattr(args, f"{side}_topic")]), values, side)


def run(pipeline: Pipeline, args: Namespace) -> None:
    sources = [_source(pipeline, args, side) for side in SIDES]
    pipeline.claim("left_topic", "right_topic", "on", "within", "type")
    sides, dead_letters = [], []
    for source, end in zip(sources, (0, -1), strict=True):
        side = source.label
        time_field = getattr(args, f"{side}_time_field") or args.time_field
        parsed = parsing.parse(*pipeline.read(source), parsing.needs_time(time_field), label=side)
        keys = [pair.split("=", 1)[end].strip() for pair in args.on]
        sides.append(as_side(parsed.rows, side, keys, time_field, args.watermark))
        dead_letters.append(parsed.dead_letters)
    messages = joined(sides[0], sides[1], args.within, args.type)
    pipeline.stream(pipeline.to_topic(messages, args.output_topic), *dead_letters)
