"""A scan passes over records with a schema without decoding them, and misses none by that."""

import base64
import json
from functools import cache
from random import Random

import pytest

from client.search.matcher import RecordMatcher
from client.search.record_filter import FieldFilter, RecordFilter
from client.search.scan import FetchedBatches, ScanOrder, scan
from protocol.records.record import BatchRecord, build_batch
from serdes import prefix
from serdes.codecs import codec_for
from serdes.formats import SchemaType, parse
from tests.client.search.logs import name
from tests.harness.servers.registry import record

GUID = "01020304-0506-0708-090a-0b0c0d0e0f10"
AVRO = record(
    id="long",
    small="int",
    ratio="float",
    exact="double",
    note="string",
    blob="bytes",
    paid="boolean",
    state={"type": {"type": "enum", "name": "State", "symbols": ["OPEN", "SHIPPED"]}},
    at={"type": {"type": "long", "logicalType": "timestamp-millis"}},
    tags={"type": {"type": "map", "values": "string"}},
    price={"type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
    either={"type": ["null", "int", "long"]},
)
PROTO = """
syntax = "proto3";
import "google/protobuf/timestamp.proto";
import "google/protobuf/field_mask.proto";
enum State { OPEN = 0; SHIPPED = 1; }
message Order {
  sfixed64 id = 1; int32 small = 2; float ratio = 3; double exact = 4; string note = 5;
  bytes blob = 6; bool paid = 7; State state = 8; google.protobuf.Timestamp at = 9;
  map<string, string> tags = 10; map<sint64, uint64> counts = 11; %s
}
"""
SCHEMAS = {
    "avro": (SchemaType.AVRO, AVRO),
    "protobuf": (SchemaType.PROTOBUF, PROTO % ""),
    "field mask": (SchemaType.PROTOBUF, PROTO % "google.protobuf.FieldMask mask = 12;"),
    "json": (SchemaType.JSON, "{}"),
}


@cache
def codec(kind):
    return codec_for(parse(*SCHEMAS[kind]), {})


def order(random, kind):
    def text():
        return "".join(random.choices('abnrXY 019üΣ日😀"\\/\n\x1f', k=random.randrange(9)))

    def whole(bits):
        return random.choice([-1, 1]) * random.getrandbits(random.randrange(bits))

    fields = {"id": whole(64), "small": whole(32), "ratio": whole(20) / 100, "note": text()}
    fields |= {"exact": whole(40) / 10 ** random.choice([0, 3, 40]), "tags": {text(): text()}}
    fields |= {"blob": base64.b64encode(random.randbytes(random.randrange(7))).decode()}
    fields |= {"paid": random.random() < 0.5, "state": random.choice(["OPEN", "SHIPPED"])}
    fields |= {"at": f"20{random.randrange(10, 99)}-03-01T09:30:00.250Z"}
    if kind == "json":
        return json.dumps(fields, indent=0, ensure_ascii=random.random() < 0.5).encode()
    if kind == "avro":
        fields |= {"price": f"{whole(24) / 100:.2f}", "either": {"long": whole(40)}}
    else:
        fields |= {"counts": {whole(64): random.getrandbits(64)}}
        fields |= {"mask": "firstName,zipCode"} if kind == "field mask" else {}
    return codec(kind).from_json(json.dumps(fields))


def leaves(value, path=()):
    yield path, value
    for member, inner in value.items() if isinstance(value, dict) else ():
        yield from leaves(inner, (*path, member))


class Scans:
    def __init__(self, used):
        self.used = used
        self.decoded = 0

    def decode(self, record, is_key):
        data = record.key if is_key else record.value
        mark = data is not None and prefix.read_mark(data, record.headers, is_key=is_key)
        self.decoded += bool(mark)
        return self.used.to_json(mark.rest) if mark else None

    def describe(self, mark, is_key):
        return self.used.vocabulary if prefix.named_schema(mark) in (7, GUID) else None

    def __call__(self, wanted, records):
        fetched = [FetchedBatches(bytes(build_batch(records)), range(10**6))]
        order = ScanOrder(name(0), fetched, range(10**6), False, wanted, None, False, 10**6, 10**9)
        return [each.record for each in scan(None, order, self.decode, self.describe).found]


@pytest.mark.parametrize("kind", SCHEMAS)
def test_whatever_the_json_holds_is_found(kind):
    random, scans = Random(kind), Scans(codec(kind))
    for number in range(20):
        data = order(random, kind)
        written = BatchRecord(0, 0, None, prefix.write_mark(7) + data)
        if number % 2:
            written = BatchRecord(
                0, 0, None, data, [(prefix.VALUE_HEADER, prefix.write_mark(GUID))]
            )
        text = scans.decode(written, False)
        starts = random.sample(range(len(text)), 40)
        filters = [RecordFilter(text=text[at : at + random.randint(1, 9)]) for at in starts]
        for path, value in leaves(json.loads(text)):
            for typed in json.dumps(value), *([value] if isinstance(value, str) else []):
                filters.append(RecordFilter(fields=(FieldFilter(path, typed),)))
        for wanted in filters:
            matches = RecordMatcher(wanted, scans.decode).matches(written)
            assert bool(scans(wanted, [written])) == matches, (wanted, text)
            assert matches or wanted.text


@pytest.mark.parametrize("kind", ["avro", "protobuf", "json"])
def test_only_records_that_may_match_are_decoded(kind):
    records, used = [], codec(kind)
    for n in range(200):
        fields = json.loads(used.to_json(order(Random(1), kind)))
        data = used.from_json(json.dumps(fields | {"id": 9_000_000 + n, "note": f"Order-{n}."}))
        records.append(BatchRecord(n, 0, None, prefix.write_mark(7) + data, ()))
    by_field = [
        RecordFilter(fields=(FieldFilter.parse(f),)) for f in ("id=9000077", "note=Order-77.")
    ]
    for wanted in RecordFilter(text="ORDER-77."), *by_field:
        scans = Scans(used)
        assert (scans(wanted, records), scans.decoded) == ([records[77]], 1)


@pytest.mark.parametrize(
    ("schema", "spelled", "typed"), [('"string"', '"k-{}"', "k-7077"), ('"long"', "{}", "7077")]
)
def test_a_key_with_a_schema_is_found_without_decoding_the_others(schema, spelled, typed):
    scans = Scans(used := codec_for(parse(SchemaType.AVRO, schema), {}))
    keys = [prefix.write_mark(7) + used.from_json(spelled.format(n)) for n in range(7000, 7200)]
    records = [BatchRecord(n, 0, key, None, ()) for n, key in enumerate(keys)]
    assert (scans(RecordFilter(key=typed), records), scans.decoded) == ([records[77]], 1)
