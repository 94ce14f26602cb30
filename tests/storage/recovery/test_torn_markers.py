"""A transaction marker that a power loss has torn is no damage, and a false one ends nothing."""

from protocol.records.batch import CONTROL, HEADER_BYTES, assemble, read_header
from tests.harness.storage.rig import Rig, append, batch_of, end_transaction, on_a_loop, path


@on_a_loop
async def test_a_marker_whose_first_bytes_were_in_a_lost_sector_ends_the_log():
    rig = Rig()
    log = await rig.start()
    fields = {"producer_id": 7, "producer_epoch": 0, "base_sequence": 0, "transactional": True}
    value = next(bytes(n) for n in range(500) if len(batch_of(bytes(n))) == 496)
    append(log, value, **fields)
    end_transaction(log, 7, commit=True)
    append(log, b"later")
    await rig.kill()
    rig.drive.find(path(0)).data[496:512] = bytes(16)
    log = await rig.start()
    assert (log.offsets.log_end_offset, log.damaged) == (1, False)


@on_a_loop
async def test_a_sound_control_batch_that_holds_no_marker_is_copied_and_replayed():
    rig = Rig()
    log = await rig.start()
    fields = {"producer_id": 7, "producer_epoch": 0, "base_sequence": 0, "transactional": True}
    append(log, b"open", **fields)
    plain = batch_of(b"no marker", offset=1, **fields)
    header = read_header(plain)
    batch = assemble(header._replace(attributes=header.attributes | CONTROL), plain[HEADER_BYTES:])
    assert log.append_as_follower(memoryview(batch), rig.clock.ms) == len(batch)
    log = await rig.restart("kill")
    assert (log.offsets.log_end_offset, log.producers[7].transaction_offset) == (2, 0)
