"""One round on real processes: load a cluster while things go wrong, heal it, and judge."""

import pickle
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from functools import partial
from math import inf

import confluent_kafka as kafka

from protocol.messages.log_offsets import (
    LATEST,
    ListOffsetsPartition,
    ListOffsetsRequest,
    ListOffsetsTopic,
)
from protocol.messages.producer_ids import InitProducerIdRequest
from protocol.names import OFFSETS_TOPIC, TRANSACTIONS_TOPIC, TopicPartition, by_topic
from tests.harness.faults import clients as work
from tests.harness.faults.clients import COMPACTED, GROUP, LEDGER, NAMES, PARTITIONS, PLAIN, WRITTEN
from tests.harness.faults.links import Links
from tests.harness.faults.schedule import BROKERS
from tests.harness.faults.site import Site
from tests.harness.faults.transactions import COPIERS, copy, input_of, transact
from tests.harness.requests import create_topic
from tests.harness.segments import stored_batches
from tests.harness.simulation.history import End, anomalies

PRODUCERS = ("producer1", "producer2")
WRITERS = (*PRODUCERS, "transactor")
READERS = {
    "tail": work.tail,
    "member1": work.consume,
    "member2": work.consume,
    "copier1": copy,
    "copier2": copy,
}
CLIENTS = (*WRITERS, *READERS)
PATIENCE_S = 150
_TICK_S = 0.1
_STUCK_S = 11  # in an outage a call ends after its own timeout and one of its socket, 9 s in all
_SETTINGS = {
    PLAIN: {"segment.bytes": 20_000},
    LEDGER: {"segment.bytes": 20_000},
    COMPACTED: {
        "cleanup.policy": "compact",
        "segment.bytes": 3000,
        "min.cleanable.dirty.ratio": 0.1,
    },
}


@contextmanager
def running(directory, seed, acks="all"):
    """A round whose clients have all got going. Its logs and history stay in `directory`."""
    directory.mkdir(exist_ok=True)
    with ExitStack() as stack:
        journal = stack.enter_context(open(directory / "faults.log", "w", buffering=1))

        def note(text):
            print(datetime.now(), text, file=journal)

        site = Site(directory, stack.enter_context(Links()), note)
        stack.callback(site.kill)
        site.start()
        clients = work.Clients(site.bootstrap, seed, directory / "clients.log")
        saved = directory / "history.pickle"
        stack.callback(lambda: saved.write_bytes(pickle.dumps(clients.history)))
        stack.callback(clients.close)
        this = Round(site, clients, note)
        this.begin(acks)
        yield this


class Round:
    def __init__(self, site, clients, note):
        self.site = site
        self.history = clients.history
        self._clients = clients
        self._note = note
        self._faults = Counter()
        self._woken_s = {}

    def begin(self, acks):
        clients, history = self._clients, self.history
        for topic, size in PARTITIONS.items():
            placed = [[(index + n) % 3 + 1 for n in range(3)] for index in range(size)]
            address = self.site.cluster[1].address
            create_topic(address, topic, assignment=placed, settings=_SETTINGS[topic])
        for who in PRODUCERS:
            clients.start(who, work.produce, acks)
        clients.start("transactor", transact)
        for who, read in READERS.items():
            clients.start(who, read)
        clients.start("probe", _probe, self.site)

        def idle():
            copied = any(input_of(value) for _, value in history.committed_reads)
            return not copied and f"nothing has been copied: {clients.problems}"

        self.until(idle)

    def play(self, planned):
        began_s, waiting, active = time.monotonic(), list(planned), []
        while waiting or active:
            now_s = time.monotonic() - began_s
            active = [each for each in active if each.end_s > now_s]
            while waiting and waiting[0].start_s <= now_s:
                active.append(waiting.pop(0))
                self._faults[active[-1].fault.kind] += 1
            self._tick([each.fault for each in active])
            time.sleep(_TICK_S)

    def until(self, problem, faults=()):
        """Wait until `problem()` finds none, while only `faults` hold."""
        deadline_s = time.monotonic() + PATIENCE_S
        self.site.suffer(faults)
        while found := problem():
            assert time.monotonic() < deadline_s, f"stuck: {found}\n{self._clients.problems}"
            time.sleep(3 * _TICK_S)
            self._tick(faults)

    def heal(self):
        """The cluster must recover under load, and then every writer must finish."""
        self._note("HEALED")
        topics = [*PARTITIONS, OFFSETS_TOPIC, TRANSACTIONS_TOPIC]
        self.until(partial(self.site.unconverged, topics))
        self._clients.writing = False
        self.until(partial(self._clients.running, WRITERS))

    def drain(self):
        """Both groups must get to the end, and no transaction may stay open."""
        self.read(WRITTEN)
        with closing(self._clients.consumer("auditor", COPIERS)) as auditor:
            self.until(partial(self._copiers_lag, auditor))
        self.until(self._open_transactions)
        ledger = [name for name in NAMES if name.topic == LEDGER]
        self.history.final_committed = [r.value for rs in self._read(ledger).values() for r in rs]
        self.history.inputs = [
            (n.partition, r.offset) for n, rs in self._inputs().items() for r in rs
        ]
        self.history.outputs = {value: input_of(value) for value in self.history.final_committed}
        self.until(self._readers_lag)
        self._clients.reading = False
        self.until(self._clients.running)
        with closing(self._clients.consumer("auditor", GROUP)) as auditor:
            self.until(partial(self._fetch_commits, auditor))
        self.until(self._different_copies)

    def read(self, names):
        self.history.final = self._read(names)

    def anomalies(self):
        brokers = self.site.brokers
        return [
            *anomalies(self.history),
            *self._clients.problems,
            *self.site.problems,
            *(("traceback", name) for name in brokers if "Traceback" in brokers[name].log_text()),
        ]

    def totals(self):
        history = self.history
        kinds = (history.sends, history.polls, history.committed_reads, history.commits)
        kinds += (history.transactions, history.ends, history.producer_ids)
        committed = [each for each in history.transactions if each.committed]
        acknowledged = sum(send.offset is not None for send in history.sends)
        return Counter(
            {
                "operations": sum(map(len, kinds)),
                "records acknowledged": acknowledged + sum(len(t.values) for t in committed),
                "records read": len(history.polls) + len(history.committed_reads),
                "offsets committed": sum(commit.ended < inf for commit in history.commits),
                "assignments": len(history.shares),
                "transactions begun": len(history.transactions),
                "transactions committed": len(committed),
                **self._clients.counts,
                "faults": self._faults.total(),
                **{f"faults: {kind}": n for kind, n in self._faults.items()},
            }
        )

    def _tick(self, faults):
        # librdkafka waits for good to send offsets to a coordinator that has left the metadata,
        # unless one of its connections changes state (its bugs 5456 and 5511; see test_waking.py).
        for who, since_s in list(self._clients.sending_offsets.items()):
            if time.monotonic() > max(since_s, self._woken_s.get(who, 0)) + _STUCK_S:
                self._woken_s[who] = time.monotonic()
                self._note(f"waking {who}")
                self._clients.counts["clients woken"] += 1
                self.site.links.wake(who)
        self.site.suffer(faults)

    def _fetch_commits(self, auditor):
        found = self.history.final_commits = _committed(auditor)
        return found is None and "the group's offsets cannot be fetched"

    def _ends(self, isolation_level=0):
        """For each partition, what its leader says; None unless all have one."""
        ends = {}
        for broker in BROKERS:
            found = self.site.ask(broker, partial(_list_ends, isolation_level=isolation_level))
            ends |= {name: end.offset for name, end in (found or {}).items()}
        return ends if len(ends) == len(NAMES) else None

    def _open_transactions(self):
        stable, ends = self._ends(isolation_level=1), self._ends()
        return (not ends or stable != ends) and f"hanging-transaction: {stable} is not {ends}"

    def _read(self, names):
        records, unfinished = {name: [] for name in names}, set(names)
        settings = {"enable.partition.eof": True, "fetch.wait.max.ms": 50}

        def unread():
            for message in reader.consume(100_000, _TICK_S):
                if not message.error():
                    records[work.name_of(message)].append(work.record_of(message))
                elif message.error().code() == kafka.KafkaError._PARTITION_EOF:
                    unfinished.discard(work.name_of(message))
            return unfinished and f"{unfinished} cannot be read to the end"

        with closing(self._clients.consumer("auditor", "auditor", settings)) as reader:
            reader.assign([kafka.TopicPartition(*name, 0) for name in names])
            self.until(unread)
        return records

    def _inputs(self):
        return {name: kept for name, kept in self.history.final.items() if name.topic == PLAIN}

    def _copiers_lag(self, auditor):
        ends = {name: kept[-1].offset + 1 for name, kept in self._inputs().items() if kept}
        return (found := _committed(auditor)) != ends and f"the copiers are at {found}, not {ends}"

    def _readers_lag(self):
        history = self.history
        due = {(name, r.offset) for name, kept in self._inputs().items() for r in kept}
        polled = {(p.run == "tail", p.partition, p.records[0].offset) for p in history.polls}
        unread = [(tail, *at) for at in due for tail in (True, False) if (tail, *at) not in polled]
        unread += set(history.final_committed) - {value for _, value in history.committed_reads}
        return unread and f"{len(unread)} records are unread, such as {unread[0]}"

    def _different_copies(self):
        for name in NAMES:
            if name.topic != COMPACTED:
                copies = [stored_batches(broker, *name) for broker in self.site.brokers.values()]
                if any(other != copies[0] for other in copies):
                    return f"the replicas of {name} differ"
        return None


def _committed(consumer):
    """A group's offsets, or None while they are not to be had."""
    try:
        found = consumer.committed([kafka.TopicPartition(*name) for name in NAMES], 5)
    except kafka.KafkaException:
        return None
    if any(each.error for each in found):
        return None
    return {TopicPartition(p.topic, p.partition): p.offset for p in found if p.offset >= 0}


def _list_ends(wire, isolation_level=0):
    wanted = by_topic(
        (topic, ListOffsetsPartition(partition_index=index, timestamp=LATEST))
        for topic, index in NAMES
    )
    topics = [ListOffsetsTopic(name=name, partitions=partitions) for name, partitions in wanted]
    request = ListOffsetsRequest(replica_id=-1, isolation_level=isolation_level, topics=topics)
    return {
        TopicPartition(topic.name, end.partition_index): end
        for topic in wire.call(request).topics
        for end in topic.partitions
        if not end.error_code
    }


def _probe(clients, who, random, site):
    """Asks any broker, deposed or not, for the ends of its logs and for a producer id."""
    history, request = clients.history, InitProducerIdRequest(transaction_timeout_ms=1)
    while clients.writing:
        broker, began = random.choice(BROKERS), time.monotonic()
        for name, end in (site.ask(broker, _list_ends) or {}).items():
            history.ends.append(End(name, end.leader_epoch, end.offset, began, time.monotonic()))
        if (given := site.ask(broker, lambda wire: wire.call(request))) and not given.error_code:
            history.producer_ids.append(given.producer_id)
        time.sleep(random.random() * 0.6)
