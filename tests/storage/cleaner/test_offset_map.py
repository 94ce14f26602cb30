"""The offset map's verdicts and memory, with and without its file."""

import tracemalloc
from random import Random

import pytest

from host.real.disk import RealDisk
from protocol.errors import WireError
from protocol.records.batch import HEADER_BYTES, read_header
from protocol.records.record import BatchRecord, build_batch
from storage.cleaner import offset_map
from storage.cleaner.offset_map import (
    LATEST,
    LATEST_TOMBSTONE,
    SUPERSEDED,
    OffsetMap,
    SpillingOffsetMap,
    VerdictReader,
)
from storage.cleaner.record_keys import read_keys
from storage.cleaner.spill import SpillFile


def filled(tmp_path, max_bytes, chunks, *, spills=True):
    file = SpillFile(RealDisk(None), str(tmp_path), str(tmp_path / "keys"))
    table = SpillingOffsetMap(max_bytes, file) if spills else OffsetMap(max_bytes)
    for keys, tombstones in chunks:
        table.put(keys, tombstones)
        if table.is_full and max_bytes >= 1 << 20:
            break
    for _ in table.judge() if spills else ():
        pass
    return VerdictReader(table.verdicts())


def keys_of(*keys):
    batch = build_batch(BatchRecord(n, 0, key, b"") for n, key in enumerate(keys))
    return read_keys(read_header(batch), bytes(batch[HEADER_BYTES:]))


@pytest.mark.parametrize("kind", ["in memory", "spilling", "all hashes alike"])
@pytest.mark.parametrize("max_bytes", [1, 3000, 1 << 20])
def test_only_the_last_record_of_each_key_stays(tmp_path, monkeypatch, max_bytes, kind):
    if kind == "all hashes alike":
        monkeypatch.setattr(offset_map, "hash", lambda key: 7, raising=False)
    chance = Random(max_bytes)
    names = [None, *(b"%d" % n for n in range(600))]
    chunks = [
        (chance.choices(names, k=count), chance.sample(range(count), count // 9))
        for count in chance.choices([0, 1, 2, 150], k=40)
    ]
    records = [(key, at in dead) for keys, dead in chunks for at, key in enumerate(keys)]
    expected = bytearray([SUPERSEDED]) * len(records)
    for at in {key: at for at, (key, _) in enumerate(records) if key is not None}.values():
        expected[at] = LATEST_TOMBSTONE if records[at][1] else LATEST
    table = filled(tmp_path, max_bytes, chunks, spills=kind != "in memory")
    assert b"".join(table.take(len(keys)) for keys, _ in chunks) == expected


@pytest.mark.parametrize("spills", [False, True])
@pytest.mark.parametrize("key_bytes", [8, 63, 1000])
def test_memory_stays_within_the_limit_whatever_the_keys(tmp_path, key_bytes, spills):
    limit_bytes, count = 1 << 20, 10_000
    batches = [
        build_batch(BatchRecord(n, 0, (first + n).to_bytes(key_bytes), b"") for n in range(100))
        for first in range(0, count, 100)
    ]
    chunks = (c for b in batches for c in read_keys(read_header(b), bytes(b[HEADER_BYTES:])))
    tracemalloc.start()
    try:
        table = filled(tmp_path, limit_bytes, chunks, spills=spills)
        taken = count if spills else 3000
        assert table.take(taken) == bytes([LATEST]) * taken
        assert tracemalloc.get_traced_memory()[1] < limit_bytes
    finally:
        tracemalloc.stop()


def test_a_key_that_is_the_digest_of_another_is_a_key_of_its_own():
    [([digest], _)] = keys_of(b"long" * 20)
    [(keys, _)] = keys_of(b"long" * 20, digest, b"long" * 20 + b"er", b"", None)
    assert len(set(keys)) == 5


def test_keys_that_change_in_the_file_give_no_verdict(tmp_path):
    def chunks():
        yield [b"precious", b"other"], []
        path = tmp_path / "keys"
        path.write_bytes(path.read_bytes().replace(b"precious", b"preciouz"))
        yield [b"preciouz"], []

    with pytest.raises(WireError, match="has changed"):
        filled(tmp_path, 1, chunks())
