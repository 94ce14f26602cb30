"""Batches that are checked ahead of their turn take effect in order, and none goes unchecked."""

import asyncio

import pytest

from broker.handlers.records import produce
from client.network.link import BrokerLink
from protocol.errors import Code
from protocol.messages.log_offsets import (
    ListOffsetsPartition,
    ListOffsetsRequest,
    ListOffsetsTopic,
)
from protocol.records.batch import HEADER_BYTES, assemble, read_header
from protocol.records.record import BatchRecord, build_batch
from storage.config import LogConfig
from tests.harness.simulation.fakes.second_core import give_second_cores
from tests.harness.simulation.removed_rules import wrap
from tests.harness.simulation.run import run_seed, simulate
from tests.harness.simulation.scenarios.stage import (
    NAME,
    WAIT_MS,
    alone,
    batch,
    log_of,
    producing,
    values,
)

VALUES = [b"%d" % number * (5000 if number % 5 else 1) for number in range(40)]


@pytest.fixture(autouse=True)
def cores(monkeypatch):
    return give_second_cores(monkeypatch)


async def pipelined(world, machine, requests):
    """Send them all on one connection, without waiting for a response in between."""
    client = world.client("pipeline")
    link = BrokerLink(client.host, machine.address, "pipeline", None, client.security)
    return await asyncio.gather(*(link.call(request, WAIT_MS) for request in requests))


async def results(world, machine, batches):
    responses = await pipelined(world, machine, map(producing, batches))
    return [response.responses[0].partition_responses[0] for response in responses]


@pytest.mark.parametrize("is_crowded", [False, True])
def test_batches_keep_their_order_and_most_are_not_checked_again(cores, monkeypatch, is_crowded):
    again = []
    wrap(monkeypatch, produce, "validate_in_steps", lambda check, *a: again.append(1) or check(*a))

    async def story():
        world, machine = await alone()
        world.is_crowded = is_crowded
        found = await results(world, machine, map(batch, VALUES))
        assert [result.base_offset for result in found] == list(range(len(VALUES)))
        assert await values(world) == VALUES
        assert max(core.most_lent for core in cores) > 2
        assert not any(core.lent for core in cores)
        assert 0 < len(again) < len(VALUES) / 2

    simulate(story())


def test_a_bad_batch_gets_its_own_error_and_a_misstated_one_is_corrected():
    async def story():
        world, machine = await alone()
        good = batch(b"good")
        header, payload = read_header(good), good[HEADER_BYTES:]
        malformed, damaged = assemble(header, payload[:-1]), good[:-1] + b"!"
        misstated = assemble(header._replace(max_timestamp=1), payload)
        found = await results(world, machine, [good, malformed, damaged, misstated] * 8)
        codes = [Code.NONE, Code.INVALID_RECORD, Code.CORRUPT_MESSAGE, Code.NONE]
        assert [result.error_code for result in found] == codes * 8
        assert await values(world) == [b"good"] * 16
        assert log_of(machine).segments[-1].file.read(0, 1 << 20).count(good[16:]) == 16

    simulate(story())


def test_no_work_is_begun_for_a_client_that_may_not_write(cores):
    async def story():
        world, machine = await alone()
        machine.wiring.authorizer.enabled = True
        found = await results(world, machine, map(batch, VALUES))
        assert {result.error_code for result in found} == {Code.TOPIC_AUTHORIZATION_FAILED}
        assert not any(core.most_lent for core in cores)

    simulate(story())


def test_another_request_sees_what_was_sent_before_it():
    async def story():
        world, machine = await alone({"flush.messages": "1000"})
        latest = [ListOffsetsPartition(partition_index=0, timestamp=-1)]
        ask = ListOffsetsRequest(
            replica_id=-1, topics=[ListOffsetsTopic(name=NAME.topic, partitions=latest)]
        )
        responses = await pipelined(world, machine, [producing(batch(b"v")), ask] * 10)
        assert [r.topics[0].partitions[0].offset for r in responses[1::2]] == list(range(1, 11))

    simulate(story())


def test_a_batch_is_checked_again_if_its_topic_has_changed_meanwhile(monkeypatch):
    async def story():
        world, machine = await alone()
        log, plain = log_of(machine), log_of(machine).config

        def share(original, *arguments):
            shared = original(*arguments)
            log.config = LogConfig({"cleanup.policy": "compact"})
            return shared

        wrap(monkeypatch, machine.wiring.host.second_core, "share", share)
        for _ in range(8):
            log.config = plain
            [result] = await results(world, machine, [build_batch([BatchRecord(0, 5, None, b"")])])
            assert result.error_code == Code.INVALID_RECORD

    simulate(story())


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(n, marks=pytest.mark.soak) for n in range(3, 200))]
)
def test_a_cluster_keeps_its_promises_with_second_cores(seed, cores):
    run_seed(seed)
    assert any(core.most_lent for core in cores)
