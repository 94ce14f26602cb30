"""Elections, as short stories about one partition on brokers 1, 2 and 3."""

import pytest

from controller.decisions import leader_election, unclean_recovery
from controller.decisions.leader_election import ElectionFacts, reconcile
from controller.metadata.cluster import NO_LEADER, PartitionState
from protocol.errors import Code, KafkaError
from protocol.extensions import EMPTIED_LOG_EPOCH

HEALTHY = PartitionState((1, 2, 3), leader=1, leader_epoch=4, isr=(1, 2, 3), partition_epoch=9)


def elect_longest(state, facts, logs):
    """`logs` has each replica's last leader epoch and its end offset."""
    ends = {replica: unclean_recovery.LogEnd(*end) for replica, end in logs.items()}
    return unclean_recovery.elect_longest(state, facts, ends)


def after(state, *rounds, min_isr=2, **facts):
    """The state once each list of brokers in turn has been all that is online."""
    for online in rounds:
        state = reconcile(state, ElectionFacts(online, min_isr, **facts))
    return state


def crashed_together():
    return after(HEALTHY, [1, 2, 3], restarted={1, 2, 3}, suspect={1, 2, 3})


def test_a_new_partition_is_led_by_its_first_live_replica():
    state = after(PartitionState((3, 1, 2)), [1, 2])
    assert (state.leader, state.leader_epoch, state.isr) == (1, 0, (1, 2))


def test_a_new_partition_waits_for_a_replica():
    assert after(PartitionState((1,)), []) == PartitionState((1,))


def test_nothing_changes_while_all_is_well():
    assert after(HEALTHY, [1, 2, 3]) == HEALTHY


def test_the_first_live_in_sync_replica_of_the_assignment_takes_over():
    state = after(HEALTHY._replace(isr=(1, 3, 2)), [2, 3])
    assert (state.leader, state.leader_epoch, state.isr) == (2, 5, (3, 2))


def test_a_followers_death_keeps_the_leader_epoch():
    assert after(HEALTHY, [1, 3]) == HEALTHY._replace(isr=(1, 3))


def test_a_replica_that_left_a_healthy_isr_is_never_elected():
    assert after(HEALTHY, [1, 2], [], [3]).leader == NO_LEADER


def test_a_replica_that_left_below_the_minimum_isr_is_eligible():
    state = after(HEALTHY, [1, 2], [1], [], [2, 3])
    assert (state.leader, state.isr, state.eligible) == (2, (2,), (1,))


def test_a_healthy_isr_ends_all_eligibility():
    state = leader_election.with_isr(after(HEALTHY, [1]), (1, 3), min_isr=2)
    assert (state.eligible, state.last_known) == ((), ())


def test_a_leader_that_bounced_unseen_gives_way():
    state = after(HEALTHY, [1, 2, 3], restarted={1})
    assert (state.leader, state.isr) == (2, (2, 3))


def test_a_leader_that_is_elected_again_after_a_restart_gets_a_new_epoch():
    state = after(HEALTHY._replace(isr=(1,)), [1], restarted={1}, min_isr=1)
    assert (state.leader, state.leader_epoch) == (1, 5)


def test_the_last_replica_standing_is_not_trusted_after_a_crash():
    state = after(after(HEALTHY, [1, 2], [1]), [1], restarted={1}, suspect={1})
    assert (state.leader, state.eligible, state.last_known) == (NO_LEADER, (2,), (1,))
    assert after(state, [1, 2]).leader == 2


def test_a_sole_replica_leads_even_after_a_crash():
    sole = PartitionState((1,), leader=1, leader_epoch=0, isr=(1,), partition_epoch=0)
    state = after(sole, [1], restarted={1}, suspect={1}, min_isr=1)
    assert (state.leader, state.leader_epoch, state.last_known) == (1, 1, ())


def test_logs_are_compared_only_when_all_the_last_known_are_back():
    assert not unclean_recovery.awaits_comparison(crashed_together(), ElectionFacts([1, 2], 2))
    assert unclean_recovery.awaits_comparison(crashed_together(), ElectionFacts([1, 2, 3], 2))


def test_the_highest_epoch_wins_and_then_the_longest_log():
    logs = {1: (3, 900), 2: (4, 100), 3: (4, 101)}
    assert elect_longest(crashed_together(), ElectionFacts([1, 2, 3], 2), logs).leader == 3


def test_a_last_replica_with_an_empty_disk_waits_for_the_others():
    state = after(HEALTHY._replace(isr=(1,)), [1], restarted={1}, suspect={1}, min_isr=1)
    assert elect_longest(state, ElectionFacts([1], 1), {1: (-1, -1)}) == state
    logs = {1: (-1, -1), 2: (4, 10), 3: (4, 20)}
    assert elect_longest(state, ElectionFacts([1, 2, 3], 1), logs).leader == 3


def test_a_damaged_last_replica_gives_way_only_to_a_log_that_has_what_it_lost():
    state = after(HEALTHY._replace(isr=(1,)), [1], restarted={1}, suspect={1}, min_isr=1)
    for end_offset, leader in ((50, 1), (51, 2)):
        logs = {1: (-1, 51), 2: (4, end_offset), 3: (-1, -1)}
        assert elect_longest(state, ElectionFacts([1, 2, 3], 1), logs).leader == leader


def test_a_damaged_log_does_not_give_way_to_a_shorter_one_that_was_in_sync_with_it():
    for end_offset, leader in ((50, 1), (900, 2)):
        logs = {1: (-1, 900), 2: (4, end_offset), 3: (-1, -1)}
        assert elect_longest(crashed_together(), ElectionFacts([1, 2, 3], 2), logs).leader == leader


def test_a_replica_that_reports_damage_is_neither_in_sync_nor_eligible():
    facts = ElectionFacts([1, 2, 3], 2)
    state = leader_election.after_damage(HEALTHY, facts, 3)
    assert (state.leader, state.leader_epoch, state.isr) == (1, HEALTHY.leader_epoch + 1, (1, 2))
    state = leader_election.after_damage(state, facts, 1)
    assert (state.leader, state.isr, state.eligible, state.last_known) == (2, (2,), (), (1,))


def test_an_emptied_log_gives_way_only_to_a_last_replica_that_reaches_as_far():
    rivals = (
        ((4, 9), 1),
        ((4, 10), 2),
        ((-1, 10), 1),
        ((-1, 12), 2),
        ((EMPTIED_LOG_EPOCH, 11), 2),
    )
    for rival, leader in rivals:
        logs = {1: (EMPTIED_LOG_EPOCH, 10), 2: rival, 3: (-1, -1)}
        assert elect_longest(crashed_together(), ElectionFacts([1, 2, 3], 2), logs).leader == leader


def test_an_emptied_log_stands_in_for_a_wiped_last_replica_but_not_for_a_damaged_one():
    state = after(HEALTHY._replace(isr=(1,)), [1], restarted={1}, suspect={1}, min_isr=1)
    for last, leader in (((-1, -1), 3), ((-1, 7), 1)):
        logs = {1: last, 2: (4, 5), 3: (EMPTIED_LOG_EPOCH, 10)}
        assert elect_longest(state, ElectionFacts([1, 2, 3], 1), logs).leader == leader


def test_an_unclean_election_is_marked_and_forgets_the_eligible():
    offline, facts = after(HEALTHY, [1, 2], [], [3]), ElectionFacts([3], 2, unclean=True)
    assert unclean_recovery.awaits_comparison(offline, facts)
    state = elect_longest(offline, facts, {3: (4, 10)})
    assert (state.leader, state.isr, state.eligible, state.recovering) == (3, (3,), (), True)


@pytest.mark.parametrize(
    ("first", "second", "leader"),
    [
        ((4, 20), (4, 100), 2),
        ((4, 100), (4, 100), 1),
        ((3, 900), (4, 100), 2),
        ((-1, -1), (4, 1), 2),
        ((-1, 21), (4, 100), 2),
        ((4, 20), (-1, 91), 2),
        ((4, 20), (EMPTIED_LOG_EPOCH, 100), 2),
    ],
)
def test_an_unclean_election_takes_the_longest_log_that_is_running(first, second, leader):
    facts = ElectionFacts([1, 2], 2, unclean=True)
    assert elect_longest(crashed_together(), facts, {1: first, 2: second}).leader == leader


def test_a_partition_waits_for_those_last_in_sync_and_then_for_all():
    state = after(HEALTHY, [1, 2], [])
    assert leader_election.awaited(state, []) == [1, 2]
    crashed = after(state, [1, 2], restarted={1, 2}, suspect={1, 2})
    assert leader_election.awaited(crashed, [1]) == [2]
    assert leader_election.awaited(crashed, [1, 2]) == [3]


@pytest.mark.parametrize(
    ("replicas", "adding", "configured", "expected"),
    [
        (1, 0, None, 1),
        (2, 0, None, 1),
        (3, 0, None, 2),
        (5, 0, None, 2),
        (3, 2, None, 1),
        (3, 0, 1, 1),
    ],
)
def test_the_minimum_isr_is_two_of_three_or_more_unless_set(replicas, adding, configured, expected):
    state = PartitionState(tuple(range(replicas)), adding=tuple(range(adding)))
    assert state.min_isr(configured) == expected


def test_a_stopping_broker_hands_over_and_leaves_the_isr():
    state = after(HEALTHY, [1, 2, 3], stopping={1})
    assert (state.leader, state.isr) == (2, (2, 3))


def test_a_stopping_broker_leads_on_if_nobody_can_take_over():
    assert after(HEALTHY._replace(isr=(1,)), [1, 2], stopping={1}).leader == 1


@pytest.mark.parametrize(
    ("choose", "state", "online", "code"),
    [
        (leader_election.elect_preferred, HEALTHY, [1], Code.ELECTION_NOT_NEEDED),
        (
            leader_election.elect_preferred,
            after(HEALTHY, [2]),
            [1, 2],
            Code.PREFERRED_LEADER_NOT_AVAILABLE,
        ),
        (unclean_recovery.check_unclean, HEALTHY, [1], Code.ELECTION_NOT_NEEDED),
        (
            unclean_recovery.check_unclean,
            after(HEALTHY, []),
            [],
            Code.ELIGIBLE_LEADERS_NOT_AVAILABLE,
        ),
    ],
)
def test_an_election_on_request_says_why_it_cannot_be_held(choose, state, online, code):
    with pytest.raises(KafkaError) as refusal:
        choose(state, ElectionFacts(online, 2))
    assert refusal.value.code == code
