"""Sends the console's actions as its forms do, and checks them with librdkafka."""

import json
from contextlib import closing, contextmanager

from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource

from tests.harness.http.support import operated
from tests.harness.ports import free_port
from tests.harness.servers.registry import Rest
from tests.harness.share.queue import QUICK
from tests.harness.waiting import eventually


@contextmanager
def writable(directory):
    """The port of a running broker that allows actions. `port.registry` is its schema registry."""
    number = free_port()
    given = {"http.write.enable": True, "schema.registry.port": number}
    port = operated(directory, QUICK | given | {"group.initial.rebalance.delay.ms": 0})
    port.registry = Rest(f"127.0.0.1:{number}")
    with port.broker:
        eventually(lambda: port.get("/api/schemas").status == 200)
        yield port
    assert "Traceback" not in port.broker.log_text()


def about(port, topic, **fields):
    """A form of a page that has just been loaded."""
    return {"topic": topic, "topic_id": port.api("offers/topic", name=topic)["topic_id"], **fields}


def done(port, action, form):
    answer = port.post(action, form)
    assert answer.status == 200, answer.text
    return json.loads(answer.text)


def refusal(port, action, form):
    status, text, _ = port.post(action, form)
    return status, text.strip()


def record_form(port, topic, **fields):
    form = about(port, topic)
    return form | done(port, "record/begin", form) | fields


def previewed(port, group, **fields):
    """The form that applies a preview."""
    return {"group": group, **done(port, "offsets/preview", {"group": group, **fields})}


def partition_counts(port):
    admin = AdminClient({"bootstrap.servers": port.broker.address, "log_level": 0})
    return {name: len(t.partitions) for name, t in admin.list_topics(timeout=60).topics.items()}


def own_settings(port, topic):
    admin = AdminClient({"bootstrap.servers": port.broker.address, "log_level": 0})
    [future] = admin.describe_configs([ConfigResource("topic", topic)]).values()
    return {name: each.value for name, each in future.result(60).items() if each.source == 1}


def consumer(port, group, settings=None):
    given = {"bootstrap.servers": port.broker.address, "group.id": group, "log_level": 0}
    given |= {"enable.auto.commit": False, "fetch.wait.max.ms": 20}
    return closing(Consumer(given | (settings or {})))


def consumed(port, topic, partition=0):
    with consumer(port, "reader") as reader:
        _, end = reader.get_watermark_offsets(TopicPartition(topic, partition), 60)
        reader.assign([TopicPartition(topic, partition, 0)])
        return [reader.poll(60) for _ in range(end)]


def committed(port, group, topic, partitions=1):
    with consumer(port, group) as reader:
        wanted = [TopicPartition(topic, index) for index in range(partitions)]
        return [each.offset for each in reader.committed(wanted, 60)]
