"""/metrics, as Prometheus's own parser reads it."""

import asyncio
import re

import pytest

from broker.http.metrics.exposition import Exposition, labels
from host.real.clock import RealClock
from protocol.messages import fetch
from tests.harness.checkout import CHECKOUT
from tests.harness.http.support import Scrape, batch, commit, operated
from tests.harness.requests import FETCH_BY_NAME, append, create_topic, describe, produce_request
from tests.harness.waiting import eventually
from tests.harness.wire import Wire


def growth(port):
    """Returns a function that tells by how much a series has grown since now."""
    before = port.scrape()
    return lambda name, **at: (port.scrape()(name, **at) or 0) - (before(name, **at) or 0)


def fetch_request(topic, wait_ms):
    wanted = fetch.FetchPartition(partition=0, fetch_offset=0, partition_max_bytes=1 << 20)
    topics = [fetch.FetchTopic(topic=topic, partitions=[wanted])]
    return fetch.FetchRequest(max_wait_ms=wait_ms, min_bytes=1, topics=topics)


def test_requests_and_their_bytes_are_counted_exactly(port, topic):
    create_topic(port.broker.address, topic)
    grown = growth(port)
    with Wire(port.broker.address) as wire:
        frames = [wire.frame(produce_request(topic, batch(b"x"), acks=a)) for a in (1, 0, -1)]
        frames.append(wire.frame(fetch_request(topic, 0), FETCH_BY_NAME))
        wire.socket.sendall(b"".join(frames))
        sizes = [len(wire.receive_frame()) + 4 for _ in range(3)]
    assert grown("request_duration_seconds_count", api="Produce", source="client") == 3
    assert grown("received_bytes_total", api="Produce") == sum(map(len, frames[:3]))
    assert grown("sent_bytes_total", api="Produce") == sum(sizes[:2])
    assert grown("sent_bytes_total", api="Fetch") == sizes[2]


def test_a_request_that_waits_is_timed_to_its_reply(port, topic):
    create_topic(port.broker.address, topic)
    grown = growth(port)
    with Wire(port.broker.address) as wire:
        wire.call(fetch_request(topic, 120), FETCH_BY_NAME)
    assert 0.11 < grown("request_duration_seconds_sum", api="Fetch") < 30
    assert grown("request_duration_seconds_bucket", api="Fetch", le="0.1") == 0
    assert grown("request_duration_seconds_bucket", api="Fetch", le="30") == 1


def test_errors_are_counted_by_their_names(port):
    grown = growth(port)
    with Wire(port.broker.address) as wire:
        wire.call(produce_request("absent", batch(b"x")))
        wire.call(fetch_request("absent", 0), FETCH_BY_NAME)
    for api in ("Produce", "Fetch"):
        assert grown("request_errors_total", api=api, error="UNKNOWN_TOPIC_OR_PARTITION") == 1


def test_connections_are_counted_while_they_last(port):
    eventually(lambda: port.scrape()("connections") == 0)
    with Wire(port.broker.address) as wire:
        describe(wire)
        assert port.scrape()("connections") == 1
    eventually(lambda: port.scrape()("connections") == 0)


def test_a_stopped_process_shows_as_delay(port):
    grown = growth(port)
    port.broker.pause()
    try:
        with Wire(port.broker.address, timeout_s=0.6) as wire, pytest.raises(TimeoutError):
            describe(wire)
    finally:
        port.broker.resume()
    eventually(lambda: grown("event_loop_delay_seconds_sum") >= 0.35)


def test_logs_and_lag_follow_writes_and_commits(port, topic):
    address, records = port.broker.address, batch(*[b"x"] * 10)
    create_topic(address, topic, 3)
    with Wire(address) as wire:
        for partition in range(3):
            append(wire, topic, records, partition)
    commit(address, topic, topic, 4, partitions=(0, 1))
    scrape = port.scrape()
    assert scrape("log_size_bytes", topic=topic, partition="2") == len(records)
    assert scrape("log_high_watermark", topic=topic, partition="2") == 10
    assert scrape("stored_bytes") == sum(sample.value for sample in scrape.all("log_size_bytes"))
    assert (scrape("group_lag", group=topic, topic=topic), scrape("group_lag_complete")) == (12, 1)
    commit(address, topic, topic, 1000)
    assert port.scrape()("group_lag", group=topic) == 6


def test_a_groups_name_stays_a_label(port, topic):
    create_topic(port.broker.address, topic)
    odd, long = 'a"} 1\nklamm_healthy 0\\n\\\u2028é', "g" * 20_000
    for group in (odd, long + "1", long + "2"):
        commit(port.broker.address, group, topic, 0)
    scrape = port.scrape()
    first, *others = sorted(s.labels["group"] for s in scrape.all("group_lag", topic=topic))
    assert (first, [len(name) for name in others], scrape("healthy")) == (odd, [272, 272], 1)


def test_past_the_limit_of_series_the_largest_are_kept(tmp_path):
    port = operated(tmp_path, {"http.metrics.max.series": 2})
    with port.broker as broker, Wire(broker.address) as wire:
        create_topic(broker.address, "t", 4)
        for partition in (1, 3):
            append(wire, "t", batch(*[bytes(1000)] * 9), partition)
        for offset in (5, 1, 7, 3):
            commit(broker.address, f"at-{offset}", "t", offset, partitions=[1])
        scrape = port.scrape()
    assert {s.labels["group"]: s.value for s in scrape.all("group_lag")} == {"at-1": 8, "at-3": 6}
    assert {s.labels["partition"] for s in scrape.all("log_size_bytes")} == {"1", "3"}
    assert scrape("series_omitted") == 2 + 2 + 2  # lags, t's partitions and the offsets topic's


def test_a_long_family_lets_the_loop_run():
    async def write():
        out, turns = Exposition(RealClock(), 10_000), 0
        series = ((labels(n=str(number)), number) for number in range(2000))
        writing = asyncio.create_task(out.family("many", "Many.", series))
        while not writing.done():
            await asyncio.sleep(0)
            turns += 1
        return turns, Scrape(out.encode().decode())

    turns, scrape = asyncio.run(write())
    assert (turns >= 8, len(scrape.all("many"))) == (True, 2000)


def test_the_manual_lists_every_metric_and_the_alerts_use_no_others(port):
    scrape = port.scrape()
    suffixes = {"counter": ["_total"], "gauge": [""], "histogram": ["", "_bucket"]}
    names = [[family.name + end for end in suffixes[family.type]] for family in scrape.families]
    manual = (CHECKOUT / "docs/manual/operations.md").read_text()
    assert set(re.findall(r"^\| `(klamm_\w+)`", manual, re.MULTILINE)) == {n[0] for n in names}
    alerted = set(re.findall(r"klamm_\w+", (CHECKOUT / "config" / "alerts.yml").read_text()))
    assert "klamm_offline_partitions" in alerted
    assert alerted <= {n[-1] for n in names}
