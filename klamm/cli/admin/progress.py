"""Shows on stderr how far a reassignment has come.

A terminal gets a bar of the bytes copied. Anything else gets a line whenever a partition arrives.
"""

import sys
from contextlib import suppress

from client.admin.reassignments import Moves
from klamm.cli.admin import output
from klamm.cli.admin.cluster import CommandClient
from klamm.cli.admin.failures import CommandError
from klamm.cli.admin.status_line import draw_bar
from protocol.errors import KafkaError
from protocol.messages.admin.log_admin import DescribableLogDirTopic, DescribeLogDirsRequest
from protocol.names import TopicPartition, by_topic


class ReassignmentProgress:
    def __init__(self, brokers: CommandClient, partitions: int) -> None:
        self._brokers = brokers
        self._partitions = partitions
        self._terminal = sys.stderr.isatty()
        self._needed: dict[TopicPartition, int] = {}  # bytes, for all of its new replicas
        self._told = ""

    async def show(self, moves: Moves) -> None:
        text = f"{self._partitions - len(moves)} of {output.counted(self._partitions, 'partition')}"
        if self._terminal:
            lacking = await self._measure(moves)
            needed = sum(self._needed.values())
            share = 1 - lacking / needed if needed else float(not moves)
            amount = f"{(needed - lacking) / 1e6:,.1f} of {needed / 1e6:,.1f} MB"
            draw_bar(share, f"{amount}, {text}")
        elif text != self._told:
            output.note(f"Moved {text}.")
        self._told = text

    def close(self) -> None:
        if self._terminal and self._told:
            print(file=sys.stderr)

    async def _measure(self, moves: Moves) -> int:
        """The bytes that are still to be copied. A broker that does not answer counts as empty."""
        involved = {broker for each in moves.values() for broker in each.replicas}
        sizes: dict[int, dict[TopicPartition, int]] = {broker: {} for broker in involved}
        for broker in involved:
            with suppress(OSError, KafkaError, CommandError):
                sizes[broker] = await self._log_sizes(broker, moves)
        lacking = 0
        for name, each in moves.items():
            full = max(sizes[broker].get(name, 0) for broker in each.replicas)
            self._needed[name] = full * len(each.adding_replicas)
            lacking += sum(full - sizes[b].get(name, 0) for b in each.adding_replicas)
        return lacking

    async def _log_sizes(self, broker_id: int, moves: Moves) -> dict[TopicPartition, int]:
        """The bytes that one broker holds of the partitions that are being moved."""
        wanted = [DescribableLogDirTopic(topic=t, partitions=p) for t, p in by_topic(moves)]
        response = await self._brokers.call(broker_id, DescribeLogDirsRequest(topics=wanted))
        return {
            TopicPartition(topic.name, each.partition_index): each.partition_size
            for directory in response.results
            for topic in directory.topics
            for each in topic.partitions
        }
