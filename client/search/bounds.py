"""Asks the leaders which offsets of each partition a search has to cover."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from client.consumer.offsets import list_offsets_request, listed_offsets
from client.search.logs import LogAccess
from client.search.position import SearchScope
from protocol.errors import KafkaError
from protocol.messages.log_offsets import EARLIEST, LATEST
from protocol.names import TopicPartition, by_topic

_PARTITIONS_PER_REQUEST = 250

Failures = dict[TopicPartition, OSError | KafkaError]


class PartitionBounds(NamedTuple):
    log_start: int
    start: int  # of the search
    end: int  # of the search: the last stable offset, or else the high watermark
    high_watermark: int  # beyond `end` while an open transaction holds the partition


async def find_bounds(
    logs: LogAccess, scope: SearchScope, names: Iterable[TopicPartition]
) -> tuple[dict[TopicPartition, PartitionBounds], Failures]:
    """Make one attempt. Each partition is in one of the two results."""
    found: dict[TopicPartition, PartitionBounds] = {}
    failures: Failures = {}
    led = []
    for name in names:
        try:
            led.append((logs.leader(name), name))
        except KafkaError as error:
            failures[name] = error

    async def ask_leader(leader: int, its: list[TopicPartition]) -> None:
        for first in range(0, len(its), _PARTITIONS_PER_REQUEST):
            try:
                some = its[first : first + _PARTITIONS_PER_REQUEST]
                found.update(await _ask(logs, scope, leader, some, failures))
            except OSError as error:
                failures.update(dict.fromkeys(its[first:], error))
                return

    await asyncio.gather(*(ask_leader(*each) for each in by_topic(led)))
    return found, failures


async def _ask(
    logs: LogAccess,
    scope: SearchScope,
    leader: int,
    names: Sequence[TopicPartition],
    failures: Failures,
) -> dict[TopicPartition, PartitionBounds]:
    async def listed(timestamp: int, stable: bool = False) -> dict[TopicPartition, int]:
        response = await logs.call(leader, list_offsets_request(names, timestamp, stable))
        results = dict(listed_offsets(response))
        failures.update({n: KafkaError(r.error_code) for n, r in results.items() if r.error_code})
        return {name: result.offset for name, result in results.items()}

    # In this order, what is written between two requests can be neither missed nor taken for an
    # open transaction.
    written = await listed(LATEST)
    ends = await listed(LATEST, stable=True) if scope.read_committed else written
    starts = await listed(EARLIEST)
    by_time = starts if scope.from_ms is None else await listed(max(scope.from_ms, 0))
    found = {}
    for name in (name for name in names if name not in failures):
        end = max(ends[name], starts[name])
        first = by_time[name] if by_time[name] >= 0 else end
        start = min(max(starts[name], first, scope.from_offsets.get(name, 0)), end)
        found[name] = PartitionBounds(starts[name], start, end, max(written[name], end))
    return found
