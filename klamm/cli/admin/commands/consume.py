"""`klamm consume` prints records as they come, as kafka-console-consumer.sh does.

In a group, an offset is committed only once its record has been written out. So the next run may
print a record again, but none is passed over.

If a log loses records that are being read, a consumer without a group fails. A member of a group
says so and goes on from the first record that it may not have printed, since each later run would
otherwise fail in the same way.

A group takes no filter, since it would commit past the records that the filter hides.
"""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from client.consumer.consumer import Consumer, Polled
from client.consumer.group_consumer import GroupConsumer
from client.consumer.membership import may_rejoin
from client.network.cluster import same_topic
from common.settings import MAX_LONG
from klamm.cli.admin import options, output, streams
from klamm.cli.admin.cluster import CommandClient
from klamm.cli.admin.consuming import share_reading
from klamm.cli.admin.consuming.record_printer import RecordPrinter
from klamm.cli.admin.failures import CommandError, ExitStatus, missing
from protocol.errors import Code, KafkaError
from protocol.messages.log_offsets import EARLIEST, LATEST
from protocol.names import TopicPartition

if TYPE_CHECKING:
    from klamm.cli.admin.consuming.finding import RecordFinder

_POLL_MS = 200
_FINDING_OPTIONS = ("key", "header", "text", "field", "from_time", "newest_first", "raw")

Offsets = Mapping[TopicPartition, int]
_AnyConsumer = Consumer | GroupConsumer


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("topics", nargs="+", type=options.selection, metavar="TOPIC[:0,1]")
    join = parser.add_mutually_exclusive_group().add_argument
    join("--group", type=options.name, help="read as a member of this group, and commit")
    join(
        "--share-group", type=options.name, metavar="GROUP", help="read as from a queue, and accept"
    )
    add("--max-messages", type=options.number(0, MAX_LONG), default=MAX_LONG, metavar="N")
    add("--until-end", action="store_true", help="stop where the partitions end now")
    add("--key-separator", type=streams.separator, metavar="TEXT", help="print keys, then this")
    add("--delimiter", type=streams.escaped, default=b"\n", metavar="TEXT", help="after a record")
    add("--null-marker", type=streams.escaped, default=b"null", metavar="TEXT", help="for null")
    add("--schema-registry", metavar="URL", help="print keys and values that have a schema as JSON")
    add("--print-time", action="store_true", help="print each record's time, with its zone")
    add("--print-offset", action="store_true", help="print each record's partition and offset")
    add = parser.add_argument_group("to find records, which must meet all conditions").add_argument
    add("--key", help="the whole key; 0x00ff also stands for those bytes")
    add("--header", action="append", default=[], metavar="NAME[=VALUE]", help="may be repeated")
    add("--text", type=options.name, help="anywhere in the record, in any letter case")
    add("--field", action="append", default=[], metavar="PATH=VALUE", help="in a JSON value")
    add("--newest-first", action="store_true", help="go back from the ends, and stop at the start")
    add("--raw", action="store_true", help="print just the bytes of the first value that is found")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--from-time", type=options.time_ms, metavar="TIME", help="like 2025-03-01T09:30Z")
    add("--from-beginning", action="store_true", help="default: only records that are yet to come")
    add("--offset", type=options.number(0, MAX_LONG), metavar="N", help="start there")
    add("--last", type=options.number(1), metavar="N", help="start N offsets before each end")
    add = parser.add_mutually_exclusive_group().add_argument
    choose = partial(add, dest="isolation", action="store_const")
    choose("--read-committed", const="read_committed", help="the default, but not in a share group")
    choose(
        "--read-uncommitted",
        const="read_uncommitted",
        help="also print the records of open and aborted transactions",
    )
    options.command(parser, _consume, timeout_s=30)


async def _consume(brokers: CommandClient, args: Namespace) -> None:
    chosen = any(each.partitions for each in args.topics)
    if args.group and (chosen or args.offset is not None or args.last):
        raise CommandError(
            "With --group, the group chooses partitions and offsets.", ExitStatus.USAGE
        )
    if args.share_group:
        share_reading.check_options(args)
    is_finding = _settle_finding(args)
    args.read_committed = args.isolation != "read_uncommitted"
    printer = RecordPrinter(args)
    names = list(await brokers.select(args.topics))
    topics = {name.topic for name in names}
    await brokers.retry(partial(brokers.refresh, topics), brokers.timeout_ms)
    ids = {topic: brokers.topics[topic].topic_id for topic in topics}
    read = share_reading.read_shared if args.share_group else _find if is_finding else _read
    await read(brokers, args, printer, names, partial(_check_topics, brokers, ids))
    printer.check_all_were_decoded()


def _settle_finding(args: Namespace) -> bool:
    """Whether any option for finding records is given. It fills in what those imply."""
    given = [name for name in _FINDING_OPTIONS if getattr(args, name) not in (None, False, [])]
    given += ["from_time"] * (args.from_time == 0)  # which equals False
    if given and (args.group or args.share_group):
        raise CommandError(
            f"A group takes no --{given[0].replace('_', '-')}, as it would lose the records that "
            "are not printed. Leave out the group.",
            ExitStatus.USAGE,
        )
    if args.raw:
        if args.json or args.key_separator or args.print_time or args.print_offset:
            raise CommandError("--raw prints nothing but one value's bytes.", ExitStatus.USAGE)
        args.max_messages, args.newest_first = 1, args.newest_first or not _has_start(args)
    if args.newest_first and not _has_start(args):
        args.from_beginning = True
    args.until_end = args.until_end or args.newest_first or args.raw
    return bool(given)


def _has_start(args: Namespace) -> bool:
    return bool(args.from_beginning or args.last) or (args.offset, args.from_time) != (None, None)


async def _find(
    brokers: CommandClient,
    args: Namespace,
    printer: RecordPrinter,
    names: list[TopicPartition],
    check_topics: Callable[[], None],
) -> None:
    """Search the stored records, and then follow the partitions from where the search ended."""
    from klamm.cli.admin.consuming.finding import RecordFinder  # only a search needs it

    finder = RecordFinder(brokers, args, printer)
    if args.until_end and not _has_start(args):
        args.from_beginning = True  # there would be nothing to search otherwise
    starts = ends = await _find_ends(brokers, args, names)
    if _has_start(args):
        starts = await _find_starts(brokers, args, ends)
        searched = await finder.search(starts, check_topics)
        starts = {name: max(start, searched.get(name, 0)) for name, start in starts.items()}
    elif sys.stderr.isatty():
        output.note("Waiting for new records. --newest-first searches those that are stored.")
    args.max_messages -= finder.found
    if not args.until_end:
        await _read(brokers, args, printer, names, check_topics, finder, starts)


async def _read(
    brokers: CommandClient,
    args: Namespace,
    printer: RecordPrinter,
    names: list[TopicPartition],
    check_topics: Callable[[], None],
    finder: "RecordFinder | None" = None,
    starts: Offsets | None = None,
) -> None:
    ends = await _find_ends(brokers, args, names)
    resets: list[TopicPartition] = []
    consumer: _AnyConsumer
    if args.group:
        consumer = _join(brokers, args, resets)
    else:
        consumer = Consumer(brokers, reset=None, read_committed=args.read_committed)
        consumer.assign(starts or await _find_starts(brokers, args, ends))
    left, committed = args.max_messages, dict[TopicPartition, int]()
    unprinted: dict[TopicPartition, int] = {}  # where a limit has cut a partition off
    try:
        while left and not (args.until_end and _has_reached(consumer.positions, ends)):
            try:
                polled = await _poll(brokers, args, consumer)
            finally:
                check_topics()
            moved, stable = ends.keys() & resets, args.read_committed
            now = await brokers.admin.list_offsets(moved, LATEST, read_committed=stable)
            for name, end in now.items():  # a truncated log may never reach its former end
                ends[name] = min(ends[name], end)
                unprinted.pop(name, None)
            resets.clear()
            to_print: Polled = {}
            for name, records in (await finder.matching(polled) if finder else polled).items():
                end = ends.get(name, 0) if args.until_end else MAX_LONG
                shown = [record for record in records[:left] if record.offset < end]
                if len(shown) < len(records):
                    unprinted.setdefault(name, records[len(shown)].offset)
                left -= len(shown)
                to_print[name] = shown
            if any(to_print.values()):
                await printer.print(to_print)
            elif streams.reader_has_left():
                raise BrokenPipeError
            printed = {name: unprinted.get(name, at) for name, at in consumer.positions.items()}
            if printed != committed and await _commit(brokers, consumer, printed):
                committed = printed
    finally:
        if isinstance(consumer, GroupConsumer):
            await consumer.close()


def _join(brokers: CommandClient, args: Namespace, resets: list[TopicPartition]) -> GroupConsumer:
    """A member of the group. It adds each partition whose position has to move to `resets`."""

    def note_reset(name: TopicPartition, position: int, sentence: str) -> None:
        output.note(sentence)
        resets.append(name)

    return GroupConsumer(
        brokers,
        args.group,
        sorted({each.topic for each in args.topics}),
        reset=EARLIEST if args.from_beginning else LATEST,
        read_committed=args.read_committed,
        commits_every_partition=True,
        on_reset=note_reset,
    )


async def _find_starts(
    brokers: CommandClient, args: Namespace, ends: Offsets
) -> dict[TopicPartition, int]:
    """The offsets that the options ask for. A search finds those for a time by itself."""
    starts = dict(ends)
    if _has_start(args):
        starts = await brokers.admin.list_offsets(ends, EARLIEST)
    highest = await brokers.admin.list_offsets(ends, LATEST) if args.offset else ends
    for name, first in starts.items():
        if args.last:
            starts[name] = max(first, ends[name] - args.last)
        elif args.offset is not None:
            if not first <= args.offset <= (end := highest[name]):
                problem = f"{name} starts at offset {first} and ends at {end}."
                if args.raw:
                    raise CommandError(f"There is no such record: {problem}", ExitStatus.MISSING)
                raise CommandError(problem)
            starts[name] = args.offset
    return starts


async def _poll(brokers: CommandClient, args: Namespace, consumer: _AnyConsumer) -> Polled:
    """A group hands out the partitions that are added to a topic. Without one, look for them."""
    if isinstance(consumer, Consumer):
        await brokers.refresh_if_old()
        for topic in (each.topic for each in args.topics if not each.partitions):
            for index in range(len(brokers.topics[topic].partitions)):
                consumer.add(TopicPartition(topic, index), EARLIEST)
    return await consumer.poll(_POLL_MS)


async def _commit(brokers: CommandClient, consumer: _AnyConsumer, offsets: Offsets) -> bool:
    """Commit in a group. False after a rebalance, whose next reader prints the records again."""
    try:
        if isinstance(consumer, GroupConsumer):
            await consumer.commit(offsets, brokers.timeout_ms)
    except KafkaError as error:
        if not may_rejoin(error):
            raise
        return False
    return True


def _has_reached(positions: Offsets, ends: Offsets) -> bool:
    """Whether every partition has been read to its end. A member has none while it joins."""
    return bool(positions) and all(at >= ends.get(name, 0) for name, at in positions.items())


async def _find_ends(
    brokers: CommandClient, args: Namespace, names: list[TopicPartition]
) -> dict[TopicPartition, int]:
    """Where the partitions end now, for this isolation level."""
    written = await brokers.admin.list_offsets(names, LATEST)
    if not args.read_committed:
        return written
    ends = await brokers.admin.list_offsets(names, LATEST, read_committed=True)
    for name, end in ends.items():
        if args.until_end and end < written[name]:
            output.note(
                f"An open transaction holds back offsets {end} to {written[name] - 1} of {name}, "
                "so they are not printed. `klamm transactions list --open` shows it."
            )
    return ends


def _check_topics(brokers: CommandClient, ids: Mapping[str, bytes]) -> None:
    """Fail if one of the topics has been deleted, or deleted and created again.

    A broker that has just started knows no topic. It knows no controller either, and is not
    believed.
    """
    for name, topic_id in ids.items():
        topic = brokers.topics[name]
        if topic.error_code == Code.UNKNOWN_TOPIC_OR_PARTITION and brokers.controller_id >= 0:
            raise missing("Topic", name)
        if not same_topic(topic_id, topic.topic_id):
            raise CommandError(f"Topic {name!r} was deleted and created again.", ExitStatus.MISSING)
