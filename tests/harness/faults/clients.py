"""confluent-kafka clients, each on a thread, that write what they do and see into a history.

They are paced: anomalies come from what is in flight when a fault strikes, not from volume.
"""

import logging
import sys
import threading
import time
import traceback
from collections import Counter
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import count
from random import Random

import confluent_kafka as kafka
from confluent_kafka import KafkaError, KafkaException

from protocol.names import TopicPartition
from protocol.records.record import BatchRecord
from tests.harness.simulation.history import Commit, History, Poll, Send, Share

PLAIN, COMPACTED, LEDGER = "plain", "compacted", "ledger"
PARTITIONS = {PLAIN: 3, COMPACTED: 1, LEDGER: 2}
NAMES = [TopicPartition(topic, i) for topic, size in PARTITIONS.items() for i in range(size)]
WRITTEN = [name for name in NAMES if name.topic != LEDGER]
GROUP = "readers"
UNANSWERED = 100  # the most sends of one producer
HUNG_S = 60  # longer than all the timeouts and retries of a commit together

_COMMON = {
    "socket.timeout.ms": 4000,
    "socket.connection.setup.timeout.ms": 3000,
    "reconnect.backoff.ms": 200,
    "reconnect.backoff.max.ms": 700,
    "retry.backoff.max.ms": 500,
    "topic.metadata.refresh.interval.ms": 2000,
}
_PRODUCER = {"request.timeout.ms": 3000, "linger.ms": 10, "batch.size": 2000}
_CONSUMER = {
    "enable.auto.commit": False,
    "auto.offset.reset": "earliest",
    "isolation.level": "read_committed",
    "session.timeout.ms": 6000,
    "heartbeat.interval.ms": 1000,
    "max.poll.interval.ms": 30_000,
    "fetch.wait.max.ms": 1000,
}
_DAMAGE = {KafkaError._BAD_MSG, KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION}


def record_of(message):
    headers = tuple((name.encode(), value) for name, value in message.headers() or ())
    return BatchRecord(
        message.offset(), message.timestamp()[1], message.key(), message.value(), headers
    )


def name_of(message):
    return TopicPartition(message.topic(), message.partition())


def in_background(call, *arguments):
    """On a thread that cannot keep the process from ending."""
    outcome = Future()

    def run():
        try:
            outcome.set_result(call(*arguments))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


class Clients:
    """What the clients of a run share."""

    def __init__(self, bootstrap, seed, log_path):
        self.history = History(compacted={COMPACTED})
        self.problems = []  # pairs of a kind and its evidence, like anomalies
        self.counts = Counter()
        self.writing = self.reading = True
        self.sending_offsets = {}  # when the present call began, by client
        self._bootstrap = bootstrap
        self._seed = seed
        self._threads = {}
        self._log = logging.Logger("clients")
        self._handler = logging.FileHandler(log_path)
        self._handler.setFormatter(logging.Formatter("%(asctime)s %(threadName)s %(message)s"))
        self._log.addHandler(self._handler)

    def start(self, who, work, *arguments):
        def run():
            try:
                work(self, who, Random(f"{self._seed} {who}"), *arguments)
            except Exception:
                self.problems.append(("client-error", f"{who}: {traceback.format_exc()}"))

        thread = self._threads[who] = threading.Thread(target=run, name=who, daemon=True)
        thread.start()

    def running(self, names=None):
        """Where each of those clients is that has yet to finish."""
        frames = sys._current_frames()
        return "".join(
            f"\n{who} is at\n{''.join(traceback.format_stack(frames[thread.ident], 3))}"
            for who, thread in self._threads.items()
            if who in (names or self._threads) and thread.is_alive() and thread.ident in frames
        )

    def close(self):
        self.writing = self.reading = False
        for thread in self._threads.values():
            thread.join(5)
        self._handler.close()

    def note(self, text):
        self._log.info(text)

    def producer(self, who, settings):
        return kafka.Producer(self._settings(who) | _PRODUCER | settings)

    def consumer(self, who, group, settings=None):
        given = _CONSUMER | {"group.id": group} | (settings or {})
        return kafka.Consumer(self._settings(who) | given)

    def poll(self, consumer, timeout_s):
        """A message or None. One at a time, since a rebalance can fall inside a batch."""
        message = consumer.poll(timeout_s)
        if message is None or not (error := message.error()):
            return message
        self.note(str(error))
        if error.code() in _DAMAGE:
            self.problems.append(("unreadable", f"{name_of(message)}: {error}"))
        return None

    def _settings(self, who):
        own = {"bootstrap.servers": self._bootstrap, "client.id": who, "logger": self._log}
        return _COMMON | own


def produce(clients, who, random, acks):
    """It never gives up on a record, so each one must be acknowledged in the end."""
    settings = {"acks": acks, "enable.idempotence": acks == "all", "message.timeout.ms": 0}
    codec = random.choice(["none", "gzip", "snappy", "lz4", "zstd"])
    producer = clients.producer(who, settings | {"compression.type": codec})
    numbers = count()

    def settled(send, error, message):
        if error:
            clients.problems.append(("refused-write", f"{send}: {error}"))
        else:
            send.ended, send.offset = time.monotonic(), message.offset()

    while clients.writing:
        name = random.choice(WRITTEN)
        for _ in range(random.choice([1, 1, 3, 8]) if len(producer) < UNANSWERED else 0):
            key, label = b"%d" % random.randrange(20), f"{who}-{next(numbers)}".encode()
            value = label.ljust(random.choice([0, 200]), b".")
            if name.topic == COMPACTED and random.random() < 0.2:
                value = None
            timestamp = int(time.time() * 1000)
            send = Send(who, name, (timestamp, key, value, ((b"n", label),)), time.monotonic())
            clients.history.sends.append(send)
            producer.produce(
                name.topic,
                value,
                key,
                name.partition,
                partial(settled, send),
                timestamp=timestamp,
                headers={"n": label},
            )
        next_s = time.monotonic() + random.random() * 0.4
        while (left_s := next_s - time.monotonic()) > 0:
            producer.poll(max(left_s, 0.001))
    while clients.reading and producer.flush(1):
        pass


def tail(clients, who, random):
    """Reads without a group or a seek, so it may neither skip a record nor go back."""
    settings = {"auto.offset.reset": "error", "isolation.level": "read_uncommitted"}
    with closing(clients.consumer(who, who, settings)) as consumer:
        consumer.assign([kafka.TopicPartition(*name, 0) for name in WRITTEN])
        while clients.reading:
            if (message := clients.poll(consumer, 0.5)) is not None:
                clients.history.polls.append(Poll(who, name_of(message), [record_of(message)]))


def consume(clients, who, random):
    """A member of a group, which commits what it has read and now and then leaves."""
    history, run, positions = clients.history, None, {}

    def assigned(consumer, partitions):
        nonlocal run
        run = who, len(history.shares)
        generation, member = _membership(consumer)
        names = tuple(TopicPartition(p.topic, p.partition) for p in partitions)
        history.shares.append(Share(generation, member, names if generation >= 0 else ()))

    while clients.reading:
        with ExitStack() as stack:
            consumer = stack.enter_context(closing(clients.consumer(who, GROUP)))
            positions.clear()
            consumer.subscribe([PLAIN, LEDGER], assigned, lambda *_: positions.clear())
            due_s = 0
            while clients.reading:
                if (message := clients.poll(consumer, 0.5)) is not None:
                    if message.topic() == LEDGER:
                        history.committed_reads.append((time.monotonic(), message.value()))
                    else:
                        history.polls.append(Poll(run, name_of(message), [record_of(message)]))
                    positions[name_of(message)] = message.offset() + 1
                if positions and time.monotonic() > due_s:
                    if not _commit(clients, consumer, positions):
                        clients.note("Abandoning a consumer whose commit does not return")
                        clients.counts["consumers abandoned"] += 1
                        stack.pop_all()  # closing it would wait for that commit
                        break
                    due_s = time.monotonic() + random.random() * 2
                    if clients.writing and random.random() < 0.02:
                        break


def _commit(clients, consumer, positions):
    """Return False if the call hangs. librdkafka's can, even after every broker has been killed."""
    commits = {name: Commit(name, at, time.monotonic()) for name, at in positions.items()}
    clients.history.commits.extend(commits.values())
    offsets = [kafka.TopicPartition(*name, at) for name, at in positions.items()]
    call = in_background(partial(consumer.commit, offsets=offsets, asynchronous=False))
    if not wait([call], HUNG_S).done:
        return False
    with suppress(KafkaException):
        for done in call.result():
            if not done.error:
                name = TopicPartition(done.topic, done.partition)
                commits[name].ended = time.monotonic()
                del positions[name]
    return True


def _membership(consumer):
    """librdkafka shows these only as bytes: a tag, the generation, and strings that end in NUL."""
    tag, _, rest = consumer.consumer_group_metadata().partition(b":")
    assert tag == b"CGMDv2"
    return int.from_bytes(rest[:4], sys.byteorder, signed=True), rest[4:].split(b"\0")[1]
