"""How a reassignment is planned, and how a plan's file is read."""

from collections import Counter
from random import Random

import pytest

from klamm.cli.admin import plans
from klamm.cli.admin.failures import CommandError
from protocol.names import TopicPartition


def spread(count, brokers, replicas):
    return {
        TopicPartition("t", index): [brokers[(index + n) % len(brokers)] for n in range(replicas)]
        for index in range(count)
    }


def test_a_balanced_topic_stays_as_it_is():
    assert plans.make_plan(spread(12, [1, 2, 3], 2), dict.fromkeys([1, 2, 3])) == {}


def test_a_new_broker_gets_its_share_and_nothing_else_is_copied():
    current = spread(12, [1, 2, 3], 3)
    plan = plans.make_plan(current, dict.fromkeys([1, 2, 3, 4]))
    assert [b for name in plan for b in plan[name] if b not in current[name]] == 9 * [4]
    assert set(Counter(replicas[0] for replicas in (current | plan).values()).values()) == {3}


@pytest.mark.parametrize("seed", range(20))
def test_replicas_end_up_even_and_on_different_racks(seed):
    random = Random(seed)
    current = {TopicPartition("t", n): random.sample(range(9), 2) for n in range(40)}
    racks = {broker: "abc"[broker % 3] for broker in range(6)}
    result = current | plans.make_plan(current, racks, 3)
    assert all(sorted(racks[b] for b in replicas) == list("abc") for replicas in result.values())
    assert set(Counter(b for replicas in result.values() for b in replicas).values()) == {20}


def test_too_few_brokers_are_refused():
    with pytest.raises(CommandError, match="t-0 needs 3 brokers"):
        plans.make_plan(spread(1, [1, 2, 3], 3), dict.fromkeys([1, 2]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_plan_is_read_back_however_it_was_saved(tmp_path, encoding):
    plan = spread(3, [1, 2], 2)
    (tmp_path / "plan").write_text(plans.dump(plan), encoding, newline="\r\n")
    assert plans.read(str(tmp_path / "plan")) == plan


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ('{"topic": "t", "partition": 0, "replicas": []}', "entry 1 is not like"),
        ('{"topic": "t", "partition": true, "replicas": [1]}', "entry 1 is not like"),
        ('{"topic": "t", "partition": 0, "replicas": [1, 1]}', "a broker twice"),
        ('{"topic": "t", "partition": 0, "replicas": [1], "log_dirs": ["/a"]}', "log_dirs"),
        (",".join(2 * ['{"topic": "t", "partition": 0, "replicas": [1]}']), "t-0 twice"),
        ('{"topic": " t", "partition": 0, "replicas": [1]}', "Topic name is invalid"),
        ("{", "line 1"),
        pytest.param("[" * 100_000, "Cannot read the plan", id="deep"),
    ],
)
def test_a_bad_plan_is_refused_with_its_cause(tmp_path, entries, cause):
    (tmp_path / "plan").write_text(f'{{"version": 1, "partitions": [{entries}]}}')
    with pytest.raises(CommandError, match=cause):
        plans.read(str(tmp_path / "plan"))
