"""`klamm reassign` moves partitions between brokers, as kafka-reassign-partitions.sh does.

The brokers do the moving, so it goes on if this command ends. Running the same plan again picks it
up, and removes its throttle at the end.
"""

import asyncio
from argparse import ArgumentParser, Namespace

from client.admin.reassignments import Moves, list_moves, move
from klamm.cli.admin import options, output, plans, throttles
from klamm.cli.admin.cluster import CommandClient, Selection
from klamm.cli.admin.failures import CommandError, ExitStatus
from klamm.cli.admin.plans import Plan
from klamm.cli.admin.progress import ReassignmentProgress
from protocol.errors import Code, KafkaError
from protocol.names import by_topic

_POLL_S = 0.25


def add_arguments(parser: ArgumentParser) -> None:
    verbs = options.Verbs(parser)
    add = verbs.add("plan", _plan, "print a plan that spreads partitions evenly").add_argument
    add("topics", nargs="*", type=options.selection, metavar="TOPIC[:0,1]", help="default: all")
    add("--brokers", type=options.numbers, metavar="1,2,3", help="default: all that are running")
    add("--replication-factor", type=options.number(1), metavar="N", help="default: as it is")

    run = verbs.add("run", _run, "carry a plan out, and wait for its end")
    run.add_argument("file", metavar="PLAN", help="a file in Kafka's format, or - for stdin")
    run.add_argument(
        "--throttle",
        type=options.byte_count,
        metavar="BYTES",
        help="the most that a broker sends or fetches for it in a second, like 50MB",
    )
    verbs.add("list", _list, "show the moves under way")
    cancel = verbs.add("cancel", _cancel, "take moves back, and remove their throttle")
    cancel.add_argument("file", nargs="?", metavar="PLAN", help="default: all moves")
    for verb in run, cancel:
        verb.set_defaults(prepare=_read_plan)


def _read_plan(args: Namespace) -> None:
    args.plan = None if args.file is None else plans.read(args.file)


async def _moves(brokers: CommandClient, plan: Plan | None = None) -> Moves:
    moves = await list_moves(brokers.admin)
    return {name: moves[name] for name in sorted(moves) if plan is None or name in plan}


async def _replicas(brokers: CommandClient, plan: Plan) -> Plan:
    found = await brokers.select([Selection(*each) for each in by_topic(plan)])
    return {name: list(found[name].replica_nodes) for name in plan}


def _require_running(brokers: CommandClient, ids: set[int]) -> None:
    if absent := ids - brokers.brokers.keys():
        raise CommandError(f"Broker {min(absent)} is not running.", ExitStatus.MISSING)


async def _plan(brokers: CommandClient, args: Namespace) -> None:
    racks = {each.node_id: each.rack for each in (await brokers.connect()).brokers}
    _require_running(brokers, set(args.brokers or ()))
    found = await brokers.select(args.topics)
    current = {name: list(each.replica_nodes) for name, each in found.items()}
    if moves := await _moves(brokers, current):
        raise CommandError(f"{min(moves)} is being moved; wait for that, or cancel it.")
    chosen = {broker: racks[broker] for broker in args.brokers or racks}
    plan = plans.make_plan(current, chosen, args.replication_factor)
    print(plans.dump(plan), flush=True)
    copies = sum(len(set(replicas) - set(current[name])) for name, replicas in plan.items())
    changes = f"changes {len(plan)} of {output.counted(len(current), 'partition')}"
    output.note(f"The plan {changes}, and copies {output.counted(copies, 'replica')}.")


async def _run(brokers: CommandClient, args: Namespace) -> None:
    plan: Plan = args.plan
    old = await _replicas(brokers, plan)
    _require_running(brokers, {b for name in plan for b in plan[name] if b not in old[name]})
    for name, each in (await _moves(brokers, plan)).items():
        old[name] = [broker for broker in each.replicas if broker not in each.adding_replicas]
    try:
        if args.throttle and plan:
            await throttles.set_throttle(brokers, old, plan, args.throttle)
        await move(brokers.admin, plan)
    except KafkaError:
        await throttles.remove_throttle(brokers, plan.keys() - (await _moves(brokers)).keys())
        raise
    await _watch(brokers, plan)
    if await throttles.remove_throttle(brokers, plan):
        output.note("Removed the throttle.")
    await brokers.retry(lambda: _verify(brokers, plan), brokers.timeout_ms)
    rows = [{**name._asdict(), "old": old[name], "new": plan[name]} for name in plan]
    output.table(args, rows)


async def _watch(brokers: CommandClient, plan: Plan) -> None:
    progress = ReassignmentProgress(brokers, len(plan))
    try:
        try:
            while moves := await _moves(brokers, plan):
                await progress.show(moves)
                await asyncio.sleep(_POLL_S)
            await progress.show({})
        finally:
            progress.close()
    except (Exception, asyncio.CancelledError):
        output.note("The moves go on, with any throttle. Run the plan again, or cancel it.")
        raise


async def _verify(brokers: CommandClient, plan: Plan) -> None:
    """Check that the partitions are where the plan says.

    The error is retriable, since the broker that is asked may be a moment behind the controller.
    """
    for name, replicas in (await _replicas(brokers, plan)).items():
        if replicas != plan[name]:
            sentence = f"{name} is on {replicas}: its move was cancelled, or replaced by another."
            raise KafkaError(Code.REPLICA_NOT_AVAILABLE, sentence)


def _show(args: Namespace, moves: Moves) -> None:
    rows = [
        {
            **name._asdict(),
            "replicas": list(each.replicas),
            "adding": list(each.adding_replicas),
            "removing": list(each.removing_replicas),
        }
        for name, each in moves.items()
    ]
    output.table(args, rows, "Nothing is being moved.")


async def _list(brokers: CommandClient, args: Namespace) -> None:
    _show(args, await _moves(brokers))


async def _cancel(brokers: CommandClient, args: Namespace) -> None:
    """Take moves back and remove their throttle. Partitions that have arrived stay there."""
    moves = await _moves(brokers, args.plan)
    await move(brokers.admin, dict.fromkeys(moves))
    if await throttles.remove_throttle(
        brokers, await brokers.select() if args.plan is None else args.plan
    ):
        output.note("Removed the throttle.")
    _show(args, moves)
