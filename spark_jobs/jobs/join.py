"""join: each pair of records from two topics that share a key and lie close in event time."""

from argparse import Namespace
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as fn
from pyspark.sql.types import StringType

from spark_jobs import formats
from spark_jobs.engine import columns
from spark_jobs.options import SIDES
from spark_jobs.runtime import loop
from spark_jobs.runtime.context import JobContext
from spark_jobs.runtime.job import StreamingJob
from spark_jobs.runtime.stream import SparkStream
from spark_jobs.sources.reader import BatchReader
from spark_jobs.sources.source import TIME, EventTime, RecordSource, is_behind


def as_side(rows: DataFrame, side: str, keys: Sequence[str], *, as_text: bool) -> DataFrame:
    """The fields as the column `side`, with side_time, and side_0, side_1… to join on.

    As text, the fields can change without changing the type of Spark's state. Checkpoints that
    began in format 1 have them as a struct.
    """
    values = [columns.chosen(rows, key) for key in keys] or [columns.part(rows, "key")]
    fields = [columns.named(name) for name in columns.field_names(rows.schema) if name != TIME]
    return rows.select(
        (columns.as_json(*fields) if as_text else fn.struct(*fields)).alias(side),
        fn.col(TIME).alias(f"{side}_time"),
        *(value.alias(f"{side}_{number}") for number, value in enumerate(values)),
    )


def joined(left: DataFrame, right: DataFrame, within_ms: int, how: str) -> DataFrame:
    """Messages whose value has both sides, and whose key is what they were joined on."""
    keys = [(fn.col(a), fn.col(b)) for a, b in zip(left.columns, right.columns, strict=True)][2:]
    bound = fn.expr(f"INTERVAL {within_ms} MILLISECONDS")
    is_near = fn.col("right_time").between(fn.col("left_time") - bound, fn.col("left_time") + bound)
    pairs = left.join(right, [*(a == b for a, b in keys), is_near], how)
    shared = [fn.coalesce(a, b) for a, b in keys]
    key = columns.as_key(pairs, shared[0])
    if len(shared) > 1:
        key = fn.to_json(fn.array(*map(columns.as_distinct_text, shared)))
    return pairs.select(key.alias("key"), _both_sides(pairs).alias("value"))


def _both_sides(pairs: DataFrame) -> Column:
    if not isinstance(pairs.schema["left"].dataType, StringType):
        return columns.as_json(*map(fn.col, SIDES))
    left, right = (fn.coalesce(side, fn.lit("null")) for side in SIDES)
    return fn.concat(fn.lit('{"left":'), left, fn.lit(',"right":'), right, fn.lit("}"))


def _source(args: Namespace, side: str) -> RecordSource:
    """One side of the join. If it has any option for its format, it takes no common one."""
    names = ("format", "schema", "avro_schema")
    own = [getattr(args, f"{side}_{name}") for name in names]
    name, ddl, avro_file = own if any(own) else [getattr(args, name) for name in names]
    if avro_file and args.format == "confluent-avro":
        name = name or args.format
    schema_id = getattr(args, f"{side}_schema_id")
    if schema_id is None and not any(own):
        schema_id = args.schema_id
    values = formats.choose(name, ddl, avro_file, schema_id)
    time_field = getattr(args, f"{side}_time_field") or args.time_field
    event_time = EventTime(time_field, args.max_ahead, is_behind)
    return RecordSource(side, [getattr(args, f"{side}_topic")], values, event_time)


class JoinJob(StreamingJob):
    has_state = True
    reacts_to_watermark = True

    def __init__(self, context: JobContext, args: Namespace) -> None:
        self._context = context
        self._args = args
        self.sources = [_source(args, side) for side in SIDES]
        self.watermark_delay_ms = args.watermark
        context.require_topics()
        times = {f"{s.label}_time_field": s.event_time and s.event_time.field for s in self.sources}
        context.claim("left_topic", "right_topic", "on", "within", "type", "time_zone", **times)
        self._stream = SparkStream(context.checkpoint.folder, keeps_each_record=True)

    def prepare(self, reader: BatchReader) -> None:
        self._messages(reader)

    def write(self, reader: BatchReader) -> int:
        send = self._context.output_topic.send_all
        return self._stream.run(reader, self._messages(reader), "append", send)

    def _messages(self, reader: BatchReader) -> DataFrame:
        args, sides = self._args, []
        as_text = not self._context.checkpoint.began_in_format_1
        for source, end in zip(self.sources, (0, -1), strict=True):
            keys = [pair.split("=", 1)[end].strip() for pair in args.on]
            rows = columns.with_types(reader.stream(source))
            side = as_side(rows, source.label, keys, as_text=as_text)
            sides.append(side.withWatermark(side.columns[1], f"{args.watermark} milliseconds"))
        return joined(sides[0], sides[1], args.within, args.type)


def run(context: JobContext, args: Namespace) -> None:
    loop.run(context, JoinJob(context, args))
