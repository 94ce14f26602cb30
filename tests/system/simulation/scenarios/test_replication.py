"""Scenarios 1 to 11: what replicas keep, cut and count as committed."""

import asyncio
from functools import partial

from client.consumer.offsets import list_offset
from controller import topic_admin, unclean_recovery_manager
from controller.metadata.cluster import NO_LEADER
from protocol.errors import Code
from protocol.messages import log_offsets
from protocol.messages.admin import leadership
from protocol.messages.admin.topics import DeleteTopicState
from protocol.messages.log_offsets import LATEST
from tests.harness.simulation.invariants import check_copies
from tests.harness.simulation.run import converged, simulate
from tests.harness.simulation.scenarios import rules
from tests.harness.simulation.scenarios.stage import (
    NAME,
    SEGMENT,
    STEADY,
    WAIT_MS,
    allow_losses,
    alone,
    ask,
    at_next_commit,
    batch,
    controller_of,
    cut_from_store,
    fetched,
    hand_lead_to,
    heal,
    isr_is,
    leads,
    log_of,
    once,
    part,
    place,
    produce,
    replace_disk,
    scenario,
    serves,
    shut_down,
    staged,
    values,
    wait,
    with_a_stuck_proposal,
    write,
)
from tests.harness.simulation.workload import read_all
from tests.system.simulation import test_safety_rules as seeded

LACKS = "lacks committed records"


@scenario((seeded.truncate_to_the_high_watermark, LACKS))
async def test_a_restarted_follower_keeps_what_is_above_its_high_watermark():
    """1. A follower's high watermark lags, so cutting back to it drops acked records (KIP-101)."""
    world, first, second, third, _ = await staged()
    third.crash()
    await isr_is(world, first, second)
    at_next_commit(world, first, lambda: part(world, first, second))
    assert await write(world, b"second")
    await shut_down(world, second)
    second.start()
    await serves(world, second)
    assert log_of(second).offsets.high_watermark == 1
    first.crash()
    await leads(world, second)
    heal(world)
    replace_disk(first)
    third.start()
    assert await values(world) == [b"first", b"second"]


async def with_an_epoch_that_the_leader_never_saw(*written):
    """The second led in epoch 1, unheard. The third leads now, with more of epoch 0."""
    world, first, second, third, _ = await staged(STEADY)
    part(world, second, first, third)
    await produce(world, first, batch(b"of epoch 0"), acks=1)
    await wait(world, lambda: log_of(third).offsets.log_end_offset == 2, "no copy")
    await hand_lead_to(world, second)
    for value in written:
        await produce(world, second, batch(value), acks=1)
    await hand_lead_to(world, third)
    await produce(world, third, batch(b"of epoch 2"), acks=1)
    assert log_of(second).latest_epoch == 1
    heal(world)
    await world.until(
        lambda: log_of(second).offsets.log_end_offset < 3 and "it does not catch up", 4
    )
    assert await values(world) == [b"first", b"of epoch 0", b"of epoch 2"]
    check_copies(world)


@scenario((rules.answer_for_an_epoch_never_seen, LACKS))
async def test_a_follower_drops_an_epoch_that_its_leader_never_saw():
    """2. After two quick elections, logs of equal length hold different records (KIP-279)."""
    await with_an_epoch_that_the_leader_never_saw(b"of epoch 1")


@scenario((rules.keep_an_epoch_without_records, "stuck"))
async def test_a_follower_drops_an_epoch_in_which_it_wrote_nothing():
    """2. An empty epoch outlives a truncation that cuts no bytes (KAFKA-10706)."""
    await with_an_epoch_that_the_leader_never_saw()


@scenario((rules.begin_an_epoch_with_its_first_record, "epoch"))
async def test_a_leader_that_has_written_nothing_knows_where_its_epoch_starts():
    """2. Without an entry for its epoch, it cannot say where an earlier one ends (KAFKA-7415)."""
    world, first, second, third, _ = await staged(STEADY)
    part(world, first, second, third)
    await produce(world, first, batch(b"never committed"), acks=1)
    await hand_lead_to(world, second)
    await hand_lead_to(world, third)
    answer = await epoch_end(world, third, leader_epoch=1)
    assert (answer.leader_epoch, answer.end_offset) == (0, 1), "the epoch's end is unknown"
    heal(world)
    assert await values(world) == [b"first"]


@scenario((seeded.join_against_a_stale_high_watermark, LACKS))
async def test_reaching_a_new_leaders_lagging_high_watermark_does_not_admit_a_follower():
    """3. It would be electable without what the last leader committed (KAFKA-7128)."""
    world, first, second, third, _ = await staged()
    third.crash()
    await isr_is(world, first, second)
    at_next_commit(world, first, first.crash)
    await write(world, b"second")
    await leads(world, second)
    follower = second.wiring.replicas.leader(*NAME).isr.followers[third.id]
    once(world, lambda: follower.end_offset == 1, lambda: part(world, second, third))
    third.start()
    await asyncio.sleep(5)
    assert follower.end_offset == log_of(second).offsets.high_watermark == 1
    assert world.state(*NAME).isr == (second.id,)
    heal(world)
    first.start()
    assert await values(world) == [b"first", b"second"]


@scenario(
    (seeded.commit_without_a_proposed_member, "committed without"),
    (rules.withdraw_an_unanswered_proposal, "committed without"),
)
async def test_nothing_is_committed_without_a_follower_that_may_yet_be_admitted():
    """4. The controller may accept a proposal that the leader has given up on (KIP-497)."""
    world, first, second, third, controller = await staged()
    await with_a_stuck_proposal(world, first, second, third, controller)
    await asyncio.sleep(12)  # the request times out, which proves nothing
    assert not await write(world, b"second"), "committed without the proposed follower"
    heal(world)
    assert await values(world) == [b"first", b"second"]


@scenario((seeded.commit_below_the_minimum_isr, LACKS))
async def test_a_leader_that_is_left_alone_acknowledges_and_shows_nothing():
    """5. What it commits alone is gone when another replica takes over (KAFKA-15583)."""
    world, first, second, third, _ = await staged({"replica.lag.time.max.ms": 2000})
    part(world, first, second, third)
    waited = await produce(world, first, batch(b"waited"))
    assert waited.error_code == Code.NOT_ENOUGH_REPLICAS_AFTER_APPEND
    refused = await produce(world, first, batch(b"refused"))
    assert refused.error_code == Code.NOT_ENOUGH_REPLICAS
    assert (await produce(world, first, batch(b"hidden"), acks=1)).base_offset == 2
    assert (await fetched(world, first, 0)).high_watermark == 1
    cut_from_store(world, first)
    await isr_is(world, second, third)
    heal(world)
    assert await values(world) == [b"first"]


@scenario((seeded.trust_a_replica_that_stopped_uncleanly, LACKS))
async def test_the_last_replica_standing_does_not_lead_after_losing_its_disk():
    """6. The others would cut their logs to match the one that lost its own (KIP-966)."""
    world, first, second, third, _ = await staged()
    third.crash()
    await isr_is(world, first, second)
    assert await write(world, b"second")
    second.crash()
    await isr_is(world, first)
    replace_disk(first)
    third.start()
    await serves(world, first, third)
    await asyncio.sleep(5)
    assert world.state(*NAME).leader == -1
    second.start()
    assert await values(world) == [b"first", b"second"]


@scenario()
async def test_a_deposed_leaders_newer_epoch_does_not_beat_the_last_in_sync_replicas():
    """6. After a crash of all, the highest epoch may hold only uncommitted records (KIP-966)."""
    world, first, second, third, _ = await staged()
    part(world, second, first, third)
    assert not await write(world, b"committed later")
    first.crash()
    await isr_is(world, second, third)
    assert not await write(world, b"never committed")
    second.crash()
    await isr_is(world, third)
    first.start()
    await isr_is(world, first, third)
    read = await read_all(world.client("early reader"), NAME)
    assert [record.value for record in read] == [b"first", b"committed later"]
    first.crash()
    third.crash()
    await isr_is(world)
    heal(world)
    second.start()
    await serves(world, second)
    first.start()
    third.start()
    assert await values(world) == [b"first", b"committed later"]


@scenario()
async def test_a_replica_that_left_early_leads_if_the_last_in_sync_ones_have_lost_more():
    """6. After a crash of all, the last in sync need not have the longest log (KIP-966)."""
    world, first, second, third, _ = await staged()
    first.stop()
    await isr_is(world, second, third)
    await converged(world)
    assert await write(world, b"second")
    await converged(world)
    first.crash()
    await isr_is(world, second, third)
    for machine in (second, third):
        machine.crash()
        machine.drive.find(SEGMENT).data[-10:] = b""
    await isr_is(world)
    first.start()
    await serves(world, first)
    second.start()
    third.start()
    assert await values(world) == [b"first", b"second"]


@scenario()
async def test_a_sole_replica_leads_again_after_a_crash():
    """6. Distrusting the only copy would leave its partition offline for good (KIP-966)."""
    world, only = await alone()
    assert await write(world, b"first")
    only.crash()
    only.start()
    assert await values(world) == [b"first"]


def test_a_topic_may_be_deleted_while_its_logs_are_being_compared(monkeypatch):
    """6. The comparison waits for brokers, and its partition may be gone by then (KIP-966)."""

    async def delete_it(controller, waiting, reach):
        await topic_admin.delete(controller, [DeleteTopicState(name=NAME.topic)], 1000)

    async def story():
        world, *replicas, _ = await staged()
        for machine in replicas:
            machine.crash()
        await isr_is(world)
        for machine in replicas:
            machine.start()
        await converged(world)
        await asyncio.sleep(1)
        assert not world.states

    monkeypatch.setattr(unclean_recovery_manager, "_discount_diverged", delete_it)
    simulate(story())


@scenario((seeded.admit_a_followers_earlier_life, LACKS))
async def test_a_late_proposal_does_not_admit_a_follower_that_has_since_lost_its_disk():
    """7. The proposal speaks of a life in which the follower had the records (KIP-903)."""
    world, first, second, third, controller = await staged()
    await with_a_stuck_proposal(world, first, second, third, controller)
    replace_disk(third)
    await serves(world, third)
    del world.wires.cuts[first.name, controller.name]
    world.wires.retry_stalled()
    await asyncio.sleep(15)
    assert third.id not in world.state(*NAME).isr
    heal(world)
    assert await values(world) == [b"first"]


async def epoch_end(world, machine, **epochs):
    wanted = log_offsets.OffsetForLeaderPartition(partition=0, **epochs)
    topic = log_offsets.OffsetForLeaderTopic(topic=NAME.topic, partitions=[wanted])
    request = log_offsets.OffsetForLeaderEpochRequest(replica_id=-1, topics=[topic])
    return (await ask(world, machine, request)).topics[0].partitions[0]


@scenario((rules.serve_any_leader_epoch, "served in another epoch"))
async def test_a_request_for_another_leader_epoch_is_refused():
    """8. A deposed leader would serve a log that is no longer the partition's (KIP-320)."""
    world, first, second, _, controller = await staged(STEADY)
    part(world, first, controller)
    await hand_lead_to(world, second)
    refusals = (first, 1, Code.UNKNOWN_LEADER_EPOCH), (second, 0, Code.FENCED_LEADER_EPOCH)
    for machine, epoch, code in refusals:
        wanted = log_offsets.ListOffsetsPartition(
            partition_index=0, current_leader_epoch=epoch, timestamp=LATEST
        )
        topic = log_offsets.ListOffsetsTopic(name=NAME.topic, partitions=[wanted])
        request = log_offsets.ListOffsetsRequest(replica_id=-1, topics=[topic])
        answers = [
            await fetched(world, machine, 0, current_leader_epoch=epoch),
            await epoch_end(world, machine, leader_epoch=0, current_leader_epoch=epoch),
            (await ask(world, machine, request)).topics[0].partitions[0],
        ]
        assert {answer.error_code for answer in answers} == {code}, "served in another epoch"


@scenario((rules.apply_a_response_in_any_role, "replicas disagree"))
async def test_a_fetch_response_that_arrives_after_an_election_is_dropped():
    """8. The old leader's records would enter the new leader's epoch (KAFKA-13207)."""
    world, first, second, third, _ = await staged(STEADY)
    await place(world, "other", [first, second])  # keeps the fetcher and its connection alive
    await asyncio.sleep(0.2)  # until a fetch for both topics waits at the leader
    once(
        world,
        lambda: log_of(first).offsets.log_end_offset == 2,
        lambda: part(world, first, second, third),
    )
    await produce(world, first, batch(b"late"), acks=1)
    await hand_lead_to(world, second)
    heal(world)
    await asyncio.sleep(4)
    assert log_of(second).offsets.log_end_offset == 1
    assert await values(world) == [b"first"]


@scenario((rules.count_a_diverged_fetch, f"{LACKS}|counted"))
async def test_a_diverged_fetch_moves_no_high_watermark():
    """9. Its offset is the same as the leader's, but its records are not (KAFKA-13141)."""
    world, first, second, third, _ = await staged(STEADY)
    part(world, first, second, third)
    await produce(world, first, batch(b"diverged"), acks=1)
    await hand_lead_to(world, second)
    await produce(world, second, batch(b"second"), acks=1)
    await wait(world, lambda: log_of(third).offsets.log_end_offset == 2, "no copy")
    answer = await fetched(world, second, 2, first, current_leader_epoch=1, last_fetched_epoch=0)
    assert answer.diverging_epoch.end_offset == 1
    assert log_of(second).offsets.high_watermark == 1, "counted"
    first.crash()
    await wait(world, lambda: log_of(second).offsets.high_watermark == 2, "no commit")
    heal(world)
    first.start()
    when_cut = []
    once(
        world,
        lambda: first.serving and log_of(first).offsets.log_end_offset == 1,
        lambda: when_cut.append(log_of(first).offsets.high_watermark),
    )
    assert await values(world) == [b"first", b"second"]
    assert when_cut in ([0], [1])


@scenario()
async def test_a_follower_of_an_idle_log_hears_the_high_watermark_after_it_has_truncated():
    """9. It ignores the one in a diverging answer, and a session repeats nothing (KAFKA-14704)."""
    world, first, second, third, _ = await staged(STEADY)
    assert await write(world, b"second")
    part(world, first, second, third)
    await produce(world, first, batch(b"diverged"), acks=1)
    first.crash()
    await leads(world, second)
    heal(world)
    first.start()
    await converged(world)
    assert log_of(first).offsets.high_watermark == 2


@scenario((seeded.report_a_new_leaders_lagging_end, "went back"))
async def test_a_new_leader_reports_no_end_below_its_predecessors():
    """10. Its high watermark lags, so the partition would seem to shrink (KIP-207)."""
    world, first, second, third, _ = await staged()
    part(world, second, third)
    at_next_commit(world, first, first.crash)
    await write(world, b"second")
    await leads(world, second)
    await asyncio.sleep(1)
    cluster = world.client("asker")
    await cluster.retry(partial(cluster.refresh, [NAME.topic]), WAIT_MS)
    [end] = await asyncio.gather(list_offset(cluster, NAME, LATEST), return_exceptions=True)
    assert getattr(end, "code", None) == Code.OFFSET_NOT_AVAILABLE, "the end went back"
    heal(world)
    end = await cluster.retry(partial(list_offset, cluster, NAME, LATEST), WAIT_MS)
    assert end.offset == 2


@scenario((seeded.elect_uncleanly, LACKS))
async def test_an_unclean_election_happens_on_request_only_and_shows():
    """11. A replica outside the ISR leads, and committed records vanish (KAFKA-13587)."""
    world, first, second, third, _ = await staged()
    third.crash()
    await isr_is(world, first, second)
    assert await write(world, b"given up")
    first.crash()
    second.crash()
    await isr_is(world)
    third.start()
    await asyncio.sleep(10)
    before = world.state(*NAME)
    assert before.leader == NO_LEADER
    states = []
    allow_losses(world)
    world.on_states = lambda: states.append(world.state(*NAME))
    request = leadership.ElectLeadersRequest(election_type=1, timeout_ms=1000)
    await ask(world, controller_of(world), request)
    await wait(world, lambda: states and not states[-1].recovering, "still recovering")
    assert (states[0].leader, states[0].recovering) == (third.id, True)
    assert states[0].leader_epoch > before.leader_epoch
    reader = await fetched(world, third, 2, last_fetched_epoch=0)
    assert reader.diverging_epoch.end_offset == 1
    first.start()
    second.start()
    assert await values(world) == [b"first"]
    check_copies(world)
