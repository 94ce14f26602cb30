"""Replica placement: which brokers hold a new partition. Kafka's class is StripedReplicaPlacer.

The brokers are put in a ring in which racks alternate (KIP-36), and leaders go round it one by one.
Followers come from further along, by a step that grows with each round. So when a broker dies, its
partitions go to all the others and not to one.
"""

from collections.abc import Iterable, Sequence
from itertools import zip_longest

from controller.metadata.cluster import Broker


def ring(brokers: Iterable[Broker]) -> list[Broker]:
    """Order the brokers so that neighbours are in different racks wherever that is possible."""
    racks: dict[str, list[Broker]] = {}
    for broker in sorted(brokers, key=lambda broker: (broker.rack or "", broker.id)):
        racks.setdefault(broker.rack or "", []).append(broker)
    return [broker for row in zip_longest(*racks.values()) for broker in row if broker]


def place(brokers: Sequence[Broker], position: int, count: int) -> tuple[int, ...]:
    """Choose up to `count` replicas, leader first, on as many racks as there are.

    `brokers` is a `ring`, and `position` goes up by one from each partition to the next.
    """
    round_number, index = divmod(position, len(brokers))
    others = [*brokers[index + 1 :], *brokers[:index]]
    step = round_number % max(len(others), 1)
    others = others[step:] + others[:step]
    chosen = [brokers[index]]
    while others and len(chosen) < count:
        racks = [broker.rack for broker in chosen]
        chosen.append(min(others, key=lambda broker: racks.count(broker.rack)))
        others.remove(chosen[-1])
    return tuple(broker.id for broker in chosen)
