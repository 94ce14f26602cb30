"""`klamm dump`, on files that a real log wrote."""

import argparse
import asyncio
import shutil
from random import Random

import pytest

from klamm.cli import dump
from protocol.records.record import BatchRecord, build_batch
from tests.harness.storage.rig import START_MS
from tests.harness.storage.workbench import workbench

FIRST = "topic-0/00000000000000000000"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    async def write(directory):
        async with workbench(directory, {"index.interval.bytes": "100"}) as bench:
            bench.append(
                build_batch(
                    [BatchRecord(0, START_MS, b"\xff", "é\x1b[2J".encode(), [(b"h", None)])]
                )
            )
            for codec in range(5):
                bench.clock.ms += 1
                bench.write("a=1 b", producer=7, transactional=True, codec=codec)
                bench.end(7, commit=codec > 1)
            bench.log.roll()
            bench.write("c=1")
        return directory

    return asyncio.run(write(tmp_path_factory.mktemp("logs")))


@pytest.fixture
def data(original, tmp_path):
    return shutil.copytree(original, tmp_path / "a directory")


@pytest.fixture
def run(capsys):
    def run(*arguments):
        parser = argparse.ArgumentParser()
        dump.add_arguments(parser)
        status = dump.run(parser.parse_args(list(map(str, arguments))))
        return status, "".join(capsys.readouterr())

    return run


def test_a_sound_directory_is_printed_and_left_as_it_was(data, run):
    before = {path: path.read_bytes() for path in data.rglob("*") if path.is_file()}
    status, output = run(data)
    assert status == 0
    for text in (
        "position=0 offsets=0..0 records=1",
        "codec=zstd",
        "sequences=8..9 transactional",
        "abort coordinator_epoch=0",
        "producer=7 offsets=1..3",
        "producer=7 producer_epoch=0 last_sequence=9",
        "leader_epoch=0 start_offset=0",
        "partition=topic-0 offset=17",
        "none damaged",
    ):
        assert text in output
    assert "key=" not in output
    assert before == {path: path.read_bytes() for path in data.rglob("*") if path.is_file()}


def test_records_are_printed_without_raw_control_characters(data, run):
    status, output = run("--records", data / f"{FIRST}.log")
    assert status == 0
    assert rf"offset=0 timestamp={START_MS} key=b'\xff' value='é\x1b[2J' 'h':null" in output
    assert output.count("key='b' value=null") == 5


def test_the_zeros_of_an_index_that_kafka_had_open_are_no_damage(data, run):
    for kind in ("index", "timeindex"):
        with open(data / f"{FIRST}.{kind}", "ab") as file:
            file.write(bytes(2400))
    assert run("--quiet", data / "topic-0")[0] == 0


def flip(position):
    return lambda data: data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]


@pytest.mark.parametrize(
    ("name", "spoil", "complaint"),
    [
        (f"{FIRST}.log", flip(70), "at byte 0: the batch does not match its CRC"),
        (f"{FIRST}.log", flip(8), "at byte 0: a batch claims 16777"),
        (f"{FIRST}.log", flip(16), "the message format is 3"),
        (f"{FIRST}.log", flip(7), "should start at offset 2 or later"),
        (f"{FIRST}.log", lambda data: data[:-1], "the last 77 bytes cannot be read"),
        (f"{FIRST}.log", lambda data: data + bytes(100), "zeros"),
        (f"{FIRST}.index", flip(7), "no further batch that starts at byte"),
        (f"{FIRST}.index", flip(1), "has no offset"),
        (f"{FIRST}.index", lambda data: data[:-1], "ends inside an entry"),
        (f"{FIRST}.timeindex", flip(5), "does not reach that timestamp"),
        (f"{FIRST}.timeindex", lambda data: data * 2, "do not rise"),
        (f"{FIRST}.txnindex", flip(9), "no marker of that producer"),
        ("topic-0/00000000000000000016.snapshot", flip(20), "does not match its CRC"),
        ("topic-0/leader-epoch-checkpoint", lambda data: data[:4], "number of entries"),
        ("replication-offset-checkpoint", lambda data: data[:-4], "is not an entry"),
    ],
)
def test_damage_is_named_with_its_file_and_fails_the_command(data, run, name, spoil, complaint):
    path = data / name
    path.write_bytes(spoil(path.read_bytes()))
    for target in (path, data):
        status, output = run("--quiet", target)
        assert status == 1
        assert f"DAMAGE in {path} at byte" in output
        assert complaint in output


def test_an_index_without_its_segment_is_damage(data, run):
    (data / f"{FIRST}.log").unlink()
    status, output = run(data / f"{FIRST}.index")
    assert status == 1
    assert f"cannot read {data / FIRST}.log" in output


def test_noise_in_every_file_is_reported_for_every_file(data, run):
    paths = list((data / "topic-0").glob("0*"))
    for seed, path in enumerate(paths):
        path.write_bytes(Random(seed).randbytes(300))
    status, output = run("--quiet", data)
    assert status == 1
    assert f"{len(paths)} damaged" in output


def test_a_path_with_nothing_to_read_is_a_usage_error(data, run):
    assert run(data / "missing") == (
        2,
        f"klamm dump: cannot read {data}/missing: No such file or directory\n",
    )
    status, output = run(data / "meta.properties")
    assert status == 2
    assert "found no segment" in output
