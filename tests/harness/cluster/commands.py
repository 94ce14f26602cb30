"""The shortest ways to use a cluster."""

from confluent_kafka import Consumer, Producer, TopicPartition

from protocol.messages.admin import leadership
from tests.harness.processes import run


def produce(servers, topic, value):
    errors = []
    producer = Producer({"bootstrap.servers": servers, "enable.idempotence": True})
    producer.produce(topic, value, on_delivery=lambda error, _: errors.append(error))
    producer.flush(60)
    assert errors == [None]


def consume(servers, topic, count):
    """The group's next values, which it then commits."""
    settings = {"group.id": "g", "auto.offset.reset": "earliest", "enable.auto.commit": False}
    consumer = Consumer({"bootstrap.servers": servers, "fetch.wait.max.ms": 50, **settings})
    try:
        consumer.assign([TopicPartition(topic, 0)])
        messages = consumer.consume(count, 60)
        errors = [str(message.error()) for message in messages if message.error()]
        assert not errors, errors
        values = [message.value() for message in messages]
        consumer.commit(asynchronous=False)
        return values
    finally:
        consumer.close()


def refusal(broker):
    result = run(broker.command(), check=False, timeout_s=60)
    assert (result.returncode, result.stdout) == (1, "")
    assert "Traceback" not in result.stderr
    return result.stderr.splitlines()[-1]


def reassign(cluster, topic, replicas):
    partition = leadership.ReassignablePartition(partition_index=0, replicas=replicas)
    request = leadership.AlterPartitionReassignmentsRequest(
        topics=[leadership.ReassignableTopic(name=topic, partitions=[partition])]
    )
    return cluster.call_controller(request).responses[0].partitions[0].error_code
