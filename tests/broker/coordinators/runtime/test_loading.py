"""A load replays only the latest record of each key, and loads take turns."""

import asyncio
from copy import deepcopy
from random import Random
from types import SimpleNamespace

import pytest

from broker.coordinators.groups import records
from broker.coordinators.groups.offsets.committed import OffsetMetadataManager
from broker.coordinators.runtime import loader
from broker.coordinators.runtime.latest_records import LatestRecords
from protocol.errors import Code
from protocol.records import compression
from protocol.records.batch import stamp
from protocol.records.record import BatchRecord, build_batch, build_marker, read_records
from tests.harness.groups import logs
from tests.harness.groups.bench import MemoryPartition, Time
from tests.harness.groups.requests import Requests, codes


def fail_on_damage(offset, error):
    raise error


@pytest.mark.parametrize("codec", [compression.NONE, compression.GZIP])
def test_the_latest_records_are_those_that_a_full_decoding_finds(codec):
    random, found, latest, offset = Random(1), LatestRecords(fail_on_damage), {}, 0
    for count in (1, 3, 70, 9000, 1):
        written = [
            BatchRecord(
                number,
                random.choice([5, 5, 10**12, -1]),
                bytes([random.randrange(200)]) * random.choice([1, 63, 64, 9000 // count]),
                random.choice([None, b"", b"v" * 63, b"v" * 64, b"v" * (20_000 // count)]),
                random.choice([(), ((b"a", b"b"), (b"c", None))]),
            )
            for number in range(count)
        ]
        batch = build_batch(written, codec=codec)
        stamp(batch, offset, 0)
        offset = found.add(bytes(batch))
        latest |= {record.key: record for record in read_records(batch)}
    assert list(found.take()) == sorted(latest.values())


def state_of(bench):
    offsets = bench.coordinator.runtime.of("g").shard.offsets
    groups = {one: (offsets.of(one), offsets.pending(one)) for one in offsets.group_ids()}
    return deepcopy(groups), dict(bench.coordinator.limits[0].used_bytes)


@pytest.mark.parametrize("seed", range(30))
def test_a_load_arrives_at_the_state_of_replaying_every_record(new_bench, monkeypatch, seed):
    monkeypatch.setattr(loader, "MAX_KEYS", 2 if seed % 2 else 1000)
    random, bench = Random(seed), new_bench()
    shard, append = (
        bench.coordinator.runtime.of("g").shard,
        bench.partition.append_records_to_leader,
    )
    for step in range(80):
        producer_id = random.choice([-1, 1, 2])
        if producer_id >= 0 and random.random() < 0.3:
            commit = random.random() < 0.7
            append(build_marker(producer_id, 0, commit, 0, 0))
            shard.replay_marker(producer_id, commit)
            continue
        key = records.offset_key(random.choice("gh"), "t", random.randrange(3))
        text = random.choice(["", "", "m" * 100])
        value = records.OffsetCommitValue(offset=step, metadata=text, commit_timestamp=0)
        is_tombstone = producer_id < 0 and random.random() < 0.3
        record = BatchRecord(0, 0, key, None if is_tombstone else records.offset_value(value))
        batch = build_batch([record], producer_id=producer_id, transactional=producer_id >= 0)
        shard.replay(record, append(batch)[0], producer_id)
    for producer_id in (1, 2):
        append(build_marker(producer_id, 0, True, 0, 0))
        shard.replay_marker(producer_id, True)
    expected = state_of(bench)
    bench.reload()
    assert state_of(bench) == expected


def test_superseded_commits_are_not_replayed(bench, monkeypatch):
    for offset in range(100):
        bench.call(bench.commit(offset, partitions=range(3), text="m"))
    replayed, replay = [], OffsetMetadataManager.replay
    monkeypatch.setattr(
        OffsetMetadataManager, "replay", lambda *given: (replayed.append(given), replay(*given))
    )
    bench.reload()
    assert (len(replayed), set(bench.committed().values())) == (3, {99})


def test_a_marker_that_comes_while_its_transaction_is_replayed_is_not_missed(bench, monkeypatch):
    commits, marker = logs.commit_batches("g", [0], 5, bytes(16), producer_id=7)
    bench.partition.append_records_to_leader(commits)
    replay = OffsetMetadataManager.replay

    def replay_and_commit(*given):
        replay(*given)
        bench.partition.append_records_to_leader(marker)

    monkeypatch.setattr(OffsetMetadataManager, "replay", replay_and_commit)
    bench.reload()
    assert bench.committed() == {("t", 0): 5}
    assert codes(bench.call(bench.fetch([0], require_stable=True), 7)) == [Code.NONE]


def reads_of(sizes, wanted_after_first_read=None):
    """Load partitions with so many batches, and return whose turn each read was."""
    reads, loads = [], {}

    async def load_one(name, queue):
        partition = MemoryPartition()
        for _ in range(sizes[name]):
            partition.append_records_to_leader(next(logs.commit_batches("g", [0], 1, bytes(16))))
        read = partition.load

        def note_read(*given):
            reads.append(name)
            if wanted_after_first_read:
                loads[wanted_after_first_read].note_request()
            return read(*given)

        partition.load = note_read
        loads[name] = loader.ShardLoad(Time(asyncio.get_running_loop()), queue, partition)
        with queue.holding(loads[name]):
            await loads[name].fill(SimpleNamespace(replay_simple=lambda records: []))

    async def load_all():
        queue = loader.LoadQueue()
        await asyncio.gather(*(load_one(name, queue) for name in sizes))

    asyncio.run(load_all())
    return "".join(reads)


def test_partitions_load_one_after_another_and_the_smallest_first():
    assert reads_of({"a": 4, "b": 2, "c": 3}) == "bbcccaaaa"


def test_a_partition_that_a_client_asks_for_overtakes_the_others():
    assert reads_of({"a": 4, "b": 2, "c": 3}, wanted_after_first_read="a") == "baaaabccc"


def test_a_request_marks_its_partition_as_wanted(bench):
    bench.call(bench.commit(1))
    wanted, read = [], bench.partition.load

    def ask_and_read(*given):
        load = bench.coordinator.runtime.of("g")._load
        wanted.append(load.is_wanted)
        bench.send(Requests("other").fetch())
        wanted.append(load.is_wanted)
        return read(*given)

    bench.partition.load = ask_and_read
    bench.reload()
    assert wanted == [False, True]
