"""`klamm topics` lists, describes, creates, grows and deletes topics, as kafka-topics.sh does."""

from argparse import ArgumentParser, Namespace

from client.survey.survey import Survey
from client.survey.transactions import holding_transactions
from klamm.cli.admin import options, output
from klamm.cli.admin.cluster import CommandClient, why_leaderless
from klamm.cli.admin.failures import CommandError, ExitStatus
from klamm.cli.admin.figures import holder_cell, surveyed
from klamm.cli.admin.replication import under_replicated
from protocol.errors import Code, KafkaError
from protocol.messages.log_offsets import EARLIEST
from protocol.names import INTERNAL_TOPICS, TopicPartition, check_topic_name


def add_arguments(parser: ArgumentParser) -> None:
    verbs = options.Verbs(parser)
    add = verbs.add("list", _list, "list the topics").add_argument
    add("--internal", action="store_true", help="with the brokers' own")

    add = verbs.add("describe", _describe, "show partitions' leaders and replicas").add_argument
    add("topics", nargs="*", type=options.selection, metavar="TOPIC", help="default: all")
    add("--under-replicated", action="store_true", help="only those with a replica out of sync")
    add("--offline", action="store_true", help="only those without a leader")

    verb = verbs.add("offsets", _offsets, "show where partitions start and end, and their sizes")
    verb.add_argument(
        "topics", nargs="*", type=options.selection, metavar="TOPIC", help="default: all"
    )

    add = verbs.add("create", _create, "create topics").add_argument
    add("topics", nargs="+", type=options.name, metavar="TOPIC")
    for flag, most in ("--partitions", 1_000_000), ("--replication-factor", 32_767):
        add(flag, type=options.number(1, most), default=-1, metavar="N", help="default: brokers'")
    add(
        "--config",
        action="append",
        type=options.pair,
        default=[],
        metavar="name=value",
        help="a setting of the topic; may be repeated",
    )
    add("--if-not-exists", action="store_true", help="leave an existing topic as it is")

    add = verbs.add("grow", _grow, "give a topic more partitions").add_argument
    add("topic", type=options.name, metavar="TOPIC")
    add("--partitions", type=options.number(1), required=True, metavar="N", help="the new total")

    add = verbs.add("delete", _delete, "delete topics, with their records").add_argument
    add("topics", nargs="+", type=options.name, metavar="TOPIC")
    add("--if-exists", action="store_true", help="pass over a topic that does not exist")


async def _list(brokers: CommandClient, args: Namespace) -> None:
    rows = [
        {
            "name": name,
            "partitions": len(topic.partitions),
            "replication_factor": min((len(p.replica_nodes) for p in topic.partitions), default=0),
        }
        for name, topic in (await brokers.describe()).items()
        if args.internal or not topic.is_internal
    ]
    output.table(args, rows, "There are no topics.")


async def _describe(brokers: CommandClient, args: Namespace) -> None:
    selected = await brokers.select(args.topics)
    short = await under_replicated(brokers, selected) if args.under_replicated else set()
    rows = [
        {
            **name._asdict(),
            "leader": found.leader_id if found.leader_id >= 0 else None,
            "replicas": list(found.replica_nodes),
            "isr": list(found.isr_nodes),
        }
        for name, found in selected.items()
        if not args.under_replicated or name in short or found.leader_id < 0
        if not args.offline or found.leader_id < 0
    ]
    output.table(args, rows)
    for sentence in why_leaderless(selected):
        output.note(sentence)


async def _offsets(brokers: CommandClient, args: Namespace) -> None:
    names = list(await brokers.select(args.topics))

    async def rows(survey: Survey) -> list[output.Row]:
        starts, ends = await survey.offsets(names, EARLIEST), await survey.offsets(names)
        sizes, holders = await survey.sizes(names), await holding_transactions(survey, names)
        return [
            {
                **name._asdict(),
                "start": starts.get(name),
                "end": ends.get(name),
                "size_bytes": sizes.get(name),
                "held_by": holder_cell(holders.get(name), args.json),
            }
            for name in names
        ]

    found = await surveyed(brokers, {name.topic for name in names}, rows)
    output.table(args, found, "There are no topics.")


async def _create(brokers: CommandClient, args: Namespace) -> None:
    for name in args.topics:
        check_topic_name(name)
    for name in dict.fromkeys(args.topics):
        shape = args.partitions, args.replication_factor
        if await brokers.admin.create_topic(name, *shape, dict(args.config)):
            await wait_until_led(brokers, name, args.partitions)
            output.done(args, f"Created topic {name}.", topic=name, created=True)
        elif args.if_not_exists:
            output.done(args, f"Topic {name} exists already.", topic=name, created=False)
        else:
            raise CommandError(f"Topic {name!r} exists already.")


async def wait_until_led(brokers: CommandClient, topic: str, at_least: int = 1) -> None:
    """Wait until the topic has `at_least` partitions, each with a leader.

    Brokers learn of a change a moment after the controller, and the user's next command needs it.
    """

    async def attempt() -> None:
        await brokers.refresh([topic])
        if brokers.topics[topic].error_code != Code.TOPIC_AUTHORIZATION_FAILED:
            for index in range(max(at_least, await brokers.partition_count(topic))):
                brokers.leader(TopicPartition(topic, index))

    await brokers.retry(attempt, brokers.timeout_ms)


async def _grow(brokers: CommandClient, args: Namespace) -> None:
    await brokers.describe([args.topic])
    await brokers.admin.grow_topic(args.topic, args.partitions)
    await wait_until_led(brokers, args.topic, args.partitions)
    sentence = f"Topic {args.topic} now has {args.partitions} partitions."
    output.done(args, sentence, topic=args.topic, partitions=args.partitions)


async def _delete(brokers: CommandClient, args: Namespace) -> None:
    """Delete topics. All names are looked up first, so that a typing error deletes nothing."""
    present = {name: await _exists(brokers, name, args.if_exists) for name in args.topics}
    if internal := INTERNAL_TOPICS.intersection(present):
        raise KafkaError(Code.INVALID_REQUEST, f"The brokers cannot do without {min(internal)}.")
    for name, exists in present.items():
        if exists:
            await brokers.admin.delete_topic(name)
        sentence = f"Deleted topic {name}." if exists else f"Topic {name} does not exist."
        output.done(args, sentence, topic=name, deleted=exists)


async def _exists(brokers: CommandClient, name: str, may_be_missing: bool) -> bool:
    try:
        return bool(await brokers.describe([name]))
    except CommandError as error:
        if may_be_missing and error.status == ExitStatus.MISSING:
            return False
        raise
