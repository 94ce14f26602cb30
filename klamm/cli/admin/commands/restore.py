"""`klamm restore` brings a backup's topics into a cluster, with their schemas and groups.

It first checks the whole file, and then every topic and group, and only then writes: the schemas,
the records, the positions, and last the settings. If it is cut off, the same command goes on.
"""

import asyncio
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from klamm.cli.admin import options, output, streams
from klamm.cli.admin.backups.contents import BackupContents
from klamm.cli.admin.backups.file import BackupReader
from klamm.cli.admin.backups.schema_marks import MarkChanges
from klamm.cli.admin.backups.survey import needing
from klamm.cli.admin.backups.target_groups import TargetGroups
from klamm.cli.admin.backups.target_partition import TargetPartition
from klamm.cli.admin.backups.target_topic import TargetTopic
from klamm.cli.admin.cluster import CommandClient
from klamm.cli.admin.commands.backup import add_choices, has_registry, summary
from klamm.cli.admin.failures import CommandError, ExitStatus
from klamm.cli.admin.status_line import StatusLine
from protocol.errors import KafkaError
from protocol.names import INTERNAL_TOPICS, check_topic_name

_BUFFER_BYTES = 16 << 20
_FRAMES_AT_ONCE = 64


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE")
    add("topics", nargs="*", type=_renaming, metavar="TOPIC[=NAME]", help="default: all")
    add("--check", action="store_true", help="only check the file, and list what it holds")
    add(
        "--config",
        action="append",
        type=options.pair,
        default=[],
        metavar="name=value",
        help="a setting for each topic, in place of the backup's; may be repeated",
    )
    add(
        "--replication-factor",
        type=options.number(1, 32_767),
        metavar="N",
        help="default: the backup's or the brokers', whichever is higher",
    )
    add_choices(parser)
    options.command(parser, _restore, timeout_s=30)
    parser.set_defaults(prepare=_read_file)


def _renaming(text: str) -> tuple[str, str]:
    old, equals, new = (part.strip() for part in text.partition("="))
    try:
        check_topic_name(new := new if equals else old)
    except KafkaError as error:
        raise ArgumentTypeError(str(error)) from None
    if new in INTERNAL_TOPICS:
        raise ArgumentTypeError(f"{new} is the brokers' own")
    return old, new


def _read_file(args: Namespace) -> None:
    """Check the file, and leave in `args.contents` the part of it that the options choose."""
    args.began_s = time.monotonic()
    args.reader = reader = BackupReader(args.file)
    with StatusLine() as status:
        whole = reader.verify(
            lambda done: status.show_bytes(done / reader.size_bytes, "checked", done),
            [old for old, _ in args.topics],
        )
    args.indexes = {topic.name: index for index, topic in enumerate(whole.topics)}
    pairs = list(dict.fromkeys(args.topics)) or [(name, name) for name in args.indexes]
    args.names = dict(pairs)
    if len(pairs) != len(args.names) or len(pairs) != len(set(args.names.values())):
        raise CommandError("Name each topic once, and each new name once.", ExitStatus.USAGE)
    if unknown := [name for name in args.names if name not in args.indexes]:
        sentence = f"The backup has no topic {unknown[0]!r}. --check lists those that it has."
        raise CommandError(sentence, ExitStatus.MISSING)
    args.contents = _chosen(whole, args)
    for sentence in whole.omissions:
        output.note(f"Of this backup: {sentence}")
    if args.check:
        args.work, args.connect = _list, False
    elif args.contents.subjects and not has_registry(args):
        sentence = "The backup has schemas. Give --schema-registry URL, or else --no-schemas."
        raise CommandError(sentence, ExitStatus.USAGE)


def _chosen(whole: BackupContents, args: Namespace) -> BackupContents:
    topics = [each for each in whole.topics if each.name in args.names]
    positions = [each for each in whole.positions if each.topic in args.names]
    if unknown := set(args.group or ()) - {each.group for each in positions}:
        sentence = f"The backup has no position of group {min(unknown)!r} in these topics."
        raise CommandError(sentence, ExitStatus.MISSING)
    if args.group or args.no_groups:
        positions = [each for each in positions if each.group in (args.group or ())]
    needed = set() if args.no_schemas else {name for each in topics for name in each.subjects}
    subjects = [each for each in whole.subjects if each.name in needed]
    return replace(whole, topics=topics, positions=positions, subjects=subjects)


async def _list(brokers: CommandClient, args: Namespace) -> None:
    contents: BackupContents = args.contents
    rows = [
        {
            "topic": topic.name,
            "partitions": len(topic.partitions),
            "records": topic.records,
            "bytes": topic.size_bytes,
            "groups": sorted({p.group for p in contents.positions if p.topic == topic.name}),
            "subjects": sorted(topic.subjects),
        }
        for topic in contents.topics
    ]
    output.table(args, rows)
    made = datetime.fromtimestamp(contents.created_ms // 1000, UTC).astimezone()
    output.note(f"{args.file} is whole. It was made at {made.isoformat()}.")


async def _restore(brokers: CommandClient, args: Namespace) -> None:
    contents: BackupContents = args.contents
    topics = []
    for saved in contents.topics:
        # Records that were restored without their schemas may name other ids than these would.
        origin = f"{contents.id} {saved.name} {int(bool(saved.subjects) and not args.no_schemas)}"
        topics.append(topic := TargetTopic(brokers, saved, args.names[saved.name], origin))
        await topic.inspect(dict(args.config), args.replication_factor)
    groups = TargetGroups(brokers, topics)
    await groups.inspect(contents.positions, contents.group_settings)
    changes = await _restore_schemas(args, contents)
    before = sum(each.present for topic in topics for each in topic.partitions)
    unfinished = [topic for topic in topics if not topic.is_finished]
    notes = [sentence for topic in unfinished for sentence in topic.plan.notes]
    notes += [f"{each.name} was restored before." for each in topics if each.is_finished]
    for sentence in notes:
        output.note(sentence)
    try:
        for topic in unfinished:
            await topic.begin()
        await _write_records(args, topics, changes)
        await groups.restore(output.note)
        for topic in unfinished:
            await topic.finish()
    except (Exception, asyncio.CancelledError) as error:
        advice = "The restore is unfinished; the same command goes on with it."
        if isinstance(error, asyncio.CancelledError):
            output.note(advice)
        error.add_note(advice)
        raise
    totals = contents.totals() | {"groups": len(groups)}
    totals["bytes"] -= totals["bytes"] * before // max(1, totals["records"])
    totals["records"] -= before
    earlier = f" {output.counted(before, 'record')} had been restored before." * bool(before)
    sentence = f"Restored {summary(totals, args.began_s)}.{earlier}"
    output.done(args, sentence, **totals, records_before=before, notes=notes)


async def _restore_schemas(args: Namespace, contents: BackupContents) -> dict[str, MarkChanges]:
    """Returns for each topic what must change in its records."""
    if not contents.subjects:
        return {}
    from klamm.cli.admin.backups.subjects import SubjectRestorer  # it loads HTTP and TLS

    restorer = SubjectRestorer(args, contents, args.names)
    await streams.on_a_thread(lambda: restorer.restore(output.note))
    changes = {topic.name: restorer.changes(topic) for topic in contents.topics}
    for old, each in changes.items():
        name = args.names[old]
        if each.in_keys or each.in_values:
            output.note(f"Some schemas have other ids here, so the records of {name} get those.")
        if each.in_keys:
            output.note(
                f"That changes the keys of {name}. They stay in their partitions, but producers "
                "may send the same keys to others."
            )
    return changes


async def _write_records(
    args: Namespace, topics: list[TargetTopic], changes: Mapping[str, MarkChanges]
) -> None:
    """Prepare the next frames while the brokers store the earlier ones."""
    by_index = {args.indexes[topic.saved.name]: topic for topic in topics}
    total_bytes = sum(topic.saved.size_bytes for topic in topics)
    writes: deque[tuple[asyncio.Task[None], int]] = deque()  # each with its frame's size
    done_bytes = held_bytes = 0

    async def wait_for_oldest() -> None:
        nonlocal done_bytes, held_bytes
        await writes[0][0]
        _, size_bytes = writes.popleft()
        done_bytes, held_bytes = done_bytes + size_bytes, held_bytes - size_bytes
        status.show_bytes(done_bytes / total_bytes, "restored", done_bytes)

    with StatusLine() as status:
        try:
            for index, number, data in args.reader.records():
                await asyncio.sleep(0)  # responses must be read while other topics are passed over
                if not (topic := by_index.get(index)):
                    continue
                partition, marks = topic.partitions[number], changes.get(topic.saved.name)
                goal = partition.take(marks.apply(data) if marks else data, topic.plan.batch_bytes)
                writes.append((asyncio.create_task(_flush(partition, goal)), len(data)))
                held_bytes += len(data)
                while held_bytes >= _BUFFER_BYTES or len(writes) >= _FRAMES_AT_ONCE:
                    await wait_for_oldest()
            while writes:
                await wait_for_oldest()
        finally:
            for task, _ in writes:
                task.cancel()
            await asyncio.gather(*(task for task, _ in writes), return_exceptions=True)


async def _flush(partition: TargetPartition, goal: int) -> None:
    with needing(f"Write on the topic {partition.name.topic!r}"):
        await partition.flush(goal)
