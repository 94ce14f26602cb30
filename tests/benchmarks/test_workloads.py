"""The drivers, against a real broker: what they count, and what they refuse to time."""

import json
import threading

import lz4.frame
import pytest

from benchmarks import latency, replay, single, tools
from benchmarks.frame import Run
from benchmarks.loads import LARGE, ONE_SIZE, SMALL
from benchmarks.replay import spread
from protocol.records.record import read_records
from tests.harness.requests import create_topic
from tests.harness.servers.broker import Broker


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("broker")) as broker:
        yield broker


@pytest.fixture
def topic(broker, request):
    create_topic(broker.address, request.node.name, 3)
    return request.node.name


def test_every_target_of_one_broker_names_a_row_that_is_measured(tmp_path, monkeypatch):
    monkeypatch.setattr("os.sync", lambda: None)  # which would wait for other tests' files
    table = single.measure(Run(tmp_path, rounds=1, scale=0.001, alone=True))
    rows = {line.split("|")[1].strip() for line in table.markdown().splitlines()}
    assert rows >= single.TARGETS.keys()


def test_replayed_records_are_counted_across_replies_that_cut_a_batch(broker, topic):
    batches = LARGE.batches(5, 16)
    replay.pipeline_s(broker.address, topic, spread(batches, [0, 1, 2]), 300)
    _, stored_bytes = replay.read_s(broker.address, topic, {0: 0, 1: 0, 2: 0}, 300 * 16)
    assert stored_bytes == 60 * sum(map(len, batches))


def test_a_missing_record_fails_the_reading(broker, topic):
    replay.pipeline_s(broker.address, topic, spread([SMALL.batch()]), 3)
    with pytest.raises(AssertionError, match="Only 3 of 4 records"):
        replay.read_s(broker.address, topic, {0: 0}, 4)


def test_a_refused_batch_is_not_timed_as_a_write(broker, topic):
    batch = SMALL.batch()
    batch[-2] ^= 1
    with pytest.raises(AssertionError, match="Produce failed with error 2"):
        replay.pipeline_s(broker.address, topic, spread([batch]), 20)


def test_a_stall_counts_against_every_record_that_was_due_during_it(broker, topic):
    class Stalled(latency.Pace):
        def schedule(self):
            broker.pause()
            schedule = super().schedule()
            threading.Timer(0.35, broker.resume).start()
            return schedule

    samples_s = latency.with_replay(broker.address, topic, Stalled(20, per_s=100, warm_up_s=0))
    assert len(samples_s) == 20
    assert min(samples_s) > 0.1


@pytest.mark.parametrize("load", [SMALL, LARGE], ids=lambda load: load.name)
def test_a_load_is_json_of_varied_size_that_shrinks_as_text_does(load):
    records = list(read_records(load.batch(1000)))
    assert all(record.key and record.headers and json.loads(record.value) for record in records)
    sizes = [len(record.value) / load.record_bytes for record in records]
    assert 0.5 <= min(sizes) < 0.55
    assert 1.45 < max(sizes) <= 1.5
    assert sum(sizes) / len(sizes) == pytest.approx(1, abs=0.03)
    text = b"".join(record.value for record in records)
    assert 1.5 < len(text) / len(lz4.frame.compress(text)) < 4


def test_the_load_of_one_size_has_keys_of_one_size_too():
    assert {(len(key), len(value)) for key, value in ONE_SIZE.events} == {(15, 100)}


def test_a_load_knows_the_size_of_the_values_in_its_file(tmp_path):
    lines = LARGE.file(tmp_path, 5003).read_bytes().splitlines()
    values = [line.split(b"\t")[1] for line in lines]
    assert (len(values), sum(map(len, values))) == (5003, LARGE.size_bytes(5003))


def test_a_consumer_tool_that_gave_up_early_has_no_rate():
    output = (
        "start.time, end.time, data.consumed.in.MB, MB.sec, data.consumed.in.nMsg, nMsg.sec, "
        "rebalance.time.ms, fetch.time.ms, fetch.MB.sec, fetch.nMsg.sec\n"
        "2026-03-02 09:00:00:000, 2026-03-02 09:00:03:000, 0.09, 0.03, 900, 300.0, "
        "1000, 2000, 0.045, 450.0\n"
    )
    assert tools.consumed_per_s(output, 900) == 450
    with pytest.raises(AssertionError, match="1000 records went in, and 900 came out"):
        tools.consumed_per_s(output, 1000)
