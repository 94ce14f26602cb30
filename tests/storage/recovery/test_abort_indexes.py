"""A transaction index that is missing, cut short or stale never passes for a true one."""

import pytest

from storage import files
from storage.producer_state.producers import ProducerStates
from storage.segment.index import ABORT_ENTRY
from tests.harness.storage.rig import Rig, append, end_transaction, flush, on_a_loop, path
from tests.harness.storage.workbench import workbench

CHECKSUMS = f"/a/events-0/{files.TXN_CHECKSUMS}"
ABORTED = [(7, 0), (8, 2), (7, 6), (8, 8)]


def send(log, producer_id, value=b"v"):
    fields = {"producer_id": producer_id, "producer_epoch": 0, "transactional": True}
    append(log, value, **fields)


async def stopped(how="stop"):
    """Segments from 0, 3 and 10. The second has three aborts, one of them begun in the first."""
    rig = Rig()
    log = await rig.start()
    for producer_id, commit in ((7, False), (8, False), (7, True), (7, False), (8, False)):
        send(log, producer_id)
        if log.offsets.log_end_offset == 3:
            log.roll()
        end_transaction(log, producer_id, commit)
    log.roll()
    send(log, 7)
    end_transaction(log, 7, True)
    await flush(log)
    await rig.logs.save_checkpoints()
    await getattr(rig, how)()
    return rig


def remove_all(rig):
    for name in rig.names(files.TXN_INDEX):
        rig.disk.remove(f"/a/events-0/{name}")


def rewrite(change):
    file = path(3, files.TXN_INDEX)
    return lambda rig: rig.disk.write(file, change(rig.disk.read(file)))


WIDTH = ABORT_ENTRY.size
MISHAPS = {
    "one is missing": lambda rig: rig.disk.remove(path(3, files.TXN_INDEX)),
    "all are missing": remove_all,
    "emptied": rewrite(lambda data: b""),
    "cut at an entry": rewrite(lambda data: data[:-WIDTH]),
    "cut within an entry": rewrite(lambda data: data[:-3]),
    "lists a commit": rewrite(
        lambda data: data[:WIDTH] + ABORT_ENTRY.pack(0, 7, 4, 5, 6) + data[WIDTH:]
    ),
    "names another producer": rewrite(lambda data: data[:9] + b"\x09" + data[10:]),
}


@pytest.mark.parametrize("has_checksums", [True, False], ids=["ours", "another program's"])
@pytest.mark.parametrize("how", ["stop", "kill"])
@pytest.mark.parametrize("mishap", MISHAPS)
@on_a_loop
async def test_a_wrong_index_is_rebuilt(mishap, how, has_checksums, caplog):
    rig = await stopped(how)
    sound = rig.disk.read(path(3, files.TXN_INDEX))
    MISHAPS[mishap](rig)
    if not has_checksums:
        rig.disk.remove(CHECKSUMS)
    assert (await rig.start()).aborted_transactions(0, 12) == ABORTED
    assert f"Rebuilding {path(3, files.TXN_INDEX)}" in caplog.text
    assert rig.disk.read(path(3, files.TXN_INDEX)) == sound
    assert (await rig.restart("lose_power")).aborted_transactions(0, 12) == ABORTED


@on_a_loop
async def test_a_first_offset_that_has_rotted_is_corrected():
    rig = await stopped()
    rig.drive.find(path(3, files.TXN_INDEX)).data[WIDTH + 17] = 4  # would hide a commit
    assert (await rig.start()).aborted_transactions(0, 12) == ABORTED


@pytest.mark.parametrize("lost", [files.TXN_CHECKSUMS, files.TXN_INDEX])
@on_a_loop
async def test_the_loss_is_noticed_after_the_producers_have_expired(lost):
    rig = await stopped()
    log = await rig.start()
    log.producer_state.adopt(ProducerStates())
    append(log, b"later")
    await rig.stop()
    remove_all(rig)
    if lost == files.TXN_CHECKSUMS:  # as when every file but the logs and snapshots is removed
        for name in rig.names("index") + rig.names(lost):
            rig.disk.remove(f"/a/events-0/{name}")
    assert (await rig.start()).aborted_transactions(0, 12) == ABORTED


@on_a_loop
async def test_an_abort_outlives_a_marker_that_damage_takes():
    rig = await stopped()
    rig.disk.remove(CHECKSUMS)
    for position in (70, 71):
        rig.drive.flip(path(3), position)
    log = await rig.start()
    assert (log.damage.from_offset, log.aborted_transactions(0, 12)) == (3, ABORTED)


@on_a_loop
async def test_only_the_first_start_reads_a_log_that_has_no_checksums(caplog):
    rig = Rig({"segment.bytes": 1 << 20})
    log = await rig.start()
    for number in range(1500):
        send(log, 7, bytes(2000))
        end_transaction(log, 7, commit=bool(number % 100))
    await rig.stop()
    rig.disk.remove(CHECKSUMS)
    before = {name: rig.disk.read(f"/a/events-0/{name}") for name in rig.names()}
    await rig.start()
    await rig.stop()
    assert before == {name: rig.disk.read(f"/a/events-0/{name}") for name in before}
    rig.drive.bytes_read = 0
    log = await rig.start()
    assert rig.drive.bytes_read < 15_000 * len(log.segments)
    assert len(log.aborted_transactions(0, log.offsets.log_end_offset)) == 15
    assert not caplog.text


@on_a_loop
async def test_a_log_without_transactions_has_no_checksums():
    rig = Rig()
    append(await rig.start(), b"v", producer_id=7, producer_epoch=0, base_sequence=0)
    await rig.stop()
    assert not rig.disk.exists(CHECKSUMS)


@on_a_loop
async def test_a_rebuild_does_not_reopen_a_transaction_that_compaction_has_removed(tmp_path):
    async with workbench(tmp_path, {"segment.bytes": "100", "delete.retention.ms": "1"}) as bench:
        bench.write("a=1", producer=1, transactional=True)
        bench.end(1, commit=False)
        bench.write("b=1")
        bench.log.producer_state.adopt(ProducerStates())
        for _ in range(3):
            await bench.clean(after_ms=10)
        assert bench.contents() == "2:b=1"
    (tmp_path / "topic-0" / f"{1:020}.txnindex").write_bytes(b"damaged")
    (tmp_path / "topic-0" / f"{0:020}.txnindex").write_bytes(b"damaged")
    async with workbench(tmp_path) as bench:
        assert bench.log.offsets.last_stable_offset == 3


@on_a_loop
async def test_a_truncation_that_meets_a_rotten_marker_sets_it_aside():
    rig = Rig()
    log = await rig.start()
    for _ in range(2):
        send(log, 7)
        end_transaction(log, 7, commit=False)
    for byte in (68, 69):
        rig.drive.flip(path(0), log.segments[0].locate(1)[0] + byte)
    await log.truncate_to(3)
    assert (log.damage.from_offset, log.offsets.log_end_offset) == (1, 3)


@pytest.mark.parametrize("offset", [3, 5, 11])
@pytest.mark.parametrize("byte", [0, 7, 11, 16, 18, 22, 26, 50, 69, 77])
@on_a_loop
async def test_a_marker_with_one_rotten_byte_is_corrected(offset, byte):
    """Without it, its transaction would stay open, or share the fate of its producer's next."""
    rig = await stopped()
    log = await rig.start()
    segment = log.segments.reaching(offset)
    sound = rig.disk.read(segment.file.path)
    rig.drive.flip(segment.file.path, segment.locate(offset)[0] + byte)
    await rig.logs.scrub()
    assert (log.damaged, rig.disk.read(segment.file.path)) == (False, sound)
