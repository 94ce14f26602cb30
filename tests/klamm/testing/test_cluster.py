"""Three brokers in one process, as real clients see them."""

import confluent_kafka
import pytest

from klamm.testing import BrokerError
from protocol.messages.metadata import MetadataRequest, MetadataRequestTopic
from tests.harness.wire import Wire


def views(cluster, ids):
    """The leader and the ISR of partition 0 of `t`, as each of these brokers has them."""
    found = set()
    for broker_id in ids:
        with Wire(cluster.bootstrap_servers.split(",")[broker_id - 1]) as wire:
            [topic] = wire.call(MetadataRequest(topics=[MetadataRequestTopic(name="t")])).topics
        found.add((topic.partitions[0].leader_id, *sorted(topic.partitions[0].isr_nodes)))
    return found


def test_a_leader_moves_and_every_broker_knows_at_once(clean_cluster):
    clean_cluster.produce("t", "a")
    leaders = [clean_cluster.leader("t"), *(clean_cluster.move_leader("t") for _ in range(2))]
    assert sorted(leaders) == [1, 2, 3]
    for to in (2, 2, 1, 3):
        assert clean_cluster.move_leader("t", to=to) == to
        assert views(clean_cluster, (1, 2, 3)) == {(to, 1, 2, 3)}
    clean_cluster.stop(1)
    with pytest.raises(BrokerError, match="Broker 1 has no replica of t-0 that is in sync"):
        clean_cluster.move_leader("t", to=1)
    with pytest.raises(ValueError, match="no broker 0: ids go from 1 to 3"):
        clean_cluster.crash(0)
    clean_cluster.stop(2)
    with pytest.raises(BrokerError, match="No other replica"):
        clean_cluster.move_leader("t")
    clean_cluster.stop(3)
    clean_cluster.restart(1)
    with pytest.raises(BrokerError, match="t-0 has no leader"):
        clean_cluster.read("t")
    clean_cluster.restart(3)
    assert [record.value for record in clean_cluster.read("t")] == [b"a"]
    assert "no other leader yet" not in clean_cluster.log()


def test_a_producer_loses_nothing_while_each_broker_crashes_in_turn(clean_cluster):
    clean_cluster.create_topic("t")
    producer = confluent_kafka.Producer(
        {
            "bootstrap.servers": clean_cluster.bootstrap_servers,
            "enable.idempotence": True,
            "reconnect.backoff.max.ms": 100,
            "log_level": 0,
        }
    )
    for victim in clean_cluster.broker_ids:
        others = [each for each in clean_cluster.broker_ids if each != victim]
        clean_cluster.move_leader("t", to=victim)
        producer.produce("t", f"before {victim}")
        clean_cluster.crash(victim)
        assert views(clean_cluster, others) == {(clean_cluster.leader("t"), *others)}
        producer.produce("t", f"after {victim}")
        assert producer.flush(60) == 0
        clean_cluster.restart(victim)
        assert views(clean_cluster, (1, 2, 3)) == {(clean_cluster.leader("t"), 1, 2, 3)}
    sent = [b"%s %d" % (when, n) for n in (1, 2, 3) for when in (b"before", b"after")]
    assert [record.value for record in clean_cluster.read("t", at_least=6)] == sent
    assert "ERROR" not in clean_cluster.log()
    assert "[broker 2] " in clean_cluster.log()


def test_a_first_group_forms_while_a_broker_is_down_and_faults_spare_replication(clean_cluster):
    clean_cluster.drop_next("Fetch", count=5)
    clean_cluster.produce("t", "a")
    assert clean_cluster.clear_faults() == 5
    clean_cluster.crash(3)
    consumer = confluent_kafka.Consumer(
        {
            "bootstrap.servers": clean_cluster.bootstrap_servers,
            "group.id": "g",
            "auto.offset.reset": "earliest",
            "log_level": 0,
        }
    )
    consumer.subscribe(["t"])
    assert consumer.poll(60).value() == b"a"
    consumer.close()
    assert clean_cluster.committed("g") == {("t", 0): 1}


def test_the_last_broker_serves_every_record_after_two_leaders_have_crashed(clean_cluster):
    clean_cluster.create_topic("t", 3)
    for written, victims in enumerate([(1, 2), (3, 1), (2, 3)], 1):
        clean_cluster.produce("t", "a", "b", "c")
        for victim in victims:
            clean_cluster.crash(victim)
        assert len(clean_cluster.read("t")) == 3 * written
        for victim in victims:
            clean_cluster.restart(victim)


def test_a_topic_made_while_a_broker_is_down_is_copied_to_it_later(clean_cluster):
    clean_cluster.stop(1)
    clean_cluster.create_topic("t", replication_factor=3)
    clean_cluster.produce("t", "a")
    clean_cluster.restart(1)
    assert clean_cluster.move_leader("t", to=1) == 1
    assert [record.value for record in clean_cluster.read("t")] == [b"a"]
