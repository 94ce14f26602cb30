"""The stored format. `format-1.backup` never changes, since such backups must stay readable.

It has a compacted topic of three replicas, with records at the offsets 3, 7 and 12.
"""

import json
import os
import struct
from pathlib import Path

import pytest

from klamm.cli.admin.backups.file import BackupReader
from klamm.cli.admin.failures import CommandError
from protocol.records import compression
from protocol.records.batch import CONTROL, HEADER_BYTES, assemble, checksum, read_header
from protocol.records.record import BatchRecord, build_batch

SAMPLE = Path(__file__).with_name("format-1.backup")


def refusal(data):
    Path("file").write_bytes(data)
    with pytest.raises(CommandError) as raised, BackupReader(Path("file")) as reader:
        reader.verify(lambda done_bytes: None)
    return str(raised.value)


def test_the_kept_sample_is_restored_with_each_group_before_the_same_record(klamm):
    said = klamm.run("restore --no-schemas", SAMPLE).stderr
    assert "1 replica instead of 3" in said
    assert "does not get no.such.setting" in said
    read = klamm("consume prices --from-beginning --until-end --key-separator =")
    assert read == b"a=three\nb=seven\nc=null\n"
    positions = klamm.rows("groups lag at-0 at-5 at-8 at-13", "group", "committed")
    assert dict(positions) == {"at-0": 0, "at-5": 1, "at-8": 2, "at-13": 3}
    settings = dict(klamm.rows("configs describe --topic prices", "name", "value"))
    assert settings == {"cleanup.policy": "compact", "min.insync.replicas": "1"}


def test_a_file_that_is_cut_anywhere_is_refused():
    whole = SAMPLE.read_bytes()
    assert all("is cut short" in refusal(whole[:size]) for size in range(len(whole)))


def test_a_file_with_any_byte_changed_or_added_is_refused():
    whole = SAMPLE.read_bytes()
    for at, byte in enumerate(whole):
        refusal(whole[:at] + bytes([byte ^ 4]) + whole[at + 1 :])
    assert "more follows" in refusal(whole + whole)


def test_another_file_or_a_later_format_is_named():
    assert "not a backup" in refusal(b'{"value": "a line of JSON"}\n')
    assert "has format 2" in refusal(SAMPLE.read_bytes().replace(b"backup 1", b"backup 2"))
    with pytest.raises(CommandError, match="not a plain file"):
        BackupReader(Path(os.devnull))


BATCH = bytes(build_batch([BatchRecord(0, 0, None, b"v")]))
POSITION = {"group": "g", "is_shared": False, "topic": "t", "partition": 0, "offset": 0}


def changed_batch(payload=BATCH[HEADER_BYTES:], **fields):
    return bytes(assemble(read_header(BATCH)._replace(**fields), payload))


def crafted(batches=BATCH, topic=None, **contents):
    """A file whose checksums are right. Its topic `t` has the batches, and `sound` has none."""
    listed = [{"start": 0, "end": 1, "records": 1, "size_bytes": len(batches)}]
    topics = [
        {"name": "t", "replication_factor": 1, "partitions": listed} | (topic or {}),
        {"name": "sound", "replication_factor": 1, "partitions": [{"start": 0, "end": 0}]},
    ]
    text = json.dumps({"id": "id", "created_ms": 0, "topics": topics} | contents).encode()
    data = b"klamm backup 1\n"
    crc = checksum(data)
    for kind, payload in (b"R", bytes(8) + batches), (b"C", text):
        frame = struct.pack(">cI", kind, len(payload)) + payload
        data += frame + (crc := checksum(frame, crc)).to_bytes(4)
    return data


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"topic": {"name": "../../etc"}}, "characters other than"),
        ({"topic": {"name": "a\x1b[2J"}}, r"'a\x1b[2J' has characters"),
        ({"topic": {"name": "__consumer_offsets"}}, "the brokers' own"),
        ({"topic": {"name": "sound"}}, "listed twice"),
        ({"topic": {"name": 7}}, "name has a wrong value"),
        ({"topic": {"replication_factor": 1 << 20}}, "impossible number"),
        ({"topic": {"partitions": []}}, "impossible number"),
        ({"topic": {"settings": {"retention.ms": 1}}}, "settings has a wrong value"),
        ({"topic": {"subjects": ["gone"]}}, "needs a subject"),
        ({"created_ms": 1 << 62}, "created_ms is no time"),
        ({"positions": [POSITION | {"partition": -1}]}, "a position is in"),
        ({"positions": [POSITION | {"offset": 1 << 70}]}, "offset has a wrong value"),
        ({"positions": [POSITION | {"group": "\ud800"}]}, "surrogates"),
        ({"subjects": [{"name": "s", "compatibility": None, "versions": [{}]}]}, "schema's id"),
        ({"batches": changed_batch(count_=2, last_offset_delta=1)}, "offset 0 is not valid"),
        ({"batches": changed_batch(attributes=CONTROL)}, "offset 0 is not valid"),
        ({"batches": changed_batch(attributes=compression.GZIP)}, "gzip data"),
        ({"batches": changed_batch(attributes=1, count_=1 << 30)}, "over 2,097,152 records"),
        ({"batches": BATCH[:-2] + b"w\0"}, "offset 0 is not valid"),
        ({"batches": BATCH + BATCH}, "offset 0 is not valid"),
        ({"batches": BATCH + changed_batch(base_offset=1)}, "not those that it lists"),
        ({"batches": BATCH[:8] + b"\x7f" + BATCH[9:]}, "does not end with a whole batch"),
    ],
)
def test_a_crafted_file_is_refused_although_its_checksums_are_right(parts, words):
    assert words in refusal(crafted(**parts))


def test_a_batch_that_expands_without_bounds_is_refused_but_spares_other_topics(klamm):
    bomb = compression.compress(compression.ZSTD, bytes(1 << 20)) * 10_000
    Path("file").write_bytes(crafted(changed_batch(bomb, attributes=compression.ZSTD)))
    assert "in t-0: The records of a batch take more than" in klamm.fails(2, "restore file")
    assert klamm.json("restore file sound")["topics"] == 1


def test_a_schema_that_refers_to_itself_or_a_malformed_record_is_named(klamm):
    references = [{"name": "S", "subject": "s", "version": 1}]
    version = {"id": 1, "version": 1, "schema": "", "deleted": False, "references": references}
    subjects = [{"name": "s", "compatibility": None, "versions": [version]}]
    Path("file").write_bytes(
        crafted(changed_batch(b"\xff" * 8), {"subjects": ["s"]}, subjects=subjects)
    )
    unused_url = f"http://{klamm.address}"
    assert "refers to itself" in klamm.fails(2, f"restore file t --schema-registry {unused_url}")
    assert "Cannot restore t-0, as its leader" in klamm.fails(1, "restore file t --no-schemas")
