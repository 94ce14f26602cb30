"""Consumer groups over time, across reloads, under a failing log, and at size."""

import pytest

from broker.coordinators.groups.config import GroupCoordinatorConfig
from broker.coordinators.groups.consumer import records
from common.settings import ConfigError
from controller.metadata.acls import (
    AclEntry,
    Operation,
    PatternType,
    Permission,
    Resource,
    ResourcePattern,
)
from protocol.errors import Code
from protocol.records.record import BatchRecord, build_batch
from tests.harness.groups.consumers import (
    Consumers,
    classic_assignment,
    classic_partitions,
    outcome,
    partitions,
)
from tests.harness.groups.requests import codes, subscription

T = b"t" * 16
AT_ONCE = {"group.consumer.assignment.interval.ms": 0}
SESSION_MS = 45_000

group = Consumers()


@pytest.fixture
def start(new_bench):
    def start(properties=AT_ONCE, partitions=4):
        bench = new_bench(properties)
        bench.make_topic("t", T, partitions)
        return bench

    return start


def described(bench):
    return bench.call(group.inspect()).groups[0]


def member_ids(bench):
    return [member.member_id for member in described(bench).members]


def test_a_silent_member_is_removed_when_its_session_ends(start):
    bench = start()
    bench.call(group.enter("a"))
    bench.call(group.enter("b"))
    bench.time.advance(SESSION_MS - 1)
    assert outcome(bench.call(group.beat("b", 3))) == (3, None)
    bench.time.advance(1)
    assert outcome(bench.call(group.beat("b", 3))) == (4, 4)
    assert bench.call(group.beat("a", 2)).error_code == Code.UNKNOWN_MEMBER_ID


def test_a_static_members_partitions_are_kept_for_one_session(start):
    bench = start()
    bench.call(group.enter("a", instance_id="i"))
    bench.call(group.beat("a", -2, instance_id="i"))
    bench.time.advance(SESSION_MS - 1)
    assert outcome(bench.call(group.enter("b"))) == (3, 0)
    bench.time.advance(1)
    assert outcome(bench.call(group.beat("b", 3))) == (4, 4)


def test_a_new_coordinator_expects_nothing_of_a_static_member_that_has_closed(start):
    bench = start()
    bench.call(group.enter("a", instance_id="i", rebalance_timeout_ms=5000))
    bench.call(group.enter("b"))
    assert outcome(bench.call(group.beat("a", 2))) == (2, 2)
    bench.call(group.beat("a", -2, instance_id="i"))
    bench.reload()
    bench.time.advance(SESSION_MS - 1)
    assert member_ids(bench) == ["a", "b"]


def test_a_group_made_anew_does_not_inherit_a_target_epoch_from_a_half_cleaned_log(start):
    """The cleaner has taken the epoch's tombstone, for which there is a later record."""
    bench = start()
    for kind, value in [
        (records.KeyType.TARGET_EPOCH, records.TargetEpochValue(epoch=50)),
        (records.KeyType.TARGET_EPOCH, None),
        (records.KeyType.GROUP_EPOCH, records.GroupEpochValue(epoch=1)),
    ]:
        key, data = records.write(records.GroupRecord(kind, "g", "", value))
        bench.partition.append_records_to_leader(build_batch([BatchRecord(0, 0, key, data)]))
    bench.reload()
    assert outcome(bench.call(group.enter("a"))) == (2, 4)


def test_a_static_member_may_repeat_a_join_whose_answer_it_lost(start):
    bench = start()
    for _ in range(2):
        assert outcome(bench.call(group.enter("a", instance_id="i"))) == (2, 4)


def test_a_new_coordinator_goes_on_with_a_revocation_and_times_it(start):
    bench = start()
    bench.call(group.enter("a", rebalance_timeout_ms=5000))
    bench.call(group.enter("b"))
    bench.call(group.beat("a", 2))
    before = described(bench)
    bench.time.advance(4000)
    bench.reload()
    bench.time.advance(4999)
    assert outcome(bench.call(group.beat("b", 3))) == (3, None)
    assert described(bench) == before
    bench.time.advance(1)
    assert member_ids(bench) == ["b"]


def test_a_coordinator_whose_view_is_behind_takes_nothing_away(start):
    bench = start()
    bench.call(group.enter("a"))
    bench.drop_topic("t")
    bench.partition.leader_epoch = 1
    bench.reload()
    assert outcome(bench.call(group.beat("a", 2))) == (2, None)
    bench.epoch_in_view = 1
    assert outcome(bench.call(group.beat("a", 2))) == (2, 0)


def test_an_answer_waits_for_the_replicas_and_a_quiet_heartbeat_writes_nothing(start):
    bench = start()
    bench.partition.lagging = True
    joined = bench.send(group.enter("a"))
    assert not joined.done
    bench.partition.catch_up()
    end_offset = bench.partition.log_end_offset
    bench.call(group.beat("a", 2, partitions(joined.response.assignment)))
    assert bench.partition.log_end_offset == end_offset


def test_a_removal_that_the_log_refuses_is_tried_again(start):
    bench = start()
    bench.call(group.enter("a"))
    bench.partition.refusal = Code.NOT_ENOUGH_REPLICAS
    assert bench.call(group.enter("b")).error_code == Code.COORDINATOR_NOT_AVAILABLE
    bench.time.advance(SESSION_MS)
    assert member_ids(bench) == ["a"]
    bench.partition.refusal = Code.NONE
    bench.time.advance(1000)
    assert member_ids(bench) == []


def test_arrivals_gather_between_assignments(start):
    bench = start({})
    assert outcome(bench.call(group.enter("a"))) == (2, 4)
    assert [outcome(bench.call(group.enter(member))) for member in "bcd"] == [(2, 0)] * 3
    bench.time.advance(1000)
    assert outcome(bench.call(group.beat("a", 2))) == (2, 1)
    assert described(bench).assignment_epoch == 5


def test_a_large_group_is_assigned_in_small_steps(start):
    bench = start({}, partitions=4000)
    for number in range(400):
        bench.call(group.enter(f"m{number}"))
    bench.time.advance(1000)
    bench.call(group.beat("m1", 1))
    assert bench.coordinator.consumer_group("g").state == "Assigning"
    batches_before = len(bench.partition.batches)
    bench.time.advance(0)
    assert len(bench.partition.batches) - batches_before > 10
    assert {len(partitions(one.target_assignment)) for one in described(bench).members} == {10}


def test_a_pattern_follows_new_topics_and_protects_their_offsets(start):
    bench = start()
    assert outcome(bench.call(group.enter("a", [], subscribed_topic_regex="t.*"))) == (2, 4)
    bench.make_topic("not", b"n" * 16)
    assert outcome(bench.call(group.beat("a", 2))) == (2, None)
    bench.make_topic("two", b"2" * 16)
    assert outcome(bench.call(group.beat("a", 2))) == (3, 5)
    bench.call(group.commit(1, "a", 3, topic="two"))
    assert codes(bench.call(group.delete_offset("two"))) == [Code.GROUP_SUBSCRIBED_TO_TOPIC]
    assert outcome(bench.call(group.beat("a", 3, subscribed_topic_regex=""))) == (3, 0)


def test_a_pattern_that_takes_too_much_work_is_refused_and_spares_the_others(start, monkeypatch):
    monkeypatch.setattr("common.regex.MAX_WORK", 5000)
    bench = start()
    bench.make_topic("".join("ab"[n.bit_count() % 2] for n in range(249)), b"l" * 16)
    bench.call(group.enter("a", [], subscribed_topic_regex="(.*a.{200}){2}"))
    bench.time.advance(0)
    refused = bench.call(group.beat("a", 1))
    assert refused.error_code == Code.INVALID_REGULAR_EXPRESSION
    assert "too much work" in refused.error_message
    assert member_ids(bench) == []
    assert outcome(bench.call(group.enter("b"))) == (4, 4)


def test_a_pattern_matches_only_what_the_member_may_describe(start):
    def allow(resource, name):
        entry = AclEntry("User:ANONYMOUS", "*", Operation.READ, Permission.ALLOW)
        bench.authorizer.update({ResourcePattern(resource, PatternType.LITERAL, name): [entry]})

    bench = start(
        AT_ONCE
        | {"authorizer.class.name": "kafka.security.authorizer.AclAuthorizer"}
        | {"group.consumer.regex.refresh.interval.ms": 10_000}
    )
    bench.make_topic("secret", b"s" * 16)
    assert bench.call(group.enter("a")).error_code == Code.GROUP_AUTHORIZATION_FAILED
    allow(Resource.GROUP, "g")
    assert bench.call(group.enter("a")).error_code == Code.TOPIC_AUTHORIZATION_FAILED
    allow(Resource.TOPIC, "t")
    assert outcome(bench.call(group.enter("a", [], subscribed_topic_regex=".*"))) == (2, 4)
    allow(Resource.TOPIC, "secret")
    bench.time.advance(10_000)
    assert outcome(bench.call(group.beat("a", 2))) == (3, 5)
    bench.authorizer.update({ResourcePattern(Resource.TOPIC, PatternType.LITERAL, "secret"): []})
    hidden = described(bench)
    assert (hidden.error_code, hidden.members) == (Code.TOPIC_AUTHORIZATION_FAILED, ())


def test_offsets_outlast_the_members_by_the_retention_and_then_nothing_is_left(start):
    bench = start({"offsets.retention.minutes": 1, "offsets.retention.check.interval.ms": 1000})
    bench.call(group.enter("a", subscribed_topic_regex="t"))
    for topic in ("t", "other"):
        bench.call(group.commit(1, "a", 2, topic=topic))
    for _ in range(3):
        bench.time.advance(30_000)
        bench.call(group.beat("a", 2))
    bench.call(group.beat("a", -1))
    bench.reload()
    bench.time.advance(59_000)
    assert bench.committed() == {("t", 0): 1}
    bench.time.advance(2000)
    bench.compact()
    assert (bench.group_ids(), bench.partition.batches) == ([], [])


@pytest.mark.parametrize(
    ("policy", "upgrades", "downgrades"),
    [("disabled", False, False), ("upgrade", True, False), ("downgrade", False, True)],
)
def test_the_policy_says_which_way_a_group_may_change(start, policy, upgrades, downgrades):
    bench = start(AT_ONCE | {"group.consumer.migration.policy": policy})
    old = bench.enter().response.member_id
    bench.call(bench.sync(old, 1, {old: classic_assignment("t", [0])}))
    code = bench.call(group.enter("new")).error_code
    assert code == (Code.NONE if upgrades else Code.GROUP_ID_NOT_FOUND)
    other = Consumers("other")
    bench.call(other.enter("new"))
    code = bench.call(other.join(), 3).error_code
    assert code == (Code.INCONSISTENT_GROUP_PROTOCOL if policy == "disabled" else Code.NONE)
    bench.call(other.beat("new", -1))
    bench.time.advance(0)
    is_classic = bench.call(other.inspect()).groups[0].error_code == Code.GROUP_ID_NOT_FOUND
    assert is_classic == downgrades


def test_an_upgrade_answers_the_joins_that_were_held(start):
    bench = start()
    old = bench.enter().response.member_id
    bench.call(bench.sync(old, 1, {old: classic_assignment("t", [0, 1, 2, 3])}))
    held = bench.enter()
    assert outcome(bench.call(group.enter("new"))) == (2, 0)
    assert held.response.error_code == Code.REBALANCE_IN_PROGRESS
    bench.time.advance(10_000)
    assert member_ids(bench) == ["new"]


@pytest.mark.parametrize("kept", [[0, 1], []], ids=["assigned", "not yet assigned"])
def test_an_upgrade_does_not_hand_out_what_a_cooperative_member_still_has(start, kept):
    def join(member, owned):
        data = b"\0\1" + subscription("t")[2:] + classic_partitions("t", owned)
        return bench.call(bench.join(member, protocols={"range": data}), 3)

    bench = start()
    old = join("", [0, 1, 2, 3]).member_id
    if kept:
        assert not bench.call(bench.sync(old, 1, {old: classic_assignment("t", kept)})).error_code
    assert outcome(bench.call(group.enter("new"))) == (2, 0)
    assert bench.call(bench.heartbeat(old, 1)).error_code == Code.REBALANCE_IN_PROGRESS
    assert join(old, kept).generation_id == 2
    assert outcome(bench.call(group.beat("new", 2))) == (2, 2)


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("session.timeout.ms", "6000", "between group.consumer.min.session.timeout.ms"),
        ("heartbeat.interval.ms", "20000", "and group.consumer.max.heartbeat.interval.ms"),
        ("assignors", "sticky", "one of uniform, range"),
        ("assignors", " ", "must name"),
    ],
)
def test_a_bad_setting_is_named(name, value, complaint):
    with pytest.raises(ConfigError, match=complaint):
        GroupCoordinatorConfig({f"group.consumer.{name}": value})


def test_assignors_may_be_named_by_class():
    text = "org.apache.kafka.coordinator.group.assignor.RangeAssignor, Uniform"
    assert GroupCoordinatorConfig({"group.consumer.assignors": text}).consumer_assignors == (
        "range",
        "uniform",
    )


@pytest.mark.parametrize("count", [1, 31, 32, 127, 5000])
def test_a_flat_assignment_is_stored_as_the_nested_one_would_be(count):
    held = {b"a" * 16: range(count), b"b" * 16: [7]}
    flat = {(topic, index): index - 1 for topic in reversed(held) for index in held[topic][::-1]}
    nested = [
        records.PartitionsWithEpochs(topic_id=t, partitions=p, epochs=[index - 1 for index in p])
        for t, p in held.items()
    ]
    rest = {"epoch": -2, "previous_epoch": 3, "state": 1}
    values = (
        records.FlatAssignmentValue(**rest, assigned=flat, revoking={}),
        records.CurrentAssignmentValue(**rest, assigned=nested, revoking=[]),
    )
    ours, declared = (records.write(records.record_of("g", value, "m")) for value in values)
    assert ours == declared
