"""Whoever meets a rotten batch, the cluster mends it with no restart and no periodic check."""

import asyncio

import pytest

from client.admin.admin import Admin
from client.producer.producer import Producer
from controller import alter_partition
from controller.decisions import leader_election
from controller.metadata.cluster import NO_LEADER
from protocol.errors import Code
from protocol.messages import fetch
from protocol.messages.groups import group_offsets
from protocol.names import OFFSETS_TOPIC, TopicPartition
from protocol.records.batch import HEADER_BYTES, batches
from storage.log.scrubbing import scrub
from storage.log.verification import RECENT_MS
from tests.harness.simulation.invariants import check_copies
from tests.harness.simulation.run import converged, simulate, started
from tests.harness.simulation.scenarios.stage import (
    NAME,
    STEADY,
    allow_losses,
    ask,
    batch,
    controller_of,
    fetched,
    heal,
    isr_is,
    leads,
    log_of,
    part,
    place,
    produce,
    scenario,
    shut_down,
    values,
    wait,
    write,
)
from tests.harness.simulation.workload import create_topic, reassign

VALUES = [b"%d" % number for number in range(6)]
UNSCRUBBED = {"log.scrub.bytes.per.second": 0, "min.insync.replicas": 2}
OFFSET, LENGTH, EPOCH, MAGIC, CRC, RECORD = 7, 11, 14, 16, 18, HEADER_BYTES + 3


async def written(count, properties=None, settings=None):
    """Returns the world and its brokers: the topic's replicas first, and the controller last."""
    world = await started(0, 4, UNSCRUBBED | STEADY | (properties or {}))
    controller = controller_of(world)
    machines = sorted(world.brokers.values(), key=lambda machine: machine is controller)
    await place(world, NAME.topic, machines[:count], settings)
    producer = Producer(world.client("writer"))
    for value in VALUES:
        await (await producer.send(NAME.topic, value, value))
    await converged(world)
    return world, *machines


def rot(machine, offset, byte=RECORD, name=NAME):
    segment = log_of(machine, name).segments.reaching(offset)
    machine.drive.flip(segment.file.path, segment.locate(offset, wait=True)[0] + byte)


async def finds_rot(machine, offset):
    rot(machine, offset)
    await machine.process.spawn(scrub(machine.wiring.host, [log_of(machine)], 1 << 30))


async def check_whole(world, wanted=VALUES):
    assert await values(world) == wanted
    check_copies(world)


@pytest.mark.parametrize("byte", [0, OFFSET, LENGTH, EPOCH, MAGIC, CRC, RECORD])
def test_a_new_follower_gets_a_sound_copy_although_its_leader_has_rot(byte):
    async def story():
        world, leader, follower, newcomer, _ = await written(2)
        process = leader.process
        rot(leader, 3, byte)
        await reassign(world.client("mover"), NAME, [leader.id, follower.id, newcomer.id])
        await isr_is(world, leader, follower, newcomer)
        await check_whole(world)
        assert leader.process is process
        assert world.state(*NAME).leader == (leader if byte == EPOCH else follower).id

    simulate(story())


@pytest.mark.parametrize("byte", [OFFSET, EPOCH, RECORD])
def test_a_consumer_is_not_sent_a_rotten_batch(byte):
    async def story():
        world, leader, *_ = await written(3)
        sound = bytes((await fetched(world, leader, 0)).records)
        await asyncio.sleep(2 * RECENT_MS / 1000)
        rot(leader, 3, byte)
        result = await fetched(world, leader, 0)
        if byte == EPOCH:
            assert bytes(result.records) == sound
        else:
            assert not result.records
        await asyncio.sleep(1)
        await check_whole(world)

    simulate(story())


@pytest.mark.parametrize("is_cold", [False, True])
def test_one_fetch_checks_a_few_megabytes_at_most_and_does_not_wait_for_more(is_cold):
    async def story():
        world = await started(0, 1, UNSCRUBBED)
        only, producer = world.brokers[1], Producer(world.client("writer"))
        await create_topic(world.client("admin"), NAME.topic, [[only.id]] * 12)
        for index in range(12):
            await (await producer.send(NAME.topic, bytes(1 << 19), partition=index))
        await asyncio.sleep(2 * RECENT_MS / 1000)
        if is_cold:
            only.drive.drop_cache()
        wanted = [
            fetch.FetchPartition(partition=index, fetch_offset=0, partition_max_bytes=1 << 20)
            for index in range(12)
        ]
        topic = fetch.FetchTopic(topic_id=log_of(only).topic_id, partitions=wanted)
        request = fetch.FetchRequest(max_wait_ms=10_000, min_bytes=5 << 20, topics=[topic])
        asked_s = world.loop.now
        results = (await ask(world, only, request)).responses[0].partitions
        assert sum(bool(result.records) for result in results) == 7
        assert world.loop.now - asked_s < 5

    simulate(story())


@scenario()
async def test_a_follower_in_sync_that_is_sent_rot_has_its_leader_check_at_once():
    world, leader, second, third, _ = await written(3, {"replica.lag.time.max.ms": 100_000})
    third.process.paused = True
    await produce(world, leader, batch(b"6"), acks=1)  # answers the fetch that was waiting
    await produce(world, leader, batch(b"7"), acks=1)
    await wait(world, lambda: log_of(second).offsets.log_end_offset == 8, "the second has no copy")
    rot(leader, 7)
    third.process.resume()
    await asyncio.sleep(1)
    assert world.state(*NAME).leader == second.id
    await check_whole(world, [*VALUES, b"6", b"7"])


@scenario()
async def test_a_follower_mends_itself_and_its_brokers_other_partitions_do_not_notice():
    world, leader, follower, third, _ = await written(3)
    await place(world, "other", [follower, leader, third])
    other = world.state("other")
    await finds_rot(follower, 2)
    assert await write(world, b"meanwhile")
    await check_whole(world, [*VALUES, b"meanwhile"])
    assert (world.state(*NAME).leader, world.state("other")) == (leader.id, other)


@scenario()
async def test_a_replica_that_has_cut_its_log_is_not_elected_for_having_been_eligible():
    world, leader, follower, *_ = await written(2)
    part(world, leader, follower)
    await finds_rot(follower, 2)
    await wait(world, lambda: log_of(follower).offsets.log_end_offset == 2, "the log is not cut")
    await shut_down(world, leader)
    await asyncio.sleep(5)
    assert world.state(*NAME).leader == NO_LEADER
    heal(world)
    leader.start()
    await check_whole(world)


def keep_the_leader_epoch(patch):
    def after_damage(state, facts, replica):
        return leader_election.reconcile(
            state, facts._replace(restarted=[replica], suspect=[replica])
        )

    patch.setattr(leader_election, "after_damage", after_damage)


@scenario((keep_the_leader_epoch, "lacks committed records"))
async def test_a_fetch_from_before_the_cut_does_not_bring_a_replica_back_into_the_isr():
    world, leader, follower, *_ = await written(3)
    epoch = world.state(*NAME).leader_epoch
    part(world, leader, follower)
    await finds_rot(follower, 2)
    await wait(world, lambda: log_of(follower).offsets.log_end_offset == 2, "the log is not cut")
    await asyncio.sleep(1)
    await fetched(world, leader, len(VALUES), follower, current_leader_epoch=epoch)
    await asyncio.sleep(1)
    heal(world)
    await check_whole(world)


@pytest.mark.parametrize(("first", "second"), [(1, 4), (4, 1)])
def test_rot_in_the_last_full_copy_costs_one_batch_and_not_the_end_of_the_log(first, second):
    async def story():
        world, leader, follower, *_ = await written(2)
        allow_losses(world)
        part(world, leader, follower)
        await finds_rot(leader, first)
        await wait(
            world, lambda: log_of(leader).offsets.log_end_offset == first, "the log is not cut"
        )
        await finds_rot(follower, second)
        await asyncio.sleep(2)
        heal(world)
        assert await values(world) == [value for value in VALUES if value != VALUES[second]]

    simulate(story())


@scenario()
async def test_a_leader_that_was_alone_gives_way_when_a_sound_follower_is_back():
    world, leader, follower, *_ = await written(2, {"min.insync.replicas": 1})
    await shut_down(world, follower)
    await finds_rot(leader, 2)
    assert await write(world, b"meanwhile")
    follower.start()
    await leads(world, follower)
    await check_whole(world, [*VALUES, b"meanwhile"])


@scenario()
async def test_a_compacted_log_is_copied_whole():
    """The leader has removed a record and its tombstone, and the follower has yet to."""
    settings = {"cleanup.policy": "compact", "segment.ms": "1", "delete.retention.ms": "1"}
    settings["min.cleanable.dirty.ratio"] = "0"
    world, leader, follower, *_ = await written(3, {"log.cleaner.backoff.ms": 10**9}, settings)
    producer = Producer(world.client("deleter"))
    for key, value in ((VALUES[0], None), (b"a", b"a"), (b"b", b"b")):
        await asyncio.sleep(0.1)
        await (await producer.send(NAME.topic, value, key))
    for _ in range(3):
        await asyncio.sleep(3)
        await leader.process.spawn(leader.wiring.logs.cleaner.run())
    await finds_rot(follower, 3)
    await asyncio.sleep(1)
    await converged(world)
    stored = b"".join(s.file.read(0, s.size_bytes) for s in log_of(follower).segments)
    assert [h.base_offset for h, _ in batches(stored) if h.count_] == [1, 2, 3, 4, 5, 7, 8]


@scenario()
async def test_a_coordinator_that_loads_a_rotten_commit_gives_way():
    world, *_ = await written(3)
    client, name = world.client("member"), TopicPartition(OFFSETS_TOPIC, 0)
    await client.retry(lambda: client.find_coordinator("group", 0), 20_000)
    await converged(world)
    first, second, _ = (world.brokers[replica] for replica in world.state(*name).replicas)
    await asyncio.sleep(1)
    commit = group_offsets.OffsetCommitRequestPartition(partition_index=0, committed_offset=5)
    topics = [group_offsets.OffsetCommitRequestTopic(name=NAME.topic, partitions=[commit])]
    await ask(world, first, group_offsets.OffsetCommitRequest(group_id="group", topics=topics))
    rot(second, 0, name=name)
    await shut_down(world, first)
    first.start()
    await asyncio.sleep(1)
    await converged(world)
    coordinator = world.brokers[world.state(*name).leader]
    assert coordinator is not second
    assert (await Admin(world.client("asker")).fetch_offsets("group"))[NAME].offset == 5
    check_copies(world)


@scenario()
async def test_a_replica_that_was_moved_away_while_damaged_can_come_back():
    world, leader, follower, third, controller = await written(3)
    world.wires.cuts[follower.name, controller.name] = True
    await finds_rot(follower, 2)
    await reassign(world.client("mover"), NAME, [leader.id, third.id])
    heal(world)
    await converged(world)
    await reassign(world.client("mover"), NAME, [leader.id, third.id, follower.id])
    await check_whole(world)


def test_a_damaged_replica_stays_offline_while_the_controller_refuses_its_report(monkeypatch):
    """As one of klamm 0.1.0 does."""
    judge = alter_partition._judge

    def refuse_reports(controller, name, proposer, change):
        if not change.new_isr_with_epochs:
            return Code.FENCED_LEADER_EPOCH, None
        return judge(controller, name, proposer, change)

    async def story():
        world, leader, follower, *_ = await written(2)
        monkeypatch.setattr(alter_partition, "_judge", refuse_reports)
        await finds_rot(leader, 2)
        await leads(world, follower)
        await asyncio.sleep(20)
        assert (world.state(*NAME).isr, log_of(leader).offsets.log_end_offset) == (
            (follower.id,),
            len(VALUES),
        )
        monkeypatch.undo()
        await check_whole(world)

    simulate(story())
