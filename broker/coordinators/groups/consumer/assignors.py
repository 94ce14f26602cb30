"""Who should have which partitions: the uniform and the range assignor.

Both work on pools. A pool is the topics that exactly the same members subscribe to, so a group
whose members agree has one. They yield the work that they have done, so that their caller can
spread a large group's assignment over many turns of the loop.
"""

import heapq
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")

Work: TypeAlias = Generator[int, None, T]
TopicIdPartition: TypeAlias = tuple[bytes, int]  # a topic's id and an index
Targets: TypeAlias = list[list[TopicIdPartition]]  # by the member's number

MAX_PASSES = 20  # only long chains of overlapping subscriptions still improve after a few


class TopicPool(NamedTuple):
    topics: Mapping[bytes, int]  # the number of partitions, by topic id
    members: Sequence[int]  # in rising order


def assign_range(
    pools: Sequence[TopicPool], before: Sequence[Iterable[TopicIdPartition]]
) -> Work[Targets]:
    """Each topic is cut into runs, so equal indexes of equally large topics stay together."""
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


def assign_uniform(
    pools: Sequence[TopicPool], before: Sequence[Iterable[TopicIdPartition]]
) -> Work[Targets]:
    """Members keep what they have, unless it can go to someone who has at least two fewer."""
    loads = [0] * len(before)
    shares: list[_PoolAssignment] = []
    of_topic: dict[bytes, _PoolAssignment] = {}
    for pool in sorted(pools, key=lambda pool: len(pool.members)):  # the least choice first
        shares.append(_PoolAssignment(pool, loads))
        of_topic |= dict.fromkeys(pool.topics, shares[-1])
        yield 1 + len(pool.members) // 8
    for member, partitions in enumerate(before):
        # What is given up comes off the end, and in this order that is some of every topic.
        for partition in sorted(partitions, key=lambda partition: partition[::-1]):
            if share := of_topic.get(partition[0]):
                share.keep(member, partition)
            yield 2
    for share in shares:
        yield from share.deal()
    for _ in range(MAX_PASSES):
        moves = 0
        for share in shares:
            moves += yield from share.level()
        if not moves:
            break
    targets: Targets = [[] for _ in before]
    for share in shares:
        for member, held in share.held.items():
            targets[member] += held
            yield 1
    return targets


class _PoolAssignment:
    """One pool's partitions by member. `loads` counts each member's in all pools."""

    def __init__(self, pool: TopicPool, loads: list[int]) -> None:
        self.held: dict[int, list[TopicIdPartition]] = {}
        self._topics = pool.topics
        self._members = dict.fromkeys(pool.members)
        self._loads = loads
        self._kept: set[TopicIdPartition] = set()

    def keep(self, member: int, partition: TopicIdPartition) -> None:
        exists = partition[1] < self._topics[partition[0]]
        if exists and member in self._members and partition not in self._kept:
            self._kept.add(partition)
            self._give(member, partition)

    def deal(self) -> Work[None]:
        """Give each partition that nobody has kept to whoever has the fewest."""
        lightest = self._heap(self._members, 1)
        yield len(lightest) // 4
        for topic_id, count in self._topics.items():
            for index in range(count):
                if (topic_id, index) not in self._kept:
                    self._give_to_first(lightest, (topic_id, index))
                yield 2

    def level(self) -> Work[int]:
        """Move partitions from the fullest holder to the emptiest member. Returns how many.

        In one call no giver becomes a taker, nor the reverse, so each heap can ignore the other.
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


ASSIGNORS: Mapping[
    str, Callable[[Sequence[TopicPool], Sequence[Iterable[TopicIdPartition]]], Work[Targets]]
] = {"uniform": assign_uniform, "range": assign_range}
