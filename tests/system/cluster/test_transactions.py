"""Transactions on three brokers, through the deaths of workers, coordinators and leaders."""

import sys
import time
from collections import Counter
from contextlib import closing
from random import Random
from signal import SIGCONT, SIGSTOP

import pytest
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition

from broker.coordinators.runtime.runtime import partition_for
from protocol.errors import Code
from protocol.messages.groups.group_offsets import OffsetFetchRequest, OffsetFetchRequestTopic
from protocol.names import OFFSETS_TOPIC, TRANSACTIONS_TOPIC
from tests.harness.checkout import PROGRAMS
from tests.harness.processes import spawn
from tests.harness.programs.transfer_worker import QUICK
from tests.harness.requests import create_topic, end_offset
from tests.harness.servers.cluster import Cluster
from tests.harness.transactions.session import (
    Session,
    committed_values,
    coordinator_of,
    produced,
    stable_offset,
)
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

WORKER = PROGRAMS / "transfer_worker.py"
PARTITIONS = 3
TOPICS = ("transfers", "entries", OFFSETS_TOPIC, TRANSACTIONS_TOPIC)
PROPERTIES = {"min.insync.replicas": 2, "zookeeper.session.timeout.ms": 2000}


@pytest.fixture
def cluster(tmp_path, zookeeper):
    with Cluster(tmp_path, zookeeper, PROPERTIES) as running:
        yield running


def test_a_commit_is_finished_although_its_coordinator_dies_before_any_marker(cluster, topic):
    with Wire(cluster[1].address) as wire:
        coordinator = coordinator_of(wire, "id")
    leader, third = sorted(cluster.brokers.keys() - {coordinator})
    create_topic(cluster[1].address, topic, assignment=[[leader]])
    with Wire(cluster[coordinator].address) as wire, Wire(cluster[leader].address) as to_leader:
        session = Session(wire, topic, "id").start()
        assert session.produce(wire=to_leader) == Code.TRANSACTION_ABORTABLE
        session.write(b"decided", wire=to_leader)

        response = wire.call(session.produce_request(b"misdirected"))
        refusal, [endpoint] = produced(response), response.node_endpoints
        assert refusal.error_code == Code.NOT_LEADER_OR_FOLLOWER
        assert (refusal.current_leader.leader_id, refusal.current_leader.leader_epoch) == (
            leader,
            0,
        )
        assert (endpoint.node_id, endpoint.port) == (leader, cluster[leader].port)

        cluster[leader].stop()
        assert session.end(True) == Code.NONE
        assert session.add() == Code.CONCURRENT_TRANSACTIONS
    cluster[coordinator].kill()
    cluster[leader].start()
    with Wire(cluster[leader].address) as to_leader, Wire(cluster[third].address) as wire:
        eventually(lambda: stable_offset(to_leader, topic) == 2)
        assert committed_values(to_leader, topic) == [b"decided"]
        with Wire(cluster[coordinator_of(wire, "id")].address) as session.wire:
            session.wait_for("CompleteCommit")
            assert session.end(True) == Code.NONE


def test_a_follower_that_truncates_inside_a_transaction_can_lead_it(cluster, topic):
    with Wire(cluster[1].address) as wire:
        coordinator = coordinator_of(wire, "id")
    first, second = sorted(cluster.brokers.keys() - {coordinator})
    settings = {"min.insync.replicas": 1}
    create_topic(cluster[1].address, topic, assignment=[[first, second]], settings=settings)
    with Wire(cluster[coordinator].address) as wire:
        session = Session(wire, topic, "id").start()
        with Wire(cluster[first].address) as to_first:
            session.write(b"kept", wire=to_first)
            cluster[second].pause()
            # The first may still reach the follower, in answer to the fetch that it left waiting.
            for sequence, value in enumerate([b"perhaps", b"cut"], 1):
                request = session.produce_request(value, sequence=sequence)
                request.acks = 1
                assert produced(to_first.call(request)).error_code == Code.NONE
            session.wire = to_first
            to_first.socket.settimeout(0.1)
            with pytest.raises(TimeoutError):  # an abort that is never replicated
                session.mark(False)
            session.wire = wire
        cluster[first].kill()
        cluster[second].resume()
        cluster.wait_for(topic, leader=second)
        cluster[first].start()
        cluster.wait_until_in_sync(topic, TRANSACTIONS_TOPIC)
        cluster[second].stop()
        cluster.wait_for(topic, leader=first)
        with Wire(cluster[first].address) as to_first:
            eventually(lambda: end_offset(to_first, topic))
            assert stable_offset(to_first, topic) == 0
            for value in (b"perhaps", b"again"):
                assert session.produce(value, wire=to_first) == Code.NONE
            session.finish(True)
            assert committed_values(to_first, topic) == [b"kept", b"perhaps", b"again"]


class Bank:
    """Transfers that keep coming, and the workers that book them."""

    def __init__(self, cluster, directory):
        self.cluster = cluster
        self.random = Random(1)
        self.transfers = []
        self.workers = dict.fromkeys(("worker-0", "worker-1"))
        self._common = {"bootstrap.servers": cluster.bootstrap, **QUICK}
        self._feeder = Producer({**self._common, "enable.idempotence": True})
        self._log = (directory / "workers.log").open("ab")

    def close(self):
        for name in self.workers:
            self.kill(name)
        self._feeder.purge()
        self._log.close()

    def kill(self, name):
        if worker := self.workers[name]:
            worker.kill()
            worker.wait()

    def revive(self):
        for name, worker in self.workers.items():
            if not worker or worker.poll() is not None:
                command = [sys.executable, WORKER, self.cluster.bootstrap, name]
                self.workers[name] = spawn(command, stderr=self._log)

    def feed(self):
        self.revive()
        for _ in range(5):
            number = len(self.transfers)
            transfer = (number, *self.random.sample(range(20), 2), self.random.randint(1, 99))
            self.transfers.append(transfer)
            self._feeder.produce("transfers", b"%d %d %d %d" % transfer, b"%d" % number)
        self._feeder.poll(0)

    def feed_until(self, condition):
        eventually(lambda: self.feed() or condition(), 90)

    def work(self, duration_s=0):
        """Go on for a while, and then until more transfers have been booked."""
        end_s = time.monotonic() + duration_s
        self.feed_until(lambda: time.monotonic() > end_s)
        before = self.booked()
        self.feed_until(lambda: self.booked() > before)

    def booked(self):
        """The sum of the group's offsets. They are read raw, as a client would wait for markers."""
        wanted = OffsetFetchRequestTopic(name="transfers", partition_indexes=range(PARTITIONS))
        request = OffsetFetchRequest(group_id="bank", topics=[wanted])

        def ask():
            if not (leader := self.leader(OFFSETS_TOPIC, partition_for("bank", PARTITIONS))):
                return None
            return self.cluster.call(leader, request, 7).topics

        return sum(max(p.committed_offset, 0) for p in eventually(ask, 60)[0].partitions)

    def leader(self, topic, index):
        leader = self.cluster.partition(topic, index).leader_id
        return leader if leader >= 0 and self.cluster[leader].running else None

    def settle(self):
        assert self._feeder.flush(60) == 0
        while (before := self.booked()) < len(self.transfers):  # a busy machine leaves a backlog
            eventually(lambda before=before: self.revive() or self.booked() > before, 90)
        assert before == len(self.transfers)
        for topic in ("entries", OFFSETS_TOPIC):
            for index in range(PARTITIONS):
                eventually(lambda topic=topic, index=index: self._is_stable(topic, index))

    def _is_stable(self, topic, index):
        with Wire(self.cluster[self.leader(topic, index)].address) as wire:
            return stable_offset(wire, topic, index) == end_offset(wire, topic, index)

    def entries(self, isolation):
        settings = {"group.id": "audit", "enable.partition.eof": True, "isolation.level": isolation}
        found, unfinished = Counter(), set(range(PARTITIONS))
        with closing(Consumer({**self._common, **settings, "enable.auto.commit": False})) as reader:
            reader.assign([TopicPartition("entries", index, 0) for index in unfinished])
            while unfinished:
                message = reader.poll(30)
                if error := message.error():
                    assert error.code() == KafkaError._PARTITION_EOF
                    unfinished.discard(message.partition())
                else:
                    found[tuple(map(int, message.value().split()))] += 1
        return found


def strike(bank, role):
    """Kill the broker in a role, and a worker, and bring both back."""
    cluster, name = bank.cluster, bank.random.choice(list(bank.workers))
    topic, index = {
        "transaction coordinator": (TRANSACTIONS_TOPIC, partition_for(name, PARTITIONS)),
        "group coordinator": (OFFSETS_TOPIC, partition_for("bank", PARTITIONS)),
        "leader": ("entries", bank.random.randrange(PARTITIONS)),
    }[role]
    victim = cluster[eventually(lambda: bank.leader(topic, index))]
    victim.kill()
    bank.work(0.3)
    victim.launch()
    bank.kill(name)
    bank.work(0.3)
    victim.wait_until_ready()
    cluster.wait_until_in_sync(*TOPICS)


def make_a_zombie(bank):
    """Freeze a worker until the other has its partitions, and let it go on as if nothing was."""
    worker = bank.workers[bank.random.choice(list(bank.workers))]
    worker.send_signal(SIGSTOP)
    bank.work(3)
    worker.send_signal(SIGCONT)
    bank.work(1)


@pytest.mark.parametrize(
    "rounds", [1, pytest.param(5, marks=[pytest.mark.soak, pytest.mark.timeout(900)])]
)
def test_every_transfer_is_booked_exactly_once(cluster, tmp_path, rounds):
    for topic in TOPICS[:2]:
        create_topic(cluster[1].address, topic, PARTITIONS, replicas=3)
    with closing(Bank(cluster, tmp_path)) as bank:
        bank.work()
        for _ in range(rounds):
            for role in ("transaction coordinator", "group coordinator", "leader"):
                strike(bank, role)
            make_a_zombie(bank)
        bank.settle()
        expected = Counter(
            entry
            for number, source, target, amount in bank.transfers
            for entry in [(number, source, -amount), (number, target, amount)]
        )
        booked = bank.entries("read_committed")
        assert (booked - expected, expected - booked) == ({}, {})
        assert bank.entries("read_uncommitted").total() > booked.total()
