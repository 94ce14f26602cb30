"""What every job is made of: checked sources, a sink, and the loop that follows them.

A job declares its sources first, which needs only the JVM, so that a missing topic or a bad schema
is refused before a session starts. Dead letters are a second query over the same records, with a
checkpoint of its own, because one query of Spark has one sink.
"""

import json
import posixpath
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import cached_property, reduce
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.streaming.query import StreamingQuery
from pyspark.sql.streaming.readwriter import DataStreamWriter
from pyspark.sql.types import StructType

from spark_jobs import driver, formats
from spark_jobs.arguments import offsets_to_json
from spark_jobs.checkpoint import Checkpoint
from spark_jobs.errors import JobError
from spark_jobs.failures import explained, root_cause
from spark_jobs.folders import Folder
from spark_jobs.formats import Format
from spark_jobs.kafka import Kafka
from spark_jobs.lake import Lake
from spark_jobs.progress import Progress

_DEFAULT_INTERVAL_MS = 1000
_POLL_MS = 250


class Source(NamedTuple):
    topics: list[str]  # those that exist at the start
    subscription: dict[str, str]
    values: Format | None  # None until inferred
    label: str


def run(args: Namespace, jars: Sequence[Path]) -> None:
    """Run the job that `args` names, until it ends or KeyboardInterrupt stops it."""
    job = import_module(f"spark_jobs.jobs.{args.job}")
    with explained("the job cannot run"):
        jvm = driver.start_jvm(args, jars)
        with closing(Kafka(jvm, args)) as kafka:
            job.run(Pipeline(args, jars, jvm, kafka), args)


class Pipeline:
    def __init__(self, args: Namespace, jars: Sequence[Path], jvm: Any, kafka: Kafka) -> None:
        self._args = args
        self._jars = jars
        self.jvm = jvm
        self.kafka = kafka
        self._existing = kafka.topics()
        self._written = [topic for topic in (args.output_topic, args.dead_letter_topic) if topic]
        self._lake: Lake | None = None
        output = args.output_topic or posixpath.basename(args.output.rstrip("/"))
        fate = f"to {args.dead_letter_topic}" if args.dead_letter_topic else "skipped"
        self.progress = Progress(kafka, args.group or f"spark-{args.job}-{output}", fate)

    @cached_property
    def spark(self) -> SparkSession:
        return driver.start_session(self._args, self._jars)

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(Folder(self.spark, self._args.checkpoint))

    @cached_property
    def output(self) -> Folder:
        return Folder(self.spark, self._args.output)

    def source(self) -> Source:
        """The topics and the format that the common options name."""
        args = self._args
        values = formats.choose(self.jvm, args.format, args.schema, args.avro_schema)
        return Source(*self.subscribe(args.topics), values, "records")

    def subscribe(self, topics: list[str]) -> tuple[list[str], dict[str, str]]:
        """These topics or, given none, those of the pattern; and the connector's option for it."""
        if missing := [topic for topic in topics if topic not in self._existing]:
            raise JobError(f"there is no topic {missing[0]} at {self._args.bootstrap_server}")
        if topics:
            return topics, {"subscribe": ",".join(topics)}
        # The connector matches anywhere in a name, and orders.* must not read back orders.bad.
        unwanted = "|".join(["__.*", *(rf"\Q{topic}\E" for topic in self._written)])
        pattern = f"^(?!(?:{unwanted})$)(?:{self._args.topic_pattern})$"
        with explained("--topic-pattern is not a regular expression"):
            topics = self.kafka.matching(pattern, self._existing)
        if not topics:
            raise JobError(f"no topic's whole name matches {self._args.topic_pattern}")
        return topics, {"subscribePattern": pattern}

    def claim(self, *options: str, **spelled: str) -> None:
        """Tie the checkpoint to the job, its folder, and the options that shape its state."""
        args = self._args
        values = {name: getattr(args, name) for name in ("job", *options)}
        self.checkpoint.claim(values | spelled | {"output": args.output and str(self.output)})

    def read(self, source: Source) -> tuple[DataFrame, Format]:
        """A stream of Kafka's records, and how to parse their values."""
        args = self._args
        options = self.kafka.source_options | source.subscription
        options["startingOffsets"] = self._start(source, source.topics)
        values = source.values or self._inferred(source)
        if args.max_records_per_batch:
            options["maxOffsetsPerTrigger"] = str(args.max_records_per_batch)
        return self.spark.readStream.format("kafka").options(**options).load(), values

    def _start(self, source: Source, wanted: Sequence[str]) -> str:
        """Offsets rather than `latest` or a time, so that both queries start at the same ones."""
        if self._args.start == "earliest":
            return "earliest"
        topics = self._args.topics or source.topics
        offsets = self.kafka.offsets(topics, self._args.start, "earliest")
        return offsets_to_json({p: o for p, o in offsets.items() if p.topic in wanted})

    def _inferred(self, source: Source) -> Format:
        def records(topic: str) -> DataFrame:
            from_now = self._args.start == "latest"
            start = "earliest" if from_now else self._start(source, [topic])
            reader = self.spark.read.format("kafka").options(**self.kafka.source_options)
            return reader.load(subscribe=topic, startingOffsets=start)

        def infer() -> str:
            schema = formats.infer_schema([records(topic) for topic in source.topics])
            print(f"inferred the schema of {', '.join(source.topics)}: {schema.toDDL()}")
            return schema.json()

        kept = self.checkpoint.kept(f"schema-{source.label}.json", infer)
        return formats.Json(StructType.fromJson(json.loads(kept)))

    def create_topics(self, partitions: int | None = None) -> None:
        for topic in self._written:
            if topic not in self._existing:
                self.kafka.create(topic, partitions)

    def to_topic(self, messages: DataFrame, topic: str) -> DataStreamWriter:
        return messages.writeStream.format("kafka").options(**self.kafka.sink_options, topic=topic)

    def to_parquet(self, rows: DataFrame, partition_by: Sequence[str]) -> DataStreamWriter:
        self._lake = Lake(self.output, self.checkpoint)
        self._lake.hold_types(
            {column.name: column.dataType.simpleString() for column in rows.schema}
        )
        writer = rows.writeStream.format("parquet").option("path", str(self.output))
        return writer.partitionBy(*partition_by) if partition_by else writer

    def stream(self, results: DataStreamWriter, *dead_letters: DataFrame) -> None:
        """Run the queries to their end."""
        self.create_topics()
        writers = [(results, self.checkpoint.folder)]
        if topic := self._args.dead_letter_topic:
            letters = self.to_topic(reduce(lambda a, b: a.union(b), dead_letters), topic)
            writers.append((letters, self.checkpoint.folder / "dead-letters"))
        with ExitStack() as running:
            queries = [self._begin(*each, running.callback) for each in writers]
            with driver.interrupts_deferred() as check_interrupt:
                self._follow(queries, check_interrupt)
        if self.progress.last_batch < 0:
            print("nothing new since the checkpoint")

    def _begin(
        self, writer: DataStreamWriter, checkpoint: Folder, at_exit: Callable[..., object]
    ) -> StreamingQuery:
        if self._args.once:
            writer.trigger(availableNow=True)
        else:
            interval_ms = self._args.interval
            pause_ms = _DEFAULT_INTERVAL_MS if interval_ms is None else interval_ms
            writer.trigger(processingTime=f"{pause_ms} milliseconds")
        query = writer.option("checkpointLocation", str(checkpoint)).start()
        at_exit(query.stop)
        return query

    def _follow(
        self, queries: Sequence[StreamingQuery], check_interrupt: Callable[[], None]
    ) -> None:
        while True:
            check_interrupt()
            is_active = any(query.isActive for query in queries)
            self.progress.follow(queries[0])
            if self._lake and self.progress.last_batch >= 0:
                self._lake.sweep()
            for query in queries:
                if (failure := query._jsq.exception()).isDefined():
                    raise JobError(_why_stopped(failure.get()))
            if not is_active:
                return
            self.pause(_POLL_MS)

    def pause(self, duration_ms: int) -> None:
        self.jvm.java.lang.Thread.sleep(max(0, duration_ms))


def _why_stopped(failure: Any) -> str:
    sentence = f"the job has stopped: {root_cause(failure)}"
    if "failOnDataLoss" in failure.getMessage():
        sentence += "; to go on without those records, give --kafka-option failOnDataLoss=false"
    return sentence
