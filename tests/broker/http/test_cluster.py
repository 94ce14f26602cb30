"""The port in a cluster, where what is asked for lies on other brokers."""

import pytest

from broker.coordinators.runtime.runtime import partition_for
from protocol.names import OFFSETS_TOPIC
from tests.harness.http import actions
from tests.harness.http.records import found, offsets, step, steps
from tests.harness.http.support import Port, batch, commit
from tests.harness.requests import append, create_topic
from tests.harness.servers.cluster import Cluster
from tests.harness.transactions.session import Session, coordinator_of
from tests.harness.waiting import eventually
from tests.harness.wire import Wire


@pytest.fixture(scope="module")
def cluster(zookeeper, tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), zookeeper, {"http.write.enable": True})
    cluster.ports = {broker_id: Port(broker) for broker_id, broker in cluster.brokers.items()}
    with cluster:
        yield cluster


def total(cluster, name):
    return sum(port.scrape()(name) for port in cluster.ports.values() if port.broker.running)


def fill_and_commit(cluster, topic):
    """Each broker has one partition, of 10 records. Returns the id of the group's coordinator."""
    create_topic(cluster[1].address, topic, assignment=[[1], [2], [3]])
    for index in range(3):
        with Wire(cluster[index + 1].address) as wire:
            append(wire, topic, batch(*[b"%d" % index] * 10), index)
    commit(cluster[1].address, topic, topic, 3, partitions=range(3))
    return cluster.partition(OFFSETS_TOPIC, partition_for(topic, 3)).leader_id


def test_any_broker_shows_every_partition_and_one_reports_the_lag(cluster, topic):
    coordinator = fill_and_commit(cluster, topic)
    for broker_id, port in cluster.ports.items():
        assert port.scrape()("group_lag", group=topic) == (21 if broker_id == coordinator else None)
        assert [row["lag"] for row in port.api("group", name=topic)["rows"]] == [7, 7, 7]
        texts = [record["value"]["text"] for record in found(port, topic=topic)]
        assert sorted(texts) == [*"0" * 10, *"1" * 10, *"2" * 10]
        [row] = port.api("topics", search=topic)["topics"]
        assert (row["end"], row["size_bytes"]) == (30, 3 * len(batch(*[b"0"] * 10)))
        assert port.api("cluster")["controller"] == cluster.controller_id()
        assert port.scrape()("sent_bytes_total", api="Fetch", source="client") == 0
    assert total(cluster, "controller") == 1
    assert cluster.ports[1].scrape()("sent_bytes_total", api="Fetch", source="broker") > 0


@pytest.mark.parametrize("broker_id", [1, 2, 3])
def test_every_action_works_at_every_broker(cluster, topic, broker_id):
    port, other = cluster.ports[broker_id], cluster.ports[broker_id % 3 + 1]
    actions.done(port, "topic/create", {"topic": topic, "partitions": 2, "replicas": 3})
    actions.done(port, "topic/grow", actions.about(port, topic, partitions=3))
    change = actions.about(port, topic, setting="retention.ms", value="-1")
    actions.done(port, "settings/change", change)
    for index in range(3):
        form = actions.record_form(port, topic, partition=index, value="v")
        assert [actions.done(each, "record/write", form)["offset"] for each in (port, other)] == [
            0,
            0,
        ]
    commit(port.broker.address, "reset", topic, 1, partitions=range(3))
    actions.done(port, "offsets/reset", actions.previewed(port, "reset", topic=topic))
    assert actions.committed(other, "reset", topic, 3) == [0, 0, 0]
    assert actions.own_settings(other, topic) == {"retention.ms": "-1"}
    actions.done(port, "topic/delete", actions.about(port, topic, confirm=topic))
    eventually(lambda: topic not in actions.partition_counts(other))


def test_a_broker_that_leaves_and_returns_shows_in_the_figures(cluster, topic):
    coordinator = fill_and_commit(cluster, topic)
    leaver = min({1, 2, 3} - {coordinator, cluster.controller_id()})
    port = cluster.ports[coordinator]
    cluster.wait_until_in_sync(OFFSETS_TOPIC)
    shrinks = total(cluster, "isr_shrinks_total")
    expands = port.scrape()("isr_expands_total")
    cluster[leaver].stop()
    eventually(lambda: port.scrape()("brokers") == 2)
    eventually(lambda: total(cluster, "under_replicated_partitions") == 3)
    assert total(cluster, "isr_shrinks_total") == shrinks + 3
    scrape = port.scrape()
    assert scrape("offline_partitions") == port.api("cluster")["conditions"]["offline"] >= 1
    assert (scrape("group_lag", group=topic), scrape("group_lag_complete")) == (None, 0)
    group = port.api("group", name=topic)
    assert [row["lag"] for row in group["rows"]] == [None if i == leaver else 7 for i in (1, 2, 3)]
    assert (group["lag"], group["broker"]["notes"]) == (None, ["Some partitions have no leader."])
    assert [b["id"] for b in port.api("cluster")["brokers"] if not b["live"]] == [leaver]
    assert topic in [row["name"] for row in port.api("topics", show="troubled")["topics"]]
    assert port.health() == (200, "ok\n")

    cluster.start()
    eventually(lambda: not port.api("topics", show="troubled")["total"])
    eventually(lambda: port.scrape()("group_lag", group=topic) == 21)
    assert port.scrape()("isr_expands_total") > expands


def test_any_broker_lists_a_transaction_that_spans_all_and_takes_none_for_hanging(cluster, topic):
    create_topic(cluster[1].address, topic, assignment=[[1], [2], [3]])
    with Wire(cluster[1].address) as wire:
        coordinator = coordinator_of(wire, topic)
    with Wire(cluster[coordinator].address) as wire:
        session = Session(wire, topic, topic).start()
        for index in range(3):
            with Wire(cluster[index + 1].address) as leader:
                session.write(partition=index, wire=leader)
        for port in cluster.ports.values():
            [row] = port.api("transactions")["rows"]
            assert (row["id"], row["state"]) == (topic, "Ongoing")
            assert row["partitions"] == [[topic, index] for index in range(3)]
        session.finish(commit=True)
    assert not any(port.api("transactions")["rows"] for port in cluster.ports.values())


def test_a_search_follows_a_new_leader_and_names_a_partition_without_one(cluster, topic):
    leaver = min({2, 3} - {cluster.controller_id()})
    port = cluster.ports[1]
    create_topic(cluster[1].address, topic, assignment=[[leaver, 1], [leaver, 5 - leaver]])
    create_topic(cluster[1].address, lone := f"{topic}-lone", assignment=[[1], [leaver]])
    with Wire(cluster[leaver].address) as wire:
        for name, index in (topic, 0), (topic, 1), (lone, 1):
            append(wire, name, batch(*[b"x"] * 10), index)
    begun = {name: step(port, topic=name, most=3) for name in (topic, lone)}
    cluster[leaver].stop()
    records = begun[topic]["records"] + found(port, begun[topic]["position"], topic=topic)
    assert sorted(offsets(records)) == sorted([*range(10)] * 2)
    eventually(lambda: port.scrape()("brokers") == 2)
    last = steps(port, begun[lone]["position"], topic=lone)[-1]
    assert last["unavailable"] == "Partition 1 cannot be read. There is no leader."
    cluster.start()
    rest = eventually(lambda: found(port, last["position"], topic=lone))
    assert offsets(begun[lone]["records"] + rest) == list(range(9, -1, -1))


def test_health_tells_of_a_lost_zookeeper_and_of_a_start_that_waits(cluster, zookeeper):
    newcomer = Port(cluster.add({"zookeeper.connection.timeout.ms": 120_000}))
    zookeeper.pause()
    try:
        newcomer.broker.launch()
        status, text = eventually(newcomer.health)
        assert (status, "is starting" in text, newcomer.get("/metrics").status) == (503, True, 503)
        eventually(lambda: "cannot reach ZooKeeper" in cluster.ports[1].health()[1])
        assert cluster.ports[1].scrape()("healthy") == 0
    finally:
        zookeeper.resume()
    for port in (newcomer, cluster.ports[1]):
        eventually(lambda port=port: port.health() == (200, "ok\n"), 60)
