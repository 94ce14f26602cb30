"""One batch of a query whose state Spark keeps, with the job's own offsets and watermark.

Left to itself, Spark moves the watermark after every batch, drops late records without a trace, and
holds on to one schema. So the job decides each batch, and writes it into Spark's log of offsets, as
Spark does before it runs one. A query that is started then finds an unfinished batch, and runs
exactly that. Spark evicts state by the watermark of this entry, and drops records by that of the
entry before. There it finds 0, because the late records have been taken out already.
"""

import json
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress

from pyspark.errors import StreamingQueryException
from pyspark.sql import DataFrame

from spark_jobs.engine import jvm
from spark_jobs.engine.failures import SparkError, explained
from spark_jobs.engine.folders import Folder
from spark_jobs.errors import JobError, ShapeError
from spark_jobs.offsets import Offsets, offsets_to_json
from spark_jobs.sources.reader import BatchReader

STOPPED = "the job has stopped"

_PROVIDER = "spark.sql.streaming.stateStore.providerClass"
_ROCKS_DB = "org.apache.spark.sql.execution.streaming.state.RocksDBStateStoreProvider"
# The settings that shape the state, which Spark 4.0 notes in each entry. Later releases give their
# newer ones the values that suit such a checkpoint.
_SETTINGS = (
    "spark.sql.optimizer.pruneFiltersCanPruneStreamingSubplan",
    "spark.sql.shuffle.partitions",
    "spark.sql.streaming.aggregation.stateFormatVersion",
    "spark.sql.streaming.flatMapGroupsWithState.stateFormatVersion",
    "spark.sql.streaming.join.stateFormatVersion",
    "spark.sql.streaming.multipleWatermarkPolicy",
    "spark.sql.streaming.stateStore.compression.codec",
    "spark.sql.streaming.stateStore.encodingFormat",
    _PROVIDER,
    "spark.sql.streaming.stateStore.rocksdb.formatVersion",
    "spark.sql.streaming.statefulOperator.useStrictDistribution",
)


class SparkStream:
    def __init__(self, checkpoint: Folder, *, keeps_each_record: bool) -> None:
        """State with an entry for each record must hold a whole round, as the watermark waits.

        That need not fit the heap, so a new checkpoint keeps such state in RocksDB, on disk.
        """
        self._folder = checkpoint
        self._keeps_each_record = keeps_each_record

    def run(
        self, reader: BatchReader, results: DataFrame, mode: str, sink: Callable[[DataFrame], None]
    ) -> int:
        """Hand the batch's results to `sink`, and give the number of duplicates that it dropped."""
        nodes = list(jvm.plan_of(results).walk())
        ranges = [reader.streamed_range(name) for node in nodes if (name := node.source)]
        self._undo(reader.batch.number)
        self._plan(reader, ranges)
        failures: list[JobError] = []

        def write(frame: DataFrame, _: int) -> None:
            try:
                with explained(STOPPED):
                    sink(frame)
            except JobError as error:
                failures.append(error)
                raise

        writer = results.writeStream.outputMode(mode).foreachBatch(write).trigger(once=True)
        query = writer.option("checkpointLocation", str(self._folder)).start()
        try:
            with suppress(StreamingQueryException):
                query.awaitTermination()
        finally:
            query.stop()
        if (failure := jvm.failure_of(query)) is not None:
            raise _explained(failures[0] if failures else SparkError.of(STOPPED, failure))
        report = jvm.last_report(query)
        if not any("Limit" in node.name for node in nodes):  # which leaves records unread
            reader.note_metrics(report.get("observedMetrics", {}))
        metrics = (each.get("customMetrics", {}) for each in report["stateOperators"])
        return sum(each.get("numDroppedDuplicateRows", 0) for each in metrics)

    def _undo(self, number: int) -> None:
        """Delete what an attempt at this batch has left, as the next may have other records."""
        if number == 0:
            for name in ("offsets", "commits", "sources", "state"):
                self._folder.delete(name)
        elif self._folder.has(f"offsets/{number}"):
            self._folder.delete(f"commits/{number}")
            _delete_version(self._folder / "state", number + 1)

    def _plan(self, reader: BatchReader, ranges: Sequence[tuple[Offsets, Offsets]]) -> None:
        """Write the entries of Spark's logs that make it run exactly this batch."""
        folder, batch = self._folder, reader.batch
        if not folder.has("metadata"):
            folder.write("metadata", json.dumps({"id": str(uuid.uuid4())}))
        if before := folder.read(f"offsets/{batch.number - 1}"):
            settings = json.loads(before.splitlines()[1])["conf"]
        else:
            settings = {name: reader.spark.conf.get(name) for name in _SETTINGS}
            if self._keeps_each_record:
                settings[_PROVIDER] = reader.spark.conf.get(_PROVIDER, _ROCKS_DB)

        def entry(watermark_ms: int, offsets: list[Offsets]) -> str:
            times = {"batchWatermarkMs": watermark_ms, "batchTimestampMs": batch.clock_ms}
            lines = [json.dumps(times | {"conf": settings}), *map(offsets_to_json, offsets)]
            return "\n".join(["v1", *lines])

        if batch.number:
            folder.write(f"offsets/{batch.number - 1}", entry(0, [start for start, _ in ranges]))
            if not folder.has(f"commits/{batch.number - 1}"):
                folder.write(f"commits/{batch.number - 1}", 'v1\n{"nextBatchWatermarkMs":0}')
        ends = [end for _, end in ranges]
        folder.write(f"offsets/{batch.number}", entry(batch.position.watermark_ms, ends))
        for log in ("offsets", "commits"):  # Spark purges them only when it plans a batch itself
            folder.delete(f"{log}/{batch.number - 3}")


def _delete_version(state: Folder, version: int) -> None:
    for name in state.names():
        if name.startswith((f"{version}.", f"{version}_")):
            state.delete(name)
        elif "." not in name and not name.startswith("_") and state.status(name).isDirectory():
            _delete_version(state / name, version)


def _explained(error: JobError) -> JobError:
    if isinstance(error, SparkError) and "_SCHEMA_NOT_COMPATIBLE" in error.detail:
        return ShapeError(
            "the checkpoint's state was made from fields of other types: "
            "run the job with the schema that it had, or give it a new --checkpoint"
        )
    return error
