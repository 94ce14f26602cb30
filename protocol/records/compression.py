"""The four codecs (gzip, snappy, lz4 and zstd), in the framings that Kafka's clients use.

Kafka's class is CompressionType. Each library is imported on first use. Decompression goes in
bounded steps and gives up past a limit, so that a small batch cannot claim all memory. Damaged data
raises WireError.

A step takes a few milliseconds at most, but for a bare block of snappy, which cannot be divided and
takes about 10 ms for each MiB of input.
"""

import struct
from collections.abc import Iterator
from io import BytesIO
from typing import Any

from protocol import varint
from protocol.errors import Code, WireError
from protocol.records.batch import Buffer
from protocol.steps import Steps

NONE, GZIP, SNAPPY, LZ4, ZSTD = range(5)
NAMES = ("none", "gzip", "snappy", "lz4", "zstd")

MAX_DECOMPRESSED_BYTES = 128 << 20  # above the largest request that a broker takes by default

_GZIP_FRAMING = 31
_XERIAL_MAGIC = b"\x82SNAPPY\x00"
_XERIAL_HEADER = _XERIAL_MAGIC + struct.pack(">ii", 1, 1)
_XERIAL_BLOCK_BYTES = 32 << 10
_LZ4_MAGIC = b"\x04\x22\x4d\x18"
_LZ4_INDEPENDENT_BLOCKS = 0x20
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_ZSTD_REPEATED_BYTE = 1  # a type of block

_PIECE_BYTES = 1 << 20  # that one step gives. A usual batch fits in one piece, which saves a copy.
_GZIP_PIECE_BYTES = 256 << 10  # the same for gzip, which is slower
_INPUT_BYTES = 32 << 10  # that one step of gzip takes, or one of any compression

# A new zstd decompressor takes as long as a batch of 16 KB, so one is kept. Its user takes it
# out, since several batches may be under way at once, in steps or on threads.
_spare_zstd: dict[str, Any] = {}
_SPARE_ZSTD_BYTES = 3 << 20  # it keeps its window, which is 2 MiB for Java's producer


class TooLargeError(WireError):
    """The records exceed the limit. Its code makes a producer split the batch, not retry it."""

    def __init__(self, limit_bytes: int) -> None:
        super().__init__(f"The records of a batch take more than {limit_bytes} bytes uncompressed")
        self.code = Code.MESSAGE_TOO_LARGE


def compress(codec: int, data: Buffer) -> Buffer:
    """Compress `data` so that every client can read it, at the codec's usual level."""
    if codec == NONE:
        return data
    if len(data) > MAX_DECOMPRESSED_BYTES:
        raise TooLargeError(MAX_DECOMPRESSED_BYTES)
    if codec == GZIP:
        import zlib

        return zlib.compress(data, wbits=_GZIP_FRAMING)
    if codec == SNAPPY:
        return b"".join(_to_xerial(memoryview(data)))
    if codec == LZ4:
        import lz4.frame

        frame: bytes = lz4.frame.compress(data, block_linked=False, store_size=False)
        return frame
    if codec == ZSTD:
        import zstandard

        return zstandard.ZstdCompressor().compress(data)
    raise WireError(f"There is no compression codec {codec}")


def compress_in_steps(codec: int, data: Buffer) -> Steps[Buffer]:
    """Do what `compress` does, in steps."""
    if codec == NONE or not _INPUT_BYTES < len(data) <= MAX_DECOMPRESSED_BYTES:
        return compress(codec, data)
    return (yield from _join_in_steps(_compressed_pieces(codec, memoryview(data))))


def decompress(codec: int, data: Buffer, limit_bytes: int = MAX_DECOMPRESSED_BYTES) -> bytes:
    """Decompress `data`. Raises TooLargeError if that gives more than `limit_bytes`."""
    if codec == NONE:
        return bytes(data)
    return b"".join(_decompressed_pieces(codec, memoryview(data), limit_bytes))


def decompress_in_steps(
    codec: int, data: Buffer, limit_bytes: int = MAX_DECOMPRESSED_BYTES
) -> Steps[bytes]:
    """Do what `decompress` does, in steps."""
    view = memoryview(data)
    if codec == NONE:
        return _join_in_steps(bytes(piece) for piece in _cut(view, _PIECE_BYTES))
    return _join_in_steps(_decompressed_pieces(codec, view, limit_bytes))


def _join_in_steps(pieces: Iterator[bytes]) -> Steps[bytes]:
    """Join pieces as they come. BytesIO hands over its buffer in the end, without copying it."""
    first, joined = next(pieces, b""), None
    for piece in pieces:
        if not joined:
            joined = BytesIO()
            joined.write(first)
        joined.write(piece)
        yield
    return joined.getvalue() if joined else first


def _cut(data: memoryview, size_bytes: int) -> Iterator[memoryview]:
    return (data[start : start + size_bytes] for start in range(0, len(data), size_bytes))


def _compressed_pieces(codec: int, data: memoryview) -> Iterator[bytes]:
    if codec == SNAPPY:
        yield from _to_xerial(data)
        return
    compressor: Any
    if codec == GZIP:
        import zlib

        compressor = zlib.compressobj(wbits=_GZIP_FRAMING)
    elif codec == LZ4:
        import lz4.frame

        compressor = lz4.frame.LZ4FrameCompressor(block_linked=False)
        yield compressor.begin()
    elif codec == ZSTD:
        import zstandard

        compressor = zstandard.ZstdCompressor().compressobj(len(data))
    else:
        raise WireError(f"There is no compression codec {codec}")
    yield from map(compressor.compress, _cut(data, _INPUT_BYTES))
    yield compressor.flush()


def _decompressed_pieces(codec: int, data: memoryview, limit_bytes: int) -> Iterator[bytes]:
    """Yield what each step gives, which may be nothing."""
    if not GZIP <= codec <= ZSTD:
        raise WireError(f"There is no compression codec {codec}")
    if codec == SNAPPY:
        yield from _from_snappy(data, limit_bytes)
        return
    total_bytes = 0
    for piece in (_from_gzip if codec == GZIP else _from_lz4 if codec == LZ4 else _from_zstd)(data):
        total_bytes += len(piece)
        if total_bytes > limit_bytes:
            raise TooLargeError(limit_bytes)
        yield piece


def _damaged(codec: int, cause: object) -> WireError:
    return WireError(f"The {NAMES[codec]} data of a batch is damaged: {cause}")


def _from_gzip(data: memoryview) -> Iterator[bytes]:
    import zlib

    position = 0
    while True:
        frame = zlib.decompressobj(_GZIP_FRAMING)
        while not frame.eof:
            step = data[position : position + _INPUT_BYTES]
            try:
                piece = frame.decompress(step, _GZIP_PIECE_BYTES)
            except zlib.error as error:
                raise _damaged(GZIP, error) from None
            if not (step or piece or frame.eof):
                raise _damaged(GZIP, "it is cut short")
            position += len(step) - len(frame.unused_data if frame.eof else frame.unconsumed_tail)
            yield piece
        if position == len(data):
            return


def _from_lz4(data: memoryview) -> Iterator[bytes]:
    import lz4.frame

    if len(data) <= len(_LZ4_MAGIC) or data[: len(_LZ4_MAGIC)] != _LZ4_MAGIC:
        raise _damaged(LZ4, "it is not a frame")
    if not data[len(_LZ4_MAGIC)] & _LZ4_INDEPENDENT_BLOCKS:
        raise _damaged(LZ4, "its blocks are linked, which Java consumers cannot read")
    frame, ended = lz4.frame.create_decompression_context(), False
    while not ended:
        try:
            piece, used_bytes, ended = lz4.frame.decompress_chunk(frame, data, _PIECE_BYTES)
        except RuntimeError as error:
            raise _damaged(LZ4, error) from None
        if not (piece or used_bytes or ended):
            raise _damaged(LZ4, "it is cut short")
        data = data[used_bytes:]
        yield piece
    if data:  # Java would not read a second frame, as it does for gzip and zstd
        raise _damaged(LZ4, "there are bytes after its end")


def _from_zstd(data: memoryview) -> Iterator[bytes]:
    import zstandard

    position = 0
    decompressor = _spare_zstd.pop("decompressor", None) or zstandard.ZstdDecompressor()
    try:
        while True:
            frame = decompressor.decompressobj()
            for end in _zstd_block_ends(data, position):
                step = data[position:end]
                yield frame.decompress(step)
                position += len(step) - len(frame.unused_data or b"")
            if not frame.eof:
                raise _damaged(ZSTD, "it is cut short")
            if position == len(data):
                break
    except zstandard.ZstdError as error:
        raise _damaged(ZSTD, error) from None
    if decompressor.memory_size() <= _SPARE_ZSTD_BYTES:
        _spare_zstd["decompressor"] = decompressor


def _zstd_block_ends(data: memoryview, start: int) -> Iterator[int]:
    """Yield where each block of a frame ends (RFC 8878), the last with any checksum after it.

    The library cannot limit what one call gives, but a block gives at most 128 KiB.
    """
    import zstandard

    if data[start : start + 4] != _ZSTD_MAGIC:  # a frame to be skipped, or damage
        yield start + 8 + int.from_bytes(data[start + 4 : start + 8], "little")
        return
    position = start + zstandard.frame_header_size(bytes(data[start : start + 18]))
    while position < len(data):
        header = int.from_bytes(data[position : position + 3], "little")
        position += 3 + (1 if header >> 1 & 3 == _ZSTD_REPEATED_BYTE else header >> 3)
        if header & 1:
            yield position + 4
            return
        yield position


def _to_xerial(data: memoryview) -> Iterator[bytes]:
    """Compress with snappy, in the framing of Java's snappy library, xerial."""
    import snappy

    yield _XERIAL_HEADER
    for block in map(snappy.compress, _cut(data, _XERIAL_BLOCK_BYTES)):
        yield len(block).to_bytes(4) + block


def _from_snappy(data: memoryview, limit_bytes: int) -> Iterator[bytes]:
    import snappy

    total_bytes = 0
    try:
        for block in _snappy_blocks(data):
            total_bytes += varint.read_unsigned(block, 0)[0]  # a block opens with its full size
            if total_bytes > limit_bytes:
                raise TooLargeError(limit_bytes)
            yield snappy.uncompress(block)
    except IndexError:
        raise _damaged(SNAPPY, "it is cut short") from None
    except snappy.UncompressError as error:
        raise _damaged(SNAPPY, error.__cause__) from None


def _snappy_blocks(data: memoryview) -> Iterator[memoryview]:
    """Yield the blocks. Java and Python clients frame them as xerial; librdkafka sends one bare."""
    if data[: len(_XERIAL_MAGIC)] != _XERIAL_MAGIC:
        yield data
        return
    position = len(_XERIAL_HEADER)
    while position < len(data):
        start = position + 4
        position = start + int.from_bytes(data[position:start])
        yield data[start:position]
    if position > len(data):
        raise _damaged(SNAPPY, "it is cut short")
