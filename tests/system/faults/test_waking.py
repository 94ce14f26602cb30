"""The hang from which a round wakes its clients is librdkafka's own: Kafka gets it too."""

from concurrent.futures import wait
from contextlib import ExitStack, closing

import confluent_kafka as kafka
import pytest

from protocol.names import OFFSETS_TOPIC, TRANSACTIONS_TOPIC
from tests.harness.faults.clients import in_background
from tests.harness.faults.links import Links
from tests.harness.groups.requests import wait_for_coordinator
from tests.harness.requests import create_topic, describe
from tests.harness.servers.broker import Broker
from tests.harness.servers.kafka import Kafka
from tests.harness.servers.zookeeper import ZooKeeper
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

PROPERTIES = {
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.min.isr": 1,
}
CLIENT = "copier"

pytestmark = [pytest.mark.conformance, pytest.mark.timeout(600)]


@pytest.fixture(params=["klamm", "kafka"])
def site(request, tmp_path):
    """The links, and two brokers. The second coordinates groups, and the first all else."""
    with ExitStack() as stack:
        links = stack.enter_context(Links())
        zookeeper = stack.enter_context(ZooKeeper(tmp_path / "zookeeper"))
        brokers = []
        for number in (1, 2):
            given = PROPERTIES | {"broker.id": number, "zookeeper.connect": zookeeper.address}
            if request.param == "kafka":
                broker = Kafka(tmp_path / str(number), given, zookeeper=zookeeper)
            else:
                broker = Broker(tmp_path / str(number), given)
            proxy = links.proxy(number, broker.port)
            broker.properties["advertised.listeners"] = f"PLAINTEXT://{proxy}"
            stack.callback(broker.kill)
            brokers.append(broker.start())
        with Wire(brokers[0].address) as wire:
            eventually(lambda: len(describe(wire).brokers) == 2)
        create_topic(brokers[0].address, OFFSETS_TOPIC, assignment=[[2, 1]])
        for topic in (TRANSACTIONS_TOPIC, "t"):
            create_topic(brokers[0].address, topic, assignment=[[1]])
        yield links, *brokers


def test_offsets_for_a_coordinator_that_has_left_are_not_sent_until_a_connection_breaks(site):
    links, first, second = site
    with closing(kafka.Consumer({"group.id": "g"})) as consumer:
        offsets = [kafka.TopicPartition("t", 0, 1)], consumer.consumer_group_metadata()
    settings = {"bootstrap.servers": first.address, "client.id": CLIENT, "transactional.id": "x"}
    producer = kafka.Producer(settings)
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.send_offsets_to_transaction(*offsets, 60)
    producer.commit_transaction(60)

    second.stop()
    with Wire(first.address) as wire:
        wait_for_coordinator(wire)
    eventually(lambda: list(producer.list_topics(timeout=60).brokers) == [1])
    producer.begin_transaction()
    sent = in_background(producer.send_offsets_to_transaction, *offsets, 2)
    assert not wait([sent], 10).done

    links.wake(CLIENT)
    sent.result(30)
    producer.commit_transaction(60)
