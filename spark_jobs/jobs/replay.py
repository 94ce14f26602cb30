"""replay: a range of records, from topics or from an archive of ingest, into a topic.

A stream of Spark has no end position, so this job runs batches of its own. The range is fixed as
offsets when it first starts, and the checkpoint notes how far each batch has come.
"""

import json
from argparse import Namespace
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as fn

from protocol.names import TopicPartition
from spark_jobs import columns
from spark_jobs.arguments import Offsets, Position, offsets_from_json, offsets_to_json
from spark_jobs.errors import JobError
from spark_jobs.failures import explained
from spark_jobs.kafka import offsets_between
from spark_jobs.pipeline import Pipeline

_BATCH_RECORDS = 1_000_000


class Origin(NamedTuple):
    bounds: Callable[[], tuple[Offsets, Offsets]]  # the first offset and the end of the range
    read: Callable[[Offsets, Offsets], DataFrame]  # the records between two, each in order


def restored(archive: DataFrame) -> DataFrame:
    """The rows of an archive as records. A value that was not kept is made from the fields."""
    names = columns.part_names(archive)
    if not names.keys() >= set(columns.PARTS):
        raise JobError("--archive must be the --output of ingest")
    fields = [name for name in columns.field_names(archive) if name != archive.columns[-1]]
    value = columns.as_value(archive, fields).cast("binary")
    if "value" in names:
        value = fn.coalesce(columns.named(names["value"]), value)
    parts = (columns.named(names[part]).alias(part) for part in columns.PARTS)
    return archive.select(*parts, value.alias("value"))


def within_times(records: DataFrame, start: Position, end: Position) -> DataFrame:
    """Timestamps need not rise with offsets, so each record is held to a bound that is a time."""
    if isinstance(start, datetime):
        records = records.where(fn.col("timestamp") >= start)
    return records.where(fn.col("timestamp") < end) if isinstance(end, datetime) else records


def within_offsets(records: DataFrame, first: Offsets, end: Offsets) -> DataFrame:
    """The records from `first` up to `end`, each partition's together and in order."""

    def of_partition(offsets: Offsets) -> Column:
        table = json.dumps({str(partition): offset for partition, offset in offsets.items()})
        name = fn.concat_ws("-", "topic", "partition")
        return fn.try_element_at(fn.from_json(fn.lit(table), "MAP<STRING, LONG>"), name)

    offset = fn.col("offset")
    may_be = offset.between(min(first.values()), max(end.values()))  # Parquet can skip by this
    wanted = records.where(may_be & (offset >= of_partition(first)) & (offset < of_partition(end)))
    return wanted.repartition("topic", "partition").sortWithinPartitions("offset")


def next_step(position: Offsets, end: Offsets, limit: int) -> Offsets:
    """Where a batch ends. Partitions share the limit by how much each has left."""
    left = {each: end[each] - offset for each, offset in position.items() if offset < end[each]}
    total = sum(left.values())
    budget = min(limit, total)
    step, seen, given = {}, 0, 0
    for each, count in left.items():
        seen += count
        if share := seen * budget // total - given:
            step[each] = position[each] + share
            given += share
    return step


def _topics(pipeline: Pipeline, args: Namespace) -> Origin:
    if not (args.topics or args.topic_pattern):
        raise JobError("replay needs --topics, --topic-pattern or --archive")
    topics, _ = pipeline.subscribe(args.topics)
    kafka = pipeline.kafka

    def bounds() -> tuple[Offsets, Offsets]:
        end = "latest" if isinstance(args.end, datetime) else args.end
        return kafka.offsets(topics, args.start, "earliest"), kafka.offsets(topics, end, "latest")

    def read(first: Offsets, end: Offsets) -> DataFrame:
        nested = json.loads(offsets_to_json(end))
        assign = json.dumps({topic: list(map(int, numbers)) for topic, numbers in nested.items()})
        reader = pipeline.spark.read.format("kafka").options(**kafka.source_options, assign=assign)
        records = reader.load(
            startingOffsets=offsets_to_json(first), endingOffsets=offsets_to_json(end)
        )
        return within_times(records, args.start, args.end)

    return Origin(bounds, read)


def _archive(pipeline: Pipeline, args: Namespace) -> Origin:
    with explained(f"cannot read the archive {args.archive}"):
        reader = pipeline.spark.read.options(mergeSchema=True, __globPaths__=False)
        records = restored(reader.parquet(args.archive))
    if args.topics:
        records = records.where(fn.col("topic").isin(args.topics))
    if args.topic_pattern:
        records = records.where(fn.col("topic").rlike(f"^(?:{args.topic_pattern})$"))
    records = within_times(records, args.start, args.end)

    def bounds() -> tuple[Offsets, Offsets]:
        spans = records.groupBy("topic", "partition").agg(fn.min("offset"), fn.max("offset"))
        first, end = {}, {}
        for topic, number, lowest, highest in spans.toLocalIterator():  # a row for each partition
            first[TopicPartition(topic, number)] = lowest
            end[TopicPartition(topic, number)] = highest + 1

        def resolved(position: Position, default: str) -> Offsets:
            position = default if isinstance(position, datetime) else position
            return offsets_between(first, end, position, default)

        return resolved(args.start, "earliest"), resolved(args.end, "latest")

    return Origin(bounds, lambda first, end: within_offsets(records, first, end))


def _send(pipeline: Pipeline, args: Namespace, records: DataFrame) -> int:
    parts = ["key", "value", "headers", *(["partition"] if args.keep_partitions else [])]
    messages = records.select(*parts).persist()  # the batch sink reports no count of its own
    try:
        options = pipeline.kafka.sink_options | {"topic": args.output_topic}
        messages.write.format("kafka").options(**options).save()
        return messages.count()
    finally:
        messages.unpersist()


def _create_like(pipeline: Pipeline, topic: str, sources: Offsets) -> None:
    needed = max((each.partition + 1 for each in sources), default=1)
    pipeline.create_topics(needed)
    if len(pipeline.kafka.partitions([topic])) < needed:
        raise JobError(f"--keep-partitions needs {needed} partitions in {topic}")


def run(pipeline: Pipeline, args: Namespace) -> None:
    origin = _archive(pipeline, args) if args.archive else _topics(pipeline, args)
    options = ("topics", "topic_pattern", "archive", "output_topic")
    pipeline.claim(*options, start=str(args.start), end=str(args.end))
    planned = pipeline.checkpoint.kept(
        "range.json", lambda: json.dumps([offsets_to_json(each) for each in origin.bounds()])
    )
    position, end = map(offsets_from_json, json.loads(planned))
    log = pipeline.checkpoint.folder / "replayed"
    batch = log.last_batch()
    position |= offsets_from_json(log.read(str(batch)) or "{}")
    if isinstance(args.end, dict):
        position = {each: offset for each, offset in position.items() if each in args.end}
    if args.keep_partitions:
        _create_like(pipeline, args.output_topic, position)
    else:
        pipeline.create_topics()
    while step := next_step(position, end, args.max_records_per_batch or _BATCH_RECORDS):
        started = datetime.now(UTC)
        rows = _send(pipeline, args, origin.read({each: position[each] for each in step}, step))
        position |= step
        batch += 1
        log.write(str(batch), offsets_to_json(position))
        log.delete(str(batch - 1))
        seconds = (datetime.now(UTC) - started).total_seconds()
        lag = sum(max(0, end[each] - offset) for each, offset in position.items())
        pipeline.progress.show(batch, rows, seconds, lag)
        if not args.archive:  # whose topics may be long gone
            pipeline.progress.commit(position)
        if lag:
            pipeline.pause(round((args.interval or 0) - seconds * 1000))
    if pipeline.progress.last_batch < 0:
        print("nothing to replay: the range is empty, or the checkpoint has finished it")
