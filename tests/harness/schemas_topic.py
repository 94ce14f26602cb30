"""Writes and reads `_schemas` directly, as another registry would."""

import json

from protocol.records.batch import batches
from protocol.records.record import BatchRecord, build_batch, read_records
from tests.harness import requests
from tests.harness.wire import Wire

COMPACTED = {"cleanup.policy": "compact"}


def _encoded(part):
    if part is None or isinstance(part, bytes):
        return part
    return json.dumps(part, separators=(",", ":")).encode()


def version_key(subject, version):
    return {"keytype": "SCHEMA", "subject": subject, "version": version, "magic": 1}


def version_record(subject, version, schema_id, schema, **fields):
    value = {"subject": subject, "version": version, "id": schema_id, "schema": schema}
    return version_key(subject, version), value | {"deleted": False} | fields


def wide_schema(name, fields):
    """An Avro record with so many optional fields, each of which takes about 60 bytes."""
    optional = {"type": ["null", "string"], "default": None}
    listed = [{"name": f"field_{number}"} | optional for number in range(fields)]
    return _encoded({"type": "record", "name": name, "fields": listed}).decode()


def many_versions(count, per_subject=10):
    """Records for the ids 1 to `count`. Each schema has about 1 KB."""
    for index in range(count):
        subject, number = divmod(index, per_subject)
        schema = wide_schema(f"Event{subject}", 12 + number)
        yield version_record(f"topic-{subject}-value", number + 1, index + 1, schema)


def write(address, topic, records, per_batch=1):
    """Append pairs of a key and a value, each of which is JSON, bytes or None."""
    records, unanswered = list(records), 0
    with Wire(address) as wire:
        for start in range(0, len(records), per_batch):
            pairs = enumerate(records[start : start + per_batch])
            batch = [BatchRecord(n, 1, _encoded(key), _encoded(value)) for n, (key, value) in pairs]
            wire.send(requests.produce_request(topic, build_batch(batch)))
            unanswered += 1
            while unanswered and (unanswered >= 100 or start + per_batch >= len(records)):
                requests.base_offset(wire.receive())
                unanswered -= 1


def read(address, topic):
    """Every key and value in the log, as bytes. There must be no transaction among them."""
    found, offset = [], 0
    with Wire(address) as wire:
        while offset < requests.end_offset(wire, topic):
            for header, batch in batches(requests.read(wire, topic, offset)):
                assert not header.is_transactional
                found += [(record.key, record.value) for record in read_records(batch)]
                offset = header.last_offset + 1
    return found
