"""Scenarios 26 to 30: retries, late requests, and coordinators that change."""

import asyncio
from contextlib import suppress

from protocol.errors import Code
from protocol.messages.transactions import (
    WritableTxnMarker,
    WritableTxnMarkerTopic,
    WriteTxnMarkersRequest,
)
from tests.harness.groups.requests import Requests, codes
from tests.harness.simulation.scenarios import rules
from tests.harness.simulation.scenarios.stage import (
    NAME,
    STEADY,
    alone,
    ask,
    at_next_commit,
    batch,
    heal,
    leads,
    log_of,
    part,
    place,
    produce,
    scenario,
    staged,
    values,
    wait,
)
from tests.harness.simulation.scenarios.transactor import (
    GROUP,
    MACHINE,
    OFFSETS,
    STATES,
    transactor,
)
from tests.system.simulation import test_safety_rules as seeded

REQUESTS = Requests(GROUP, NAME.topic)


def sent(value, sequence, epoch=0):
    return batch(value, producer_id=77, producer_epoch=epoch, base_sequence=sequence)


async def committed_offset(world):
    """The group's stable offset, or else the error code."""
    coordinator = world.brokers[world.state(*OFFSETS).leader]
    for _ in range(50):
        [group] = (await ask(world, coordinator, REQUESTS.fetch([0], require_stable=True))).groups
        if not group.error_code:
            [found] = group.topics[0].partitions
            return Code(found.error_code) if found.error_code else found.committed_offset
        await asyncio.sleep(0.1)
    return Code(group.error_code)


async def join(world, coordinator, instance, member="", **timeouts):
    """As the only member. Returns how it names itself in a transactional commit."""
    joined = await ask(world, coordinator, REQUESTS.join(member, instance, **timeouts))
    member, generation = joined.member_id, joined.generation_id
    request = REQUESTS.sync(member, generation, {member: b""}, instance)
    assert not (await ask(world, coordinator, request)).error_code
    return {"member_id": member, "generation_id": generation, "group_instance_id": instance}


@scenario((rules.remember_one_batch, "not known"), (seeded.append_a_retry_again, "not known"))
async def test_a_new_leader_answers_five_retries_with_their_first_offsets():
    """26. After any other answer, the client sends them again under a new epoch (KAFKA-5494)."""
    world, first, second, *_ = await staged()
    written = [b"%d" % number for number in range(5)]
    in_flight = [sent(value, sequence) for sequence, value in enumerate(written)]
    for data in in_flight:
        await produce(world, first, data)
    first.crash()
    await leads(world, second)
    answers = [await produce(world, second, data) for data in in_flight]
    assert [answer.base_offset for answer in answers] == [1, 2, 3, 4, 5], "a retry is not known"
    first.start()
    assert await values(world) == [b"first", *written]


@scenario((seeded.acknowledge_before_the_commit, "acknowledged"))
async def test_a_retry_is_acknowledged_only_once_its_first_copy_is_committed():
    """26. That the leader has the batch does not mean that it will survive (KAFKA-5494)."""
    world, first, second, third, _ = await staged()
    part(world, first, second, third)
    data = sent(b"second", 0)
    attempts = [world.spawn(produce(world, first, data)) for _ in range(2)]
    await asyncio.sleep(2)
    assert not any(attempt.done() for attempt in attempts), "acknowledged"
    heal(world)
    assert [answer.base_offset for answer in await asyncio.gather(*attempts)] == [1, 1]


@scenario((rules.forget_producers_with_their_records, "forgotten"))
async def test_a_producer_is_known_and_its_zombie_fenced_after_retention_took_its_records():
    """27. A log that has forgotten a producer takes any epoch and sequence (KIP-360)."""
    world, first, second, *_ = await staged(settings={"retention.ms": "5000"})
    data = sent(b"second", 0, epoch=1)
    await produce(world, first, data)
    await wait(world, lambda: log_of(second).offsets.log_start_offset == 2, "nothing is deleted")
    first.crash()
    await leads(world, second)
    zombie = await produce(world, second, sent(b"zombie", 0))
    assert zombie.error_code == Code.INVALID_PRODUCER_EPOCH, "forgotten"
    assert (await produce(world, second, data)).base_offset == 1


@scenario((rules.expire_a_producer_in_a_transaction, "forgotten"))
async def test_a_producer_expires_by_the_time_since_its_marker_and_not_before_it():
    """27. Forgotten too early, its transaction hangs or its epoch is lost (KAFKA-9144)."""
    expiry = {"producer.id.expiration.ms": 5000, "producer.id.expiration.check.interval.ms": 500}
    world, first, *_, controller = await staged(expiry)
    producer = await transactor(world, [controller])
    producer_id, known = producer.identity["producer_id"], log_of(first).producers
    await producer.write(b"second")
    await asyncio.sleep(10)
    assert producer_id in known, "forgotten"
    await producer.finish(commit=True)
    await asyncio.sleep(3)
    assert producer_id in known
    await asyncio.sleep(3)
    assert producer_id not in known
    assert await values(world, read_committed=True) == [b"first", b"second"]


@scenario((rules.forget_who_raised_the_epoch, "fenced itself"))
async def test_raising_an_epoch_is_safe_to_retry_at_a_new_coordinator():
    """27. A producer whose answer was lost would be fenced by its own first attempt (KIP-360)."""
    world, *replicas, _ = await staged()
    producer = await transactor(world, replicas)
    claim = producer.identity
    assert not await producer.init(**claim)
    raised = producer.identity
    replicas[0].crash()
    await leads(world, replicas[1], STATES)
    assert not await producer.init(**claim), "it fenced itself"
    assert producer.identity == raised != claim


async def after_a_transaction():
    """Its broker leads the topic and the offsets, and has asked the coordinator once."""
    world, *replicas, controller = await staged()
    producer = await transactor(world, [controller], replicas)
    await producer.write(b"second")
    await producer.finish(commit=True)
    return world, producer, replicas[0], controller


async def overtaken_by_the_abort(world, producer, path, attempt):
    """Hold up on one path what the attempt sends, until the markers are written."""
    world.wires.cuts[path] = True
    late = world.spawn(attempt)
    await asyncio.sleep(0.3)
    world.wires.cuts.clear()  # what is stuck stays so, for now
    await producer.finish(commit=False)
    world.wires.retry_stalled()
    return await late


@scenario((rules.append_without_asking_the_coordinator, "it hangs"))
async def test_records_and_offsets_that_arrive_after_their_abort_open_no_transaction():
    """28. No coordinator would ever end it, and readers would wait for good (KIP-890)."""
    world, producer, *_ = await after_a_transaction()
    assert not await producer.add()
    assert not await producer.add_offsets()
    await producer.finish(commit=False)
    late = [await producer.produce(b"late"), await producer.commit_offset(1)]
    assert late == [Code.TRANSACTION_ABORTABLE] * 2, "it hangs"
    assert await values(world, read_committed=True) == [b"first", b"second"]
    assert await committed_offset(world) == -1


@scenario((rules.overlook_a_marker_since_the_question, "it hangs"))
async def test_a_marker_that_overtakes_the_coordinators_yes_refuses_the_records():
    """28. The transaction ends between the check and the append (KAFKA-14884)."""
    world, producer, leader, coordinator = await after_a_transaction()
    assert not await producer.add()
    path, attempt = (coordinator.name, leader.name), producer.produce(b"late")
    code = await overtaken_by_the_abort(world, producer, path, attempt)
    assert code == Code.INVALID_TXN_STATE, "it hangs"
    assert await values(world, read_committed=True) == [b"first", b"second"]


@scenario((rules.overlook_a_marker_since_the_question, "it hangs"))
async def test_a_marker_that_overtakes_the_coordinators_yes_refuses_the_offsets():
    """28. They would stay pending, and no consumer of the group could start (KAFKA-15449)."""
    world, producer, leader, coordinator = await after_a_transaction()
    assert not await producer.add_offsets()
    path, attempt = (coordinator.name, leader.name), producer.commit_offset(1)
    code = await overtaken_by_the_abort(world, producer, path, attempt)
    assert code == Code.INVALID_TXN_STATE, "it hangs"
    assert await committed_offset(world) == -1


async def with_a_late_commit(world, producer, coordinator):
    """An EndTxn is held up, repeated on a new connection, and arrives in the next transaction."""
    world.wires.cuts[MACHINE, coordinator.name] = True
    late = asyncio.gather(producer.end(commit=True), return_exceptions=True)
    await asyncio.sleep(0.3)
    world.wires.cuts.clear()
    producer.reconnect()
    await producer.finish(commit=True)
    await producer.write(b"half")
    world.wires.retry_stalled()
    await late


@scenario((rules.take_an_end_from_any_connection, "cannot end as its producer chose"))
async def test_a_late_end_on_a_connection_that_the_producer_left_spares_its_next_transaction():
    """29. An EndTxn does not say which transaction it ends (KIP-890, KAFKA-17754)."""
    world, producer, _, coordinator = await after_a_transaction()
    await producer.write(b"third")
    await with_a_late_commit(world, producer, coordinator)
    await producer.finish(commit=False)
    assert await values(world, read_committed=True) == [b"first", b"second", b"third"]


@scenario()
async def test_a_late_end_that_was_the_first_on_its_connection_still_ends_the_next_transaction():
    """29. The limit of the rule: nothing shows that this connection is the older (KAFKA-17754)."""
    world, producer, _, coordinator = await after_a_transaction()
    await producer.write(b"third")
    producer.reconnect()
    assert await producer.init(producer_id=99, producer_epoch=0)  # opens it, and changes nothing
    await with_a_late_commit(world, producer, coordinator)
    assert await producer.end(commit=False) == Code.INVALID_TXN_STATE
    assert await values(world, read_committed=True) == [b"first", b"second", b"third", b"half"]


@scenario((rules.hide_pending_offsets, "an offset that may yet change"))
async def test_a_new_coordinator_withholds_an_offset_that_a_transaction_may_yet_change():
    """30. A new member would process again what the transaction has processed (KIP-447)."""
    world, producer, first, _ = await after_a_transaction()
    assert not await producer.add_offsets()
    assert not await producer.commit_offset(2)
    first.crash()
    await wait(world, lambda: world.state(*OFFSETS).leader != first.id, "no election")
    answer = await committed_offset(world)
    assert answer is Code.UNSTABLE_OFFSET_COMMIT, "it gave an offset that may yet change"
    await producer.finish(commit=True)
    assert await committed_offset(world) == 2


@scenario((rules.take_offsets_from_any_member, "a zombie committed"))
async def test_a_transaction_commits_no_offsets_for_an_old_generation_or_a_stranger():
    """30. Its partitions have another owner by now (KIP-447)."""
    world, producer, coordinator, _ = await after_a_transaction()
    old = await join(world, coordinator, "one")
    new = await join(world, coordinator, "one", old["member_id"])
    stranger = new | {"member_id": "stranger", "group_instance_id": None}
    assert not await producer.add_offsets()
    answers = [await producer.commit_offset(1, **member) for member in (old, stranger, new)]
    assert answers == [Code.ILLEGAL_GENERATION, Code.UNKNOWN_MEMBER_ID, 0], "a zombie committed"


@scenario((rules.load_to_the_high_watermark, "forgotten"))
async def test_a_new_coordinator_knows_a_commit_above_its_high_watermark():
    """30. The last commits that its predecessor acknowledged lie there."""
    world, first, second, third, _ = await staged()
    await place(world, OFFSETS.topic, [first, second, third], {"cleanup.policy": "compact"})
    part(world, second, third)
    at_next_commit(world, first, lambda: part(world, first, second, third), OFFSETS)
    assert codes(await ask(world, first, REQUESTS.commit(1))) == [0]
    first.crash()
    await leads(world, second, OFFSETS)
    await asyncio.sleep(1)
    assert log_of(second, OFFSETS).offsets.high_watermark == 0
    heal(world)
    assert await committed_offset(world) == 1, "forgotten"


@scenario((rules.leave_prepared_transactions, "stuck"))
async def test_a_new_coordinator_finishes_a_prepared_commit_and_fences_the_old_ones_markers():
    """30. The decision is logged, and its coordinator dies before any marker (KIP-98)."""
    world, first, second, third, _ = await staged(STEADY)
    producer = await transactor(world, [second, third, first])
    await producer.write(b"second")
    at_next_commit(world, second, second.crash, STATES)
    with suppress(OSError):
        await producer.end(commit=True)
    assert log_of(first).offsets.log_end_offset == 2
    await wait(world, lambda: log_of(first).offsets.last_stable_offset == 3, "no marker")
    stale = WritableTxnMarker(
        **producer.identity,
        transaction_result=False,
        topics=[WritableTxnMarkerTopic(name=NAME.topic, partition_indexes=[0])],
        coordinator_epoch=0,
    )
    [answer] = (await ask(world, first, WriteTxnMarkersRequest(markers=[stale]))).markers
    assert codes(answer) == [Code.TRANSACTION_COORDINATOR_FENCED]
    second.start()
    assert await values(world, read_committed=True) == [b"first", b"second"]


@scenario((rules.let_the_last_to_end_win, "the older commit won"))
async def test_the_offset_that_is_later_in_the_log_wins_before_and_after_a_handover():
    """30. Compaction goes by the log's order, so memory must too."""
    world, producer, first, _ = await after_a_transaction()
    assert not await producer.add_offsets()
    assert not await producer.commit_offset(1)
    assert codes(await ask(world, first, REQUESTS.commit(2))) == [0]
    await producer.finish(commit=True)
    assert await committed_offset(world) == 2, "the older commit won"
    first.crash()
    await wait(world, lambda: world.state(*OFFSETS).leader != first.id, "no election")
    assert await committed_offset(world) == 2


@scenario((rules.expire_offsets_in_a_rebalance, "expired"))
async def test_an_old_offset_does_not_expire_during_a_rebalance():
    """30. For that moment, the group seems to consume nothing (KAFKA-13636)."""
    retention = {"offsets.retention.minutes": 1, "offsets.retention.check.interval.ms": 5000}
    world, only = await alone(properties=retention)
    await place(world, OFFSETS.topic, [only], {"cleanup.policy": "compact"})
    long = {"session_timeout_ms": 300_000, "rebalance_timeout_ms": 300_000}
    member = await join(world, only, "one", **long)
    commit = REQUESTS.commit(1, member["member_id"], member["generation_id"])
    assert codes(await ask(world, only, commit)) == [0]
    joining = world.client("two").call_at(only.address, REQUESTS.join("", "two", **long), 300_000)
    world.spawn(joining)
    await asyncio.sleep(90)
    [group] = (await ask(world, only, REQUESTS.describe())).groups
    assert group.group_state == "PreparingRebalance"
    assert await committed_offset(world) == 1, "expired"
