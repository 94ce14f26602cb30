"""The tuned walk must agree with the plain decoder, on good records and on damaged ones."""

from random import Random

import pytest

from protocol.errors import KafkaError, WireError
from protocol.records.batch import HEADER_BYTES, read_header
from protocol.records.record import BatchRecord, build_batch, decode_records
from protocol.records.record_walk import MAX_HEADERS, timestamp_deltas
from protocol.varint import signed
from tests.harness.protocol.samples import NOW_MS, random_records


def encoded(records):
    data = build_batch(records)
    return read_header(data)._replace(base_timestamp=0), bytes(data[HEADER_BYTES:])


def decoded(header, body, keyed):
    try:
        records = list(decode_records(header, body))
    except WireError:
        return None
    for index, record in enumerate(records):
        if record.offset != index or (keyed and record.key is None):
            return None
    return {record.timestamp for record in records}


def walked(header, body, keyed):
    try:
        deltas = timestamp_deltas(body, header.count_, keyed)
    except KafkaError:
        return None
    return deltas and set(deltas)


def alike(count, step_ms=0.1, key=b"k", value=b"v", headers=()):
    return [BatchRecord(n, NOW_MS + int(n * step_ms), key, value, headers) for n in range(count)]


@pytest.mark.parametrize(
    "records",
    [
        random_records(Random(1), 300),
        alike(70_000, step_ms=0.001),
        alike(300, step_ms=1, value=bytes(100)),
        alike(300, step_ms=-0.7, key=None, value=None),
        alike(40, value=bytes(9000)),
        alike(100, headers=((b"a", None), (b"b" * 70, b"c"))),
        alike(2, headers=((b"", b""),) * 70),
    ],
)
def test_good_records_give_all_their_timestamps(records):
    header, body = encoded(records)
    assert walked(header, body, False) == {
        each.timestamp - records[0].timestamp for each in records
    }


def test_offsets_of_four_bytes_are_checked():
    count = (1 << 20) + 1
    deltas = map(signed, range(count))
    body = b"".join(b"%c\0\0%b\1\1\0" % (10 + 2 * len(delta), delta) for delta in deltas)
    assert set(timestamp_deltas(body, count, False)) == {0}
    assert timestamp_deltas(body[:-4] + b"\2\1\1\0", count, False) is None


@pytest.mark.parametrize(
    "records",
    [
        random_records(Random(2), 12, sizes=(0, 1, 3, 64)),
        alike(100),
        alike(40, step_ms=0, key=b"", value=b"\0\0\0", headers=((b"a", b"\2"),)),
        alike(33, step_ms=0, value=bytes(64)),
    ],
)
def test_every_changed_byte_is_judged_as_the_decoder_judges_it(records):
    header, body = encoded(records)
    chance = Random(3)
    for position in range(len(body)):
        damaged = bytearray(body)
        damaged[position] ^= chance.choice((1, 2, 3, 0x80, chance.randrange(256)))
        keyed = chance.random() < 0.3
        assert walked(header, bytes(damaged), keyed) == decoded(header, bytes(damaged), keyed)


@pytest.mark.parametrize("count", [1, 99, 101, (1 << 31) - 1])
def test_a_wrong_count_is_noticed(count):
    assert timestamp_deltas(encoded(alike(100))[1], count, False) is None


def test_too_many_headers_are_refused_unread():
    fields = b"\0\0\0\1\1" + signed(MAX_HEADERS + 1) + bytes(2 * MAX_HEADERS + 2)
    with pytest.raises(KafkaError, match="headers"):
        timestamp_deltas(signed(len(fields)) + fields, 1, False)


def test_a_keyless_record_is_noticed_among_records_of_its_size():
    records = alike(100, key=b"")
    records[80] = records[80]._replace(key=None)
    assert walked(*encoded(records), False)
    assert walked(*encoded(records), True) is None
