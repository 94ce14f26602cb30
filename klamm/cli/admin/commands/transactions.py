"""`klamm transactions` finds a transaction that holds consumers up, and aborts it (KIP-664)."""

from argparse import ArgumentParser, Namespace
from datetime import UTC, datetime, timedelta

from client.network.coordinator import TRANSACTION, CoordinatorClient
from client.producer.transaction_manager import TransactionManager
from klamm.cli.admin import options, output
from klamm.cli.admin.cluster import CommandClient
from klamm.cli.admin.failures import CommandError, missing
from protocol.errors import Code, KafkaError
from protocol.messages.admin import transaction_admin as messages
from protocol.names import TopicPartition


def add_arguments(parser: ArgumentParser) -> None:
    verbs = options.Verbs(parser)
    add = verbs.add("list", _list, "list the transactional ids").add_argument
    add("--open", action="store_true", help="only those with a transaction under way")
    add = verbs.add("describe", _describe, "show an id's latest transaction").add_argument
    add("ids", nargs="+", type=options.name, metavar="ID")
    add = verbs.add("producers", _producers, "show who writes to partitions").add_argument
    add("topics", nargs="+", type=options.selection, metavar="TOPIC[:0,1]")
    add = verbs.add("abort", _abort, "abort a transaction, and fence its producer").add_argument
    add("id", type=options.name, metavar="ID")


async def _list(brokers: CommandClient, args: Namespace) -> None:
    states = ["Ongoing", "PrepareCommit", "PrepareAbort"] if args.open else []
    request = messages.ListTransactionsRequest(state_filters=states, producer_id_filters=[])
    found = {}
    for broker_id, response in (await brokers.admin.call_all(request)).items():
        for each in response.transaction_states:
            found[each.transactional_id] = {
                "id": each.transactional_id,
                "state": each.transaction_state,
                "producer_id": each.producer_id,
                "coordinator": broker_id,
            }
    output.table(args, [found[name] for name in sorted(found)], "There are no transactions.")


async def _described(brokers: CommandClient, name: str) -> messages.DescribedTransaction:
    try:
        response = await CoordinatorClient(brokers, name, TRANSACTION, brokers.timeout_ms).call(
            messages.DescribeTransactionsRequest(transactional_ids=[name])
        )
    except KafkaError as error:
        if error.code == Code.TRANSACTIONAL_ID_NOT_FOUND:
            raise missing("Transactional id", name) from None
        raise
    return response.transaction_states[0]


async def _describe(brokers: CommandClient, args: Namespace) -> None:
    rows = [
        {
            "id": each.transactional_id,
            "state": each.transaction_state,
            "producer_id": each.producer_id,
            "epoch": each.producer_epoch,
            "started": _time_text(each.transaction_start_time_ms),
            "timeout_ms": each.transaction_timeout_ms,
            "partitions": sorted(f"{t.topic}-{i}" for t in each.topics for i in t.partitions),
        }
        for each in [await _described(brokers, name) for name in args.ids]
    ]
    output.table(args, rows)


async def _producers(brokers: CommandClient, args: Namespace) -> None:
    rows = [
        {
            **name._asdict(),
            "producer_id": each.producer_id,
            "epoch": each.producer_epoch,
            "last_write": _time_text(each.last_timestamp),
            "open_since_offset": None if (start := each.current_txn_start_offset) < 0 else start,
        }
        for name in await brokers.select(args.topics)
        for each in await _producers_of(brokers, name)
    ]
    output.table(args, rows, "No idempotent producer has written there lately.")


async def _producers_of(
    brokers: CommandClient, name: TopicPartition
) -> list[messages.ActiveProducer]:
    if name.topic not in brokers.topics:
        await brokers.refresh([name.topic])
    wanted = messages.DescribeProducersTopicRequest(
        name=name.topic, partition_indexes=[name.partition]
    )
    request = messages.DescribeProducersRequest(topics=[wanted])
    response = await brokers.admin.call(request, lambda r: brokers.call(brokers.leader(name)[0], r))
    return sorted(response.topics[0].partitions[0].active_producers, key=lambda p: p.producer_id)


async def _abort(brokers: CommandClient, args: Namespace) -> None:
    """Abort a transaction by taking over its id, as its producer would after a restart."""
    found = await _described(brokers, args.id)
    if (state := found.transaction_state) != "Ongoing":
        raise CommandError(f"{args.id!r} has no open transaction: its state is {state}.")
    await TransactionManager(
        brokers, args.id, found.transaction_timeout_ms, brokers.timeout_ms
    ).init()
    output.done(args, f"Aborted the transaction of {args.id}.", id=args.id, aborted=True)


def _time_text(timestamp_ms: int) -> str | None:
    """A timestamp as text. None for Kafka's -1, and for a time beyond the calendar."""
    if not 0 <= timestamp_ms < 253_402_300_800_000:
        return None
    time = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=timestamp_ms)
    return time.isoformat(timespec="seconds")
