"""Turns each transfer into a debit and a credit, exactly once: `python FILE BOOTSTRAP NAME`.

It aborts every seventh transaction on purpose, and exits when it is fenced.
"""

import itertools
import sys

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

BATCH = 10
PATIENCE_S = 10
QUICK = {"reconnect.backoff.max.ms": 300, "topic.metadata.refresh.interval.ms": 1000}


def persist(call, *arguments):
    while True:
        try:
            return call(*arguments, PATIENCE_S)
        except KafkaException as error:
            if not error.args[0].retriable():
                raise


def transact(producer, consumer, batch, commit):
    producer.begin_transaction()
    try:
        for message in batch:
            number, source, target, amount = message.value().split()
            producer.produce("entries", b"%s %s -%s" % (number, source, amount), source)
            producer.produce("entries", b"%s %s +%s" % (number, target, amount), target)
        ends = {message.partition(): message.offset() + 1 for message in batch}
        offsets = [TopicPartition("transfers", index, end) for index, end in ends.items()]
        persist(producer.send_offsets_to_transaction, offsets, consumer.consumer_group_metadata())
        if commit:
            persist(producer.commit_transaction)
            return True
        producer.flush(PATIENCE_S)
    except KafkaException as error:
        if not error.args[0].txn_requires_abort():
            raise
    persist(producer.abort_transaction)
    return False


def main(bootstrap, name):
    common = {"bootstrap.servers": bootstrap, **QUICK}
    producer = Producer({**common, "transactional.id": name, "transaction.timeout.ms": 10_000})
    persist(producer.init_transactions)
    consumer = Consumer(
        {
            **common,
            "group.id": "bank",
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
            "session.timeout.ms": 2000,
            "heartbeat.interval.ms": 300,
            "fetch.wait.max.ms": 50,
            "fetch.error.backoff.ms": 50,
        }
    )
    batch = []
    consumer.subscribe(["transfers"], on_revoke=lambda *_: batch.clear())
    outcomes = itertools.cycle([True] * 6 + [False])
    while True:
        message = consumer.poll(0.02)
        if message is not None and not message.error():
            batch.append(message)
        if batch and (message is None or len(batch) == BATCH):
            if not transact(producer, consumer, batch, next(outcomes)):
                starts = {message.partition(): message.offset() for message in reversed(batch)}
                for index, start in starts.items():
                    consumer.seek(TopicPartition("transfers", index, start))
            batch.clear()


if __name__ == "__main__":
    main(*sys.argv[1:])
