"""`klamm groups lag` finds the same figures with klamm's brokers and with Apache Kafka's."""

import pytest

from tests.harness.cli.command import SERVERS, Klamm
from tests.harness.http.figures import HOUR_MS, delete_records, join, records
from tests.harness.http.support import batch, commit
from tests.harness.requests import append, create_topic
from tests.harness.servers.broker import Broker
from tests.harness.servers.kafka import Kafka
from tests.harness.transactions.session import Session, stable_offset
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

PROPERTIES = {
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    "log.retention.ms": -1,
}


@pytest.mark.parametrize("version", SERVERS)
def test_each_cause_of_lag_is_found(tmp_path, version):
    server = Kafka(tmp_path, PROPERTIES, version) if version else Broker(tmp_path, PROPERTIES)
    with server, Wire(server.address) as wire:
        address = server.address
        create_topic(address, "t", 5)
        append(wire, "t", records(990, 5 * HOUR_MS))
        append(wire, "t", records(10))
        delete_records(address, "t", 990)
        append(wire, "t", records(30, 2 * HOUR_MS), 1)
        append(wire, "t", batch(b"x", b"y", timestamp=-1), 4)
        session = Session(wire, "t", "writer").start()
        for is_committed in True, False:
            session.write(partition=2)
            session.finish(is_committed)
        eventually(lambda: stable_offset(wire, "t", 2) == 4)
        append(wire, "t", records(1), 3)
        session.write(partition=3)
        commit(address, "g", "t", 10)
        commit(address, "g", "t", 1, partitions=(2, 3, 4))
        join(address, "classic", "g", "t")
        rows = Klamm(address).json("groups lag g")
    figures = [(row["committed"], row["lag"], row["expired"], row["held"]) for row in rows]
    assert figures == [(10, 10, 980, 0), (None, 30, 0, 0), (1, 0, 0, 0), (1, 1, 0, 1), (1, 1, 0, 0)]
    assert [row["lag_ms"] and row["lag_ms"] // HOUR_MS for row in rows] == [1, 2, 0, 0, None]
    holder = rows[3]["held_by"]
    assert (holder["transactional_id"], holder["producer_id"]) == ("writer", session.producer_id)
