"""The limit on a principal's producer ids, as clients meet it."""

import pytest
from confluent_kafka import KafkaException, Producer

from protocol.errors import Code
from tests.harness.asking import batch_of, produced, values
from tests.harness.requests import create_topic
from tests.harness.wire import Wire


def deliver(producer, value):
    outcomes = []
    producer.produce("t", value, on_delivery=lambda error, _: outcomes.append(error))
    assert not producer.flush(30)
    if outcomes[0]:
        raise KafkaException(outcomes[0])


def test_at_the_limit_a_new_producer_is_told_why_and_the_known_ones_go_on(new_broker):
    broker = new_broker({"max.producer.ids.per.principal": 1})
    create_topic(broker.address, "t")
    settings = {"bootstrap.servers": broker.address, "enable.idempotence": True}
    known, new = Producer(settings), Producer(settings)
    deliver(known, b"first")
    with pytest.raises(KafkaException, match="THROTTLING_QUOTA_EXCEEDED"):
        deliver(new, b"refused")
    deliver(known, b"second")
    with Wire(broker.address) as wire:
        batch = batch_of(b"refused", producer_id=12345, producer_epoch=0, base_sequence=0)
        result = produced(wire, "t", batch)
        assert result.error_code == Code.THROTTLING_QUOTA_EXCEEDED
        assert "User:ANONYMOUS has reached max.producer.ids.per.principal" in result.error_message
        assert values(wire, "t") == [b"first", b"second"]
