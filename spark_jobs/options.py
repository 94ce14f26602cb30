"""The command line of every job. Nothing here needs pyspark, so mistakes are found at once."""

import posixpath
from argparse import ArgumentParser, Namespace, _ArgumentGroup, _SubParsersAction
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from spark_jobs import arguments, places, value_options
from spark_jobs.errors import JobError
from spark_jobs.value_options import SIDES

DEFAULT_WATERMARK_MS = 600_000
DEFAULT_MAX_AHEAD_MS = 86_400_000
REJECTED = ".rejected"  # what the place for rejected records adds to the name of the output

_LONGEST_TOPIC = 249
_FORMATS = ("json", "avro", "confluent-avro", "text", "registry")
_LIST: dict[str, Any] = {"type": arguments.items, "action": "extend", "default": []}
_PAIRS: dict[str, Any] = {"type": arguments.pair, "action": "append", "default": []}
_LENGTH: dict[str, Any] = {"type": arguments.length_ms, "metavar": "DURATION"}
_SCHEMA_ID: dict[str, Any] = {"type": arguments.schema_id, "metavar": "ID"}
_TOPIC: dict[str, Any] = {"type": arguments.topic, "metavar": "TOPIC"}


def add_jobs(parser: ArgumentParser) -> "_SubParsersAction[ArgumentParser]":
    jobs = parser.add_subparsers(dest="job", metavar="JOB")
    for add in (_ingest, _aggregate, _transform, _join, _snapshot, _replay):
        job = jobs.add_parser(add.__name__[1:], help=add.__doc__, description=add.__doc__)
        job.set_defaults(
            **dict.fromkeys(
                ("output", "output_topic", "dead_letter_topic", "topic_pattern", "end")
            ),
            **dict.fromkeys(("table", "password_file")),
            table_format="parquet",
            output_format="json",
        )
        add(job)
        _running(job)
        _connection(job)
    return jobs


def add_convert(jobs: "_SubParsersAction[ArgumentParser]") -> None:
    summary = "a job's Parquet into a Delta table, with which the job goes on"
    job = jobs.add_parser("convert", help=summary, description=summary)
    job.set_defaults(**dict.fromkeys(("table", "password_file", "schema_registry")))
    job.set_defaults(table_format="delta", time_zone=UTC, once=True)
    job.add_argument("--output", required=True, metavar="PATH", help="the job's")
    job.add_argument("--checkpoint", required=True, metavar="PATH", help="the job's")
    _spark(job.add_argument_group("Spark"))


def settle(args: Namespace) -> None:
    """Refuse options that contradict each other, and give times their zone."""
    places.settle(args)
    if args.job == "convert":
        return
    _refuse_contradictions(args)
    value_options.check(args)
    if args.job == "join":
        args.topics = [args.left_topic, args.right_topic]
    args.topics = list(dict.fromkeys(args.topics or ()))
    for name in ("start", "end"):
        moment = getattr(args, name)
        if isinstance(moment, datetime) and moment.tzinfo is None:
            setattr(args, name, moment.replace(tzinfo=args.time_zone))
    args.rejected_topic = args.dead_letter_topic
    if args.output_topic and not args.dead_letter_topic:
        args.rejected_topic = args.output_topic[: _LONGEST_TOPIC - len(REJECTED)] + REJECTED
    if args.job == "replay":
        return
    if args.table_format == "delta" and not args.output:
        raise JobError("--table-format is the format of a folder, so it needs one as --output")
    if args.job == "snapshot":
        _settle_snapshot(args)
    if args.once and args.interval is not None:
        raise JobError("--once runs its batches without a pause, so leave out --interval")
    for topic in (args.output_topic, args.rejected_topic):
        if topic in args.topics:
            raise JobError(f"the job would read what it writes to {topic}: choose another topic")
    if args.output_topic and args.output_topic == args.dead_letter_topic:
        raise JobError("results and dead letters need a topic each")


def group_of(args: Namespace) -> str:
    """The consumer group that shows a job's lag."""
    output = args.output_topic or (args.database and args.database.name)
    output = output or posixpath.basename(args.output.rstrip("/"))
    return str(args.group or f"spark-{args.job}-{output}")


def _refuse_contradictions(args: Namespace) -> None:
    """Those among the options of one kind of job."""
    if args.job == "aggregate":
        if args.output:
            raise JobError("aggregate's --output is a database, as jdbc:postgresql://HOST/NAME")
        if args.slide and args.slide > (args.window or 0):
            raise JobError("--slide needs a --window that is at least as long")
        if args.session_gap and args.emit == "updates":
            raise JobError(
                "Spark emits a session only once it has closed, so leave out --emit updates"
            )
    if args.job == "transform":
        if args.partition_by and not args.output:
            raise JobError("--partition-by divides Parquet, so it needs --output")
        if args.output and args.output_mode != "append":
            raise JobError("Parquet can only gain rows, so --output needs --output-mode append")
    if args.job == "replay" and not (args.topics or args.topic_pattern or args.archive):
        raise JobError("replay needs --topics, --topic-pattern or --archive")


def _settle_snapshot(args: Namespace) -> None:
    if args.history and args.cdc != "debezium":
        raise JobError("--history needs --cdc debezium")
    if args.cdc == "debezium" and (args.format not in (None, "json") or args.avro_schema):
        raise JobError("--cdc debezium reads JSON, or any other format with --schema-registry")


def _ingest(job: ArgumentParser) -> None:
    """topics into date-partitioned Parquet or Delta, exactly once"""
    _topics(job)
    _values(job)
    _time_field(job, "the field that gives a record's date")
    job.add_argument("--output", required=True, metavar="PATH", help="a folder for the table")
    _table_format(job)
    job.add_argument(
        "--keep-value",
        action="store_true",
        help="keep each value's bytes too, for an exact replay (Avro's are always kept)",
    )


def _aggregate(job: ArgumentParser) -> None:
    """aggregates over event-time windows, into a topic or PostgreSQL"""
    _topics(job)
    _values(job)
    _time_field(job, "the field with the event's time")
    _watermark(job)
    shape = job.add_mutually_exclusive_group(required=True)
    shape.add_argument("--window", **_LENGTH, help="the length of a window, such as '1 minute'")
    shape.add_argument("--session-gap", **_LENGTH, help="the silence that ends a session")
    job.add_argument("--slide", **_LENGTH, help="how often a window starts, if windows overlap")
    job.add_argument("--group-by", **_LIST, metavar="FIELDS", help="fields or SQL expressions")
    job.add_argument(
        "--agg", **_LIST, required=True, metavar="SQL", help="such as 'sum(amount) AS total'"
    )
    job.add_argument(
        "--dedupe-by", **_LIST, metavar="FIELDS", help="count records that share these once"
    )
    job.add_argument(
        "--emit",
        choices=("updates", "final"),
        help="each change (the default), or each window once it has closed (always, for sessions)",
    )
    output = job.add_mutually_exclusive_group(required=True)
    output.add_argument("--output-topic", **_TOPIC)
    output.add_argument("--output", metavar="URL", help="jdbc:postgresql://HOST/NAME?user=USER")
    _output_format(job)
    _database(job)


def _transform(job: ArgumentParser) -> None:
    """your own SQL or function, into a topic, Parquet or Delta"""
    _topics(job)
    _values(job)
    _time_field(job, "for logic with a watermark: the event's time", "the watermark's column")
    logic = job.add_mutually_exclusive_group(required=True)
    logic.add_argument("--sql", help="a query over the table `records`")
    logic.add_argument("--function", metavar="module:name", help="from DataFrame to DataFrame")
    output = job.add_mutually_exclusive_group(required=True)
    output.add_argument("--output-topic", **_TOPIC)
    output.add_argument("--output", metavar="PATH", help="a folder for the table")
    _table_format(job)
    _output_format(job)
    job.add_argument("--partition-by", **_LIST, metavar="COLUMNS", help="with --output")
    job.add_argument(
        "--output-mode",
        choices=("append", "update", "complete"),
        default="append",
        help="Spark's, for logic that aggregates (default: append)",
    )


def _join(job: ArgumentParser) -> None:
    """two topics on a key within a time bound, into a topic"""
    _values(job)
    _time_field(job, "the field with the event's time")
    for side in SIDES:
        job.add_argument(f"--{side}-topic", **_TOPIC, required=True)
        own = "for this side alone"
        job.add_argument(f"--{side}-format", choices=_FORMATS, help=own)
        job.add_argument(f"--{side}-schema", metavar="DDL", help=own)
        job.add_argument(f"--{side}-avro-schema", type=Path, metavar="FILE", help=own)
        job.add_argument(f"--{side}-schema-id", **_SCHEMA_ID, help=own)
        job.add_argument(f"--{side}-time-field", metavar="FIELD", help=own)
    job.add_argument(
        "--on", **_LIST, metavar="FIELDS", help="FIELD or LEFT=RIGHT (default: the record's key)"
    )
    job.add_argument("--within", **_LENGTH, required=True, help="how far apart a pair may be")
    job.add_argument("--type", choices=("inner", "left", "right", "full"), default="inner")
    _watermark(job)
    job.add_argument("--output-topic", **_TOPIC, required=True)
    _output_format(job)


def _snapshot(job: ArgumentParser) -> None:
    """a compacted topic, or Debezium's changes, as a table of current values"""
    _topics(job)
    _values(job)
    job.add_argument(
        "--output", required=True, metavar="PATH", help="a folder, or jdbc:postgresql://HOST/NAME"
    )
    _table_format(job)
    _database(job)
    job.add_argument(
        "--cdc",
        type=str.lower,
        choices=("debezium", "none"),
        help="apply Debezium's change events, or keep them as they are",
    )
    job.add_argument(
        "--history", action="store_true", help="with --cdc debezium, keep every version of a row"
    )


def _replay(job: ArgumentParser) -> None:
    """a range of time or offsets, from topics or an archive, into a topic"""
    _topics(job, required=False)
    job.add_argument(
        "--archive", metavar="PATH", help="read a lake, or a folder of rejected records"
    )
    job.add_argument(
        "--end",
        type=arguments.position,
        default="latest",
        metavar="POSITION",
        help="the first position that is left out (default: latest)",
    )
    job.add_argument("--output-topic", **_TOPIC, required=True)
    job.add_argument(
        "--keep-partitions", action="store_true", help="write to the same partition numbers"
    )
    job.add_argument(
        "--schema-registry", metavar="URL", help="register the records' schemas for the new topic"
    )


def _topics(job: ArgumentParser, *, required: bool = True) -> None:
    choice = job.add_mutually_exclusive_group(required=required)
    choice.add_argument("--topics", type=arguments.topics, action="extend", metavar="A,B")
    choice.add_argument("--topic-pattern", metavar="REGEX", help="matches whole names")


def _values(job: ArgumentParser) -> None:
    add = job.add_argument_group("values").add_argument
    add("--schema-registry", metavar="URL", help="read each record by the schema that it names")
    add("--format", choices=_FORMATS, help="default: json, or what another option here implies")
    add("--schema", metavar="DDL", help="JSON's fields, as 'id LONG, …' (default: inferred)")
    add("--avro-schema", type=Path, metavar="FILE", help="the schema that the writer used")
    add("--schema-id", **_SCHEMA_ID, help="the one that confluent-avro reads (default: the first)")
    add("--dead-letter-topic", **_TOPIC, help="for rejected records (default: OUTPUT.rejected)")


def _output_format(job: ArgumentParser) -> None:
    job.add_argument(
        "--output-format",
        type=str.lower,
        choices=("json", "avro", "protobuf", "json-schema"),
        default="json",
        help="of --output-topic: plain JSON (the default), or one that --schema-registry keeps",
    )


def _table_format(job: ArgumentParser) -> None:
    job.add_argument(
        "--table-format",
        type=str.lower,
        choices=("parquet", "delta"),
        default="parquet",
        help="of --output: plain Parquet (the default), or Delta Lake",
    )


def _database(job: ArgumentParser) -> None:
    add = job.add_argument_group("an --output in PostgreSQL").add_argument
    add("--table", metavar="[SCHEMA.]NAME", help="it is created if it does not exist")
    add("--password-file", type=Path, metavar="FILE", help="default: PGPASSWORD, or ~/.pgpass")


def _time_field(job: ArgumentParser, meaning: str, default: str = "its timestamp") -> None:
    job.add_argument("--time-field", metavar="FIELD", help=f"{meaning} (default: {default})")
    job.add_argument(
        "--max-ahead",
        type=arguments.duration_ms,
        default=DEFAULT_MAX_AHEAD_MS,
        metavar="DURATION",
        help="how far ahead of the clock that time may be (default: 1 day)",
    )


def _watermark(job: ArgumentParser) -> None:
    job.add_argument(
        "--watermark",
        type=arguments.duration_ms,
        default=DEFAULT_WATERMARK_MS,
        metavar="DURATION",
        help="how far behind the newest event a record may be (default: 10 minutes)",
    )


def _running(job: ArgumentParser) -> None:
    add = job.add_argument_group("running").add_argument
    add("--checkpoint", required=True, metavar="PATH", help="a folder for this job's progress")
    add("--once", action="store_true", help="work off what is there, then stop")
    add(
        "--start",
        type=arguments.position,
        default="earliest",
        metavar="POSITION",
        help="for a new checkpoint: earliest (the default), latest, a time, an offset, or JSON",
    )
    add("--max-records-per-batch", type=arguments.count, metavar="N", help="the rate limit")
    add("--interval", type=arguments.duration_ms, metavar="DURATION", help="between batches")
    add("--group", help="the consumer group that shows the lag (default: spark-JOB-OUTPUT)")
    add("--time-zone", type=arguments.zone, default=UTC, metavar="ZONE", help="default: UTC")


def _connection(job: ArgumentParser) -> None:
    group = job.add_argument_group("Kafka and Spark")
    add = group.add_argument
    add("--bootstrap-server", default="localhost:9092", metavar="HOST:PORT,…")
    add("--kafka-option", **_PAIRS, metavar="name=value", help="a property of Kafka's clients")
    add("--kafka-config", type=Path, metavar="FILE", help="a file of such properties")
    _spark(group)


def _spark(group: _ArgumentGroup) -> None:
    add = group.add_argument
    add("--s3-endpoint", metavar="URL", help="the store of s3a:// folders, if it is not AWS")
    add("--master", metavar="URL", help="default: local[*], or that of spark-submit")
    add("--conf", **_PAIRS, metavar="name=value", help="a setting of Spark")
    add("--log-level", choices=("ERROR", "WARN", "INFO", "DEBUG"), help="show Spark's own log")
    connector = group.add_mutually_exclusive_group().add_argument
    connector("--maven-mirror", metavar="URL", help="where to fetch the jars that the job needs")
    connector("--connector-jars", type=Path, metavar="DIR", help="those jars, so as to fetch none")
