"""The hunt can catch: without any one of these rules, some seed or story fails."""

import pytest

from broker.handlers import fetch, log_offsets
from broker.replication.isr import Isr
from broker.replication.partition import Partition
from controller import election, leadership
from storage.flushing import Flusher
from storage.producers import Producers
from tests.simulation import test_scenarios as stories
from tests.simulation.run import run_seed


def wrap(patch, owner, name, replacement):
    original = getattr(owner, name)
    patch.setattr(owner, name, lambda *arguments: replacement(original, *arguments))


def truncate_to_the_high_watermark(patch):
    def assume(original, partition, state):
        if state.leader_epoch != partition.leader_epoch and state.leader != partition._id:
            partition.log.truncate(partition.log.high_watermark)
        original(partition, state)

    wrap(patch, Partition, "assume", assume)


def never_look_for_divergence(patch):
    patch.setattr(fetch, "_divergence", lambda partition, wanted: None)


def join_against_a_stale_high_watermark(patch):
    def may_join(isr, follower, high_watermark, now_ms):
        reached = follower.end_offset >= high_watermark
        return reached and isr.proposal is None and now_ms >= follower.barred_until_ms

    patch.setattr(Isr, "may_join", may_join)


def commit_without_a_proposed_member(patch):
    def propose(original, isr, members):
        original(isr, members)
        isr._awaited = [f for replica, f in isr.followers.items() if replica in isr.members]

    wrap(patch, Isr, "propose", propose)


def commit_below_the_minimum_isr(patch):
    def check(partition):
        partition._has_min_isr = True
        partition._advance()

    patch.setattr(Partition, "_check_min_isr", check)


def trust_a_replica_that_stopped_uncleanly(patch):
    patch.setattr(election, "_distrust", lambda state, suspect: state)


def admit_a_followers_earlier_life(patch):
    def judge(original, controller, name, proposer, change):
        for member in change.new_isr_with_epochs:
            if broker := controller.cluster.brokers.get(member.broker_id):
                member.broker_epoch = broker.epoch
        return original(controller, name, proposer, change)

    wrap(patch, leadership, "_judge", judge)


def report_a_new_leaders_lagging_end(patch):
    patch.setattr(log_offsets._Lookup, "_check_caught_up", lambda lookup: None)


def elect_uncleanly(patch):
    def reconcile(original, state, facts):
        return original(state, facts._replace(unclean=True))

    wrap(patch, election, "reconcile", reconcile)


def overlook_a_fast_restart(patch):
    def reconcile(original, state, facts):
        return original(state, facts._replace(restarted=()))

    wrap(patch, election, "reconcile", reconcile)


def count_records_before_their_flush(patch):
    def plan(original, flusher):
        original(flusher)
        flusher._log.must_flush = False

    wrap(patch, Flusher, "plan", plan)


def append_a_retry_again(patch):
    patch.setattr(Producers, "check", lambda producers, header, marker: None)


def acknowledge_before_the_commit(patch):
    patch.setattr(Partition, "when_committed", lambda partition, end, callback, _: callback(0))


def first_failure(seeds):
    for seed in seeds:
        try:
            run_seed(seed)
        except AssertionError as error:
            return seed, error
    return None


@pytest.mark.soak
@pytest.mark.parametrize(
    "remove_rule",
    [
        truncate_to_the_high_watermark,
        never_look_for_divergence,
        join_against_a_stale_high_watermark,
        commit_below_the_minimum_isr,
        trust_a_replica_that_stopped_uncleanly,
        report_a_new_leaders_lagging_end,
        elect_uncleanly,
        overlook_a_fast_restart,
        count_records_before_their_flush,
        append_a_retry_again,
        acknowledge_before_the_commit,
    ],
)
def test_some_seed_fails_without_a_rule(remove_rule, monkeypatch):
    remove_rule(monkeypatch)
    failure = first_failure(range(500))
    assert failure
    monkeypatch.undo()
    run_seed(failure[0])


@pytest.mark.parametrize(
    ("remove_rule", "story"),
    [
        (
            commit_without_a_proposed_member,
            stories.test_nothing_is_committed_without_a_follower_that_may_yet_be_admitted,
        ),
        (
            trust_a_replica_that_stopped_uncleanly,
            stories.test_the_last_replica_standing_does_not_lead_after_losing_its_disk,
        ),
        (
            admit_a_followers_earlier_life,
            stories.test_a_late_proposal_does_not_admit_a_follower_that_has_since_lost_its_disk,
        ),
    ],
)
def test_a_story_fails_without_its_rule(remove_rule, story, monkeypatch):
    remove_rule(monkeypatch)
    with pytest.raises(AssertionError, match=r"lacks committed records|assert not True"):
        story()
