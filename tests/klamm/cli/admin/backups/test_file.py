"""The stored format. `format-1.backup` never changes, since such backups must stay readable.

It has a compacted topic of three replicas, with records at the offsets 3, 7 and 12.
"""

import os
from pathlib import Path

import pytest

from klamm.cli.admin.backups.file import BackupReader
from klamm.cli.admin.failures import CommandError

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
