"""`klamm consume`: print records as they come.

In a group, an offset is committed only once its record has been written out. A record may so be
printed again by the next run, but none is passed over.
"""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping

from client.consumer import Consumer, Polled
from client.group import GroupConsumer
from client.membership import may_rejoin
from klamm.cli.daily import options, output, streams
from klamm.cli.daily.brokers import Brokers
from klamm.cli.daily.failures import CommandError, Status, missing
from protocol.errors import Code, KafkaError
from protocol.messages.log_offsets import EARLIEST, LATEST
from protocol.names import TopicPartition
from protocol.records import Record
from protocol.settings import MAX_LONG

_POLL_MS = 200
_METADATA_AGE_MS = 5000

Offsets = Mapping[TopicPartition, int]


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("topics", nargs="+", type=options.selection, metavar="TOPIC[:0,1]")
    add("--group", type=options.name, help="read as a member of this group, and commit")
    add("--max-messages", type=options.number(0, MAX_LONG), default=MAX_LONG, metavar="N")
    add("--until-end", action="store_true", help="stop where the partitions end now")
    add("--read-committed", action="store_true", help="leave out open and aborted transactions")
    add("--key-separator", type=streams.separator, metavar="TEXT", help="print keys, then this")
    add("--delimiter", type=streams.escaped, default=b"\n", metavar="TEXT", help="after a record")
    add("--null-marker", type=streams.escaped, default=b"null", metavar="TEXT", help="for null")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--from-beginning", action="store_true", help="default: only records that are yet to come")
    add("--offset", type=options.number(0, MAX_LONG), metavar="N", help="start there")
    add("--last", type=options.number(1), metavar="N", help="start N offsets before each end")
    options.command(parser, _consume, timeout_s=30)


async def _consume(brokers: Brokers, args: Namespace) -> None:
    chosen = any(each.partitions for each in args.topics)
    if args.group and (chosen or args.offset is not None or args.last):
        raise CommandError("With --group, the group chooses partitions and offsets.", Status.USAGE)
    names = list(await brokers.select(args.topics))
    ends = await brokers.admin.list_offsets(names, LATEST, read_committed=args.read_committed)
    reader = _Member(brokers, args) if args.group else await _Loner.start(brokers, args, ends)
    render, left = _renderer(args), args.max_messages
    unprinted: dict[TopicPartition, int] = {}  # where a limit has cut a partition off
    try:
        while left and not (args.until_end and _has_reached(reader.positions, ends)):
            polled = await reader.poll()
            lines = []
            for name, records in polled.items():
                end = ends.get(name, 0) if args.until_end else MAX_LONG
                shown = [record for record in records[:left] if record.offset < end]
                if len(shown) < len(records):
                    unprinted.setdefault(name, records[len(shown)].offset)
                left -= len(shown)
                lines += [render(name, record) for record in shown]
            if lines:
                await streams.write(b"".join(lines))
            elif streams.reader_has_left():
                raise BrokenPipeError
            await reader.printed({n: unprinted.get(n, at) for n, at in reader.positions.items()})
            _check_topics(brokers)
    finally:
        await reader.close()


def _has_reached(positions: Offsets, ends: Offsets) -> bool:
    """A member has no positions while it joins."""
    return bool(positions) and all(at >= ends.get(name, 0) for name, at in positions.items())


def _check_topics(brokers: Brokers) -> None:
    for name, topic in brokers.topics.items():
        if topic.error_code == Code.UNKNOWN_TOPIC_OR_PARTITION:
            raise missing("Topic", name)


def _renderer(args: Namespace) -> Callable[[TopicPartition, Record], bytes]:
    terminal = sys.stdout.isatty()

    def shown(data: bytes | None) -> bytes:
        if data is None:
            return bytes(args.null_marker)
        if terminal:
            return output.escape(data.decode(errors="backslashreplace"), spared="\t").encode()
        return data

    def render(name: TopicPartition, record: Record) -> bytes:
        key = shown(record.key) + args.key_separator if args.key_separator else b""
        return b"".join((key, shown(record.value), args.delimiter))

    return (lambda name, record: streams.to_json(name, record) + b"\n") if args.json else render


class _Loner:
    """Reads without a group. Records that retention takes from under it are an error."""

    def __init__(self, brokers: Brokers, args: Namespace, starts: Offsets) -> None:
        self._brokers = brokers
        self._whole_topics = [each for each in args.topics if not each.partitions]
        self._counted_ms = brokers.host.clock.monotonic_ms()
        self._consumer = Consumer(brokers, reset=None, read_committed=args.read_committed)
        self._consumer.assign(starts)

    @classmethod
    async def start(cls, brokers: Brokers, args: Namespace, ends: Offsets) -> "_Loner":
        if not (args.from_beginning or args.last or args.offset is not None):
            return cls(brokers, args, ends)
        starts = await brokers.admin.list_offsets(ends, EARLIEST)
        for name, first in starts.items():
            if args.last:
                starts[name] = max(first, ends[name] - args.last)
            elif args.offset is not None:
                if not first <= args.offset <= ends[name]:
                    raise CommandError(f"{name} starts at offset {first} and ends at {ends[name]}.")
                starts[name] = args.offset
        return cls(brokers, args, starts)

    @property
    def positions(self) -> Offsets:
        return self._consumer.positions

    async def poll(self) -> Polled:
        now_ms = self._brokers.host.clock.monotonic_ms()
        if self._whole_topics and now_ms - self._counted_ms > _METADATA_AGE_MS:
            self._counted_ms = now_ms
            names = await self._brokers.select(self._whole_topics)
            if new := [name for name in names if name not in self.positions]:
                self._consumer.assign({**self.positions, **dict.fromkeys(new, EARLIEST)})
        return await self._consumer.poll(_POLL_MS)

    async def printed(self, positions: Offsets) -> None:
        """Nobody keeps its place."""

    async def close(self) -> None:
        self._consumer.close()


class _Member:
    def __init__(self, brokers: Brokers, args: Namespace) -> None:
        self._timeout_ms = brokers.timeout_ms
        self._committed: Offsets = {}
        self._consumer = GroupConsumer(
            brokers,
            args.group,
            sorted({each.topic for each in args.topics}),
            reset=EARLIEST if args.from_beginning else LATEST,
            read_committed=args.read_committed,
        )

    @property
    def positions(self) -> Offsets:
        return self._consumer.positions

    async def poll(self) -> Polled:
        return await self._consumer.poll(_POLL_MS)

    async def printed(self, positions: Offsets) -> None:
        if positions != self._committed:
            try:
                await self._consumer.commit(positions, self._timeout_ms)
            except KafkaError as error:
                if not may_rejoin(error):  # else the partitions' next reader prints them again
                    raise
            else:
                self._committed = positions

    async def close(self) -> None:
        await self._consumer.close()
