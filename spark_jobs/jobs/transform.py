"""transform: the user's SQL or function between the parser and a topic or Parquet."""

import pkgutil
import sys
import traceback
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from pyspark.sql import DataFrame

from spark_jobs import columns, parsing
from spark_jobs.columns import named
from spark_jobs.errors import JobError
from spark_jobs.failures import explained, first_line
from spark_jobs.pipeline import Pipeline

Logic: TypeAlias = Callable[[DataFrame], DataFrame]


def from_sql(query: str) -> Logic:
    def logic(rows: DataFrame) -> DataFrame:
        rows.createOrReplaceTempView("records")
        with explained("the SQL over the table `records` is wrong"):
            return rows.sparkSession.sql(query)

    return logic


def from_function(name: str) -> Logic:
    """The function module:name, from the working directory or wherever Python finds it."""
    sys.path.insert(0, str(Path.cwd()))
    # The user's project may have packages of these names too, and its own must win.
    ours = [module for module in sys.modules if module.split(".")[0] in ("protocol", "spark_jobs")]
    hidden = {module: sys.modules.pop(module) for module in ours}
    try:
        function: Logic = pkgutil.resolve_name(name)
    except Exception as error:
        raise JobError(f"cannot load --function {name}: {first_line(error)}") from None
    finally:
        sys.modules.update(hidden)

    def logic(rows: DataFrame) -> DataFrame:
        try:
            return function(rows)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[:2][-1]
            place = f"line {frame.lineno} of {frame.filename}"
            problem = f"{type(error).__name__}: {first_line(error)}"
            raise JobError(f"{name} failed at {place} with {problem}") from None

    return logic


def as_messages(rows: DataFrame, key: str, headers: str) -> DataFrame:
    """The columns with these two names, where they exist, and all others as the value."""
    rest = [name for name in rows.columns if name not in (key, headers)]
    parts = [columns.as_value(rows, rest).alias("value")]
    if key in rows.columns:
        parts.append(columns.as_key(rows, named(key)).alias("key"))
    if headers in rows.columns:
        parts.append(named(headers).alias("headers"))
    return rows.select(*parts)


def run(pipeline: Pipeline, args: Namespace) -> None:
    if args.partition_by and not args.output:
        raise JobError("--partition-by divides Parquet, so it needs --output")
    logic = from_function(args.function) if args.sql is None else from_sql(args.sql)
    source = pipeline.source()
    pipeline.claim("partition_by")
    parsed = parsing.parse(*pipeline.read(source))
    rows = logic(parsed.rows)
    if not isinstance(rows, DataFrame) or not rows.isStreaming:
        raise JobError(f"{args.function or 'the SQL'} must give a DataFrame made from its records")
    if args.output:
        writer = pipeline.to_parquet(rows, args.partition_by)
    else:
        names = columns.part_names(parsed.rows)
        messages = as_messages(rows, names["key"], names["headers"])
        writer = pipeline.to_topic(messages, args.output_topic)
    pipeline.stream(writer.outputMode(args.output_mode), parsed.dead_letters)
