"""Values in JSON, Avro or text, as a struct of fields or the reason why they have none.

Spark's parsers stop at the end of the first object and ignore the rest, and its Avro parser gives
the same nulls for a failure as for a record of nulls. So each value is parsed inside an envelope
with an end mark. Only a value that is exactly one record leaves the mark intact.
"""

import json
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, Protocol

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as fn
from pyspark.sql.avro.functions import from_avro
from pyspark.sql.types import BooleanType, StringType, StructType, TimestampType

from spark_jobs.columns import is_far_off
from spark_jobs.errors import JobError
from spark_jobs.failures import explained

SAMPLE_RECORDS = 1000

_AVRO_END = b"\xc1klm"
_CONFLUENT_PREFIX_BYTES = 5


class Format(Protocol):
    def envelope(self, value: Column) -> Column:
        """A struct that holds the parsed fields under `fields`."""

    def problem(self, value: Column, envelope: Column) -> Column:
        """Why the value does not parse, or null."""


class Text:
    def envelope(self, value: Column) -> Column:
        return fn.struct(fn.struct(value.cast("string").alias("value")).alias("fields"))

    def problem(self, value: Column, envelope: Column) -> Column:
        return fn.when(~fn.is_valid_utf8(value.cast("string")), "the value is not UTF-8")


@dataclass(frozen=True)
class Json:
    schema: StructType

    def envelope(self, value: Column) -> Column:
        schema = StructType().add("fields", self.schema).add("end", BooleanType())
        options = {"columnNameOfCorruptRecord": "corrupt", "allowSingleQuotes": "false"}
        return fn.from_json(_enveloped(value), schema.add("corrupt", StringType()), options)

    def problem(self, value: Column, envelope: Column) -> Column:
        fields = envelope["fields"]
        failed = envelope["corrupt"].isNotNull() | envelope["end"].isNull() | fields.isNull()
        problem = fn.when(~fn.is_valid_utf8(value.cast("string")), "the value is not UTF-8")
        problem = problem.when(failed, self._misfit(value, fields))
        for each in self.schema:
            if not each.nullable:
                problem = problem.when(fields[each.name].isNull(), f"{each.name} is missing")
            if isinstance(each.dataType, TimestampType):
                reason = f"{each.name} is past the year 9999; for milliseconds, declare it LONG"
                problem = problem.when(is_far_off(fields[each.name]), reason)
        return problem

    def _misfit(self, value: Column, fields: Column) -> Column:
        """Names the fields that the value has, but that came out null."""
        loose = "fields MAP<STRING, STRING>, end BOOLEAN"
        present = fn.from_json(_enveloped(value), loose, {"allowSingleQuotes": "false"})["fields"]
        nulls = fn.array(*(fn.when(fields[n].isNull(), n) for n in self.schema.names))
        misfits = fn.filter(nulls, lambda name: present[name].isNotNull())
        named = fn.nullif(fn.array_join(misfits, ", "), fn.lit(""))
        return fn.coalesce(
            fn.concat(fn.lit("the schema gives another type for "), named),
            fn.lit("the value is not one JSON object that fits the schema"),
        )


def _enveloped(value: Column) -> Column:
    return fn.concat(fn.lit('{"fields":'), value.cast("string"), fn.lit(',"end":true}'))


@dataclass(frozen=True)
class Avro:
    schema: dict[str, Any]
    has_prefix: bool

    def envelope(self, value: Column) -> Column:
        end = {"type": "fixed", "name": "klamm_end", "size": len(_AVRO_END)}
        fields = [{"name": "fields", "type": self.schema}, {"name": "end", "type": end}]
        schema = json.dumps({"type": "record", "name": "klamm_envelope", "fields": fields})
        body = fn.substr(value, fn.lit(_CONFLUENT_PREFIX_BYTES + 1)) if self.has_prefix else value
        return from_avro(fn.concat(body, fn.lit(_AVRO_END)), schema, {"mode": "PERMISSIVE"})

    def problem(self, value: Column, envelope: Column) -> Column:
        failed = ~envelope["end"].eqNullSafe(fn.lit(_AVRO_END))
        misfit = fn.when(failed, "the value is not one Avro record of the schema")
        if not self.has_prefix:
            return misfit
        is_marked = fn.substring(value, 1, 1) == fn.lit(b"\0")
        has_prefix = is_marked & (fn.length(value) >= _CONFLUENT_PREFIX_BYTES)
        return fn.when(has_prefix, misfit).otherwise("the value lacks Confluent's prefix")


def choose(jvm: Any, name: str | None, ddl: str | None, avro_file: Path | None) -> Format | None:
    """The format that the options describe, or None for JSON whose schema is to be inferred."""
    name = name or ("avro" if avro_file else "json")
    if ddl is not None and name != "json":
        raise JobError(f"--schema describes JSON, but the format is {name}")
    if name.endswith("avro") != bool(avro_file):
        raise JobError("an Avro format needs --avro-schema, and no other format takes it")
    if avro_file:
        return Avro(_avro_schema(jvm, avro_file), has_prefix=name == "confluent-avro")
    if name == "text":
        return Text()
    return None if ddl is None else Json(_json_schema(jvm, ddl))


def _json_schema(jvm: Any, ddl: str) -> StructType:
    with explained("the schema is not a list of fields such as 'id LONG, shop STRING'"):
        parsed = jvm.org.apache.spark.sql.types.StructType.fromDDL(ddl)
    schema = StructType.fromJson(json.loads(parsed.json()))
    if len({name.lower() for name in schema.names}) < len(schema):
        raise JobError("the schema names a field twice")
    return schema


def _avro_schema(jvm: Any, path: Path) -> dict[str, Any]:
    try:
        schema = json.loads(path.read_bytes())
    except ValueError as error:
        raise JobError(f"{path} is not an Avro schema in JSON: {error}") from None
    if not isinstance(schema, dict) or schema.get("type") != "record":
        raise JobError(f"{path} is not the Avro schema of a record")
    with explained(f"{path} is not an Avro schema"):
        jvm.org.apache.avro.Schema.Parser().parse(json.dumps(schema))
    return schema


def infer_schema(topics: list[DataFrame]) -> StructType:
    """From the first JSON objects among each topic's records. The sample stays in the JVM."""
    spark = topics[0].sparkSession
    jvm: Any = spark._jvm
    text = fn.col("value").cast("string")
    objects = (records.select(text).where(text.rlike(r"^\s*\{")) for records in topics)
    sample = reduce(lambda a, b: a.union(b), (each.limit(SAMPLE_RECORDS) for each in objects))
    strings = getattr(sample._jdf, "as")(jvm.org.apache.spark.sql.Encoders.STRING())
    inferred = spark._jsparkSession.read().option("mode", "DROPMALFORMED").json(strings).schema()
    schema = StructType.fromJson(json.loads(inferred.json()))
    if not schema.names:
        raise JobError("there is no JSON object yet to infer a schema from: give --schema")
    return schema
