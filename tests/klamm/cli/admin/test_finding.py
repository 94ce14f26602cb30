"""The options with which `klamm consume` finds records, and the blank lines of `produce`."""

import json
import signal
from datetime import datetime

import pytest

from protocol.records.record import BatchRecord, build_batch
from tests.harness.cli.command import PATIENCE_S, Klamm, next_line
from tests.harness.requests import append, create_topic
from tests.harness.servers.broker import Broker
from tests.harness.servers.registry import Registry, record
from tests.harness.wire import Wire

NOON_MS = 1_893_499_200_000  # of 2030-01-01, in UTC
BINARY = b"\xff\0\r\n"
RECORDS = [
    (b"a", b'{"n": 0, "city": "Bonn"}', ()),
    (b"b", b'{"n": 1}', [(b"source", b"shop")]),
    (b"ab", b'{"n": 2}', [(b"source", b"mail")]),
    (b"b", BINARY, ()),
    (b"gone", None, ()),
]


@pytest.fixture(scope="module")
def klamm(tmp_path_factory):
    """Record N of `t` is N seconds after noon, and in the partitions in turn."""
    with Broker(tmp_path_factory.mktemp("broker")) as broker, Wire(broker.address) as wire:
        create_topic(broker.address, "t", 2)
        for n, fields in enumerate(RECORDS):
            append(wire, "t", build_batch([BatchRecord(0, NOON_MS + 1000 * n, *fields)]), n % 2)
        yield Klamm(broker.address)


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ("--key b --from-beginning --until-end", [1, 3]),
        ("--newest-first --max-messages 3", [4, 3, 2]),
        ("--from-time 2030-01-01T13:00:02+01:00 --until-end", [2, 3, 4]),
        ("--header source --field n=2 --until-end", [2]),
        ("--text BONN --newest-first", [0]),
        ("--offset 1 --key b --until-end", [3]),
    ],
)
def test_records_are_found_in_all_partitions_in_the_order_of_time(klamm, options, wanted):
    lines = klamm(f"consume t --json {options}").splitlines()
    assert [(json.loads(line)["timestamp"] - NOON_MS) / 1000 for line in lines] == wanted


@pytest.mark.parametrize(
    "time", ["2030-01-01 13:00:04.000 +01:00", "2030-01-01 12:00:04.000 UTC", f"{NOON_MS + 4000}"]
)
def test_a_time_may_be_pasted_as_the_console_or_json_shows_it(klamm, time):
    assert klamm("consume t --until-end --key-separator = --from-time", time) == b"gone=null\n"


def test_a_time_has_its_zone(klamm):
    line = klamm("consume t --key ab --newest-first --print-time --print-offset")
    time, *rest = line.decode().split("\t")
    assert datetime.fromisoformat(time) == datetime.fromisoformat("2030-01-01T12:00:02Z")
    assert rest == ["t:0", "1", '{"n": 2}\n']


def test_one_value_is_printed_byte_for_byte(klamm):
    assert klamm("consume t:1 --offset 1 --raw") == klamm("consume t --key b --raw") == BINARY
    assert "is null" in klamm.fails(1, "consume t --key gone --raw")
    assert "no such record" in klamm.fails(5, "consume t --key c --raw")


@pytest.mark.parametrize("offset", [2, 7])
def test_an_offset_without_a_record_has_the_status_of_a_missing_thing(klamm, offset):
    assert "no such record" in klamm.fails(5, f"consume t:1 --offset {offset} --raw")


@pytest.mark.parametrize("group", ["--group", "--share-group"])
def test_a_group_takes_no_filter(klamm, group):
    assert "would lose the records" in klamm.fails(2, f"consume t {group} g --key b")


def test_a_search_goes_on_with_new_records_until_ctrl_c(klamm):
    klamm("produce live --key-separator =", stdin=b"\r\nb=1\r\n \t\r\na=2\r\n\r\n")
    with klamm.running("consume live --key b --from-beginning") as process:
        assert next_line(process.stdout) == b"1\n"
        klamm("produce live --key-separator =", stdin=b"a=3\n\n  \nb=4\n")
        assert next_line(process.stdout) == b"4\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=PATIENCE_S) == (b"", b"")
        assert process.returncode == 130


def test_a_field_is_found_in_a_value_that_has_a_schema(klamm, tmp_path):
    with Registry(tmp_path, klamm.address) as registry:
        registry.rest.register("typed-value", record(n="int"))
        klamm(f"produce typed --schema-registry {registry.url}", stdin=b'{"n":7}\n{"n":8}')
        found = klamm(f"consume typed --field n=7 --newest-first --schema-registry {registry.url}")
        klamm("produce typed", stdin=b"\0\0\0\0\x63?")
        missed = klamm.run(f"consume typed --text x --until-end --schema-registry {registry.url}")
    assert json.loads(found) == {"n": 7}
    assert missed.stderr.count("Some values are searched as bytes, since ") == 1
