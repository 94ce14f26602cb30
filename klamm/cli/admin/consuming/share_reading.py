"""`klamm consume --share-group` prints records as a member of a share group.

A record is accepted only once it has been written out. So it may be printed again, by this member
or another, but none is passed over. While a slow reader holds the output up, the locks are renewed.
"""

import asyncio
import shlex
from argparse import Namespace
from collections.abc import Callable, Mapping

from client.admin.share_groups import ShareGroupAdmin
from client.consumer.consumer import Polled
from client.consumer.share_consumer import ShareConsumer
from klamm.cli.admin import output, streams
from klamm.cli.admin.cluster import CommandClient
from klamm.cli.admin.consuming.record_printer import RecordPrinter
from klamm.cli.admin.failures import CommandError, ExitStatus
from protocol.messages.log_offsets import LATEST
from protocol.names import TopicPartition

_POLL_MS = 200
_MAX_RECORDS = 500  # of one poll


def check_options(args: Namespace) -> None:
    """Refuse the options that only the group's settings can decide."""
    change = f"Use `klamm configs set --group {shlex.quote(args.share_group)}"
    if any(each.partitions for each in args.topics) or args.offset is not None or args.last:
        problem = "the group chooses partitions and offsets."
    elif args.from_beginning:
        problem = f"the group decides where it begins. {change} share.auto.offset.reset=earliest`."
    elif args.isolation:
        problem = (
            f"the group decides what it reads. {change} share.isolation.level={args.isolation}`."
        )
    else:
        return
    raise CommandError(f"With --share-group, {problem}", ExitStatus.USAGE)


async def read_shared(
    brokers: CommandClient,
    args: Namespace,
    printer: RecordPrinter,
    names: list[TopicPartition],
    check_topics: Callable[[], None],
) -> None:
    admin = ShareGroupAdmin(brokers, args.share_group, brokers.timeout_ms)
    ends = await brokers.admin.list_offsets(names, LATEST) if args.until_end else {}
    consumer = ShareConsumer(brokers, args.share_group, sorted({name.topic for name in names}))
    left = args.max_messages
    try:
        while left:
            try:
                polled = await consumer.poll(_POLL_MS, min(left, _MAX_RECORDS))
            finally:
                check_topics()
            if polled:
                await _print(printer, consumer, polled)
                left -= sum(map(len, polled.values()))
            elif streams.reader_has_left():
                raise BrokenPipeError
            if not await consumer.accept() and polled:
                output.note("The last records could not be accepted, so they may be printed again.")
            if args.until_end and await _has_finished(admin, polled, ends):
                break
    finally:
        await consumer.close()


async def _print(printer: RecordPrinter, consumer: ShareConsumer, polled: Polled) -> None:
    printing = asyncio.ensure_future(printer.print(polled))
    try:
        may_renew = consumer.lock_timeout_ms > 0
        while may_renew:
            done, _ = await asyncio.wait([printing], timeout=consumer.lock_timeout_ms / 3000)
            may_renew = not done and await consumer.renew()
        await printing
    finally:
        printing.cancel()


async def _has_finished(
    admin: ShareGroupAdmin, polled: Polled, ends: Mapping[TopicPartition, int]
) -> bool:
    """Whether the group, in any of its members, has finished every record before the ends."""
    if any(records[-1].offset + 1 < ends.get(name, 0) for name, records in polled.items()):
        return False
    starts = {name: found.start for name, found in (await admin.offsets()).items()}
    return all(starts.get(name, 0) >= end for name, end in ends.items())
