from collections import Counter

import pytest

from controller.decisions.placement import place, ring
from controller.metadata.cluster import Broker


def assign(racks, partitions, factor):
    brokers = ring(Broker(number, {}, rack) for number, rack in enumerate(racks))
    return [place(brokers, position, factor) for position in range(partitions)]


@pytest.mark.parametrize("racks", [[None] * 3, [None] * 5, "aabbcc", "abcabcabc", "aaabbb"])
@pytest.mark.parametrize("factor", [1, 2, 3])
@pytest.mark.parametrize("rounds", [1, 7])
def test_leaders_and_replicas_are_spread_evenly(racks, factor, rounds):
    assignment = assign(racks, rounds * len(racks), factor)
    everyone = range(len(racks))
    assert Counter(replicas[0] for replicas in assignment) == dict.fromkeys(everyone, rounds)
    held = Counter(broker for replicas in assignment for broker in set(replicas))
    assert held == dict.fromkeys(everyone, rounds * factor)


@pytest.mark.parametrize("racks", ["aabbcc", "aaaabc", "aab"])
def test_a_partition_is_on_as_many_racks_as_there_are(racks):
    for replicas in assign(racks, 30, 3):
        assert {racks[broker] for broker in replicas} == set(racks)


def test_a_dead_brokers_leads_go_to_all_the_others():
    heirs = Counter(replicas[1] for replicas in assign([None] * 4, 36, 2) if replicas[0] == 0)
    assert heirs == {1: 3, 2: 3, 3: 3}
