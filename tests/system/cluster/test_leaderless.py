"""Partitions without a leader: why they wait, and how an operator ends the wait."""

import os

from tests.harness.cli.command import Klamm
from tests.harness.requests import create_topic
from tests.harness.waiting import eventually


def test_after_a_crash_of_all_the_awaited_broker_is_named_and_the_longest_log_elected(new_cluster):
    cluster = new_cluster()
    klamm = Klamm(cluster.bootstrap)
    create_topic(cluster[1].address, "t", assignment=[[1, 2, 3]])
    lines = b"".join(b"%d\n" % number for number in range(100))
    klamm("produce t", stdin=lines[:50])
    segment = cluster[1].data / "t-0" / f"{0:020}.log"
    size_at_first = segment.stat().st_size
    klamm("produce t", stdin=lines[50:])
    assert klamm("consume t --group g --from-beginning --until-end") == lines
    klamm("health --in-sync --wait")
    cluster.kill()
    os.truncate(segment, size_at_first)
    for broker in [cluster[1].launch(), cluster[2].launch()]:
        broker.wait_until_ready()

    reason = "4 partitions without a leader: t-0, __consumer_offsets-0, __consumer_offsets-1 and 1 "
    reason += "more. Waiting for broker 3, which may have acknowledged records"
    way_out = "`klamm elect --unclean --all`"
    for broker in cluster[1], cluster[2]:
        eventually(lambda broker=broker: broker.has_logged(reason) and broker.has_logged(way_out))
    for said in klamm.fails(1, "health"), klamm.run("topics describe").stderr:
        assert reason in said
        assert way_out in said
    assert klamm.rows("topics describe t --under-replicated", "leader", "isr") == [(None, [3])]

    assert "--all" in klamm.fails(2, "elect --unclean")
    assert klamm.rows("elect --unclean --all", "elected") == [(True,)] * 4
    assert cluster.partition("t").leader_id == 2
    klamm("health --wait")
    cluster.wait_for("t", isr={1, 2})
    assert klamm("consume t --from-beginning --until-end") == lines
    assert klamm("consume t --group g --until-end") == b""
