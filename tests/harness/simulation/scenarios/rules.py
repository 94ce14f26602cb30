"""Patches that each take one rule out of the product, beside those that the seeds are run with."""

from math import inf
from types import SimpleNamespace

from broker.cluster import disk_watch
from broker.cluster.registration import BrokerRegistration
from broker.coordinators.groups.metadata_manager import GroupMetadataManager
from broker.coordinators.groups.offsets import expiry
from broker.coordinators.groups.offsets.committed import OffsetMetadataManager
from broker.coordinators.runtime.loader import ShardLoad
from broker.coordinators.transactions.state_manager import TransactionStateManager
from broker.coordinators.transactions.verification import VerificationGuard
from broker.handlers.controller.fence import ControllerFence
from broker.handlers.records import fetch
from broker.replication.alter_partition_manager import AlterPartitionManager
from broker.replication.fetcher import ReplicaFetcher
from broker.replication.partition import Partition
from broker.replication.replica_manager import ReplicaManager
from common.settings import ConfigError
from controller import alter_partition
from controller.controller_election import ControllerElection
from controller.metadata.metadata_store import MetadataStore
from controller.store import StoreUnavailableError
from controller.store.bulk import write_in_steps
from protocol.errors import Code
from protocol.records.batch import batches
from storage import files
from storage.cleaner import backlog, compaction
from storage.cleaner.record_filter import CleanerFilter
from storage.directories import meta_properties
from storage.directories.directories import LogDirectories
from storage.directories.directory import LogDirectory
from storage.log import retention, scrubbing
from storage.log.leader_epochs import LeaderEpochCache
from storage.log.log import Log
from storage.log.truncation import Truncation
from storage.producer_state import producers
from storage.recovery import loader
from tests.harness.simulation.fakes.disk import MemoryDisk, MemoryFile
from tests.harness.simulation.removed_rules import wrap


def _nothing(*arguments, **named):
    return None


async def _no_work(*arguments):
    return None


def answer_for_an_epoch_never_seen(patch):
    def end_of(original, epochs, epoch, end_offset):
        return epoch, original(epochs, epoch, end_offset)[1]

    wrap(patch, LeaderEpochCache, "end_of", end_of)


def keep_an_epoch_without_records(patch):
    async def cut(original, truncation):
        if truncation._point or truncation._fully:
            await original(truncation)

    wrap(patch, Truncation, "cut", cut)


def begin_an_epoch_with_its_first_record(patch):
    def append(original, log, data, header, epoch, *rest):
        log.epochs.assign(epoch, log.offsets.log_end_offset)
        return original(log, data, header, epoch, *rest)

    patch.setattr(Log, "assign_epoch_start_offset", _nothing)
    wrap(patch, Log, "append_as_leader", append)


def withdraw_an_unanswered_proposal(patch):
    async def send(original, proposals, partitions):
        for partition in () if await original(proposals, partitions) else partitions:
            partition.isr.propose(None)
        return True

    wrap(patch, AlterPartitionManager, "_send", send)


def send_a_proposal_once(patch):
    async def send(original, proposals, partitions):
        return await original(proposals, partitions) or True

    wrap(patch, AlterPartitionManager, "_send", send)


def serve_any_leader_epoch(patch):
    patch.setattr(Partition, "check_epoch", _nothing)


def apply_a_response_in_any_role(patch):
    def apply(original, fetcher, key, result):
        if key not in fetcher._followed and result.records:
            yield from fetcher._append(key, fetcher._asked[key].partition, result)
        yield from original(fetcher, key, result)

    wrap(patch, ReplicaFetcher, "_apply", apply)


def count_a_diverged_fetch(patch):
    def divergence(original, partition, wanted):
        if found := original(partition, wanted):
            for follower in partition.isr.followers.values():
                follower.end_offset = max(follower.end_offset, wanted.fetch_offset)
            partition.maybe_advance_high_watermark()
        return found

    wrap(patch, fetch, "_divergence", divergence)


def write_without_the_controller_epoch(patch):
    patch.setattr(
        MetadataStore, "_write", lambda ledger, units: write_in_steps(ledger._session, units, [])
    )


def obey_any_controller(patch):
    def check(original, fence, *arguments):
        fence._controller_epoch = 0
        original(fence, *arguments)

    wrap(patch, ControllerFence, "check", check)


def refuse_a_newer_state_as_invalid(patch):
    def judge(original, *arguments):
        code, state = original(*arguments)
        return Code.INVALID_UPDATE_VERSION if code == Code.NOT_CONTROLLER else code, state

    wrap(patch, alter_partition, "_judge", judge)


def obey_orders_for_any_life(patch):
    patch.setattr(BrokerRegistration, "accepts_broker_epoch", lambda membership, epoch: True)


def take_any_registration_for_anothers(patch):
    async def register(original, membership, session, patience_ms):
        multi = session.multi

        async def without_reading_back(operations):
            try:
                await multi(operations)
            except StoreUnavailableError:
                raise ConfigError("the node exists") from None

        session.multi = without_reading_back
        await original(membership, session, patience_ms)
        del session.multi

    wrap(patch, BrokerRegistration, "register", register)


def keep_the_seat_after_resigning(patch):
    def contend(original, candidate, session, holder, epoch):
        return session.ended.wait() if holder else original(candidate, session, holder, epoch)

    wrap(patch, ControllerElection, "_contend", contend)


def adopt_a_log_by_its_name(patch):
    def open_(original, replicas, name, topic_id, is_new):
        if log := replicas._logs.get(name):
            log.topic_id = topic_id
        return original(replicas, name, topic_id, is_new)

    wrap(patch, ReplicaManager, "_open", open_)


def use_anybodys_disk(patch):
    patch.setattr(LogDirectories, "check_owner", _nothing)


def trust_a_damaged_log(patch):
    patch.setattr(Log, "damaged", False)


def never_look_for_rot(patch):
    patch.setattr(scrubbing, "_read_through", _no_work)


def never_sync_a_directory(patch):
    patch.setattr(MemoryDisk, "sync_directory", _nothing)


def rename_before_the_sync(patch):
    patch.setattr(MemoryFile, "sync", _no_work)


def retry_a_failed_fsync(patch):
    patch.setattr(LogDirectory, "fail", _nothing)


def mark_an_unfinished_load_as_clean(patch):
    def release(original, directory):
        if directory.folders and not directory.listed:
            directory.host.disk.replace(f"{directory.path}/{meta_properties.CLEAN_MARKER}", b"")
        original(directory)

    wrap(patch, LogDirectory, "release", release)


def wait_for_a_disk_for_ever(patch):
    patch.setattr(disk_watch, "_PATIENCE", 1_000_000)


def discard_every_unfinished_swap(patch):
    def settle(original, disk, folder):
        for name in files.offset_files(disk.list(folder)):
            if name.stage == files.SWAP:
                disk.remove(name.path(folder))
        return original(disk, folder)

    wrap(patch, loader, "settle_swaps", settle)


def clean_markers_away(patch):
    patch.setattr(CleanerFilter, "_filter_marker", _nothing)


def clean_a_producers_last_batch_away(patch):
    patch.setattr(
        compaction._Compaction, "_must_stay", lambda it, head: head.last_offset == it._last_offset
    )


def clean_above_the_last_stable_offset(patch):
    def cleanable(original, log, now_ms):
        stable, log.offsets.last_stable_offset = (
            log.offsets.last_stable_offset,
            log.offsets.log_end_offset,
        )
        spans = list(original(log, now_ms))
        log.offsets.last_stable_offset = stable
        return spans

    wrap(patch, backlog, "_cleanable", cleanable)


def delete_above_the_high_watermark(patch):
    def expire(original, log, now_ms):
        committed, log.offsets.high_watermark = (
            log.offsets.high_watermark,
            log.offsets.log_end_offset,
        )
        has_more = original(log, now_ms)
        log.offsets.high_watermark = committed
        return has_more

    wrap(patch, retention, "_expire", expire)


def check_a_leaders_sequences(patch):
    def append(original, log, data, now_ms):
        for header, batch in batches(data):
            log.producers.check(header, None)
            return original(log, batch, now_ms)
        return 0

    wrap(patch, Log, "append_as_follower", append)


def refuse_a_straddling_batch(patch):
    patch.setattr(Log, "straddling_offset", _nothing)


def remember_one_batch(patch):
    patch.setattr(producers, "_REMEMBERED_BATCHES", 1)


def forget_producers_with_their_records(patch):
    def expire(original, log, now_ms):
        has_more = original(log, now_ms)
        if log.offsets.log_start_offset == log.offsets.log_end_offset:
            log.producer_state.adopt(producers.ProducerStates())
        return has_more

    wrap(patch, retention, "_expire", expire)


def expire_a_producer_in_a_transaction(patch):
    patch.setattr(
        producers, "_has_expired", lambda producer, before_ms: producer.seen_ms < before_ms
    )


def forget_who_raised_the_epoch(patch):
    def write(original, ledger, step, transactional_id, status):
        return original(ledger, step, transactional_id, status._replace(raised_from=None))

    wrap(patch, TransactionStateManager, "_write", write)


def append_without_asking_the_coordinator(patch):
    patch.setattr(VerificationGuard, "confirm", _nothing)


def overlook_a_marker_since_the_question(patch):
    def confirm(original, check, *arguments):
        check._asked_at = {key: (epoch, inf) for key, (epoch, _) in check._asked_at.items()}
        original(check, *arguments)

    wrap(patch, VerificationGuard, "confirm", confirm)


def take_an_end_from_any_connection(patch):
    patch.setattr(TransactionStateManager, "has_left", _nothing)


def hide_pending_offsets(patch):
    patch.setattr(OffsetMetadataManager, "pending", lambda offsets, group_id: set())


def take_offsets_from_any_member(patch):
    patch.setattr(GroupMetadataManager, "validate_transactional_commit", _nothing)


def load_to_the_high_watermark(patch):
    async def read(original, load, found, offset):
        committed = load._partition.log.offsets.high_watermark

        def add(data):
            for header, batch in batches(data):
                if header.last_offset < committed:
                    found.add(bytes(batch))
            return header.last_offset + 1

        return await original(load, SimpleNamespace(add=add), offset)

    wrap(patch, ShardLoad, "_read", read)


def leave_prepared_transactions(patch):
    def on_loaded(manager):
        yield

    patch.setattr(TransactionStateManager, "on_loaded", on_loaded)


def let_the_last_to_end_win(patch):
    def put(original, offsets, group_id, topic, partition, commit):
        offsets.of(group_id).get(topic, {}).pop(partition, None)
        original(offsets, group_id, topic, partition, commit)

    wrap(patch, OffsetMetadataManager, "put", put)


def expire_offsets_in_a_rebalance(patch):
    def deadlines(original, group_id, group, *arguments):
        stable = group and group.state is expiry.ClassicGroupState.STABLE
        return original(group_id, group if stable else None, *arguments)

    wrap(patch, expiry, "deadlines", deadlines)
