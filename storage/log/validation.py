"""Checks a batch before it enters a log. Kafka's class is LogValidator.

In a client's batch, every length and count inside every record is checked, also if the batch is
compressed. That is because a consumer that cannot parse one record never gets past it. Only the
content of keys, values and header names goes unread. This costs about 0.6 µs a record (0.03 µs in a
long run of records of one shape), against 0.15 µs for the outer lengths alone.

A batch is stored as it came, unless its topic demands another codec or the broker's time, or its
header misstates its records. The error codes are Kafka's.

A few KB can decompress to seconds of such work, so max.message.bytes also limits what a batch may
hold. Those limits lie above all that fits in an uncompressed batch.
"""

from common.settings import MAX_LONG
from protocol.errors import Code, KafkaError, RecordsError, WireError
from protocol.records import compression
from protocol.records.batch import (
    CODEC_MASK,
    CONTROL,
    DELETE_HORIZON,
    HEADER_BYTES,
    LOG_APPEND_TIME,
    MAGIC,
    MAGIC_POSITION,
    NO_TIMESTAMP,
    PREFIX_BYTES,
    TRANSACTIONAL,
    Buffer,
    Header,
    assemble,
    crc_matches,
    read_header,
)
from protocol.records.record import decode_records, encode_record, wrap
from protocol.records.record_walk import MAX_HEADERS, timestamp_deltas
from storage.config import LogConfig

_SMALLEST_MESSAGE_BYTES = 14  # of format 0; Kafka calls a shorter length corrupt

# What a compressed batch may hold, for each whole MiB of max.message.bytes.
MAX_RECORDS = 1 << 18
MAX_UNPACKED_BYTES = 32 << 20

# Renumbering holds up the loop for microseconds a record, so large batches are refused instead.
_MAX_RENUMBERED_BYTES = 1 << 20
_MAX_RENUMBERED_RECORDS = 1 << 15
_MAX_RENUMBERED_EXPANSION = 100


def validate_batch(
    batch: memoryview,
    config: LogConfig,
    now_ms: int,
    max_unpacked_bytes: int = compression.MAX_DECOMPRESSED_BYTES,
) -> tuple[memoryview, Header]:
    """Check a client's batch, and return the batch to append with its header. Raises KafkaError.

    The result is `batch` itself unless something had to change.
    """
    header = _check_header(batch, config.max_message_bytes)
    attributes, count = header.attributes, header.count_
    scale = config.max_message_bytes >> 20 or 1
    if codec := attributes & CODEC_MASK:
        body = _decompress(codec, batch[HEADER_BYTES:], count, scale, max_unpacked_bytes)
    else:
        body = batch[HEADER_BYTES:].tobytes()
    deltas = timestamp_deltas(body, count, config.compacts, scale * MAX_HEADERS)
    rewritten = deltas is None
    if deltas is None:
        body, deltas = _renumber(header, body, config.compacts)

    wanted = attributes & ~(LOG_APPEND_TIME | DELETE_HORIZON)  # only a broker may set those
    if config.message_timestamp_type == "CreateTime":
        latest = _check_timestamps(header.base_timestamp, deltas, config, now_ms)
    elif attributes & LOG_APPEND_TIME:
        raise KafkaError(Code.INVALID_TIMESTAMP, "A producer must not set LogAppendTime")
    else:
        wanted |= LOG_APPEND_TIME
        latest = now_ms
    if (name := config.compression_type) != "producer":
        codec = compression.NONE if name == "uncompressed" else compression.NAMES.index(name)
        wanted = wanted & ~CODEC_MASK | codec
        rewritten = rewritten or codec != attributes & CODEC_MASK

    if not rewritten and wanted == attributes and latest == header.max_timestamp:
        return batch, header
    payload = compression.compress(codec, body) if rewritten else batch[HEADER_BYTES:]
    changed = assemble(header._replace(attributes=wanted, max_timestamp=latest), payload)
    if len(changed) > config.max_message_bytes:
        raise _too_large(len(changed), config.max_message_bytes)
    return memoryview(changed), read_header(changed)


def check_replicated(received: list[tuple[Header, memoryview]], least_offset: int) -> None:
    """Raise KafkaError unless a leader's batches have sound CRCs, and offsets that rise.

    A follower checks no more than that. The leader has validated the records, and a compacted log
    has gaps, empty batches and holes in its sequences, all of which a follower has to take.
    """
    for header, batch in received:
        if header.last_offset_delta < 0 or not crc_matches(batch):
            message = f"The leader's batch at offset {header.base_offset} is damaged."
            raise KafkaError(Code.CORRUPT_MESSAGE, message)
        if header.base_offset < least_offset:
            message = f"The leader sent offset {header.base_offset}, not {least_offset} or later."
            raise KafkaError(Code.OFFSET_OUT_OF_RANGE, message)
        least_offset = header.last_offset + 1


def _check_header(batch: memoryview, max_bytes: int) -> Header:
    """Check that the data is exactly one batch, with a sound CRC and a header that adds up."""
    size = len(batch)
    if size < HEADER_BYTES:
        raise _not_one_batch(batch)
    header = read_header(batch)
    _, length, _, magic, _, attributes, last_delta, _, _, producer_id, _, sequence, count = header
    if length + PREFIX_BYTES != size or magic != MAGIC:
        raise _not_one_batch(batch)
    if size > max_bytes:
        raise _too_large(size, max_bytes)
    if not crc_matches(batch):
        raise KafkaError(Code.CORRUPT_MESSAGE, "The batch does not match its CRC")
    if count != last_delta + 1 or count <= 0:
        raise _invalid(f"The batch spans {last_delta + 1} offsets but declares {count} records")
    if attributes & CONTROL:
        raise _invalid("A client must not write control records")
    if producer_id >= 0:
        if sequence < 0:
            raise _invalid(f"The batch of producer {producer_id} has the sequence {sequence}")
    elif attributes & TRANSACTIONAL:
        raise _invalid("A transactional batch needs a producer id")
    return header


def _not_one_batch(data: memoryview) -> KafkaError:
    """The error that Kafka gives for data that is not exactly one batch of format 2."""
    if len(data) <= MAGIC_POSITION:
        return _invalid("A partition's records must be one whole batch")
    length = int.from_bytes(data[PREFIX_BYTES - 4 : PREFIX_BYTES], signed=True)
    magic = data[MAGIC_POSITION]
    if magic > MAGIC:
        return WireError(f"There is no message format {magic}")
    if length < (HEADER_BYTES - PREFIX_BYTES if magic == MAGIC else _SMALLEST_MESSAGE_BYTES):
        return WireError(f"The batch has the impossible length {length}")
    if magic != MAGIC:
        return _invalid(f"This version of Produce takes message format {MAGIC}, not {magic}")
    return _invalid(
        f"A partition's records must be one whole batch, but the first has "
        f"{length + PREFIX_BYTES} bytes and {len(data)} were sent"
    )


def _decompress(codec: int, payload: Buffer, count: int, scale: int, max_bytes: int) -> bytes:
    if count > scale * MAX_RECORDS:
        problem = f"The batch has {count} records, and the most is {scale * MAX_RECORDS}"
        raise KafkaError(Code.MESSAGE_TOO_LARGE, problem)
    limit_bytes = min(scale * MAX_UNPACKED_BYTES, max_bytes)
    try:
        return compression.decompress(codec, payload, limit_bytes)
    except compression.TooLargeError:
        raise
    except WireError as damage:  # the CRC matched, so a retry would fare no better
        raise _invalid(str(damage)) from None


def _renumber(header: Header, body: bytes, keyed: bool) -> tuple[bytes, list[int]]:
    """Number a batch's records afresh, or raise an error that says what is wrong with them.

    This is the slow way, for a batch that the quick walk has refused. Some old clients give all of
    a batch's records the same offset. Returns the new records and their timestamp deltas.
    """
    max_bytes = min(_MAX_RENUMBERED_BYTES, _MAX_RENUMBERED_EXPANSION * header.size_bytes)
    if len(body) > max_bytes or header.count_ > _MAX_RENUMBERED_RECORDS:
        lacking = ", out of order or without a key" if keyed else " or out of order"
        raise _invalid(f"The batch holds a record that is malformed{lacking}")
    encoded, deltas, keyless = [], [], []
    relative = header._replace(attributes=0, base_timestamp=0)
    try:
        for index, record in enumerate(decode_records(relative, body)):
            if keyed and record.key is None:
                keyless.append(index)
            encoded.append(encode_record(record._replace(offset=index), 0, 0))
            deltas.append(record.timestamp)
    except WireError as damage:
        raise _invalid(str(damage)) from None
    if keyless:
        problem = f"Record {keyless[0]} has no key, which a compacted topic needs"
        raise RecordsError(Code.INVALID_RECORD, problem, keyless)
    return b"".join(encoded), deltas


def _check_timestamps(base: int, deltas: list[int], config: LogConfig, now_ms: int) -> int:
    """Check that all records' timestamps are within the topic's limits, and return the largest."""
    before_ms = config.message_timestamp_before_max_ms
    after_ms = config.message_timestamp_after_max_ms
    latest = base + max(deltas)
    if before_ms == after_ms == MAX_LONG and 0 <= latest <= MAX_LONG:
        return latest
    timestamps = [wrap(base + delta) for delta in deltas]
    if outside := [
        index
        for index, timestamp in enumerate(timestamps)
        if timestamp != NO_TIMESTAMP and not -after_ms <= now_ms - timestamp <= before_ms
    ]:
        problem = (
            f"Timestamp {timestamps[outside[0]]} is out of range: the topic takes "
            f"{now_ms - before_ms} to {now_ms + after_ms}"
        )
        raise RecordsError(Code.INVALID_TIMESTAMP, problem, outside)
    return max(NO_TIMESTAMP, *timestamps)


def _invalid(message: str) -> KafkaError:
    return KafkaError(Code.INVALID_RECORD, message)


def _too_large(size_bytes: int, max_bytes: int) -> KafkaError:
    return KafkaError(
        Code.MESSAGE_TOO_LARGE,
        f"The batch has {size_bytes} bytes, and max.message.bytes is {max_bytes}",
    )
