"""What was acknowledged, and what the broker knows of its producers, outlives the process."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.requests import append, create_topic, end_offset
from tests.harness.segments import stored_batches
from tests.harness.waiting import eventually
from tests.harness.wire import Wire


def value(number):
    return b"%08d" % number * 100


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_an_idempotent_producer_is_remembered_across_a_restart(library, new_broker, ending):
    broker = new_broker()
    create_topic(broker.address, "orders")
    producer = library.producer(broker.address, idempotent=True)
    producer.send_all("orders", [value(number) for number in range(50)])
    last_header, last_batch = stored_batches(broker, "orders")[-1]

    getattr(broker, ending)()
    broker.start()

    # The retry that the producer would send if the last acknowledgement had been lost.
    with Wire(broker.address) as wire:
        eventually(lambda: end_offset(wire, "orders"))
        retry = bytes(8) + last_batch[8:]
        assert append(wire, "orders", retry) == last_header.base_offset
        assert end_offset(wire, "orders") == 50
    producer.send_all("orders", [value(number) for number in range(50, 100)])
    seen = library.consumer(broker.address, "orders").take(100)
    assert [record.value for record in seen] == [value(number) for number in range(100)]
    headers = [header for header, _ in stored_batches(broker, "orders")]
    assert {(h.producer_id, h.producer_epoch) for h in headers} == {(last_header.producer_id, 0)}
    assert all(header.base_sequence == header.base_offset for header in headers)


def test_a_producer_id_is_not_given_out_again_after_kill_9(library, new_broker):
    broker = new_broker()
    create_topic(broker.address, "orders")
    library.producer(broker.address, idempotent=True).send_all("orders", [b"before"])
    broker.kill()
    broker.start()
    library.producer(broker.address, idempotent=True).send_all("orders", [b"after"])
    first, second = (header.producer_id for header, _ in stored_batches(broker, "orders"))
    assert 0 <= first < second


def test_kill_9_under_load_loses_and_doubles_nothing(library, new_broker):
    broker = new_broker()
    create_topic(broker.address, "load", settings={"segment.bytes": 1 << 20})
    producer = library.producer(broker.address, idempotent=True, linger_ms=1)
    sent, finished = [], threading.Event()

    def load():
        for number in itertools.count():
            sent.append(producer.send("load", value(number)))
            if finished.wait(0.001 if number % 20 == 0 else 0):
                return
            if number >= 5000 and not sent[number - 5000].done():
                producer.flush()

    def wait_for_more_acknowledgements():
        target = len(sent) + 1500
        eventually(lambda: loading.done() or (len(sent) > target and sent[target].done()))

    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(load)
        try:
            for _ in range(2):
                wait_for_more_acknowledgements()
                broker.kill()
                broker.start()
            wait_for_more_acknowledgements()
        finally:
            finished.set()
        loading.result()
    producer.flush()

    assert [future.result(30).offset for future in sent] == list(range(len(sent)))
    consumer = library.consumer(broker.address, "load")
    assert consumer.bounds() == (0, len(sent))
    seen = consumer.take(len(sent))
    assert [record.offset for record in seen if record.value != value(record.offset)] == []


def test_acks_1_records_topics_and_settings_survive_kill_9(library, new_broker):
    broker = new_broker()
    create_topic(broker.address, "kept", 2, settings={"retention.ms": 86_400_000})
    values = [value(number) for number in range(100)]
    library.producer(broker.address, acks=1).send_all("kept", values, partition=1)
    cluster = library.admin(broker.address).cluster()
    broker.kill()
    broker.start()
    admin = library.admin(broker.address)
    assert admin.cluster() == cluster
    assert admin.partition_counts()["kept"] == 2
    assert admin.settings("TOPIC", "kept")["retention.ms"].value == "86400000"
    seen = library.consumer(broker.address, "kept", partition=1).take(len(values))
    assert [record.value for record in seen] == values
