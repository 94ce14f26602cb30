"""The hunt can catch: without any one of these rules, some seed fails."""

import pytest

from storage.log.log import Log
from tests.harness.simulation.fakes.loop_guard import LoopHeldError
from tests.harness.simulation.removed_rules import (
    acknowledge_a_single_replica_from_the_page_cache,
    acknowledge_a_small_batch_at_once,
    acknowledge_before_the_commit,
    admit_a_followers_earlier_life,
    append_a_retry_again,
    append_a_retry_within_a_run,
    commit_below_the_minimum_isr,
    commit_without_a_proposed_member,
    count_records_before_their_flush,
    elect_uncleanly,
    join_against_a_stale_high_watermark,
    keep_producers_of_truncated_batches,
    keep_the_epoch_for_the_next_transaction,
    let_a_directory_serve_alone_and_in_a_cluster,
    never_look_for_divergence,
    overlook_a_fast_restart,
    report_a_new_leaders_lagging_end,
    serve_a_damaged_log,
    share_a_round_without_an_fsync,
    show_aborted_records,
    show_open_transactions,
    truncate_to_the_high_watermark,
    trust_a_clean_stop_of_any_age,
    trust_a_replica_that_stopped_uncleanly,
    wrap,
)
from tests.harness.simulation.run import run_seed


def first_failure(seeds):
    for seed in seeds:
        try:
            run_seed(seed)
        except AssertionError as error:
            return seed, error
    return None, None


def rare(remove_rule):
    """Few seeds need such a rule, so finding one takes up to a minute."""
    return pytest.param(remove_rule, marks=pytest.mark.soak)


@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    "remove_rule",
    [
        truncate_to_the_high_watermark,
        never_look_for_divergence,
        rare(join_against_a_stale_high_watermark),
        rare(commit_without_a_proposed_member),
        commit_below_the_minimum_isr,
        trust_a_replica_that_stopped_uncleanly,
        rare(admit_a_followers_earlier_life),
        rare(report_a_new_leaders_lagging_end),
        rare(elect_uncleanly),
        rare(overlook_a_fast_restart),
        let_a_directory_serve_alone_and_in_a_cluster,
        rare(trust_a_clean_stop_of_any_age),
        count_records_before_their_flush,
        acknowledge_a_single_replica_from_the_page_cache,
        share_a_round_without_an_fsync,
        append_a_retry_again,
        rare(append_a_retry_within_a_run),
        acknowledge_a_small_batch_at_once,
        acknowledge_before_the_commit,
        serve_a_damaged_log,
        keep_producers_of_truncated_batches,
        show_aborted_records,
        show_open_transactions,
        keep_the_epoch_for_the_next_transaction,
    ],
)
def test_some_seed_fails_without_a_rule(remove_rule, monkeypatch, request):
    seeds = 2000 if request.node.get_closest_marker("soak") else 300
    remove_rule(monkeypatch)
    seed, error = first_failure(range(seeds))
    print(f"seed {seed}: {error}")
    assert error, f"{seeds} seeds pass without the rule. Does its patch still reach the code?"
    monkeypatch.undo()
    run_seed(seed)


@pytest.mark.parametrize(
    ("hold_the_loop", "complaint"),
    [
        (lambda segment: segment.sync_now(), "An fsync"),
        (lambda segment: list(segment.walk(0, wait=True)), "read through"),
    ],
)
def test_a_seed_fails_if_a_broker_waits_for_the_disk_on_its_loop(
    hold_the_loop, complaint, monkeypatch
):
    def append(original, log, *arguments):
        offsets = original(log, *arguments)
        hold_the_loop(log.segments[-1])
        return offsets

    wrap(monkeypatch, Log, "append_as_leader", append)
    with pytest.raises(LoopHeldError, match=complaint):
        run_seed(0)
