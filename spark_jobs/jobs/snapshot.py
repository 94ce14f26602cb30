"""snapshot: the current value of each key, as a Parquet table.

The checkpoint holds the last record of each key, unparsed, and the table is made anew from these at
the end of each round. The last record alone decides, even if it is rejected, so compaction never
changes the result.
"""

from argparse import Namespace
from functools import reduce
from typing import Any

from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as fn

from spark_jobs.checkpoint.position import JobPosition, MicroBatch
from spark_jobs.engine import jvm, records
from spark_jobs.errors import ShapeError
from spark_jobs.offsets import offsets_from_json, offsets_to_json, remaining
from spark_jobs.runtime import loop
from spark_jobs.runtime.context import JobContext
from spark_jobs.runtime.job import StreamingJob
from spark_jobs.sinks.table import SnapshotTable
from spark_jobs.sources.reader import BatchReader, as_records, unfiltered
from spark_jobs.sources.source import PROBLEM

_IS_USED = "klamm_is_used"  # the record was counted as used, so it must not drop out in silence
_DEFAULT_DELETE_RETENTION_MS = "86400000"


def _last(stored: DataFrame, order: Column, *group: str) -> DataFrame:
    """The row of each group that comes last in this order."""
    last = fn.max_by(fn.struct(*stored.columns), order)
    return stored.groupBy(*group).agg(last.alias("last")).select("last.*")


def _generation(position: JobPosition) -> Column:
    pairs = (fn.lit(each) for pair in position.generations.items() for each in pair)
    return fn.coalesce(fn.create_map(fn.lit(""), fn.lit(0), *pairs)[fn.col("topic")], fn.lit(0))


def _stored(raw: DataFrame, position: JobPosition) -> DataFrame:
    """Judged records as the checkpoint holds them."""
    marks = fn.col(PROBLEM).isNull().alias(_IS_USED), _generation(position).alias("generation")
    plain = (fn.col(name).alias(name, metadata={}) for name in records.TYPES)
    return raw.select(*plain, *marks).where("key IS NOT NULL")


class SnapshotJob(StreamingJob):
    has_state = True
    survives_data_loss = True

    def __init__(self, context: JobContext, args: Namespace) -> None:
        self._context = context
        self._source = context.source()
        self._source.is_keyed = True
        self.sources = [self._source]
        context.claim("time_zone")
        self._last = context.checkpoint.folder / "last"
        self._notes: dict[str, Any] = {}

    def prepare(self, reader: BatchReader) -> None:
        self._table = SnapshotTable(self._context.output, self._context.checkpoint)
        batch = reader.batch
        if batch.number and "last" not in batch.position.notes:
            self._copy_state_of_format_1(batch)

    def _copy_state_of_format_1(self, batch: MicroBatch) -> None:
        """Copy the last records out of Spark's state, where a checkpoint of format 1 has them.

        Those that do not pass today's checks will lose their rows, so they are kept as rejected.
        """
        reader = self._context.spark.read.format("statestore").option("batchId", batch.number - 1)
        state = reader.load(str(self._context.checkpoint.folder)).select("value.*")
        [name] = (name for name in state.columns if name.startswith("valueWith"))
        raw = records.normalised(state.select(f"{name}.*"))
        judged = as_records(unfiltered(self._source.judged(raw, batch), "state"))
        misfits = judged.where(f"{PROBLEM} IS NOT NULL").withColumnRenamed(PROBLEM, "reason")
        self.rejected_at_upgrade = None if misfits.isEmpty() else misfits
        stored = _stored(judged, JobPosition())
        stored.write.parquet(str(self._last / batch.attempt), mode="overwrite")
        self._notes = {"last": [batch.attempt]}

    def notes(self) -> dict[str, Any]:
        return self._notes

    def write(self, reader: BatchReader) -> int:
        batch, notes = reader.batch, reader.batch.position.notes
        read = as_records(reader.judged(self._source))
        stored = _stored(read, batch.position)
        stored.write.parquet(str(self._last / batch.attempt), mode="overwrite")
        tally = reader.tally(self._source)
        has_gaps = tally.accepted + tally.rejected < remaining(batch.start, batch.end)
        new = {
            "last": [*notes.get("last", ()), batch.attempt],
            "has_gaps": has_gaps or notes.get("has_gaps", False),
            "lost": sorted(batch.lost.union(notes.get("lost", ()))),
            "start": notes.get("start", "{}") if batch.number else offsets_to_json(batch.start),
        }
        if batch.ends_round:
            self._stage_table(batch, self._merged(batch, new), merged := f"{batch.attempt}-all")
            new |= {"last": [merged], "has_gaps": False, "lost": []}
        self._notes = new
        return 0

    def _merged(self, batch: MicroBatch, notes: dict[str, Any]) -> DataFrame:
        """The last record of each key in each partition."""
        stored = self._last.parquet(notes["last"])
        parts = [stored.where(fn.col("generation") == _generation(batch.position))]
        if stale := self._may_lack_tombstones(batch, notes):
            print(f"{', '.join(stale)} may have lost a tombstone unread, so the table is rebuilt")
            kafka, start = self._context.kafka, offsets_from_json(notes["start"])
            first = kafka.logs(stale).first
            for each in first.keys() & start.keys():
                if each.topic not in batch.position.generations:
                    first[each] = max(first[each], start[each])
            end = {each: offset for each, offset in batch.end.items() if each in first}
            raw = kafka.read(stored.sparkSession, first, end)
            again = _stored(as_records(self._source.judged(raw, batch)), batch.position)
            parts = [parts[0].where(~fn.col("topic").isin(stale)), again]
        every = reduce(DataFrame.unionByName, parts)
        return _last(every, fn.col("offset"), "topic", "partition", "key")

    def _may_lack_tombstones(self, batch: MicroBatch, notes: dict[str, Any]) -> list[str]:
        """The topics from which a tombstone may have gone before the job read it.

        Either records have expired unread, or the job was away for longer than a tombstone stays,
        which is delete.retention.ms, and has found a gap in the offsets.
        """
        topics = {each.topic for each in batch.end}
        stale = topics.intersection(notes["lost"])
        if notes["has_gaps"] and batch.number:
            setting = self._context.kafka.setting
            away_ms = loop.clock_ms() - batch.position.caught_up_ms
            for topic in topics:
                kept_ms = int(setting(topic, "delete.retention.ms", _DEFAULT_DELETE_RETENTION_MS))
                if away_ms >= kept_ms and "compact" in setting(topic, "cleanup.policy", "compact"):
                    stale.add(topic)
        return sorted(stale)

    def _stage_table(self, batch: MicroBatch, merged: DataFrame, name: str) -> None:
        """Store the merged records under this name, and make the table from them."""
        merged.write.parquet(str(self._last / name), mode="overwrite")
        # A key is in two partitions if their number has changed. Then the later timestamp wins.
        last = _last(
            self._last.parquet([name]), fn.struct("timestamp", "partition"), "topic", "key"
        )
        judged = self._source.judged(last.where("value IS NOT NULL"), batch, _IS_USED)
        dropped = fn.min(fn.when(fn.col(_IS_USED), fn.col(PROBLEM))).alias("problem")
        rows = self._source.rows(judged.observe(observation := Observation(), dropped))
        self._table.stage(rows.drop(_IS_USED), batch.attempt)
        if problem := jvm.metrics_of(observation).get("problem"):
            raise ShapeError(
                f"with this schema the table would lose rows, as {problem}: "
                "run the job as it was, or give it a new --checkpoint and --output"
            )

    def publish(self, position: JobPosition) -> None:
        self._table.publish(position.attempt)
        for name in set(self._last.names()).difference(position.notes.get("last", ())):
            self._last.delete(name)


def run(context: JobContext, args: Namespace) -> None:
    loop.run(context, SnapshotJob(context, args))
