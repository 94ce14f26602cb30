"""What the console, the commands and /metrics show while parts of a cluster are down.

Brokers 1 to 3 have the replicas, and broker 4 has none.
"""

import re

import pytest
from kazoo.client import KazooClient
from kazoo.security import make_digest_acl
from playwright.sync_api import expect

from broker.coordinators.runtime.runtime import partition_for
from protocol.names import OFFSETS_TOPIC
from tests.harness.cli.command import Klamm
from tests.harness.http.console import button, figure, link, refresh
from tests.harness.http.figures import column, records
from tests.harness.http.support import Port, batch, commit
from tests.harness.requests import append, create_topic, delete_topic
from tests.harness.servers.cluster import Cluster
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

pytestmark = pytest.mark.conformance

DASH = "\N{EN DASH}"

# The first is coordinated by broker 1, and the second by broker 3, each without a stand-in.
STEADY, MOVING = (next(g for g in "abcd" if partition_for(g, 2) == index) for index in (0, 1))


@pytest.fixture(scope="module")
def running(zookeeper, tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), zookeeper, size=4)
    cluster.ports = {broker_id: Port(broker) for broker_id, broker in cluster.brokers.items()}
    with cluster:
        address = cluster[1].address
        compacted = {"cleanup.policy": "compact"}
        create_topic(address, OFFSETS_TOPIC, assignment=[[1], [3]], settings=compacted)
        create_topic(address, "lone", assignment=[[1], [3]])
        create_topic(address, "safe", assignment=[[1, 2, 3], [2, 3, 1]])
        strict = {"min.insync.replicas": 2}
        create_topic(address, "strict", assignment=[[2, 3]], settings=strict)
        with Wire(address) as wire:
            append(wire, "lone", records(10))
        for group in STEADY, MOVING:
            commit(address, group, "lone", 0, partitions=(0, 1))
        yield cluster


@pytest.fixture
def cluster(running):
    running.start()
    eventually(lambda: not running.ports[1].api("partitions", show="troubled")["total"], 60)
    return running


@pytest.fixture
def klamm(cluster):
    return Klamm(cluster[1].address)


def stop(cluster, broker_id):
    """Stop a broker, without the wait for another to take its lone partitions over."""
    cluster[broker_id].kill()
    for port in (each for each in cluster.ports.values() if each.broker.running):
        eventually(lambda port=port: port.scrape()("broker_up", broker=str(broker_id)) == 0, 60)


def test_a_broker_without_replicas_is_down_until_it_is_retired(page, cluster, klamm):
    stop(cluster, 4)
    cluster[2].stop()
    cluster[2].start()  # which thus has never seen broker 4 alive
    for broker_id in 1, 2:
        page.goto(cluster.ports[broker_id].url)
        expect(figure(page, "Brokers")).to_have_text("3 of 4")
        expect(column(page, "Brokers", 1).last).to_have_text("Down")
    assert "expected brokers' ids" in klamm.fails(
        1, "configs set --all-brokers retired.broker.ids=x"
    )
    klamm("configs set --all-brokers retired.broker.ids=4")
    eventually(lambda: cluster.ports[2].scrape()("broker_up", broker="4") is None)
    refresh(page)
    expect(figure(page, "Brokers")).to_have_text("3")
    klamm("configs unset --all-brokers retired.broker.ids")


def test_with_a_broker_down_every_figure_is_true_or_a_dash(page, cluster, klamm):
    port = cluster.ports[1]
    eventually(lambda: port.api("group", name=STEADY)["lag"] == 10)
    page.goto(f"{port.url}#/group?name={STEADY}")
    expect(page.locator(".legend b")).to_have_text("10")
    stop(cluster, 3)

    # A partition is offline.
    refresh(page)
    expect(column(page, "Partitions", -1)).to_have_text(["10", DASH])
    for headline in figure(page, "Lag"), page.locator(".legend b"):
        expect(headline).to_have_text(DASH)
    assert klamm.rows(f"groups lag {STEADY}", "lag") == [(10,), (None,)]
    scrape = port.scrape()
    assert (scrape("group_lag", group=STEADY), scrape("group_lag_complete")) == (None, 0)

    # A group has no coordinator.
    page.goto(f"{port.url}#/group?name={MOVING}")
    expect(page.locator(".empty h3")).to_have_text("This group is moving")
    assert not re.search("Errno|Error|[A-Z]_[A-Z]", page.locator("main").inner_text())
    assert "is moving" in Klamm(klamm.address, timeout_s=1).fails(1, f"groups lag {MOVING}")
    assert "is moving" in klamm.run("groups list").stderr

    # The trouble figures have one base, and lead to their partitions.
    page.goto(port.url)
    expect(figure(page, "Groups")).to_have_text(DASH)
    expect(figure(page, "Partitions")).to_have_text("7")
    expect(page.locator(".stats")).to_contain_text(
        "Under-replicated3of 71 under min ISROffline2of 7"
    )
    names = "under_replicated_partitions", "under_min_isr_partitions"
    scrapes = [cluster.ports[broker_id].scrape() for broker_id in (1, 2)]
    assert [sum(each(name) for each in scrapes) for name in names] == [3, 1]
    assert (scrape("partitions"), scrape("offline_partitions")) == (7, 2)
    health = klamm.run("health --json", status=1).stdout.decode()
    assert '"partitions": 7, "offline_partitions": 2, "under_replicated_partitions": 3' in health
    short, offline = ["safe-0", "safe-1", "strict-0"], [f"{OFFSETS_TOPIC}-1", "lone-1"]
    for start, wanted in (
        (figure(page, "Under-replicated").locator("a"), short),
        (page.locator(".hint a"), ["strict-0"]),
        (figure(page, "Offline").locator("a"), offline),
        (link(page, "5 out of sync"), offline + short),
    ):
        start.click()
        expect(page.locator("td.name")).to_have_text(wanted)
        page.go_back()


def test_a_search_names_an_offline_partition_and_reads_it_once_it_is_back(page, cluster):
    create_topic(cluster[1].address, "split", assignment=[[1], [3]])
    for partition, broker_id in enumerate((1, 3)):
        with Wire(cluster[broker_id].address) as wire:
            append(wire, "split", records(2), partition)
    stop(cluster, 3)
    page.goto(f"{cluster.ports[1].url}#/records?topic=split")
    expect(page.locator("main")).to_contain_text("Partition 1 cannot be read. There is no leader.")
    expect(page.locator("summary .partition")).to_have_text(["0", "0"])
    cluster.start()
    eventually(lambda: not cluster.ports[1].api("partitions", show="troubled")["total"], 60)
    button(page, "Try again").click()
    expect(page.locator("summary .partition")).to_have_text(["0", "0", "1", "1"])
    expect(page.locator("main")).not_to_contain_text("cannot be read")
    delete_topic(cluster[1].address, "split")  # the other tests count the partitions


def test_a_broker_that_is_cut_off_from_zookeeper_gives_no_stale_figures(page, cluster, zookeeper):
    port = cluster.ports[1]
    zookeeper.pause()
    try:
        page.goto(port.url)
        expect(page.locator("#notices")).to_contain_text("cut off from the cluster")
        for label in "Brokers", "Under-replicated", "Offline":
            expect(figure(page, label)).to_have_text(DASH)
        assert not re.search("Errno|Error|Exception", page.locator("main").inner_text())
        scrape = port.scrape()
        assert (scrape("brokers"), scrape("offline_partitions")) == (None, None)
    finally:
        zookeeper.resume()


def test_a_broker_whose_chroot_is_deleted_gives_no_stale_figures(page, zookeeper, tmp_path):
    cluster = Cluster(tmp_path, zookeeper, size=1)
    port = Port(cluster[1])
    with cluster:
        create_topic(cluster[1].address, "t")
        admin = KazooClient(zookeeper.address)
        admin.start()
        cluster[1].pause()  # or it would write /controller anew in between
        try:
            admin.delete(cluster.connect.removeprefix(zookeeper.address), recursive=True)
        finally:
            cluster[1].resume()
            admin.stop()
            admin.close()
        page.goto(port.url)
        expect(page.locator("#notices")).to_contain_text("cut off from the cluster")
        expect(figure(page, "Brokers")).to_have_text(DASH)
        assert not re.search("Errno|Error|Exception", page.locator("main").inner_text())
        assert port.scrape()("brokers") is None


def test_a_refusal_by_zookeeper_is_told_in_words(page, zookeeper, tmp_path):
    cluster = Cluster(tmp_path, zookeeper, size=1)
    port = Port(cluster[1])
    with cluster:
        admin = KazooClient(zookeeper.address)
        admin.start()
        chroot = cluster.connect.removeprefix(zookeeper.address)
        admin.set_acls(f"{chroot}/brokers/ids/1", [make_digest_acl("other", "secret", all=True)])
        admin.stop()
        admin.close()
        eventually(lambda: port.health()[0] == 503)
        page.goto(port.url)
        expect(page.locator("#notices")).to_contain_text("denies access to its znodes")
        assert not re.search("Errno|Error|Exception", page.locator("main").inner_text())


def test_a_replica_that_a_reassignment_has_yet_to_fill_is_not_missing(cluster, klamm):
    port = cluster.ports[1]
    create_topic(klamm.address, "moved", assignment=[[1]])
    with Wire(klamm.address) as wire:
        for _ in range(8):
            append(wire, "moved", batch(bytes(900_000)))
    plan = b'{"version": 1, "partitions": [{"topic": "moved", "partition": 0, "replicas": [4]}]}'
    try:
        with klamm.running("reassign run - --throttle 1024") as moving:
            moving.stdin.write(plan)
            moving.stdin.close()
            eventually(lambda: len(cluster.partition("moved").replica_nodes) == 2)
            [row] = port.api("topic", name="moved")["rows"]
            assert (sorted(row["replicas"]), row["isr"], row["condition"]) == (
                [1, 4],
                [1],
                "in_sync",
            )
            assert port.scrape()("under_replicated_partitions") == 0
            assert b'"under_replicated_partitions": 0' in klamm("health --json")
            assert klamm.json("topics describe moved --under-replicated") == []
            assert "1 partition with a replica out of sync" in klamm.fails(1, "health --in-sync")
    finally:
        delete_topic(klamm.address, "moved")
