"""Idempotence and transactions, as one log sees them."""

import pytest

from protocol.errors import Code
from tests.harness.storage.rig import (
    START_MS,
    Rig,
    append,
    end_transaction,
    on_a_loop,
    path,
    refusal,
)


def send(log, sequence, count=1, producer_id=7, producer_epoch=0, transactional=False):
    return append(
        log,
        *[b"value"] * count,
        producer_id=producer_id,
        producer_epoch=producer_epoch,
        base_sequence=sequence,
        transactional=transactional,
    )


@pytest.mark.parametrize("how", ["stop", "kill"])
@on_a_loop
async def test_a_retry_of_any_of_the_last_five_batches_gets_its_offset_after_a_restart(how):
    rig = Rig({"segment.bytes": 200})
    log = await rig.start()
    offsets = [send(log, sequence, count=2) for sequence in range(0, 12, 2)]
    await rig.settle()
    await rig.logs.save_checkpoints()
    log = await rig.restart(how)
    assert [send(log, sequence, count=2) for sequence in range(2, 12, 2)] == offsets[1:]
    assert log.offsets.log_end_offset == 12
    with refusal(Code.OUT_OF_ORDER_SEQUENCE_NUMBER):
        send(log, 0, count=2)


@on_a_loop
async def test_sequences_must_follow_on_and_wrap_round():
    log = await Rig().start()
    send(log, (1 << 31) - 2, count=3)
    with refusal(Code.OUT_OF_ORDER_SEQUENCE_NUMBER):
        send(log, 2)
    assert send(log, 1) == 3


@on_a_loop
async def test_a_new_epoch_starts_at_sequence_zero_and_fences_the_old():
    log = await Rig().start()
    send(log, 0)
    with refusal(Code.OUT_OF_ORDER_SEQUENCE_NUMBER):
        send(log, 1, producer_epoch=1)
    assert send(log, 0, producer_epoch=1) == 1
    with refusal(Code.INVALID_PRODUCER_EPOCH):
        send(log, 1)


@on_a_loop
async def test_markers_are_fenced_by_both_epochs():
    log = await Rig().start()
    send(log, 0, transactional=True)
    end_transaction(log, 7, False, producer_epoch=1, coordinator_epoch=5)
    with refusal(Code.TRANSACTION_COORDINATOR_FENCED):
        end_transaction(log, 7, True, producer_epoch=1, coordinator_epoch=4)
    with refusal(Code.INVALID_PRODUCER_EPOCH):
        end_transaction(log, 7, True, producer_epoch=0, coordinator_epoch=5)
    with refusal(Code.INVALID_PRODUCER_EPOCH):
        send(log, 1, transactional=True)


@on_a_loop
async def test_a_plain_batch_may_not_enter_an_open_transaction():
    log = await Rig().start()
    send(log, 0, transactional=True)
    with refusal(Code.INVALID_TXN_STATE):
        send(log, 1)


@on_a_loop
async def test_the_last_stable_offset_waits_until_the_marker_is_replicated():
    log = await Rig().start()
    append(log, b"plain")
    send(log, 0, transactional=True)
    send(log, -1, producer_id=8, transactional=True)
    marker = end_transaction(log, 7, True)
    log.advance_high_watermark(marker)
    assert log.offsets.last_stable_offset == 1
    log.advance_high_watermark(marker + 1)
    assert log.offsets.last_stable_offset == 2


@on_a_loop
async def test_truncating_a_marker_opens_its_transaction_again():
    log = await Rig().start()
    send(log, 0, count=2, transactional=True)
    end_transaction(log, 7, False)
    log.advance_high_watermark(3)
    await log.truncate_to(2)
    assert (log.offsets.last_stable_offset, log.aborted_transactions(0, 2)) == (0, [])


@pytest.mark.parametrize("spoiled", [None, path(2, ".txnindex"), path(6, ".snapshot")])
@on_a_loop
async def test_the_aborts_that_overlap_a_range_are_known_after_a_restart(spoiled):
    rig = Rig({"segment.bytes": 160})
    log = await rig.start()
    send(log, 0, transactional=True)
    send(log, 0, producer_id=8, transactional=True)
    end_transaction(log, 7, False)
    end_transaction(log, 8, True)
    send(log, 1, producer_id=8, transactional=True)
    end_transaction(log, 8, False)
    await rig.stop()
    if spoiled:
        rig.drive.flip(spoiled, 1)
    log = await rig.start()
    assert log.aborted_transactions(0, 6) == [(7, 0), (8, 4)]
    assert (
        log.aborted_transactions(0, 1),
        log.aborted_transactions(3, 4),
        log.aborted_transactions(5, 6),
    ) == ([(7, 0)], [], [(8, 4)])


@on_a_loop
async def test_an_abort_does_not_outlive_a_marker_that_a_crash_took():
    rig = Rig()
    log = await rig.start()
    send(log, 0, transactional=True)
    log.roll()
    end_transaction(log, 7, False)
    log.segments[-1].write_indexes()
    await rig.kill()
    rig.disk.write(path(1), b"")
    log = await rig.start()
    assert (log.aborted_transactions(0, 1), log.producers[7].transaction_offset) == ([], 0)


@on_a_loop
async def test_a_producer_expires_by_the_brokers_clock_and_never_within_a_transaction():
    rig = Rig()
    log = await rig.start()
    send(log, 0, producer_id=1)
    send(log, 0, producer_id=2, transactional=True)
    rig.clock.ms = START_MS + 2 * rig.storage_config.producer_id_expiration_ms
    send(log, 0, producer_id=3)
    await rig.logs.expire_producers()
    assert list(log.producers) == [2, 3]
    assert await rig.logs.highest_producer_id() == 3


@on_a_loop
async def test_the_highest_producer_id_counts_those_that_have_expired():
    rig = Rig()
    send(await rig.start(), 0, producer_id=5_000_000)
    rig.clock.ms = START_MS + 2 * rig.storage_config.producer_id_expiration_ms
    await rig.logs.expire_producers()
    assert not (await rig.restart()).producers
    assert await rig.logs.highest_producer_id() == 5_000_000


@pytest.mark.parametrize("how", ["stop", "kill"])
@pytest.mark.parametrize("timestamp", [0, 2 * START_MS])
@on_a_loop
async def test_a_producers_own_timestamps_do_not_age_it_after_a_restart(how, timestamp):
    rig = Rig()
    append(await rig.start(), b"a", timestamp=timestamp, producer_id=7, base_sequence=0)
    log = await rig.restart(how)
    await rig.logs.expire_producers()
    assert list(log.producers) == [7]
    rig.clock.ms += rig.storage_config.producer_id_expiration_ms + 1
    await rig.logs.expire_producers()
    assert not log.producers


@on_a_loop
async def test_a_truncation_that_has_to_repair_a_segment_still_forgets_the_truncated_batches():
    """Otherwise a retry of such a batch would be acknowledged, and never appended."""
    rig = Rig()
    log = await rig.start()
    send(log, 0, producer_id=8, transactional=True)
    end_transaction(log, 8, commit=True)
    send(log, 0)
    send(log, 1)
    rig.drive.flip(path(0), log.segments[0].locate(1)[0] + 69)
    await log.truncate_to(3)
    assert (send(log, 1), log.offsets.log_end_offset) == (3, 4)
