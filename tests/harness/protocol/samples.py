"""Seeded records of every shape, and what the clients' own record code makes of bytes."""

import aiokafka.record.memory_records
import kafka.record.memory_records
import pytest

from protocol.records.record import BatchRecord

NOW_MS = 1_700_000_000_000

each_reader = pytest.mark.parametrize(
    "reader",
    [kafka.record.memory_records.MemoryRecords, aiokafka.record.memory_records.MemoryRecords],
    ids=["kafka-python", "aiokafka"],
)


def random_records(chance, count, first_offset=0, sizes=(0, 1, 20, 63, 64, 200, 8191, 8192)):
    def field():
        return None if chance.random() < 0.2 else chance.randbytes(chance.choice(sizes))

    return [
        BatchRecord(
            offset,
            NOW_MS + chance.choice((0, 1, -1, 100, -9000, 10**10)),
            field(),
            field(),
            tuple((b"h" * chance.choice(sizes), field()) for _ in range(chance.choice((0, 0, 2)))),
        )
        for offset in range(first_offset, first_offset + count)
    ]


def read_with(reader, data):
    source = reader(bytes(data))
    records = []
    while source.has_next():
        batch = source.next_batch()
        assert batch.validate_crc()
        for record in batch:
            headers = tuple((name.encode(), content) for name, content in record.headers)
            timestamp = -1 if record.timestamp is None else record.timestamp
            records.append(BatchRecord(record.offset, timestamp, record.key, record.value, headers))
    return records
