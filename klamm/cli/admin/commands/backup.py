"""`klamm backup` saves topics in one file, with their settings, schemas and groups' positions."""

import os
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from klamm.cli.admin import options, output, streams
from klamm.cli.admin.backups import file, survey
from klamm.cli.admin.backups.contents import (
    BackupContents,
    SavedPartition,
    SavedPosition,
    SavedTopic,
)
from klamm.cli.admin.backups.saving import RecordSaver
from klamm.cli.admin.cluster import CommandClient
from klamm.cli.admin.failures import CommandError, ExitStatus
from klamm.cli.admin.status_line import StatusLine, megabytes
from protocol.messages.metadata import MetadataResponseTopic
from protocol.names import INTERNAL_TOPICS, TopicPartition


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("topics", nargs="+", type=options.name, metavar="TOPIC")
    add("file", metavar="FILE")
    add("--overwrite", action="store_true", help="replace FILE, once the new backup is whole")
    add("--no-settings", action="store_true", help="leave out topics' and groups' settings")
    add_choices(parser)
    options.command(parser, _back_up, timeout_s=30)


def add_choices(parser: ArgumentParser) -> None:
    """The options that `restore` has too."""
    add = parser.add_mutually_exclusive_group().add_argument
    add("--group", action="append", type=options.name, help="only this group; may be repeated")
    add("--no-groups", action="store_true", help="leave out the groups' positions")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--schema-registry", metavar="URL", help="default: that of --command-config")
    add("--no-schemas", action="store_true", help="leave out the schemas")


def has_registry(args: Namespace) -> bool:
    is_named = args.schema_registry is not None or args.client_properties.get("schema.registry.url")
    return bool(is_named) and not args.no_schemas


def summary(totals: dict[str, int], began_s: float) -> str:
    """Such as "2 topics, 9 records, 1 group and 0 subjects (0.1 MB at 5.0 MB/s)"."""
    *most, last = (
        output.counted(totals[f"{n}s"], n) for n in ("topic", "record", "group", "subject")
    )
    speed = megabytes(totals["bytes"] / (time.monotonic() - began_s))
    return f"{', '.join(most)} and {last} ({megabytes(totals['bytes'])} at {speed}/s)"


async def _back_up(brokers: CommandClient, args: Namespace) -> None:
    began_s = time.monotonic()
    await _check_names(brokers, args)
    described = await brokers.describe(args.topics)
    topics = [_saved_topic(name, topic) for name, topic in described.items()]
    contents = BackupContents(os.urandom(16).hex(), brokers.host.clock.now_ms(), topics)
    contents.omissions += _left_out(args)
    for topic in () if args.no_settings else topics:
        await survey.add_settings(brokers, topic)
    names = {TopicPartition(t.name, index) for t in topics for index in range(len(t.partitions))}
    subjects = None
    if has_registry(args):
        from klamm.cli.admin.backups.subjects import SubjectSaver  # it loads HTTP and TLS

        subjects = await streams.on_a_thread(lambda: SubjectSaver(args))

    async def find_positions() -> list[SavedPosition]:
        return (
            [] if args.no_groups else await survey.find_positions(brokers, names, args.group or ())
        )

    with file.create(Path(args.file), args.overwrite) as writer, StatusLine() as status:
        saver = RecordSaver(brokers, contents, writer, status, bool(subjects), not args.no_schemas)
        await saver.save({name: each.topic_id for name, each in described.items()}, find_positions)
        if not args.no_settings:
            await survey.add_group_settings(brokers, contents, saver.omit)
        if subjects:
            for sentence in await streams.on_a_thread(lambda: subjects.save(contents, saver.marks)):
                saver.omit(sentence)
        writer.finish(contents)
    totals = contents.totals()
    sentence = f"Saved {summary(totals, began_s)} in {args.file}."
    output.done(args, sentence, file=args.file, **totals, omissions=contents.omissions)


async def _check_names(brokers: CommandClient, args: Namespace) -> None:
    """Without its FILE, the command would take the last topic for that, and leave it out."""
    if internal := INTERNAL_TOPICS.intersection(args.topics):
        problem = f"{min(internal)} is the brokers' own. Groups' positions are saved without it."
    elif args.file in ("", "-"):
        problem = "A backup goes into a file, and not to standard output."
    elif args.file in await brokers.admin.list_topics():
        problem = (
            f"{args.file!r} is a topic, and the last argument must be the FILE. For a file of "
            f"that name, write ./{args.file}"
        )
    else:
        return
    raise CommandError(problem, ExitStatus.USAGE)


def _saved_topic(name: str, topic: MetadataResponseTopic) -> SavedTopic:
    replicas = min(len(each.replica_nodes) for each in topic.partitions)  # more while one moves
    return SavedTopic(name, replicas, [SavedPartition(0, 0) for _ in topic.partitions])


def _left_out(args: Namespace) -> list[str]:
    parts = [part for part in ("settings", "groups", "schemas") if getattr(args, f"no_{part}")]
    sentences = [f"It was made with --no-{part}." for part in parts]
    return sentences + ["It has only the groups that --group named."] * bool(args.group)
