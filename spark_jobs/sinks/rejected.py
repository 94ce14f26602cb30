"""Where rejected records are kept, unchanged and exactly once: a folder of Parquet, or a topic.

They are staged as Parquet before their batch is committed, and published after it.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as fn

from spark_jobs.engine import columns, records
from spark_jobs.engine.folders import Folder
from spark_jobs.engine.kafka import KafkaAccess
from spark_jobs.errors import warn
from spark_jobs.offsets import offsets_from_json, offsets_to_json
from spark_jobs.sinks.staging import Staging
from spark_jobs.sinks.topic import TopicSink

HEADERS = ("dead-letter-reason", "dead-letter-origin")

_LETTER = ("key", "value", "headers")


class RejectedSink(ABC):
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._staging = Staging(folder)

    @abstractmethod
    def open(self, sources: Sequence[str]) -> None:
        """Make sure, before the first batch, that the records of these topics can be kept."""

    def stage(self, rejected: DataFrame, attempt: str) -> Counter[str]:
        """Write records that have a `reason`, and count them by it."""
        parts = (columns.as_part(fn.col(part), part) for part in (*records.TYPES, "reason"))
        staged = self._staging.of(attempt)
        rejected.select(*parts).write.parquet(str(staged / "records"), mode="overwrite")
        counts = staged.parquet(["records"]).coalesce(1).groupBy("reason").count()
        return Counter({row.reason: row[1] for row in counts.collect()})

    def publish(self, attempt: str) -> None:
        """Keep what a committed attempt has staged, and drop what other attempts have left."""
        if self._staging.has(attempt):
            self._publish(self._staging.of(attempt), attempt)
        self._staging.clear(attempt)

    @abstractmethod
    def _publish(self, staged: Folder, attempt: str) -> None: ...


class RejectedFolder(RejectedSink):
    """A folder that only gains files. So it may hold those of an earlier job with this output."""

    def __str__(self) -> str:
        return str(self._folder.local_path() or self._folder)

    def open(self, sources: Sequence[str]) -> None:
        """The folder is made with its first record, so there is nothing to do."""

    def _publish(self, staged: Folder, attempt: str) -> None:
        self._staging.move_into_view(staged / "records")


class RejectedTopic(RejectedSink):
    """A topic of dead letters.

    They are staged in `folder`, in the checkpoint, where those too large for the topic also stay.
    """

    def __init__(self, spark: SparkSession, kafka: KafkaAccess, name: str, folder: Folder) -> None:
        super().__init__(folder)
        self._spark = spark
        self._kafka = kafka
        self._topic = TopicSink(kafka, name)

    def __str__(self) -> str:
        return self._topic.name

    def open(self, sources: Sequence[str]) -> None:
        self._topic.create(sources)

    def _publish(self, staged: Folder, attempt: str) -> None:
        rejected = staged.parquet(["records"])
        letters = rejected.withColumns({"own": fn.col("headers"), "headers": _headers()})
        fits = self._topic.fits(_LETTER)
        large = letters.where(~fits)
        if not large.isEmpty():
            kept = large.withColumn("headers", fn.col("own")).to(rejected.schema).coalesce(1)
            kept.write.parquet(str(staged / "large"), mode="overwrite")
            [name] = (staged / "large").data_files()
            (staged / "large").move(name, self._folder, f"part-{attempt}.parquet")
            warn(f"rejected records that are too large for {self} are kept in {self._folder}")
        self._topic.send(self._unsent(letters.where(fits), staged).select(*_LETTER))

    def _unsent(self, letters: DataFrame, staged: Folder) -> DataFrame:
        """The letters that the topic does not have yet.

        Its end offsets are noted before the first letter is sent. After a crash, those that it
        holds beyond these offsets are left out.
        """
        _, first, end = self._kafka.logs([self._topic.name])
        if (noted := staged.read("topic-end.json")) is None:
            staged.write("topic-end.json", offsets_to_json(end))
            return letters
        start = {p: max(offsets_from_json(noted).get(p, 0), first[p]) for p in first}
        mark = fn.slice("headers", -len(HEADERS), len(HEADERS)).alias("mark")
        sent = self._kafka.read(self._spark, start, end).select(mark)
        return letters.withColumn("mark", mark).join(sent, "mark", "anti")


def _headers() -> Column:
    origin = fn.format_string("%s-%d@%d", "topic", "partition", "offset")
    added = fn.array(*map(records.header, HEADERS, (fn.col("reason"), origin)))
    return fn.coalesce(fn.concat("headers", added), added)


def own_headers() -> Column:
    """A dead letter's headers without the two that it got when it was rejected."""
    count = len(HEADERS)
    names = fn.slice(fn.col("headers.key"), -count, count)
    shorter = fn.slice("headers", 1, fn.size("headers") - count)
    return fn.when(names == fn.array(*map(fn.lit, HEADERS)), shorter).otherwise(fn.col("headers"))
