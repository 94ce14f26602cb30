"""Producer state at a large size: packed entries, snapshots, replays, and the bound on ids."""

import asyncio
from random import Random

import pytest

from protocol.errors import Code, KafkaError
from protocol.records.batch import read_header
from protocol.records.record import build_marker, read_marker
from storage.producer_state import manager, producers, rebuilding
from storage.producer_state.accounts import PrincipalAccounts
from storage.producer_state.producers import ProducerStates
from tests.harness.storage.rig import Rig, append, batch_of, on_a_loop, path, refusal

DAY_MS = 86_400_000


def send(log, producer_id, sequence=0, account=None):
    batch = batch_of(b"value", producer_id=producer_id, producer_epoch=0, base_sequence=sequence)
    now_ms = log.host.clock.now_ms()
    return log.append_as_leader(memoryview(batch), read_header(batch), 0, now_ms, account)[0]


def snapshots(rig):
    return [int(name[:20]) for name in rig.names(".snapshot")]


def history(seed):
    """Yield the arguments of `apply` for transactions of a few producers, at rising offsets."""
    random = Random(seed)
    for offset in range(300):
        producer_id, epoch = random.randrange(8), offset // 100
        if random.random() < 0.3:
            batch = build_marker(producer_id, epoch, random.random() < 0.5, 0, offset)
            yield read_header(batch), offset, read_marker(batch), offset
        else:
            fields = {"producer_id": producer_id, "producer_epoch": epoch, "base_sequence": offset}
            batch = batch_of(b"", timestamp=offset, transactional=True, **fields)
            yield read_header(batch), offset, None, offset


@pytest.mark.parametrize("seed", range(5))
def test_packing_and_copying_change_nothing(seed, monkeypatch):
    plain, packed, copy = ProducerStates(), ProducerStates(), ProducerStates()
    aborts = [plain.apply(*arguments) for arguments in history(seed)]
    monkeypatch.setattr(producers, "_MOST_UNPACKED", 2)
    monkeypatch.setattr(producers, "_ITEMS_PER_PART", 3)
    assert [packed.apply(*arguments) for arguments in history(seed)] == aborts
    for part in packed.parts():
        copy.add_part(part)
    assert dict(plain) == dict(packed) == dict(copy)
    assert sorted(packed.ids()) == sorted(plain)
    assert list(map(copy.stable_offset, range(301))) == list(map(plain.stable_offset, range(301)))


@pytest.mark.parametrize("seed", range(5))
def test_the_last_stable_offset_is_the_first_of_any_transaction_that_has_not_safely_ended(seed):
    states, begun, spans = ProducerStates(), {}, []
    for header, offset, marker, now_ms in history(seed):
        states.apply(header, offset, marker, now_ms)
        if not marker:
            begun.setdefault(header.producer_id, offset)
        elif header.producer_id in begun:
            spans.append((begun.pop(header.producer_id), offset))
    for watermark in range(301):
        firsts = [first for first, marker in spans if marker >= watermark]
        assert states.stable_offset(watermark) == min([watermark, *firsts, *begun.values()])


@on_a_loop
async def test_a_large_snapshot_holds_the_state_at_its_offset_while_appends_go_on():
    rig = Rig()
    log = await rig.start()
    for producer_id in range(6000):
        send(log, producer_id)
    log.roll()
    for producer_id in range(0, 6000, 10):
        send(log, producer_id, 1)
        send(log, producer_id + 6000)
        if not producer_id % 500:
            await asyncio.sleep(0)
    await rig.settle()
    restored = ProducerStates.restore(rig.disk.read(path(6000, ".snapshot")), 6000)
    assert {i: p.last_offset for i, p in restored.items()} == {i: i for i in range(6000)}
    log = await rig.restart("kill")
    assert [send(log, producer_id) for producer_id in (0, 1, 4999)] == [0, 1, 4999]


@on_a_loop
async def test_a_truncation_replays_only_the_batches_since_a_recent_snapshot(monkeypatch):
    monkeypatch.setattr(manager, "SNAPSHOT_INTERVAL_BATCHES", 98)
    rig = Rig()
    log = await rig.start()
    for sequence in range(2001):
        send(log, 7, sequence)
        log.advance_high_watermark(sequence - 10)
        await rig.settle()
    assert snapshots(rig) == [1898, 1998]  # the older is the newest below the high watermark
    before = rig.drive.bytes_read
    await log.truncate_to(1995)
    assert rig.drive.bytes_read - before < log.size_bytes // 4
    assert (send(log, 7, 1994), send(log, 7, 1995), rig.helpers.jobs) == (1994, 1995, [])


@on_a_loop
async def test_snapshots_cost_a_fixed_share_however_many_producers_there_are(monkeypatch):
    monkeypatch.setattr(manager, "SNAPSHOT_INTERVAL_BATCHES", 10)
    rig = Rig()
    log = await rig.start()
    for producer_id in range(2000):
        send(log, producer_id)
        await rig.settle()
    assert 0 < sum(snapshots(rig)) < 2 * 2000  # each has as many entries as its offset says


@on_a_loop
async def test_a_log_without_producers_is_not_flushed_for_snapshots(monkeypatch):
    monkeypatch.setattr(manager, "SNAPSHOT_INTERVAL_BATCHES", 10)
    rig = Rig()
    log = await rig.start()
    for _ in range(50):
        append(log, b"plain")
    await rig.settle()
    assert (snapshots(rig), log.offsets.recovery_point) == ([], 0)


@pytest.mark.parametrize("is_damaged", [False, True])
@on_a_loop
async def test_a_long_replay_runs_in_a_helper_and_outlasts_its_death(is_damaged, monkeypatch):
    monkeypatch.setattr(producers, "_ITEMS_PER_PART", 100)
    rig = Rig()
    log = await rig.start()
    for producer_id in range(rebuilding._SHORT_REPLAY_BYTES // 40):
        send(log, producer_id)
        if producer_id == 50:
            log.roll()
    await rig.settle()
    if is_damaged:
        rig.drive.flip(path(51, ".snapshot"), 20)
    rig.helpers.steps_until_death = 3
    await log.truncate_to(700)
    assert rig.helpers.jobs == ["rebuild_producers"] * (2 + is_damaged)
    assert {i: p.last_offset for i, p in log.producers.items()} == {i: i for i in range(700)}


@on_a_loop
async def test_a_principal_at_its_limit_keeps_its_producers_and_gets_no_new_ones(caplog):
    rig = Rig()
    log = await rig.start()
    accounts = PrincipalAccounts(rig.clock, 3)
    alice, bob = accounts["User:alice"], accounts["User:bob"]
    for producer_id in range(3):
        send(log, producer_id, 0, alice)
    for _ in range(2):
        with pytest.raises(KafkaError, match=r"User:alice .* max\.producer\.ids\.per\.principal"):
            send(log, 3, 0, alice)
    assert len(caplog.records) == 1
    assert [send(log, 0, 0, alice), send(log, 0, 1, alice), send(log, 3, 0, bob)] == [0, 3, 4]
    assert (alice.count, alice.refusals, bob.count) == (3, 2, 1)


@on_a_loop
async def test_a_later_batch_does_not_overtake_one_that_was_refused():
    rig = Rig()
    log = await rig.start()
    account = PrincipalAccounts(rig.clock, 1)["User:alice"]
    send(log, 0, 0, account)
    rig.clock.ms += 2 * DAY_MS
    with refusal(Code.THROTTLING_QUOTA_EXCEEDED):
        send(log, 1, 0, account)
    await rig.logs.expire_producers()
    with refusal(Code.THROTTLING_QUOTA_EXCEEDED):
        send(log, 1, 1, account)
    assert [send(log, 1, 0, account), send(log, 1, 1, account)] == [1, 2]


@pytest.mark.parametrize("end", ["expiry", "truncation", "deletion"])
@on_a_loop
async def test_an_id_stops_counting_when_its_state_goes(end, monkeypatch):
    monkeypatch.setattr(producers, "_MOST_UNPACKED", 2)
    rig = Rig()
    log = await rig.start()
    account = PrincipalAccounts(rig.clock, 100)["User:alice"]
    for producer_id in range(10):
        send(log, producer_id, 0, account)
    assert account.count == 10
    if end == "expiry":
        rig.clock.ms += 2 * DAY_MS
        await rig.logs.expire_producers()
    elif end == "truncation":
        await log.truncate_to(0)
    else:
        rig.logs.remove(log)
    assert account.count == 0
