"""Patches that each take one safety rule out of the product, for the seeds to run with."""

from broker.cluster import standalone
from broker.coordinators.transactions import fencing
from broker.handlers.records import fetch, list_offsets
from broker.handlers.records.joint_produce import JointProduceHandler
from broker.replication import append_runs
from broker.replication.isr import Isr
from broker.replication.partition import Partition
from controller import alter_partition
from controller.controller import Controller
from controller.decisions import leader_election
from storage import shared_flushes
from storage.directories.directories import LogDirectories
from storage.directories.inventory import Inventory
from storage.log.damage import LogDamage
from storage.log.flusher import LogFlusher
from storage.log.truncation import Truncation, run_truncation
from storage.producer_state.producers import ProducerStates
from storage.segment.segments import LogSegments


def wrap(patch, owner, name, replacement):
    original = getattr(owner, name)
    patch.setattr(owner, name, lambda *arguments: replacement(original, *arguments))


def truncate_to_the_high_watermark(patch):
    def make_follower(original, partition, state):
        if state.leader_epoch != partition.leader_epoch:
            log = partition.log
            log.host.tasks.spawn(run_truncation(Truncation(log, log.offsets.high_watermark)))
        original(partition, state)

    wrap(patch, Partition, "make_follower", make_follower)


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
        partition.maybe_advance_high_watermark()

    patch.setattr(Partition, "_check_min_isr", check)


def trust_a_replica_that_stopped_uncleanly(patch):
    patch.setattr(leader_election, "_distrust", lambda state, suspect: state)


def admit_a_followers_earlier_life(patch):
    def judge(original, controller, name, proposer, change):
        for member in change.new_isr_with_epochs:
            if broker := controller.cluster.brokers.get(member.broker_id):
                member.broker_epoch = broker.epoch
        return original(controller, name, proposer, change)

    wrap(patch, alter_partition, "_judge", judge)


def report_a_new_leaders_lagging_end(patch):
    patch.setattr(list_offsets._OffsetLookup, "_check_caught_up", lambda lookup: None)


def elect_uncleanly(patch):
    def facts(original, controller, name, state):
        return original(controller, name, state)._replace(unclean=True)

    wrap(patch, Controller, "facts", facts)


def let_a_directory_serve_alone_and_in_a_cluster(patch):
    async def used_alone(host, logs):
        return []

    def holding(original, directories, name):
        return [*original(directories, name), *["/"] * (name == standalone.MARK_FILE)]

    patch.setattr(standalone, "used_alone", used_alone)
    wrap(patch, LogDirectories, "holding", holding)  # so that an adoption keeps the cluster's id


def trust_a_clean_stop_of_any_age(patch):
    async def settle(original, controller, decided, others=(), restarted=(), suspect=()):
        unclean = {b for b in suspect if controller.cluster.brokers[b].intact_epoch < 0}
        await original(controller, decided, others, restarted, unclean)

    wrap(patch, Controller, "save_states", settle)
    patch.setattr(Inventory, "is_older_than", lambda inventory, generation: False)  # a second guard


def overlook_a_fast_restart(patch):
    def reconcile(original, state, facts):
        return original(state, facts._replace(restarted=()))

    wrap(patch, leader_election, "reconcile", reconcile)


def count_records_before_their_flush(patch):
    def plan(original, flusher):
        original(flusher)
        flusher.must_flush = False

    wrap(patch, LogFlusher, "plan", plan)


def acknowledge_a_single_replica_from_the_page_cache(patch):
    def configure(original, partition, config):
        config.flushes_single_replica = False
        original(partition, config)

    wrap(patch, Partition, "configure", configure)


def append_a_retry_again(patch):
    patch.setattr(ProducerStates, "check", lambda producers, header, marker, account: None)


def append_a_retry_within_a_run(patch):
    patch.setattr(append_runs, "_runs", lambda partition, batches: [batches])


def share_a_round_without_an_fsync(patch):
    patch.setattr(shared_flushes, "_sync_each", lambda syncs, errors: None)


def acknowledge_a_small_batch_at_once(patch):
    def answer(original, handler, taken):
        taken.acks = 1
        return original(handler, taken)

    wrap(patch, JointProduceHandler, "_answer", answer)


def acknowledge_before_the_commit(patch):
    patch.setattr(Partition, "when_committed", lambda partition, end, callback, _: callback(0))


def serve_a_damaged_log(patch):
    patch.setattr(LogDamage, "set_replaceable", lambda damage, replaceable: None)


def keep_producers_of_truncated_batches(patch):
    async def rebuild_nothing(truncation, helper_slots):
        pass

    patch.setattr(Truncation, "_rebuild_producers", rebuild_nothing)


def show_aborted_records(patch):
    patch.setattr(LogSegments, "aborted_transactions", lambda segments, *offsets, wait=True: [])


def show_open_transactions(patch):
    patch.setattr(ProducerStates, "stable_offset", lambda producers, high_watermark: high_watermark)


def keep_the_epoch_for_the_next_transaction(patch):
    def end_epoch(status, prepared):
        return status._replace(state=prepared, ended_for=status.producer)

    patch.setattr(fencing, "end_epoch", end_epoch)
