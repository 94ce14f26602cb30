"""The four codecs (gzip, snappy, lz4 and zstd), in the framings that Kafka's clients use.

Kafka's class is CompressionType. Each library is imported on first use. Decompression goes in
bounded steps and gives up past a limit, so that a small batch cannot claim all memory. Damaged data
raises WireError.
"""

import struct
from collections.abc import Callable, Iterator
from typing import Protocol

from protocol import varint
from protocol.errors import Code, WireError
from protocol.records.batch import Buffer

NONE, GZIP, SNAPPY, LZ4, ZSTD = range(5)
NAMES = ("none", "gzip", "snappy", "lz4", "zstd")

MAX_DECOMPRESSED_BYTES = 128 << 20  # above the largest request that a broker takes by default

_GZIP_FRAMING = 31
_XERIAL_MAGIC = b"\x82SNAPPY\x00"
_XERIAL_HEADER = _XERIAL_MAGIC + struct.pack(">ii", 1, 1)
_XERIAL_BLOCK_BYTES = 32 << 10
_LZ4_MAGIC = b"\x04\x22\x4d\x18"
_LZ4_INDEPENDENT_BLOCKS = 0x20
_LZ4_PIECE_BYTES = 1 << 20  # a usual batch fits in one piece, which saves a copy

# How much input one step takes. The codec can expand that to about 32 MiB at most.
_GZIP_STEP_BYTES = 32 << 10
_ZSTD_STEP_BYTES = 1 << 10


class TooLargeError(WireError):
    """The records exceed the limit. Its code makes a producer split the batch, not retry it."""

    def __init__(self, limit_bytes: int) -> None:
        super().__init__(f"The records of a batch take more than {limit_bytes} bytes uncompressed")
        self.code = Code.MESSAGE_TOO_LARGE


class _Frame(Protocol):
    """The decompressor of one frame, as zlib and zstandard both offer it."""

    @property
    def eof(self) -> bool: ...

    @property
    def unused_data(self) -> bytes | None: ...

    def decompress(self, data: memoryview, /) -> bytes: ...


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
        return _to_xerial(memoryview(data))
    if codec == LZ4:
        import lz4.frame

        frame: bytes = lz4.frame.compress(data, block_linked=False, store_size=False)
        return frame
    if codec == ZSTD:
        import zstandard

        return zstandard.ZstdCompressor().compress(data)
    raise WireError(f"There is no compression codec {codec}")


def decompress(codec: int, data: Buffer, limit_bytes: int = MAX_DECOMPRESSED_BYTES) -> bytes:
    """Decompress `data`. Raises TooLargeError if that gives more than `limit_bytes`."""
    if codec == NONE:
        return bytes(data)
    if not GZIP <= codec <= ZSTD:
        raise WireError(f"There is no compression codec {codec}")
    view = memoryview(data)
    if codec == SNAPPY:
        return b"".join(_from_snappy(view, limit_bytes))
    pieces, total_bytes = [], 0
    for piece in (_from_gzip if codec == GZIP else _from_lz4 if codec == LZ4 else _from_zstd)(view):
        total_bytes += len(piece)
        if total_bytes > limit_bytes:
            raise TooLargeError(limit_bytes)
        pieces.append(piece)
    return b"".join(pieces)


def _damaged(codec: int, cause: object) -> WireError:
    return WireError(f"The {NAMES[codec]} data of a batch is damaged: {cause}")


def _from_gzip(data: memoryview) -> Iterator[bytes]:
    import zlib

    try:
        yield from _frames(GZIP, data, lambda: zlib.decompressobj(_GZIP_FRAMING), _GZIP_STEP_BYTES)
    except zlib.error as error:
        raise _damaged(GZIP, error) from None


def _from_lz4(data: memoryview) -> Iterator[bytes]:
    import lz4.frame

    if len(data) <= len(_LZ4_MAGIC) or data[: len(_LZ4_MAGIC)] != _LZ4_MAGIC:
        raise _damaged(LZ4, "it is not a frame")
    if not data[len(_LZ4_MAGIC)] & _LZ4_INDEPENDENT_BLOCKS:
        raise _damaged(LZ4, "its blocks are linked, which Java consumers cannot read")
    frame, ended = lz4.frame.create_decompression_context(), False
    while not ended:
        try:
            piece, used_bytes, ended = lz4.frame.decompress_chunk(frame, data, _LZ4_PIECE_BYTES)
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

    try:
        yield from _frames(ZSTD, data, zstandard.ZstdDecompressor().decompressobj, _ZSTD_STEP_BYTES)
    except zstandard.ZstdError as error:
        raise _damaged(ZSTD, error) from None


def _frames(
    codec: int, data: memoryview, new_frame: Callable[[], _Frame], step_bytes: int
) -> Iterator[bytes]:
    """Decompress one frame after another, in steps of `step_bytes` of input."""
    frame = new_frame()
    position = 0
    while position < len(data):
        if frame.eof:
            frame = new_frame()
        step = data[position : position + step_bytes]
        if piece := frame.decompress(step):
            yield piece
        position += len(step) - len(frame.unused_data or b"")
    if not frame.eof:
        raise _damaged(codec, "it is cut short")


def _to_xerial(data: memoryview) -> bytes:
    """Compress with snappy, in the framing of Java's snappy library, xerial."""
    import snappy

    parts = [_XERIAL_HEADER]
    for start in range(0, len(data), _XERIAL_BLOCK_BYTES):
        block = snappy.compress(data[start : start + _XERIAL_BLOCK_BYTES])
        parts += (len(block).to_bytes(4), block)
    return b"".join(parts)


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
