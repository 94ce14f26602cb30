"""snapshot: the current value of each key, as a Parquet table.

Spark's state holds the last record of each key, and every batch writes the table anew from it. The
last record alone decides, even if it does not parse, so compaction never changes the result.
"""

from argparse import Namespace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as fn

from spark_jobs import columns, parsing
from spark_jobs.folders import Folder
from spark_jobs.formats import Format
from spark_jobs.lake import require_unused
from spark_jobs.pipeline import Pipeline

_STAGING = "_next"


def last_in_partition(records: DataFrame) -> DataFrame:
    return _last(records, fn.col("offset"), "topic", "partition", "key")


def current(last_records: DataFrame, values: Format) -> DataFrame:
    """A key is in two partitions if their number has changed. Then the later timestamp wins."""
    last = _last(last_records, fn.struct("timestamp", "partition"), "topic", "key")
    return parsing.parse(last, values, _needs_key, label="table").rows


def _last(records: DataFrame, order: Column, *group: str) -> DataFrame:
    last = fn.max_by(fn.struct(*columns.PARTS, "value"), order)
    return records.groupBy(*group).agg(last.alias("last")).select("last.*")


def _needs_key(rows: DataFrame) -> Column:
    return fn.when(columns.part(rows, "key").isNull(), "the record has no key")


def _replace(folder: Folder, table: DataFrame) -> None:
    """The old files give way only once the new ones are whole."""
    staging = folder / _STAGING
    table.write.parquet(str(staging), mode="overwrite")
    old, new = folder.data_files(), staging.data_files()
    for _, name in old:
        folder.delete(name)
    for _, name in new:
        staging.move(name, folder, name)
    folder.delete(_STAGING)


def run(pipeline: Pipeline, args: Namespace) -> None:
    source = pipeline.source()
    pipeline.claim()
    if pipeline.checkpoint.is_new:
        require_unused(pipeline.output)
    records, values = pipeline.read(source)
    parsed = parsing.parse(records, values, _needs_key, has_tombstones=True)
    writer = last_in_partition(parsed.records).writeStream.outputMode("complete")
    writer.foreachBatch(lambda last, _: _replace(pipeline.output, current(last, values)))
    pipeline.stream(writer, parsed.dead_letters)
