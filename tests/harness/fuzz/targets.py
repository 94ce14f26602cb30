"""One function for each parser. It takes any bytes, and raises only if the parser is at fault.

Leading bytes choose among a target's variants. Where a checksum would turn nearly every input
away at the door, most variants put it right first.
"""

import asyncio
import zlib
from contextlib import suppress

from common import properties as properties_format
from common.regex import PatternError, Regex
from protocol import apis, codec
from protocol.errors import KafkaError, WireError
from protocol.records import compression, legacy
from protocol.records.batch import HEADER_BYTES, assemble, batches, crc_matches, read_header
from protocol.records.record import decode_records, read_records
from storage.config import LogConfig
from storage.errors import DirectoryError
from storage.inspection import Damage, find_files, inspect
from storage.log.validation import validate_batch
from tests.harness.fuzz import coordinators, specimen, stranger
from tests.harness.groups.patterns import NAMES, finish
from tests.harness.storage.rig import START_MS, append, contents

VERSIONS = [(api, n) for api in apis.ALL for n in range(api.min_version, api.max_version + 1)]
TOPICS = [
    LogConfig({}),
    LogConfig({"cleanup.policy": "compact", "compression.type": "lz4"}),
    LogConfig({"message.timestamp.type": "LogAppendTime", "compression.type": "uncompressed"}),
    LogConfig({"message.timestamp.difference.max.ms": "10000"}),
]


def choose(data, options):
    """The option that the first byte names, and the other bytes."""
    return options[int.from_bytes(data[:1]) % len(options)], data[1:]


def request(data):
    """What can be read can be written, and reads the same again."""
    api, version = VERSIONS[int.from_bytes(data[:2]) % len(VERSIONS)]
    flexible = version >= api.first_flexible
    try:
        message = codec.decode(api.request, version, data[2:], flexible=flexible)
    except WireError:
        return
    written = codec.encode(message, version, flexible=flexible)
    again = codec.decode(api.request, version, written, flexible=flexible)
    assert again == message or repr(again) == repr(message)  # a quota's value may be NaN


def batch(data):
    """A consumer can read whatever is admitted, and finds the records that were sent."""
    config, data = choose(data, TOPICS)
    packing, data = choose(data, ["as it is", "sealed", *compression.NAMES[1:]])
    if packing != "as it is" and len(data) >= HEADER_BYTES:
        header, payload = read_header(data), data[HEADER_BYTES:]
        if packing != "sealed":
            number = compression.NAMES.index(packing)
            header = header._replace(attributes=header.attributes & ~7 | number)
            payload = compression.compress(number, payload)
        data = assemble(header, payload)
    sent = None
    with suppress(WireError):
        header = read_header(data)
        body = compression.decompress(header.codec, data[HEADER_BYTES : header.size_bytes])
        sent = [record[2:] for record in decode_records(header, body)]
    try:
        stored, header = validate_batch(memoryview(data), config, START_MS)
    except KafkaError:
        return
    records = list(read_records(stored))
    assert crc_matches(stored)
    assert [record[2:] for record in records] == sent
    assert [r.offset for r in records] == list(range(header.base_offset, header.last_offset + 1))
    assert header.max_timestamp == max(-1, *(record.timestamp for record in records))


def compressed(data):
    """No codec gives more than it is allowed, and what it gives survives another round."""
    number, data = choose(data, range(compression.GZIP, compression.ZSTD + 1))
    try:
        plain = compression.decompress(number, data, 1 << 16)
    except WireError:
        return
    assert len(plain) <= 1 << 16
    assert compression.decompress(number, compression.compress(number, plain)) == plain


def message_set(data):
    """What an old producer may store, an old consumer gets back."""
    sealed, data = choose(data, [False, True, True, True])
    try:
        converted = legacy.to_batch(_seal_messages(data) if sealed else data)
        stored, header = validate_batch(memoryview(converted), TOPICS[0], START_MS)
    except KafkaError:
        return
    if header.codec != compression.ZSTD and header.base_offset == 0:
        for magic in (0, 1):
            again = legacy.to_batch(legacy.to_message_set(stored, magic, 0))
            assert [r[2:4] for r in read_records(again)] == [r[2:4] for r in read_records(stored)]


def _seal_messages(data):
    data, position = bytearray(data), 0
    while position + 16 <= len(data):
        end = position + 12 + max(int.from_bytes(data[position + 8 : position + 12]), 4)
        data[position + 12 : position + 16] = zlib.crc32(data[position + 16 : end]).to_bytes(4)
        position = end
    return bytes(data)


def properties(data):
    try:
        entries = properties_format.parse(data)
    except properties_format.ConfigError:
        return
    assert len("".join([*entries, *entries.values()]).encode()) <= len(data)


def login(data):
    """Nobody gets in without a password, and nothing that a stranger sends is a fault of ours."""
    part, data = choose(data, stranger.PARTS)
    part(data)


def pattern(data):
    """A subscription's pattern selects the same topics in whatever order they come."""
    with suppress(PatternError):
        compiled = Regex(data.decode(errors="replace"), re2=True)
        assert finish(compiled.select(NAMES))[0] == finish(compiled.select(NAMES[::-1]))[0][::-1]


def coordinator(data):
    """Whatever a coordinator finds in its topic or hears from a classic consumer, it goes on."""
    part, data = choose(data, coordinators.PARTS)
    part(data)


def _tampered(data):
    """A stopped broker, the file of which the input has taken the place, and how it was left."""
    path, data = choose(data, list(specimen.files()))
    flags, data = choose(data, range(8))
    if flags & 1 and path.endswith(".log"):
        data = _seal_batches(data)
    return specimen.rig(path, data, clean=bool(flags & 2), noticed=bool(flags & 4)), path


def _seal_batches(data):
    sealed = b""
    with suppress(WireError):
        for header, found in batches(data):
            sealed += assemble(header, found[HEADER_BYTES:])
    return sealed + data[len(sealed) :]


def dump(data):
    """Any file gives printable lines, and the untouched segments are found sound."""
    rig, tampered = _tampered(data)
    for path in find_files(rig.disk, "/a"):
        for line in inspect(rig.disk, path, with_records=True):
            assert (line.cause if isinstance(line, Damage) else line).isprintable()
            assert not (isinstance(line, Damage) and path.endswith(".log") and path != tampered)


def recovery(data):
    """A start is refused, or gives a log that works and has every untouched segment's records."""
    asyncio.run(_recover(*_tampered(data)))


async def _recover(rig, tampered):
    try:
        log = await rig.start()
    except DirectoryError:
        return
    values, offset = {}, log.offsets.log_start_offset
    while data := await log.load(offset, 300):
        for header, found in batches(data):
            offset = max(offset + 1, header.last_offset + 1)
            with suppress(WireError):  # sealed nonsense, which only its consumer can judge
                values |= {record.offset: record.value for record in read_records(found)}
        offset = min(offset, log.offsets.log_end_offset)
    owed = specimen.values_outside(tampered)
    if tampered.endswith("log-start-offset-checkpoint"):
        owed = {
            offset: value
            for offset, value in owed.items()
            if offset >= log.offsets.log_start_offset
        }
    assert owed.items() <= values.items()
    with suppress(KafkaError):
        await log.offset_for_time(START_MS + 5)
        await log.offset_of_max_timestamp()
    log.aborted_transactions(log.offsets.log_start_offset, log.offsets.log_end_offset)
    log.assign_epoch_start_offset(9)
    last_offset = append(log, b"more", epoch=9)
    log = await rig.restart()
    assert log.offsets.log_end_offset == last_offset + 1
    log.offsets.log_start_offset = last_offset
    assert await contents(log) == {last_offset: b"more"}
    await rig.stop()


TARGETS = {
    target.__name__: target
    for target in (
        *(request, batch, compressed, message_set, properties, login),
        *(pattern, coordinator, dump, recovery),
    )
}
