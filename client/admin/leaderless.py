"""Explains why partitions have no leader, in the same words for a broker's log and the commands.

For such a partition, the ISR in the metadata names the replicas that it is waiting for. That holds
for Apache Kafka too, which leaves the last member in the ISR.
"""

from bisect import insort
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from protocol.names import TopicPartition

_NAMED = 3  # how many partitions one sentence names


class Leaderless(NamedTuple):
    name: TopicPartition
    awaited: tuple[int, ...]  # the brokers whose return would give it a leader
    has_running_replica: bool


def leaderless(
    name: TopicPartition, replicas: Sequence[int], isr: Collection[int], offline: Collection[int]
) -> Leaderless:
    """Work out which brokers a partition without a leader is waiting for.

    `offline` has the replicas whose brokers are away, or whose disks have failed.
    """
    away = sorted(replica for replica in replicas if replica in offline)
    awaited = [replica for replica in away if replica in isr] or away
    return Leaderless(name, tuple(awaited), len(away) < len(replicas))


def explain(partitions: Iterable[Leaderless]) -> list[str]:
    """Sentences that give the cause and the remedy, once for all partitions that share them."""
    summary = LeaderlessSummary()
    for each in partitions:
        summary.add(each)
    return summary.sentences()


class LeaderlessSummary:
    """Counts the partitions of each cause, and keeps the few that its sentence will name."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[tuple[int, ...], bool]] = Counter()
        self._named: dict[tuple[tuple[int, ...], bool], list[TopicPartition]] = {}

    def add(self, partition: Leaderless) -> None:
        cause = partition.awaited, partition.has_running_replica
        self._counts[cause] += 1
        named = self._named.setdefault(cause, [])
        # The users' own topics come first.
        insort(named, partition.name, key=lambda name: (name.topic.startswith("__"), name))
        del named[_NAMED:]

    def sentences(self) -> list[str]:
        causes = sorted(self._counts.items())
        return [
            f"{_subject(self._named[cause], count)} {_cause(*cause)}" for cause, count in causes
        ]


def _subject(named: list[TopicPartition], count: int) -> str:
    listed = ", ".join(map(str, named))
    if count == 1:
        return f"1 partition without a leader: {listed}."
    more = f" and {count - _NAMED} more" if count > _NAMED else ""
    return f"{count} partitions without a leader: {listed}{more}."


def _cause(awaited: Sequence[int], has_running_replica: bool) -> str:
    if not awaited:
        return "Every replica is running, and the controller has yet to elect one."
    ids = ", ".join(map(str, awaited))
    brokers, it = (f"broker {ids}", "it") if len(awaited) == 1 else (f"brokers {ids}", "them")
    remedy = f"Start {it}, or mend the disk"
    if not has_running_replica:
        return f"Waiting for {brokers}, since no replica is running. {remedy}."
    return (
        f"Waiting for {brokers}, which may have acknowledged records that the running replicas "
        f"lack. {remedy}. If that cannot be done, `klamm elect --unclean --all` elects the "
        "longest logs that are running, and gives those records up."
    )
