"""The file connectors' tasks, driven by hand on real files."""

import gzip
import os
import random
import shutil

import pytest

from connect.connectors.file_sink import FileStreamSinkConnector
from connect.connectors.file_source import FileStreamSourceConnector
from connect.plugins.confinement import FileConfinement
from klamm.connector import DataError, Schema, SinkRecord, Struct


class Bench:
    """A task's context, which stores each offset at once."""

    def __init__(self, path):
        self.path = path
        self.stored = self.task = None
        self.open = FileConfinement(()).open

    def offset(self, partition):
        assert partition == {"filename": str(self.path)}
        return self.stored

    def start(self, connector=FileStreamSourceConnector, **given):
        self.stop()
        given = {k.replace("_", "."): str(v) for k, v in given.items()}
        given |= {"file": str(self.path), "topic": "t"}
        config = {option.name: option.parse(given.get(option.name)) for option in connector.options}
        self.task = connector.task(config, self)
        self.task.start()
        return self

    def stop(self):
        if self.task:
            self.task.stop()

    def append(self, data):
        with self.path.open("ab") as file:
            file.write(data)
        return self

    def poll(self):
        records = list(self.task.poll())
        self.stored = records[-1].source_offset if records else self.stored
        return [record.value for record in records]

    def drain(self):
        return [line for lines in iter(self.poll, []) for line in lines]


@pytest.fixture
def bench(tmp_path):
    bench = Bench(tmp_path / "file")
    yield bench
    bench.stop()


def test_each_ending_ends_a_line_and_an_unfinished_one_waits(bench):
    assert bench.start().drain() == []  # the file is missing
    assert bench.append(b"\xef\xbb\xbfa\n\nb\r\nc\rd").drain() == ["a", "", "b", "c"]
    assert bench.append(b"\r").drain() == []
    assert bench.append("\ne\u2028f\x0c\n".encode()).drain() == ["d", "e\u2028f\x0c"]


def test_any_text_resumes_at_the_right_byte_however_it_is_cut(bench):
    chance = random.Random(1)
    lines = ["".join(chance.choices("aß語🎉 ", k=chance.randrange(1, 90))) for _ in range(600)]
    data = "".join(line + chance.choice(["\n", "\r\n", "\r"]) for line in lines).encode()
    seen = bench.start().drain()
    for start in range(0, len(data), 97):
        seen += bench.append(data[start : start + 97]).poll()
        if chance.random() < 0.3:
            bench.start(batch_size=chance.randrange(1, 4))
    assert seen + bench.append(b"end\n").drain() == [*lines, "end"]
    assert bench.stored["position"] == len(data) + 4


def test_a_rotated_file_is_read_to_its_end_before_the_new_one(bench):
    assert bench.append(b"one\n").start().drain() == ["one"]
    with bench.path.open("ab", buffering=0) as writer:
        bench.path.rename(bench.path.with_suffix(".1"))
        assert bench.drain() == bench.append(b"").drain() == []
        writer.write(b"two\nunfinished")
    assert bench.append(b"three\n").drain() == ["two", "unfinished", "three"]
    assert bench.append(b"four\n").start().drain() == ["four"]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("new", ["x", "longer than it ever was"])
def test_a_truncated_file_is_read_from_its_start(bench, new, restarts):
    assert bench.append(b"one\ntwo\n").start().drain() == ["one", "two"]
    bench.path.write_text(f"{new}\n")
    assert (bench.start() if restarts else bench).drain() == [new]


def rotate(bench, name, how, age_s):
    rotated = bench.path.with_name(name)
    (os.rename if how == "rename" else shutil.copyfile)(bench.path, rotated)
    os.utime(rotated, (10**9 - age_s,) * 2)
    bench.path.write_text("")


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("how", ["rename", "copy"])
@pytest.mark.parametrize("name", ["app.log.{}", "app.log-2025010{}", "app-2025-01-0{}.log"])
def test_unread_lines_are_found_in_the_rotated_files(bench, name, how, restarts):
    bench.path = bench.path.with_name("app.log")
    rotate(bench.append(b"long ago\n"), name.format(3), how, 30)
    bench.path.with_name("app.log.bak").write_text("one\nnot this\n")
    assert bench.append(b"one\n").start().drain() == ["one"]
    rotate(bench.append(b"two\n"), name.format(2), how, 20)
    rotate(bench.append(b"three\nfour\n"), name.format(1), how, 10)
    bench.append(b"five\n")
    seen = []
    while lines := (bench.start(batch_size=1) if restarts else bench).poll():
        seen += lines
    assert seen == ["two", "three", "four", "five"]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("keeps_time", [False, True])
def test_unread_lines_are_found_in_compressed_files(bench, keeps_time, restarts):
    def rotate_and_compress(name, age_s):
        packed = bench.path.with_name(f"{name}.gz")
        packed.write_bytes(gzip.compress(bench.path.read_bytes()))
        os.utime(bench.path, (10**9 - age_s,) * 2)
        os.utime(packed, (10**9 - age_s + (not keeps_time),) * 2)
        bench.path.unlink()

    bench.append(b"long ago\n")
    rotate_and_compress("file.3", 30)
    assert bench.append(b"one\n").start().drain() == ["one"]
    bench.append(b"two\n")
    rotate_and_compress("file.2", 20)
    bench.append(b"three\nfour\n")
    rotate_and_compress("file.1", 10)
    bench.append(b"five\n")
    seen = []
    while lines := (bench.start(batch_size=1) if restarts else bench).poll():
        seen += lines
    assert seen == ["two", "three", "four", "five"]


def test_a_damaged_compressed_file_is_named_and_not_skipped(bench):
    assert bench.append(b"one\n").start().drain() == ["one"]
    rotate(bench, "file.2", "rename", 10)
    bench.path.with_name("file.1.gz").write_bytes(gzip.compress(b"two\n")[:-9])
    with pytest.raises(DataError, match=r"Cannot unpack the rotated file .*file\.1\.gz"):
        bench.append(b"three\n").drain()


def test_a_new_file_that_begins_like_the_old_one_is_not_taken_for_it(bench):
    assert bench.append(b"started\n").start().drain() == ["started"]
    rotate(bench.append(b"old\n"), "file.1", "rename", 0)
    assert bench.append(b"started\nnew\n").start().drain() == ["old", "started", "new"]


def test_an_offset_from_the_middle_of_a_poll_does_not_skip_in_another_file(bench):
    _, second, _ = bench.append(b"one\ntwo\nthree\n").start().task.poll()
    bench.stored = second.source_offset
    middle = bench.stored
    assert bench.start().drain() == ["three"]
    bench.stored = middle
    bench.path.write_text("another file\n")
    assert bench.start().drain() == ["another file"]


def test_a_link_beside_the_file_is_not_read(bench, tmp_path):
    assert bench.append(b"one\n").start().drain() == ["one"]
    rotate(bench, "file.2", "rename", 10)
    (tmp_path / "secret").write_text("secret\n")
    (tmp_path / "file.1").symlink_to("secret")
    assert bench.append(b"two\n").drain() == ["two"]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b"\xff\n", "not UTF-8"),
        (b"x" * 11 + b"\n", "max.line.bytes"),
        (b"x" * 99, "max.line.bytes"),
    ],
)
def test_a_bad_line_fails_after_those_before_it(bench, bad, cause):
    assert bench.append(b"good\n" + bad).start(max_line_bytes=10).poll() == ["good"]
    with pytest.raises(DataError, match=f"line at byte 5 .*{cause}"):
        bench.poll()


def test_bad_bytes_can_be_replaced_and_a_long_line_spans_reads(bench):
    bench.append(b"a\xffb\n" + b"x" * 900_000 + b"\n").start(invalid_utf8="replace")
    assert bench.drain() == ["a\ufffdb", "x" * 900_000]


def test_a_named_pipe_is_refused_without_waiting_for_it(bench):
    os.mkfifo(bench.path)
    with pytest.raises(DataError, match="not a regular file"):
        bench.start().poll()


def test_the_sink_appends_values_as_java_prints_them(bench):
    schema = Schema("struct", fields=dict.fromkeys("abc", Schema("string", optional=True)))
    values = ["é", None, True, 1e10, Struct(schema, a="1", c="x"), {"a": [1, None], "b": 0.5}]
    bench.append(b"half a li").start(FileStreamSinkConnector)
    bench.task.put([SinkRecord("t", value) for value in values])
    bench.task.put([SinkRecord("t", "")])
    assert bench.path.read_text() == (
        "half a li\né\nnull\ntrue\n1.0E10\nStruct{a=1,c=x}\n{a=[1, null], b=0.5}\n\n"
    )
