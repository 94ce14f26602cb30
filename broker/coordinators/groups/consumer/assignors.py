"""The two server-side assignors, uniform and range, which decide who should have which partitions.

Kafka's classes are UniformAssignor and RangeAssignor. Both work on pools of topics here. They yield
the work that they have done, so that their caller can spread a large group's assignment over many
passes of the event loop.
"""

import heapq
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")

Work: TypeAlias = Generator[int, None, T]  # yields how much work it has done, and returns T
TopicIdPartition: TypeAlias = tuple[bytes, int]  # a topic's id and an index
Targets: TypeAlias = list[list[TopicIdPartition]]  # by the member's number
Previous: TypeAlias = Sequence[Iterable[TopicIdPartition]]  # the targets so far, likewise

MAX_PASSES = 20  # only long chains of overlapping subscriptions need more than a few


class TopicPool(NamedTuple):
    """The topics that exactly the same members subscribe to. If all members agree, there is one."""

    topics: Mapping[bytes, int]  # the number of partitions, by topic id
    members: Sequence[int]  # their numbers, in rising order


def assign_range(pools: Sequence[TopicPool], before: Previous) -> Work[Targets]:
    """Cut each topic into one run of partitions for each member.

    A member then has the same partition numbers in topics of equal size, which a join needs.
    """
    targets: Targets = [[] for _ in before]
    for pool in pools:
        for topic_id, count in pool.topics.items():
            share, extra = divmod(count, len(pool.members))
            end = 0
            for rank, member in enumerate(pool.members[:count]):
                start, end = end, end + share + (rank < extra)
                targets[member] += [(topic_id, index) for index in range(start, end)]
                yield end - start
    return targets


def assign_uniform(pools: Sequence[TopicPool], before: Previous) -> Work[Targets]:
    """Spread the partitions evenly, and move as few as possible.

    A member keeps a partition unless it can go to someone who has at least two fewer.
    """
    loads = [0] * len(before)
    shares: list[_PoolAssignment] = []
    of_topic: dict[bytes, _PoolAssignment] = {}
    # Pools with few members come first, since their partitions have the fewest places to go.
    for pool in sorted(pools, key=lambda pool: len(pool.members)):
        shares.append(_PoolAssignment(pool, loads))
        of_topic |= dict.fromkeys(pool.topics, shares[-1])
        yield 1 + len(pool.members) // 8
    for member, partitions in enumerate(before):
        # Partitions are later taken from the end of a member's list. Sorted by index first, that
        # takes some of every topic.
        for partition in sorted(partitions, key=lambda partition: partition[::-1]):
            if share := of_topic.get(partition[0]):
                share.keep(member, partition)
            yield 2
    for share in shares:
        yield from share.assign_rest()
    for _ in range(MAX_PASSES):
        moves = 0
        for share in shares:
            moves += yield from share.balance()
        if not moves:
            break
    targets: Targets = [[] for _ in before]
    for share in shares:
        for member, held in share.held.items():
            targets[member] += held
            yield 1
    return targets


class _PoolAssignment:
    """Who has which partitions of one pool. `loads` counts each member's in all pools."""

    def __init__(self, pool: TopicPool, loads: list[int]) -> None:
        self.held: dict[int, list[TopicIdPartition]] = {}
        self._topics = pool.topics
        self._members = dict.fromkeys(pool.members)
        self._loads = loads
        self._kept: set[TopicIdPartition] = set()

    def keep(self, member: int, partition: TopicIdPartition) -> None:
        """Leave a partition with its member, if it still exists and the member still wants it."""
        exists = partition[1] < self._topics[partition[0]]
        if exists and member in self._members and partition not in self._kept:
            self._kept.add(partition)
            self._give(member, partition)

    def assign_rest(self) -> Work[None]:
        """Give each partition that nobody has kept to whoever has the fewest."""
        lightest = self._heap(self._members, 1)
        yield len(lightest) // 4
        for topic_id, count in self._topics.items():
            for index in range(count):
                if (topic_id, index) not in self._kept:
                    self._give_to_first(lightest, (topic_id, index))
                yield 2

    def balance(self) -> Work[int]:
        """Move partitions from the fullest member to the emptiest, and return how many moved.

        Within one call no giver becomes a taker, nor the reverse. So neither heap needs to be
        updated for the other's changes.
        """
        lightest, heaviest = self._heap(self._members, 1), self._heap(self.held, -1)
        yield 1 + len(lightest) // 2
        loads, moves = self._loads, 0
        while heaviest and loads[heaviest[0][1]] - loads[lightest[0][1]] > 1:
            _, giver = heapq.heappop(heaviest)
            loads[giver] -= 1
            self._give_to_first(lightest, self.held[giver].pop())
            if self.held[giver]:
                heapq.heappush(heaviest, (-loads[giver], giver))
            else:
                del self.held[giver]
            moves += 1
            yield 4
        return moves

    def _heap(self, members: Iterable[int], sign: int) -> list[tuple[int, int]]:
        return sorted((sign * self._loads[member], member) for member in members)

    def _give_to_first(self, lightest: list[tuple[int, int]], partition: TopicIdPartition) -> None:
        member = lightest[0][1]
        self._give(member, partition)
        heapq.heapreplace(lightest, (self._loads[member], member))

    def _give(self, member: int, partition: TopicIdPartition) -> None:
        self.held.setdefault(member, []).append(partition)
        self._loads[member] += 1


ASSIGNORS = {"uniform": assign_uniform, "range": assign_range}
