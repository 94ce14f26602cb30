"""ingest: topics into Parquet, in a folder for each date."""

from argparse import Namespace

from pyspark.sql import DataFrame
from pyspark.sql import functions as fn

from spark_jobs import columns, formats, parsing
from spark_jobs.pipeline import Pipeline


def dated(rows: DataFrame, time_field: str | None) -> DataFrame:
    """With one more column, the last: the date of each row in the session's time zone."""
    date = fn.to_date(columns.event_time(rows, time_field))
    return rows.select("*", columns.as_part(date, "date", rows.columns))


def run(pipeline: Pipeline, args: Namespace) -> None:
    source = pipeline.source()
    pipeline.claim()
    records, values = pipeline.read(source)
    # Fields can be turned back into JSON or text, but not into the Avro that they came from.
    keep_value = args.keep_value or isinstance(values, formats.Avro)
    check = parsing.needs_time(args.time_field)
    parsed = parsing.parse(records, values, check, keep_value=keep_value)
    rows = dated(parsed.rows, args.time_field)
    pipeline.stream(pipeline.to_parquet(rows, rows.columns[-1:]), parsed.dead_letters)
