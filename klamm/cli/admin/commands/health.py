"""`klamm health` checks whether a client on this machine can use the cluster.

A client calls its bootstrap address once, and then the addresses that the brokers advertise. So the
bootstrap address can work while no record gets through, and each advertised one is tried too.
"""

import asyncio
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import dataclass, field

from common.backoff import Backoff
from host.network import Address
from klamm.cli.admin import options, output
from klamm.cli.admin.cluster import CommandClient, is_awaited, why_leaderless
from klamm.cli.admin.failures import CommandError, ExitStatus, as_failure, misadvertised, reason
from klamm.cli.admin.replication import is_behind, under_replicated
from protocol.errors import Code, KafkaError
from protocol.extensions import TASKS_ENDPOINT_TYPE
from protocol.messages.metadata import DescribeClusterRequest, MetadataRequest, MetadataResponse
from protocol.names import TopicPartition


@dataclass
class _Report:
    facts: dict[str, object] = field(default_factory=dict)
    summary: str = ""
    problems: list[CommandError] = field(default_factory=list)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--wait",
        nargs="?",
        type=options.seconds,
        const=60,
        default=0,
        metavar="SECONDS",
        help="keep trying until all is well, for 60 seconds or as given",
    )
    add("--brokers", type=options.number(1), default=1, metavar="N", help="need at least so many")
    add("--in-sync", action="store_true", help="need every replica to be in sync")
    add("--local", action="store_true", help="only need the bootstrap broker to be ready")
    options.command(parser, _health)
    parser.set_defaults(connect=False)


async def _health(brokers: CommandClient, args: Namespace) -> None:
    if args.local and (args.in_sync or args.brokers > 1):
        raise CommandError("--local goes with neither --brokers nor --in-sync.", ExitStatus.USAGE)
    deadline_ms = brokers.host.clock.monotonic_ms() + args.wait * 1000
    backoff = Backoff()
    while (report := await _examine(brokers, args)).problems:
        denied = report.problems[0].status == ExitStatus.DENIED
        if denied or brokers.host.clock.monotonic_ms() >= deadline_ms:
            break
        await backoff.wait()
    if args.json or not report.problems:
        verdict = {"healthy": not report.problems, "problems": list(map(str, report.problems))}
        output.done(args, report.summary, **verdict, **report.facts)
    if report.problems:
        *others, last = report.problems
        for problem in others:
            output.note(f"{args.prog}: {problem}")
        raise CommandError(str(last), report.problems[0].status)


async def _examine(brokers: CommandClient, args: Namespace) -> _Report:
    try:
        await brokers.connect()
        everything = MetadataRequest(topics=None)
        cluster = await brokers.retry(lambda: brokers.call_any(everything), brokers.timeout_ms)
    except (CommandError, KafkaError, OSError) as error:
        return _Report(problems=[as_failure(error)])
    awaited = [
        CommandError(f"Topic {topic.name!r} has yet to be created; the broker's log says why.")
        for topic in filter(is_awaited, cluster.topics)
    ]
    if args.local:
        problems = awaited + await _failing_tasks(brokers, brokers.reached)
        return _Report(summary=f"The broker at {brokers.reached} is ready.", problems=problems)
    partitions = {
        TopicPartition(topic.name or "", each.partition_index): each
        for topic in cluster.topics
        for each in topic.partitions
    }
    addresses = dict(sorted((b.node_id, Address(b.host, b.port)) for b in cluster.brokers))
    faults = await asyncio.gather(*(_fault(brokers, cluster, addresses, i) for i in addresses))
    offline = sum(each.leader_id < 0 for each in partitions.values())
    behind = sum(map(is_behind, partitions.values()))
    can_ask = cluster.controller_id in addresses and not any(faults)
    lagging = len(await under_replicated(brokers, partitions)) if can_ask else behind
    facts: dict[str, object] = {
        "cluster_id": cluster.cluster_id,
        "brokers": [
            {"id": broker_id, "address": str(address), "reachable": not fault}
            for (broker_id, address), fault in zip(addresses.items(), faults, strict=True)
        ],
        "partitions": len(partitions),
        "offline_partitions": offline,
        "under_replicated_partitions": lagging,
    }
    problems = [
        CommandError(misadvertised(*broker, fault, brokers.reached), ExitStatus.UNREACHABLE)
        for broker, fault in zip(addresses.items(), faults, strict=True)
        if fault
    ]
    problems += map(CommandError, _shortcomings(args, cluster, why_leaderless(partitions), behind))
    problems += awaited
    reachable = [at for at, fault in zip(addresses.values(), faults, strict=True) if not fault]
    for failing in await asyncio.gather(*(_failing_tasks(brokers, at) for at in reachable)):
        problems += failing
    sizes = output.counted(len(addresses), "broker"), output.counted(len(partitions), "partition")
    remark = f", {lagging} under-replicated" if lagging else ""
    return _Report(facts, f"Healthy: {', '.join(sizes)}{remark}.", problems)


async def _fault(
    brokers: CommandClient, cluster: MetadataResponse, addresses: dict[int, Address], broker_id: int
) -> str | None:
    """What is wrong with a broker's advertised address, if anything."""
    address = addresses[broker_id]
    try:
        answer = await brokers.greet(address)
    except OSError as error:
        return f"cannot be reached from here ({reason(error)})"
    except KafkaError as error:
        return f"turns this client away ({error})"
    if answer.cluster_id != cluster.cluster_id:
        return "leads from here to another cluster"
    twins = [other for other, at in addresses.items() if at == address and other != broker_id]
    return f"broker {twins[0]} advertises too" if twins else None


async def _failing_tasks(brokers: CommandClient, address: Address) -> list[CommandError]:
    """Ask a broker which of its long-lived tasks are failing. Apache Kafka's report none."""
    request = DescribeClusterRequest(
        include_cluster_authorized_operations=False, endpoint_type=TASKS_ENDPOINT_TYPE
    )
    try:
        answer = await brokers.call_at(address, request)
    except KafkaError:  # it is too old for the question
        return []
    except (CommandError, OSError) as error:
        return [as_failure(error)]
    lines = answer.error_message if answer.error_code == Code.BROKER_NOT_AVAILABLE else None
    return [CommandError(f"The broker at {address}: {line}") for line in (lines or "").splitlines()]


def _shortcomings(
    args: Namespace, cluster: MetadataResponse, leaderless: list[str], behind: int
) -> Iterator[str]:
    if len(cluster.brokers) < args.brokers:
        yield f"Only {len(cluster.brokers)} of {args.brokers} brokers have joined."
    if cluster.controller_id < 0:
        yield "The cluster has no controller."
    yield from leaderless
    if behind and args.in_sync:
        yield f"{output.counted(behind, 'partition')} with a replica out of sync."
