"""A log's offsets keep their order, and its damage goes through the states that it should."""

import pytest

from protocol.errors import Code
from storage.log.damage import DamageState
from storage.log.offsets import LogOffsets
from storage.producer_state.producers import ProducerStates
from tests.harness.storage.rig import Rig, fetch, fill, on_a_loop, path, refusal


def in_order(offsets):
    return (
        offsets.log_start_offset,
        offsets.last_stable_offset,
        offsets.high_watermark,
        offsets.log_end_offset,
    )


def test_no_offset_advances_past_the_next_one():
    offsets = LogOffsets(0, 10)
    offsets.advance_high_watermark(4, ProducerStates())
    offsets.advance_log_start_offset(99)
    assert in_order(offsets) == (4, 4, 4, 10)
    offsets.advance_high_watermark(99, ProducerStates())
    assert in_order(offsets) == (4, 10, 10, 10)


def test_a_truncation_lowers_every_offset_above_it():
    offsets = LogOffsets(0, 10)
    offsets.restore(6, 8, ProducerStates())
    offsets.mark_flushed(10)
    offsets.mark_cleaned(7)
    offsets.begin_truncation(5)
    offsets.end_truncation(5)
    assert (*in_order(offsets), offsets.recovery_point, offsets.first_dirty_offset) == (5,) * 6


@pytest.mark.parametrize(
    ("change", "offset"),
    [
        (LogOffsets.advance_log_end_offset, 9),
        (LogOffsets.mark_flushed, 11),
        (LogOffsets.mark_cleaned, 11),
        (LogOffsets.end_truncation, 5),  # without `begin_truncation`
    ],
)
def test_a_change_that_would_break_the_order_is_a_fault(change, offset):
    offsets = LogOffsets(0, 10)
    offsets.advance_high_watermark(8, ProducerStates())
    with pytest.raises(AssertionError):
        change(offsets, offset)


@on_a_loop
async def test_a_damaged_log_is_unreadable_only_while_it_is_both_trusted_and_replaceable():
    rig = Rig()
    log = await rig.start()
    fill(log, 3)
    rig.drive.flip(path(0), log.segments[0].locate(1)[0] + 80)
    await rig.logs.scrub()
    assert (log.damage.state, bool(await fetch(log, 0))) == (DamageState.UNREPORTED, True)
    log.damage.set_replaceable(True)
    with refusal(Code.KAFKA_STORAGE_ERROR):
        await fetch(log, 0)
    log.damage.mark_reported()
    assert (log.damage.state, bool(await fetch(log, 0))) == (DamageState.REPORTED, True)
    await log.truncate_to(1)
    assert log.damage.state is DamageState.NONE
