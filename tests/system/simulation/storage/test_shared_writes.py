"""Batches that reach a partition in one pass share a write, and are not acknowledged before it."""

import asyncio
import errno

import pytest

from broker.network.request_channel import RequestChannel
from protocol.errors import Code
from protocol.records.record import BatchRecord, build_batch
from storage.log import validation
from storage.segment.segment import LogSegment
from tests.harness.simulation.fakes.disk import MemoryFile
from tests.harness.simulation.removed_rules import wrap
from tests.harness.simulation.run import simulate
from tests.harness.simulation.scenarios.stage import (
    NAME,
    SEGMENT,
    WAIT_MS,
    alone,
    batch,
    isr_is,
    log_of,
    producing,
    staged,
    values,
)

VALUES = [b"%d" % number for number in range(20)]


@pytest.fixture
def writes(monkeypatch):
    """The size of each write to the topic's segment, by any of its replicas."""
    sizes = []

    def write(original, segment, data):
        sizes.extend([len(data)] * (segment.file.path == SEGMENT))
        original(segment, data)

    wrap(monkeypatch, LogSegment, "write", write)
    return sizes


async def produce_together(world, machine, batches, warm=None):
    """Send the batches in one go, on a connection on which one has been appended before."""
    world.is_crowded, client = True, world.client("crowd")
    await client.call_at(machine.address, producing(batches[0]), WAIT_MS)
    if warm:
        warm()
    calls = [client.call_at(machine.address, producing(each), WAIT_MS) for each in batches[1:]]
    return [each.responses[0].partition_responses[0] for each in await asyncio.gather(*calls)]


@pytest.mark.parametrize("producer", [{}, {"producer_id": 7, "producer_epoch": 0}])
def test_small_batches_share_one_write_and_one_fsync(producer, writes, monkeypatch):
    async def story():
        world, machine = await alone()
        sequences = [{"base_sequence": n} if producer else {} for n in range(len(VALUES))]
        batches = [
            batch(value, **producer, **each) for value, each in zip(VALUES, sequences, strict=True)
        ]
        syncs = []

        def count_syncs():
            def sync(original, file):
                syncs.append(file.path)
                return original(file)

            wrap(monkeypatch, MemoryFile, "prepare_sync", sync)

        results = await produce_together(world, machine, batches, count_syncs)
        assert [result.base_offset for result in results] == list(range(1, 20))
        assert writes == [len(batches[0]), sum(map(len, batches[1:]))]
        assert syncs == [SEGMENT]
        assert log_of(machine).offsets.recovery_point == 20
        assert await values(world) == VALUES

    simulate(story())


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EMFILE])
def test_a_write_that_fails_halfway_fails_all_its_batches_and_leaves_none(number, monkeypatch):
    async def story():
        world, leader, *_ = await staged()
        log, sizes = log_of(leader), []
        segment = log.segments[-1]

        def write_half(original, file, position, data):
            if file is not segment.file:
                return original(file, position, data)
            sizes.append(position)
            original(file, position, data[: len(data) // 2])
            raise OSError(number, "The write has failed")

        batches = [batch(value) for value in VALUES]
        results = await produce_together(
            world, leader, batches, lambda: wrap(monkeypatch, MemoryFile, "write", write_half)
        )
        assert {(each.error_code, each.base_offset) for each in results} == {
            (Code.KAFKA_STORAGE_ERROR, -1)
        }
        assert log.offsets.log_end_offset == 2
        assert sizes == [len(leader.drive.find(SEGMENT).data)]
        monkeypatch.undo()
        assert await values(world) == [b"first", b"0"] if number == errno.EMFILE else log.closed

    simulate(story())


def test_batches_that_are_queued_as_their_leader_steps_down_are_refused(writes, monkeypatch):
    async def story():
        world, leader, *_ = await staged()
        partition = leader.wiring.replicas.partitions[NAME]

        def step_down_first(original, queue):
            partition.stop(Code.NOT_LEADER_OR_FOLLOWER)
            writes.clear()
            original(queue)

        results = await produce_together(
            world,
            leader,
            [batch(value) for value in VALUES],
            lambda: wrap(monkeypatch, RequestChannel, "serve", step_down_first),
        )
        assert [result.error_code for result in results] == [Code.NOT_LEADER_OR_FOLLOWER] * 19
        assert not writes

    simulate(story())


def test_batches_whose_leader_steps_down_before_their_commit_are_not_acknowledged(monkeypatch):
    async def story():
        world, leader, *_ = await staged()
        partition = leader.wiring.replicas.partitions[NAME]

        def step_down_afterwards(original, queue):
            original(queue)
            partition.stop(Code.NOT_LEADER_OR_FOLLOWER)

        results = await produce_together(
            world,
            leader,
            [batch(value) for value in VALUES],
            lambda: wrap(monkeypatch, RequestChannel, "serve", step_down_afterwards),
        )
        assert partition.log.offsets.log_end_offset == 21
        assert [result.error_code for result in results] == [Code.NOT_LEADER_OR_FOLLOWER] * 19

    simulate(story())


def test_too_few_replicas_are_reported_before_a_fault_of_the_batch():
    async def story():
        world, leader, *followers, _ = await staged({"replica.lag.time.max.ms": 2000})
        for follower in followers:
            follower.held_down = True
            follower.crash()
        await isr_is(world, leader)
        await asyncio.sleep(1)
        batches = [batch(value) for value in VALUES]
        batches[5][-1] ^= 1
        results = await produce_together(world, leader, batches)
        assert [result.error_code for result in results] == [Code.NOT_ENOUGH_REPLICAS] * 19

    simulate(story())


def test_retries_on_a_second_connection_that_are_queued_with_their_originals_are_stored_once():
    async def story():
        world, machine = await alone()
        producer = {"producer_id": 7, "producer_epoch": 0}
        batches = [batch(VALUES[n], **producer, base_sequence=n) for n in range(6)]
        both = await asyncio.gather(*(produce_together(world, machine, batches) for _ in "ab"))
        for results in both:
            assert [result.base_offset for result in results] == [1, 2, 3, 4, 5]
        assert await values(world) == VALUES[:6]

    simulate(story())


def test_one_pass_renumbers_few_enough_records_not_to_hold_the_loop(monkeypatch):
    """Some old clients give all records the same offset. Renumbering one takes 5 microseconds."""
    counts = [0]

    def serve(original, queue):
        counts.append(0)
        original(queue)
        counts.append(0)

    def renumber(original, header, *arguments):
        counts[-1] += header.count_
        return original(header, *arguments)

    async def story():
        world, machine = await alone()
        wrap(monkeypatch, RequestChannel, "serve", serve)
        wrap(monkeypatch, validation, "_renumber", renumber)
        offsets = [0] * 549 + [549]
        unnumbered = build_batch([BatchRecord(offset, -1, None, None) for offset in offsets])
        results = await produce_together(world, machine, [unnumbered] * 40)
        assert [result.base_offset for result in results] == list(range(550, 40 * 550, 550))

    simulate(story())
    assert 2000 < max(counts[1::2]) < 5500
