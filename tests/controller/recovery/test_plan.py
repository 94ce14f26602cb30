"""What a recovery makes of copies and logs that disagree, and of being cut short."""

import asyncio
from random import Random

import pytest

from common.settings import ConfigError
from controller.metadata import bootstrap
from controller.metadata.cluster import PartitionState, ReplicaRemoval, TopicState
from controller.metadata.dynamic_config import KEEP_EVERYTHING
from controller.recovery import rebuild
from controller.recovery.copy import LeaderAndIsr, MetadataCopy
from controller.recovery.plan import RecoveryPlan
from controller.recovery.survey import DirectorySurvey, FoundLog
from controller.store import StoreUnavailableError, znodes
from controller.store.embedded import EmbeddedStore
from controller.store.operations import Create, Znode
from protocol.names import uuid_text
from protocol.wire import NO_UUID
from tests.harness.cluster.interruptions import Interrupted

OLD, NEW = b"o" * 16, b"n" * 16
SETTINGS = {"retention.ms": "5"}


def copy_of(broker, taken, topic_id=OLD, replicas=(1, 2, 3), led=(4, 9, 1, [1, 2, 3]), **more):
    """A copy with one topic of one partition, or with none."""
    nodes, leaders = dict(more.get("nodes", {})), {}
    if topic_id:
        topic = TopicState("t", topic_id, [PartitionState(replicas)])
        nodes[znodes.topic_path("t")] = znodes.dump_topic(topic).decode()
        nodes["/config/topics/t"] = znodes.dump_config(SETTINGS).decode()
        leaders[uuid_text(topic_id)] = {0: LeaderAndIsr(*led)}
    return MetadataCopy("cluster", broker, 7, (3, taken), 0, nodes, leaders)


def survey(broker, copy, *logs, producer_id=-1):
    """Each log is its partition, its topic id and its latest epoch."""
    found = [FoundLog("t", index, uuid_text(topic_id), epoch) for index, topic_id, epoch in logs]
    return DirectorySurvey(broker, found, producer_id, copy)


def stored(plan, path):
    return znodes.load(Znode(plan.nodes()[path], 0, 0, 0))


def test_a_deposed_leader_with_a_later_epoch_than_the_isrs_records_is_not_trusted():
    led = 7, 12, 3, [1, 3]
    epochs = {1: 5, 2: 6, 3: 7}
    plan = RecoveryPlan([survey(b, copy_of(b, b, led=led), (0, OLD, e)) for b, e in epochs.items()])
    [state] = plan.topics[0].partitions
    assert (state.leader, state.last_known) == (-1, (1, 3))


def test_epochs_and_producer_ids_lie_above_all_on_disk_and_in_the_copies():
    block = {znodes.PRODUCER_IDS: znodes.dump_producer_ids(1, 0, 5_000_000).decode()}
    for on_disk in 10, 9_000_000:
        plan = RecoveryPlan(
            [survey(1, copy_of(1, 1, nodes=block), (0, OLD, 50_000), producer_id=on_disk)]
        )
        assert plan.topics[0].partitions[0].leader_epoch > 50_000
        assert int(stored(plan, znodes.PRODUCER_IDS)["block_end"]) > max(on_disk, 5_000_000)
        assert stored(plan, znodes.CONTROLLER_EPOCH) > 3


@pytest.mark.parametrize("other_id", [OLD, NO_UUID])
def test_a_log_without_an_id_is_a_partition_of_the_topic_of_its_name(other_id):
    plan = RecoveryPlan([survey(1, None, (0, other_id, 0)), survey(2, None, (1, NO_UUID, 0))])
    [topic] = plan.topics
    assert [state.replicas for state in topic.partitions] == [(1,), (2,)]
    assert topic.id == other_id if other_id == OLD else topic.id != NO_UUID
    assert not any("stray" in remark for remark in plan.remarks)


def test_a_log_without_an_id_does_not_cost_its_topic_the_copied_settings():
    plan = RecoveryPlan([survey(1, copy_of(1, 1, replicas=(1,)), (0, NO_UUID, 0))])
    assert (plan.topics[0].id, plan.remarks) == (OLD, [])
    assert stored(plan, "/config/topics/t")["config"] == SETTINGS


def test_the_operator_is_not_told_to_set_the_retention_of_internal_topics():
    logs = [FoundLog(name, 0, uuid_text(OLD), 0) for name in ("__consumer_offsets", "t")]
    assert RecoveryPlan([DirectorySurvey(1, logs, -1, None)]).remarks[0].endswith("policy: t")
    assert not RecoveryPlan([DirectorySurvey(1, logs[:1], -1, None)]).remarks


def test_what_the_logs_have_gained_since_the_last_copy_is_kept():
    copy = copy_of(1, 1, replicas=(1,), led=(4, 9, 1, [1]))
    plan = RecoveryPlan([survey(1, copy, (0, OLD, 4)), survey(2, None, (0, OLD, 5), (1, OLD, 0))])
    assert [(s.replicas, s.last_known) for s in plan.topics[0].partitions] == [
        ((1, 2), (1, 2)),
        ((2,), (2,)),
    ]
    assert stored(plan, "/config/topics/t")["config"] == SETTINGS


@pytest.mark.parametrize("copied_id", [None, OLD])
def test_a_topic_that_is_newer_than_the_last_copy_deletes_nothing(copied_id):
    plan = RecoveryPlan([survey(1, copy_of(1, 1, copied_id), (0, NEW, 0))])
    assert plan.topics[0].id == NEW
    assert stored(plan, "/config/topics/t")["config"] == KEEP_EVERYTHING
    assert plan.remarks[0].endswith(": t")


@pytest.mark.parametrize(
    "path", [znodes.removal_path(OLD), f"{znodes.MORE_REMOVALS}/{uuid_text(OLD)}.2"]
)
def test_a_topic_that_was_deleted_while_a_broker_was_away_stays_deleted(path):
    removal = {path: znodes.dump_removal(ReplicaRemoval("t", {2: [0]})).decode()}
    newest = copy_of(1, 2, None, nodes=removal)
    assert RecoveryPlan([survey(1, newest), survey(2, copy_of(2, 1), (0, OLD, 4))]).topics == []


@pytest.mark.parametrize(("removed", "replicas"), [("t", [(1,)]), ("other", [(1,), (2,)])])
def test_a_log_without_an_id_adds_nothing_if_a_removal_names_it(removed, replicas):
    removal = znodes.dump_removal(ReplicaRemoval(removed, {2: [1]})).decode()
    newest = copy_of(1, 2, NEW, replicas=(1,), nodes={znodes.removal_path(OLD): removal})
    plan = RecoveryPlan([survey(1, newest, (0, NEW, 4)), survey(2, None, (1, NO_UUID, 0))])
    assert [state.replicas for state in plan.topics[0].partitions] == replicas


def test_a_topic_is_not_taken_for_deleted_because_the_newest_copy_lacks_it():
    plan = RecoveryPlan([survey(1, copy_of(1, 2, None)), survey(2, copy_of(2, 1), (0, OLD, 4))])
    assert [topic.id for topic in plan.topics] == [OLD]


def test_a_broker_that_is_left_out_is_not_awaited_and_cannot_bring_its_old_directories_back():
    plan = RecoveryPlan([survey(b, copy_of(b, b), (0, OLD, 4)) for b in (1, 2)])
    assert plan.topics[0].partitions[0].last_known == (1, 2)
    assert [b for b in (1, 2, 3) if f"{znodes.COPIES}/{b}" in plan.nodes()] == [1, 2]


def test_a_recovery_can_be_cut_short_at_any_write_and_run_again():
    random = Random(0)
    large = {f"/kafka-acl/Topic/{n}": random.randbytes(150_000).hex() for n in range(4)}
    surveys = [survey(1, copy_of(1, 1, replicas=(1,), nodes=large), (0, OLD, 4))]

    async def attempt(writes):
        store = EmbeddedStore()
        session = await store.connect()
        await session.multi([Create("/another-program")])
        cut = Interrupted(session, writes)
        try:
            await rebuild.contribute(cut, "cluster", surveys, None)
        except StoreUnavailableError:
            if writes > 1:
                with pytest.raises(ConfigError, match="unfinished recovery"):
                    await bootstrap.read_cluster_id(session)
            await rebuild.contribute(session, "cluster", surveys, None)
        assert await bootstrap.read_cluster_id(session) == "cluster"
        assert not await session.children(znodes.SURVEYS)
        assert all(
            store.tree.nodes[p].data == data for p, data in RecoveryPlan(surveys).nodes().items()
        )
        return cut.held

    async def main():
        writes = 0
        while await attempt(writes):
            writes += 1
        assert writes > 6

    asyncio.run(main())
