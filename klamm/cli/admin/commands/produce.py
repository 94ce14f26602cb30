"""`klamm produce` writes each line of its input as a record, like kafka-console-producer.sh.

Each is written once, with acks=all. What one read brings is acknowledged before the next is sent.
So a slow writer's lines go out at once, and after a failure the error can say up to which line all
is written.
"""

import asyncio
import os
import sys
from argparse import ArgumentParser, Namespace
from codecs import BOM_UTF8
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import TYPE_CHECKING

from client.network.errors import TOO_LARGE
from client.producer.producer import Outgoing, Producer
from klamm.cli.admin import options, output, streams
from klamm.cli.admin.cluster import CommandClient, Selection
from klamm.cli.admin.commands.topics import wait_until_led
from klamm.cli.admin.failures import CommandError, ExitStatus, explain, missing
from protocol.errors import Code, KafkaError
from protocol.messages.metadata import MetadataRequest, MetadataRequestTopic
from protocol.names import check_topic_name
from protocol.records import compression

if TYPE_CHECKING:
    from klamm.cli.admin.schema_records import RecordEncoder

MAX_RECORD_BYTES = 64 << 20

_SCHEMA_OPTIONS = ("subject", "schema_version", "message", "key_subject", "schema_header")
_CREATION_MS = 2000
_LINES_AT_ONCE = 20_000
_EXPIRED = (
    "Some records are older than the retention.ms of topic {topic!r}, which will soon delete them. "
    "To keep them, run now: klamm configs set --topic {topic} retention.ms=-1"
)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("topic", type=options.name, metavar="TOPIC")
    add("--header", action="append", type=options.pair, default=[], metavar="name=value")
    add("--null-marker", type=os.fsencode, metavar="TEXT", help="the text that stands for null")
    add("--compression", choices=compression.NAMES, default="none")
    add("--batch-size", type=options.byte_count, default=64 << 10, metavar="BYTES", help="64KiB")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--partition", type=options.number(0), metavar="N", help="default: by key, or in turn")
    add("--repartition", action="store_true", help="ignore the partitions in --from-json's lines")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--key", type=os.fsencode, help="the key of every record")
    add("--key-separator", type=streams.separator, metavar="TEXT", help="a key comes before it")
    add("--from-json", action="store_true", help="the lines are those of `consume --json`")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--delimiter", type=streams.separator, metavar="TEXT", help=r"what ends a record, like \0")
    add("--whole", action="store_true", help="all of the input is one record")
    add = parser.add_argument_group("to encode JSON with a registered schema").add_argument
    add("--schema-registry", metavar="URL")
    add("--subject", type=options.name, help="of the values (default: TOPIC-value)")
    add("--schema-version", type=options.number(1), metavar="N", help="default: the latest")
    add("--message", metavar="NAME", help="the values' Protobuf message (default: the first)")
    add("--key-subject", type=options.name, help="default: TOPIC-key, if it exists")
    add("--schema-header", action="store_true", help="name the schema in a header, not a prefix")
    options.command(parser, _produce, timeout_s=30)


async def _produce(brokers: CommandClient, args: Namespace) -> None:
    encoder = await _open_encoder(args)
    await _find_topic(brokers, args)
    producer = Producer(
        brokers,
        batch_bytes=args.batch_size,
        delivery_timeout_ms=brokers.timeout_ms,
        codec=compression.NAMES.index(args.compression),
    )
    if sys.stdin.isatty():
        output.note("Type the records. Ctrl-D ends.")
    written = done_lines = 0
    retention_ms = await _retention_ms(brokers, args.topic) if args.from_json else None
    try:
        async for lines in _lines(args):
            for start in range(0, len(lines), _LINES_AT_ONCE):
                parsed, problem = _parse(args, encoder, lines[start : start + _LINES_AT_ONCE])
                records = [record for record in parsed if record]
                if args.from_json:
                    records = await _place(brokers, args, records)
                if retention_ms is not None and _any_is_older(brokers, records, retention_ms):
                    output.note(_EXPIRED.format(topic=args.topic))
                    retention_ms = None
                await _send(producer, args.topic, records)
                written, done_lines = written + len(records), done_lines + len(parsed)
                if problem:
                    raise CommandError(f"Line {done_lines + 1} is refused, as {problem}.")
    except (Exception, asyncio.CancelledError) as error:
        if written:
            error.add_note(f"All is written up to line {done_lines}.")
        raise
    if args.json:
        output.done(args, "", topic=args.topic, records=written)
    elif sys.stderr.isatty():
        output.note(f"Wrote {output.counted(written, 'record')} to {args.topic}.")


async def _open_encoder(args: Namespace) -> "RecordEncoder | None":
    if args.schema_registry is None:
        if any(getattr(args, name) for name in _SCHEMA_OPTIONS):
            raise CommandError("The options for schemas need --schema-registry.", ExitStatus.USAGE)
        return None
    from klamm.cli.admin.schema_records import RecordEncoder  # it loads HTTP and TLS

    return await streams.on_a_thread(lambda: RecordEncoder(args))


async def _find_topic(brokers: CommandClient, args: Namespace) -> None:
    """Make sure that the topic exists. It is created if the brokers do that for producers."""
    check_topic_name(args.topic)
    try:
        await brokers.describe([args.topic])
    except CommandError as error:
        if error.status != ExitStatus.MISSING:
            raise
        await _auto_create(brokers, args.topic)
        output.note(f"Created topic {args.topic}.")
    if args.partition is not None:
        await brokers.select([Selection(args.topic, [args.partition])])


async def _auto_create(brokers: CommandClient, topic: str) -> None:
    """Let the brokers create a topic, and wait for it.

    Apache Kafka gives the same answer while it creates a topic as when it will not, so only waiting
    tells.
    """
    request = MetadataRequest(topics=[MetadataRequestTopic(name=topic)])
    [answer] = (await brokers.call_any(request)).topics
    if answer.error_code == Code.INVALID_TOPIC_EXCEPTION:
        await brokers.admin.create_topic(topic)  # whose refusal, unlike Metadata's, has a reason
    elif answer.error_code not in (0, Code.LEADER_NOT_AVAILABLE):
        with suppress(KafkaError):
            await brokers.retry(lambda: brokers.partition_count(topic), _CREATION_MS)
        if brokers.topics[topic].error_code not in (0, Code.LEADER_NOT_AVAILABLE):
            raise missing("Topic", topic)
    await wait_until_led(brokers, topic)


async def _lines(args: Namespace) -> AsyncIterator[list[bytes]]:
    """The input's records, in a list for each read.

    Unless a delimiter is given, a first line that ends as on Windows is taken to mean that all do.
    """
    windows = None if args.delimiter is None and not args.whole else False
    async for lines in _pieces(None if args.whole else args.delimiter or b"\n"):
        if windows is None:
            lines[0] = lines[0].removeprefix(BOM_UTF8)
            windows = lines[0].endswith(b"\r")
        yield [line.removesuffix(b"\r") for line in lines] if windows else lines


async def _pieces(delimiter: bytes | None) -> AsyncIterator[list[bytes]]:
    """The input cut at each delimiter, in a list for each read. None makes it one piece."""
    rest = bytearray()
    while data := await streams.read():
        searched = max(0, len(rest) - len(delimiter or b""))
        rest += data
        if delimiter and rest.find(delimiter, searched) >= 0:
            *pieces, last = bytes(rest).split(delimiter)
            rest = bytearray(last)
            yield pieces
        if len(rest) > MAX_RECORD_BYTES:
            raise CommandError(f"A record has more than {MAX_RECORD_BYTES >> 20} MiB.")
    if rest or not delimiter:
        yield [bytes(rest)]


def _parse(
    args: Namespace, encoder: "RecordEncoder | None", lines: list[bytes]
) -> tuple[list[Outgoing | None], str | None]:
    """The records up to the first bad line, and what is wrong with that line.

    Where a line must have a form, a blank one gives None, so that lines can still be counted.
    """
    headers = [(name.encode(), value.encode()) for name, value in args.header]
    null, key = args.null_marker, args.key
    to_encode = ["value", *["key"] * encoder.encodes_keys] if encoder else []
    records: list[Outgoing | None] = []
    for value in lines:
        has_form = args.from_json or args.key_separator or (encoder and value != null)
        if has_form and not value.decode(errors="replace").strip():
            records.append(None)
            continue
        if args.from_json:
            try:
                record = streams.from_json(value, to_encode)
            except ValueError as error:
                return records, f"it is no record in JSON: {error}"
            record = record._replace(headers=[*record.headers, *headers])
        else:
            if args.key_separator:
                key, found, value = value.partition(args.key_separator)
                if not found:
                    return records, f"it has no {os.fsdecode(args.key_separator)!r} after a key"
            fields = None if value == null else value, None if key == null else key
            record = Outgoing(*fields, args.partition, headers)
        try:
            records.append(encoder.encode(record) if encoder else record)
        except ValueError as error:
            return records, str(error)
    return records, None


async def _place(
    brokers: CommandClient, args: Namespace, records: list[Outgoing]
) -> list[Outgoing]:
    """Choose partitions for records from JSON. Each keeps its own if the topic has that one.

    Otherwise a record with a key goes by its key. Those without a key stay together, and so in
    order.
    """
    if args.partition is not None or args.repartition:
        return [record._replace(partition=args.partition) for record in records]
    await brokers.refresh_if_old()
    count = await brokers.retry(lambda: brokers.partition_count(args.topic), brokers.timeout_ms)
    return [
        record
        if record.partition is None or record.partition < count
        else record._replace(partition=record.partition % count if record.key is None else None)
        for record in records
    ]


async def _retention_ms(brokers: CommandClient, topic: str) -> int | None:
    """The age at which the topic deletes a record, going by the record's own timestamp.

    It is None if the topic does not do that, or if this user may not ask.
    """
    try:
        described = (await brokers.admin.describe_configs([topic])).get(topic, ())
    except KafkaError as error:
        if error.code != Code.TOPIC_AUTHORIZATION_FAILED:
            raise
        return None
    settings = {setting.name: setting.value or "" for setting in described}
    if (
        "delete" in settings.get("cleanup.policy", "")
        and settings["message.timestamp.type"] == "CreateTime"
        and int(settings["retention.ms"]) >= 0
    ):
        return int(settings["retention.ms"])
    return None


def _any_is_older(brokers: CommandClient, records: list[Outgoing], age_ms: int) -> bool:
    oldest_ms = brokers.host.clock.now_ms() - age_ms
    return any(r.timestamp_ms is not None and 0 <= r.timestamp_ms < oldest_ms for r in records)


async def _send(producer: Producer, topic: str, records: list[Outgoing]) -> None:
    try:
        await (await producer.send_all(topic, records))
    except KafkaError as error:
        if error.code in TOO_LARGE:
            raise CommandError(
                f"A record, or --batch-size, is above the max.message.bytes of topic {topic!r}."
            ) from None
        if error.code == Code.TOPIC_AUTHORIZATION_FAILED:
            raise explain(error, topic) from None
        raise
