"""`klamm elect` starts leader elections, as kafka-leader-election.sh does (KIP-460).

It gives partitions back to their preferred leaders, or with --unclean, those without a leader to a
replica that is not in sync.
"""

from argparse import ArgumentParser, Namespace

from client.admin.reassignments import elect_leaders
from klamm.cli.admin import options, output
from klamm.cli.admin.cluster import CommandClient
from klamm.cli.admin.failures import CommandError, ExitStatus
from protocol.errors import Code

_NOT_POSSIBLE: dict[int, str] = {
    Code.PREFERRED_LEADER_NOT_AVAILABLE: "its first replica is not in sync",
    Code.ELIGIBLE_LEADERS_NOT_AVAILABLE: "none of its replicas is running",
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("topics", nargs="*", type=options.selection, metavar="TOPIC[:0,1]", help="default: all")
    add(
        "--unclean",
        action="store_true",
        help="give a partition without a leader to its longest running log, which can lose records",
    )
    add("--all", action="store_true", help="every partition, those of internal topics too")
    options.command(parser, _elect)


async def _elect(brokers: CommandClient, args: Namespace) -> None:
    if args.all and args.topics:
        raise CommandError("Name topics or give --all, but not both.", ExitStatus.USAGE)
    if args.unclean and not args.topics and not args.all:
        problem = "--unclean can lose records, so name the topics, or add --all for every one."
        raise CommandError(problem, ExitStatus.USAGE)
    names = await brokers.select(args.topics)
    codes = await elect_leaders(brokers.admin, names, args.unclean, _NOT_POSSIBLE)
    rows = [
        {"topic": topic, "partition": index, "elected": not code, "cause": _NOT_POSSIBLE.get(code)}
        for (topic, index), code in sorted(codes.items())
    ]
    output.table(args, rows, "No partition needs an election.")
    if failed := sum(not row["elected"] for row in rows):
        raise CommandError(f"No leader was elected for {output.counted(failed, 'partition')}.")
