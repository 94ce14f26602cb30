"""The assignors, on seeded groups."""

from random import Random

import pytest

from broker.coordinators.groups.consumer.assignors import TopicPool, assign_range, assign_uniform
from tests.harness.groups.patterns import finish


def assign(assignor, pools, before):
    targets, _ = finish(assignor(pools, before))
    everything = [
        (t, i) for pool in pools for t, count in pool.topics.items() for i in range(count)
    ]
    assert sorted(p for target in targets for p in target) == sorted(everything)
    return targets


def test_ranges_keep_equal_indexes_together():
    targets = assign(assign_range, [TopicPool({b"a": 3, b"b": 3, b"c": 1}, [0, 2])], [[], [], []])
    assert targets == [
        [(b"a", 0), (b"a", 1), (b"b", 0), (b"b", 1), (b"c", 0)],
        [],
        [(b"a", 2), (b"b", 2)],
    ]


@pytest.mark.parametrize("seed", range(20))
def test_a_newcomer_takes_its_share_and_nothing_else_moves(seed):
    random = Random(seed)
    topics = {bytes([n]): random.randint(1, 30) for n in range(random.randint(1, 5))}
    targets = []
    for size in range(1, 12):
        before, pools = [*targets, []], [TopicPool(topics, range(size))]
        targets = assign(assign_uniform, pools, before)
        assert all(set(new) <= set(old) for old, new in zip(before[:-1], targets, strict=False))
        assert max(map(len, targets)) - min(map(len, targets)) <= 1
        assert size == 1 or len(targets[-1]) == sum(topics.values()) // size
    del targets[random.randrange(11)]
    after = assign(assign_uniform, [TopicPool(topics, range(10))], targets)
    assert all(set(old) <= set(new) for old, new in zip(targets, after, strict=True))


@pytest.mark.parametrize("seed", range(20))
def test_differing_subscriptions_are_levelled_and_then_left_alone(seed):
    random = Random(seed)
    targets = [[] for _ in range(random.randint(2, 12))]
    for _ in range(10):
        members = range(len(targets))
        pools = [
            TopicPool({bytes([n]): random.randint(1, 20)}, sorted({*random.choices(members, k=4)}))
            for n in range(6)
        ]
        targets[0] += targets[1]  # as a plan that was cut short may leave them
        targets = assign(assign_uniform, pools, targets)
        for member, target in enumerate(targets):
            for topic, _ in target:
                rivals = pools[topic[0]].members
                assert member in rivals
                assert len(target) <= min(len(targets[rival]) for rival in rivals) + 1
        assert [*map(set, assign(assign_uniform, pools, targets))] == [*map(set, targets)]


def test_the_work_grows_with_the_partitions_and_comes_in_small_pieces():
    pool = TopicPool({n.to_bytes(2): 20 for n in range(1000)}, range(1000))
    for assignor in (assign_uniform, assign_range):
        _, pieces = finish(assignor([pool], [[]] * 1000))
        assert sum(pieces) < 5 * 20_000
        assert max(pieces) < 1000
