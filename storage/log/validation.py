"""Checks a batch before it enters a log. Kafka's class is LogValidator.

In a client's batch, every length and count inside every record is checked, also if the batch is
compressed. That is because a consumer that cannot parse one record never gets past it. Only the
content of keys, values and header names goes unread. This costs about 0.25 µs for a record whose
headers have the sizes of its predecessor's, 0.5 µs for any other, and 0.03 µs in a long run of
records of one size. Following the outer lengths alone would cost 0.08 µs.

A batch is stored as it came, unless its topic demands another codec or the broker's time, or its
header misstates its records. The error codes are Kafka's.

A few KB can decompress to seconds of such work, so max.message.bytes also limits what a batch may
hold. Those limits lie above all that fits in an uncompressed batch. Only a small batch
is checked at once: for any other, `validate_in_steps` does the same and lets its caller pause.
"""

from collections.abc import Callable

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
from protocol.records.record_walk import MAX_HEADERS, timestamp_deltas, timestamp_deltas_in_steps
from protocol.steps import Steps, at_once
from storage.config import LogConfig

_SMALLEST_MESSAGE_BYTES = 14  # of format 0; Kafka calls a shorter length corrupt

# What a compressed batch may hold, for each whole MiB of max.message.bytes.
MAX_RECORDS = 1 << 18
MAX_UNPACKED_BYTES = 32 << 20

# Renumbering takes microseconds a record, so large batches are refused instead.
_MAX_RENUMBERED_BYTES = 1 << 20
_MAX_RENUMBERED_RECORDS = 1 << 15
_MAX_RENUMBERED_EXPANSION = 100
_MAX_RENUMBERED_HEADERS = 4096  # of one record

_TIMESTAMPS_IN_A_STEP = 4000
_MAX_RECORD_ERRORS = 4000  # that a refusal lists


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
    scale = config.max_message_bytes >> 20 or 1
    if header.attributes & CODEC_MASK:
        body = at_once(_decompress(header, batch, scale, max_unpacked_bytes))
    else:
        body = batch[HEADER_BYTES:].tobytes()
    deltas = timestamp_deltas(body, header.count_, config.compacts, scale * MAX_HEADERS)
    is_renumbered = deltas is None
    if deltas is None:
        body, deltas = at_once(_renumber(header, body, config.compacts))

    wanted = _wanted_attributes(header.attributes, config)
    latest = now_ms
    if not wanted & LOG_APPEND_TIME:
        latest = _check_timestamps(header.base_timestamp, deltas, 0, config, now_ms)
    payload = None
    if is_renumbered or (wanted ^ header.attributes) & CODEC_MASK:
        payload = compression.compress(wanted & CODEC_MASK, body)
    elif wanted == header.attributes and latest == header.max_timestamp:
        return batch, header
    changed = _changed(batch, header, wanted, latest, payload, config)
    return changed, read_header(changed)


def validate_in_steps(
    batch: memoryview, config: LogConfig, now_ms: Callable[[], int], max_unpacked_bytes: int
) -> Steps[memoryview]:
    """Do what `validate_batch` does, in steps, and return the batch to append.

    The time of the append is taken after the last pause, so that it never goes back within a log.
    """
    header = _check_header(batch, config.max_message_bytes)
    scale = config.max_message_bytes >> 20 or 1
    body = yield from _decompress(header, batch, scale, max_unpacked_bytes)
    count, keyed = header.count_, config.compacts
    deltas = yield from timestamp_deltas_in_steps(body, count, keyed, scale * MAX_HEADERS)
    is_renumbered = deltas is None
    if deltas is None:
        body, deltas = yield from _renumber(header, body, keyed)

    wanted, latest = _wanted_attributes(header.attributes, config), NO_TIMESTAMP
    for first in range(0, 0 if wanted & LOG_APPEND_TIME else len(deltas), _TIMESTAMPS_IN_A_STEP):
        if first:
            yield
        some = deltas[first : first + _TIMESTAMPS_IN_A_STEP]
        latest = max(
            latest, _check_timestamps(header.base_timestamp, some, first, config, now_ms())
        )
    payload = None
    if is_renumbered or (wanted ^ header.attributes) & CODEC_MASK:
        payload = yield from compression.compress_in_steps(wanted & CODEC_MASK, body)
    elif wanted == header.attributes and latest == header.max_timestamp:
        return batch
    latest = now_ms() if wanted & LOG_APPEND_TIME else latest
    return _changed(batch, header, wanted, latest, payload, config)


def passes_unchanged(
    batch: memoryview, config: LogConfig, now_ms: int, max_unpacked_bytes: int
) -> bool:
    """Whether `validate_batch` would return this very batch."""
    try:
        return validate_batch(batch, config, now_ms, max_unpacked_bytes)[0] is batch
    except KafkaError:
        return False


def keeps_attributes(attributes: int, config: LogConfig) -> bool:
    """Whether a topic stores a batch with the codec and the timestamps that it came with."""
    is_create_time = config.message_timestamp_type == "CreateTime"
    return is_create_time and _wanted_attributes(attributes, config) == attributes


def _wanted_attributes(attributes: int, config: LogConfig) -> int:
    """Return a batch's attributes with its topic's type of timestamp and its topic's codec."""
    wanted = attributes & ~(LOG_APPEND_TIME | DELETE_HORIZON)  # only a broker may set those
    if config.message_timestamp_type != "CreateTime":
        if attributes & LOG_APPEND_TIME:
            raise KafkaError(Code.INVALID_TIMESTAMP, "A producer must not set LogAppendTime")
        wanted |= LOG_APPEND_TIME
    if (name := config.compression_type) != "producer":
        codec = compression.NONE if name == "uncompressed" else compression.NAMES.index(name)
        wanted = wanted & ~CODEC_MASK | codec
    return wanted


def _changed(
    batch: memoryview,
    header: Header,
    attributes: int,
    latest: int,
    payload: Buffer | None,
    config: LogConfig,
) -> memoryview:
    """Return a batch with another header, and with another payload if one is given."""
    header = header._replace(attributes=attributes, max_timestamp=latest)
    changed = assemble(header, batch[HEADER_BYTES:] if payload is None else payload)
    if len(changed) > config.max_message_bytes:
        raise _too_large(len(changed), config.max_message_bytes)
    return memoryview(changed)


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


def _decompress(header: Header, batch: memoryview, scale: int, max_bytes: int) -> Steps[bytes]:
    codec, count = header.codec, header.count_
    if codec and count > scale * MAX_RECORDS:
        problem = f"The batch has {count} records, and the most is {scale * MAX_RECORDS}"
        raise KafkaError(Code.MESSAGE_TOO_LARGE, problem)
    limit_bytes = min(scale * MAX_UNPACKED_BYTES, max_bytes)
    try:
        return (
            yield from compression.decompress_in_steps(codec, batch[HEADER_BYTES:], limit_bytes)
        )
    except compression.TooLargeError:
        raise
    except WireError as damage:  # the CRC matched, so a retry would fare no better
        raise _invalid(str(damage)) from None


def _renumber(header: Header, body: bytes, keyed: bool) -> Steps[tuple[bytes, list[int]]]:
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
        records = decode_records(relative, body, max_headers=_MAX_RENUMBERED_HEADERS)
        for index, record in enumerate(records):
            if keyed and record.key is None:
                keyless.append(index)
            encoded.append(encode_record(record._replace(offset=index), 0, 0))
            deltas.append(record.timestamp)
            yield
    except WireError as damage:
        raise _invalid(str(damage)) from None
    if keyless:
        problem = f"Record {keyless[0]} has no key, which a compacted topic needs"
        raise RecordsError(Code.INVALID_RECORD, problem, keyless[:_MAX_RECORD_ERRORS])
    return b"".join(encoded), deltas


def _check_timestamps(
    base: int, deltas: list[int], first: int, config: LogConfig, now_ms: int
) -> int:
    """Check that timestamps are within the topic's limits, and return the largest.

    `first` is how many of the batch's deltas come before these.
    """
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
        raise RecordsError(
            Code.INVALID_TIMESTAMP, problem, [first + n for n in outside[:_MAX_RECORD_ERRORS]]
        )
    return max(NO_TIMESTAMP, *timestamps)


def _invalid(message: str) -> KafkaError:
    return KafkaError(Code.INVALID_RECORD, message)


def _too_large(size_bytes: int, max_bytes: int) -> KafkaError:
    return KafkaError(
        Code.MESSAGE_TOO_LARGE,
        f"The batch has {size_bytes} bytes, and max.message.bytes is {max_bytes}",
    )
