"""The transactional clients: one that writes on its own, and workers that copy a topic."""

import time
from contextlib import closing, contextmanager
from itertools import count

import confluent_kafka as kafka
from confluent_kafka import KafkaError, KafkaException

from tests.harness.faults.clients import LEDGER, PARTITIONS, PLAIN
from tests.harness.simulation.history import Transaction

COPIERS = "copiers"
PATIENCE_S = 5
_NEVER = {KafkaError.UNKNOWN, KafkaError.INVALID_RECORD}


class _Writer:
    """One epoch of a transactional id. After any doubt its owner makes another."""

    def __init__(self, clients, who, random):
        self._clients = clients
        self._who = who
        self._random = random
        self._transaction = None
        settings = {"transactional.id": who, "transaction.timeout.ms": 10_000}
        self.producer = clients.producer(who, settings)
        self.persist(self.producer.init_transactions)

    def persist(self, call, *arguments):
        while True:
            try:
                return call(*arguments, PATIENCE_S)
            except KafkaException as error:
                if not error.args[0].retriable() or not self._clients.reading:
                    raise

    def begin(self, values):
        self._transaction = Transaction(values)
        self._clients.history.transactions.append(self._transaction)
        self.producer.begin_transaction()
        for value in values:
            partition = self._random.randrange(PARTITIONS[LEDGER])
            self.producer.produce(LEDGER, value, partition=partition)
        self.producer.flush(PATIENCE_S)

    def send_offsets(self, offsets, group):
        self.persist(self._try_to_send_offsets, offsets, group)

    def _try_to_send_offsets(self, *arguments):
        self._clients.sending_offsets[self._who] = time.monotonic()
        try:
            self.producer.send_offsets_to_transaction(*arguments)
        finally:
            del self._clients.sending_offsets[self._who]

    def end(self):
        """Whether it chose to commit."""
        if self._random.random() < 0.2:
            self.persist(self.producer.abort_transaction)
            self._clients.counts["transactions aborted"] += 1
            return False
        self._transaction.commit_began = time.monotonic()
        self.persist(self.producer.commit_transaction)
        self._transaction.committed = True
        return True


@contextmanager
def _until_an_error(clients):
    try:
        yield
    except KafkaException as error:
        clients.note(f"Starting over: {error}")
        if error.args[0].code() in _NEVER:
            raise


def transact(clients, who, random):
    """Now and then it starts a successor in mid-transaction, and tries to commit as a zombie."""
    numbers = count()
    while clients.writing:
        with _until_an_error(clients):
            writer = _Writer(clients, who, random)
            while clients.writing:
                writer.begin([f"{who}-{next(numbers)}".encode() for _ in range(4)])
                time.sleep(random.random() * 0.8)  # it is open for half of the time
                if random.random() < 0.1:
                    zombie, writer = writer, _Writer(clients, who, random)
                    clients.counts["transactions fenced"] += 1
                    with _until_an_error(clients):
                        zombie.producer.commit_transaction(PATIENCE_S)
                        clients.problems.append(("zombie-commit", who))
                else:
                    writer.end()
                time.sleep(random.random() * 0.8)


def copy(clients, who, random):
    """Consume, transform, produce. An output names its input, and the attempt that made it."""
    attempts, batch = count(), []
    while clients.reading:
        with _until_an_error(clients):
            writer = _Writer(clients, who, random)
            with closing(clients.consumer(who, COPIERS)) as consumer:
                batch.clear()
                consumer.subscribe([PLAIN], on_revoke=lambda *_: batch.clear())
                while clients.reading:
                    due_s = time.monotonic() + random.random() * 1.5
                    while (left_s := due_s - time.monotonic()) > 0:
                        if (message := clients.poll(consumer, left_s)) is not None:
                            batch.append(message)
                    if batch:
                        _copy(writer, consumer, batch, f"{who}-{next(attempts)}")
                        batch.clear()


def _copy(writer, consumer, batch, attempt):
    writer.begin([f"copy {m.partition()} {m.offset()} {attempt}".encode() for m in batch])
    ends = {message.partition(): message.offset() + 1 for message in batch}
    offsets = [kafka.TopicPartition(PLAIN, index, end) for index, end in ends.items()]
    writer.send_offsets(offsets, consumer.consumer_group_metadata())
    if not writer.end():
        starts = {message.partition(): message.offset() for message in reversed(batch)}
        for index, start in starts.items():
            consumer.seek(kafka.TopicPartition(PLAIN, index, start))


def input_of(value):
    """The partition and offset that an output was made from, or None if it is no copy."""
    words = value.split()
    return (int(words[1]), int(words[2])) if words[0] == b"copy" else None
