"""Cutting a byte stream into frames, however it arrives."""

import random
import struct

import pytest

from protocol.errors import WireError
from protocol.frames import BufferPool, FrameReader, skip_tags


def framed(body):
    return struct.pack(">i", len(body)) + body


def feed(inbox, data, read_bytes=lambda: 1 << 30):
    frames, rest = [], memoryview(data)
    while rest:
        space = inbox.space()
        count = min(len(space), len(rest), read_bytes())
        assert count, "The inbox offered no room."
        space[:count], rest = rest[:count], rest[count:]
        inbox.filled(count)
        while (frame := inbox.next_frame()) is not None:
            frames.append(bytes(frame))
        inbox.settle()
    return frames


@pytest.mark.parametrize("pooled", [0, 1])
@pytest.mark.parametrize("seed", range(10))
def test_frames_come_out_as_they_went_in_however_the_reads_fall(seed, pooled):
    dice = random.Random(seed)
    sizes = [0, 1, 100, 16_380, 16_384, 65_536, 300_000, 2_000_000]
    bodies = [dice.randbytes(dice.choice(sizes)) for _ in range(20)]
    inbox = FrameReader(BufferPool(pooled, 1 << 20), 2_000_000)
    stream = b"".join(map(framed, bodies))
    assert feed(inbox, stream, lambda: dice.choice([1, 3, 5000, 1 << 22])) == bodies
    assert inbox.held_bytes == 0


def test_a_buffer_is_borrowed_only_while_bytes_are_in_hand():
    pool = BufferPool(1, 1 << 20)
    first, second = FrameReader(pool, 100), FrameReader(pool, 100)
    assert feed(first, framed(b"first")[:6]) == []
    assert feed(second, framed(b"second")) == [b"second"]
    assert not pool.free
    assert feed(first, framed(b"first")[6:]) == [b"first"]
    assert len(pool.free) == 1


def test_a_buffer_grows_with_what_arrives_and_not_with_what_is_announced():
    inbox = FrameReader(BufferPool(0, 0), 100 << 20)
    feed(inbox, struct.pack(">i", 100 << 20) + bytes(100_000))
    assert len(inbox.space().obj) <= 400_000


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        (struct.pack(">i", 101), "101 bytes"),
        (struct.pack(">i", -1), "-1 bytes"),
        (b"POST", "'POST'"),
        (b"\x16\x03\x01\x00", "TLS"),
    ],
)
def test_an_impossible_size_is_refused_at_once_with_its_likely_cause(start, cause):
    with pytest.raises(WireError, match=cause):
        feed(FrameReader(BufferPool(0, 0), 100), start)


def test_a_headers_unknown_tags_are_skipped():
    assert skip_tags(memoryview(b"--\x01\x07\x03abcrest"), 2) == 8
    with pytest.raises(WireError):
        skip_tags(memoryview(b"\x01\x07\x09abc"), 0)


def test_detached_frames_stay_valid_and_a_very_large_one_is_not_copied():
    bodies = [b"a" * 10, b"b" * (3 << 20), b"c" * (3 << 20), b"d" * 100_000, b"e"]
    rest = memoryview(b"".join(len(body).to_bytes(4) + body for body in bodies))
    reader, kept, were_copied = FrameReader(BufferPool(0, 0), 1 << 30), [], []
    while rest:
        count = min(len(space := reader.space()), len(rest))
        space[:count], rest = rest[:count], rest[count:]
        reader.filled(count)
        while (frame := reader.next_frame()) is not None:
            kept.append(reader.detach(frame))
            were_copied.append(kept[-1].obj is not frame.obj)
        reader.settle()
    assert list(map(bytes, kept)) == bodies
    assert were_copied == [True, False, False, True, True]
