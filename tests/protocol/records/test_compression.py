import gzip
import random
import subprocess
import sys
import tracemalloc

import lz4.frame
import pytest
import snappy
import zstandard
from kafka import codec as theirs

from protocol.errors import Code, WireError
from protocol.records import compression
from protocol.records.compression import (
    GZIP,
    LZ4,
    SNAPPY,
    ZSTD,
    TooLargeError,
    compress,
    decompress,
)

DATA = b"".join(random.Random(n % 700).randbytes(150) for n in range(2000))
each_codec = pytest.mark.parametrize("codec", [GZIP, SNAPPY, LZ4, ZSTD], ids=compression.NAMES[1:])


@each_codec
def test_kafka_python_reads_ours_and_we_read_theirs(codec):
    name = compression.NAMES[codec]
    assert getattr(theirs, f"{name}_decode")(compress(codec, DATA)) == DATA
    assert decompress(codec, getattr(theirs, f"{name}_encode")(DATA)) == DATA


def test_snappy_is_written_framed_and_also_read_bare():
    assert compress(SNAPPY, DATA).startswith(b"\x82SNAPPY\x00")
    assert decompress(SNAPPY, snappy.compress(DATA)) == DATA


def test_zstd_is_written_with_its_size_and_also_read_without():
    assert zstandard.frame_content_size(compress(ZSTD, DATA)) == len(DATA)
    sizeless = zstandard.ZstdCompressor(write_content_size=False).compress(DATA)
    assert decompress(ZSTD, sizeless) == DATA


@pytest.mark.parametrize("codec", [GZIP, ZSTD])
def test_frames_may_follow_one_another(codec):
    assert decompress(codec, compress(codec, DATA) + compress(codec, b"more")) == DATA + b"more"


def test_lz4_that_java_cannot_read_is_refused():
    with pytest.raises(WireError, match="linked"):
        decompress(LZ4, lz4.frame.compress(DATA, block_linked=True))
    with pytest.raises(WireError, match="after its end"):
        decompress(LZ4, compress(LZ4, b"one") * 2)


@pytest.mark.parametrize("size", [0, (1 << 20) - 1, 1 << 20, (1 << 20) + 1, 5_000_000])
@pytest.mark.parametrize("block", [lz4.frame.BLOCKSIZE_MAX64KB, lz4.frame.BLOCKSIZE_MAX4MB])
def test_lz4_is_read_whole_across_its_pieces(size, block):
    data = (DATA * 17)[:size]
    frame = lz4.frame.compress(data, block_size=block, block_linked=False, content_checksum=True)
    assert decompress(LZ4, frame) == data
    with pytest.raises(WireError, match="cut short"):
        decompress(LZ4, frame[:-1])


@each_codec
def test_a_missing_or_extra_tail_is_damage(codec):
    whole = compress(codec, DATA[:400])
    for size in range(len(whole)):
        if (codec, size) != (SNAPPY, 16):  # xerial's header alone is an empty stream
            with pytest.raises(WireError):
                decompress(codec, whole[:size])
    with pytest.raises(WireError):
        decompress(codec, whole + b"junk")


@each_codec
def test_damage_raises_nothing_but_wire_errors(codec):
    chance = random.Random(codec)
    refused = 0
    for _ in range(500):
        data = bytearray(compress(codec, DATA[:100] * 3))
        data[chance.randrange(len(data))] = chance.randrange(256)
        try:
            decompress(codec, data)
        except WireError:
            refused += 1
    assert refused > 10


@each_codec
def test_the_limit_is_exact(codec):
    data = compress(codec, DATA)
    assert decompress(codec, data, len(DATA)) == DATA
    with pytest.raises(TooLargeError) as refusal:
        decompress(codec, data, len(DATA) - 1)
    assert refusal.value.code == Code.MESSAGE_TOO_LARGE


def test_a_bomb_takes_bounded_memory():
    stream = zstandard.ZstdCompressor().compressobj()
    zeros = bytes(1 << 24)
    bombs = {
        ZSTD: b"".join(stream.compress(zeros) for _ in range(64)) + stream.flush(),
        GZIP: gzip.compress(zeros) * 64,
        LZ4: lz4.frame.compress(zeros * 8, block_linked=False),
        SNAPPY: b"\xff\xff\xff\xff\x0f\x00",
    }
    for codec, bomb in bombs.items():
        tracemalloc.start()
        with pytest.raises(TooLargeError):
            decompress(codec, bomb, 1 << 20)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak_bytes < 80 << 20


def test_an_unknown_codec_is_damage():
    with pytest.raises(WireError, match="codec 5"):
        decompress(5, b"data")


def test_no_codec_or_checksum_library_loads_before_it_is_used():
    script = "import sys, protocol.records.legacy, storage.log.validation; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "protocol.records.compression" in loaded
    assert not {"crc32c", "lz4", "snappy", "zstandard"} & set(loaded)
