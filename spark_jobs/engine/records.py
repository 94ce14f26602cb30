"""Kafka's records as a DataFrame, before their values are parsed."""

from collections.abc import Mapping, Sequence

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as fn

TYPES = {
    "key": "BINARY",
    "value": "BINARY",
    "headers": "ARRAY<STRUCT<key: STRING, value: BINARY>>",
    "topic": "STRING",
    "partition": "INT",
    "offset": "BIGINT",
    "timestamp": "TIMESTAMP",
}

_LAST_TIMESTAMP_MS = (2**63 - 1) // 1000  # Spark counts microseconds in a long
_OVERHEAD_BYTES = 128  # a batch's header, and the lengths within a record
_HEADER_OVERHEAD_BYTES = 10


def normalised(records: DataFrame) -> DataFrame:
    """The columns of TYPES, with null for Kafka's timestamp -1, which Spark would put in 1969."""
    timestamp = "if(unix_micros(timestamp) < 0, NULL, timestamp) AS timestamp"
    return records.selectExpr(*(timestamp if name == "timestamp" else name for name in TYPES))


def none(spark: SparkSession) -> DataFrame:
    """A frame with the columns of records, and no rows."""
    columns = (f"CAST(NULL AS {kind}) AS {name}" for name, kind in TYPES.items())
    return spark.range(0, numPartitions=1).selectExpr(*columns)


def one(
    spark: SparkSession,
    parts: Mapping[str, object],
    headers: Sequence[tuple[str, bytes | None]],
    timestamp_ms: int,
) -> DataFrame:
    """One record, made of literals so that the executors need no Python to read it."""
    listed = [header(name, fn.lit(value)) for name, value in headers]
    has_time = 0 <= timestamp_ms <= _LAST_TIMESTAMP_MS
    columns = {name: fn.lit(value) for name, value in parts.items()}
    columns["headers"] = fn.array(*listed) if listed else fn.lit(None)
    columns["timestamp"] = fn.timestamp_millis(fn.lit(timestamp_ms if has_time else None))
    typed = (columns[name].cast(kind).alias(name) for name, kind in TYPES.items())
    return spark.range(1, numPartitions=1).select(*typed)


def header(name: str, value: Column) -> Column:
    return fn.struct(fn.lit(name).alias("key"), value.cast("binary").alias("value"))


def size_bytes(names: Sequence[str]) -> Column:
    """At least the size on the wire of a record that has these of key, value and headers."""
    sizes = [f"coalesce(octet_length({name}), 0)" for name in ("key", "value") if name in names]
    if "headers" in names:
        each = f"{_HEADER_OVERHEAD_BYTES} + octet_length(h.key) + coalesce(length(h.value), 0)"
        sizes.append(f"if(headers IS NULL, 0, aggregate(headers, 0, (n, h) -> n + {each}))")
    return fn.expr(" + ".join([f"{_OVERHEAD_BYTES}L", *sizes]))
