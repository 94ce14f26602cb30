"""Several instances on one topic: no id is given twice, and no acknowledged schema is lost."""

import http.client
import itertools
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.harness import schemas_topic
from tests.harness.asking import batch_of, produced
from tests.harness.requests import create_topic
from tests.harness.servers.cluster import Cluster
from tests.harness.servers.kafka import VERSION, VERSION_4, Kafka
from tests.harness.servers.registry import Rest, record
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

FORGETFUL = {"producer.id.expiration.ms": 100, "producer.id.expiration.check.interval.ms": 50}


class Writers:
    """Threads that register new schemas at every instance, and read each back at another."""

    def __init__(self, rests):
        self.acknowledged = []
        self._rests = rests
        self._numbers = itertools.count()
        self._stop = threading.Event()

    @contextmanager
    def running(self):
        pairs = [*itertools.permutations(self._rests, 2)] * 2
        with ThreadPoolExecutor(len(pairs)) as pool:
            self._writers = [pool.submit(self._write, *pair) for pair in pairs]
            try:
                yield self
            finally:
                self._stop.set()
        for writer in self._writers:
            writer.result()

    def go_on(self, count=20):
        wanted = len(self.acknowledged) + count
        eventually(
            lambda: len(self.acknowledged) >= wanted or any(w.done() for w in self._writers), 90
        )

    def check(self, address, topic):
        """Each instance serves all that was acknowledged, and nothing is in the log twice."""
        for rest in self._rests:
            served = rest.get("/schemas")
            assert not [reply for reply in self.acknowledged if reply not in served]
        logged = [json.loads(v) for k, v in schemas_topic.read(address, topic) if b"SCHEMA" in k]
        assert [value["id"] for value in logged] == list(range(1, len(served) + 1))
        assert len({(value["subject"], value["version"]) for value in logged}) == len(logged)
        assert len({value["schema"] for value in logged}) == len(logged)

    def _write(self, rest, other):
        while not self._stop.is_set():
            number = next(self._numbers)
            body = {"schema": record(**{f"f{number}": {"type": "int", "default": 0}})}
            try:
                answer = rest.call("POST", f"/subjects/s{number % 3}/versions", body)
                assert answer.status in (200, 500, 503), answer.data
                if answer.status == 200:
                    self.acknowledged.append(answer.body)
                    found = other.call("GET", f"/schemas/ids/{answer.body['id']}")
                    assert found.status in (500, 503) or found.body["schema"] == body["schema"]
            except (OSError, http.client.HTTPException):
                self._stop.wait(0.02)


def test_instances_that_write_at_once_agree(broker, topic, new_registry):
    rests = [new_registry().rest for _ in range(2)]
    with Writers(rests).running() as writers:
        writers.go_on(40)
    writers.check(broker.address, topic)

    def together(method, path, bodies):
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(lambda rest, body: rest.call(method, path, body), rests, bodies))

    for n in range(10):
        same = together("POST", f"/subjects/same{n}/versions", [{"schema": record(f"R{n}")}] * 2)
        assert same[0].body == same[1].body
        rivals = [{"schema": '"int"'}, {"schema": '"string"'}]
        statuses = [each.status for each in together("POST", f"/subjects/r{n}/versions", rivals)]
        assert sorted(statuses) == [200, 409]
        deletes = together("DELETE", f"/subjects/r{n}", [None] * 2)
        assert sorted(each.status for each in deletes) == [200, 404]


@pytest.mark.kafka_properties(FORGETFUL)
def test_a_write_that_was_held_up_cannot_take_an_id_that_is_given(kafka_broker, new_registry):
    """It is held up for longer than the broker remembers other producers."""
    slow, quick = (new_registry(servers=kafka_broker.bootstrap_servers).rest for _ in range(2))
    slow.register("first", '"int"')
    kafka_broker.delay_next("Produce", 1)
    with ThreadPoolExecutor(2) as pool:
        replies = pool.map(Rest.register, (slow, quick), "ab", ('"long"', '"string"'))
        assert sorted(reply["id"] for reply in replies) == [2, 3]
    assert slow.get("/schemas") == quick.get("/schemas")


def test_other_producers_cannot_use_up_the_registrys_producer_id(new_broker, new_registry):
    broker = new_broker({"max.producer.ids.per.principal": 1})
    create_topic(broker.address, "t")
    with Wire(broker.address) as wire:
        batch = batch_of(b"x", producer_id=1, producer_epoch=0, base_sequence=0)
        assert not produced(wire, "t", batch).error_code
    assert new_registry(servers=broker.address).rest.register("a", '"int"')["id"] == 1


def test_a_write_that_times_out_gives_the_brokers_reason(kafka_broker, new_registry):
    rest = new_registry({"kafkastore.timeout.ms": 1000}, kafka_broker.bootstrap_servers).rest
    rest.register("a", '"int"')
    kafka_broker.fail_next("Produce", "NOT_ENOUGH_REPLICAS", count=1000)
    code, message = rest.error("DELETE", "/subjects/a")
    assert (code, "NOT_ENOUGH_REPLICAS" in message) == (50002, True), message


@pytest.mark.parametrize("handled", [False, True])
def test_a_write_whose_answer_is_lost_takes_effect_once(kafka_broker, topic, new_registry, handled):
    rest = new_registry(servers=kafka_broker.bootstrap_servers).rest
    rest.register("a", '"int"')
    kafka_broker.drop_next("Produce", handled=handled)
    assert rest.ok("DELETE", "/subjects/a") == [1]
    assert sum(b"DELETE_SUBJECT" in each.key for each in kafka_broker.read(topic)) == 1


def test_two_instances_outlast_a_kill_and_a_failover(kafka_cluster, topic, new_registry):
    servers = kafka_cluster.bootstrap_servers
    instances = [new_registry(servers=servers) for _ in range(2)]
    with Writers([each.rest for each in instances]).running() as writers:
        writers.go_on(10)
        instances[0].kill()
        kafka_cluster.crash(kafka_cluster.leader(topic))
        instances[0].start()
        writers.go_on(10)
    writers.check(servers.split(",")[kafka_cluster.leader(topic) - 1], topic)


@pytest.mark.soak
def test_two_instances_outlast_many_kills_and_failovers(tmp_path, zookeeper, topic, new_registry):
    chance = random.Random(8)
    with Cluster(tmp_path, zookeeper, {"zookeeper.session.timeout.ms": 2000}) as cluster:
        instances = [new_registry(servers=cluster.bootstrap) for _ in range(2)]
        with Writers([each.rest for each in instances]).running() as writers:
            for _ in range(8):
                cluster.wait_until_in_sync(topic)
                writers.go_on(chance.randint(10, 30))
                one, other = chance.sample(instances, 2)
                one.kill()
                writers.go_on(10)
                one.start()
                writers.go_on(chance.randint(10, 30))
                leader = cluster[cluster.partition(topic).leader_id]
                leader.kill()
                other.kill()
                other.start()
                writers.go_on()
                leader.start()
        writers.check(cluster[cluster.partition(topic).leader_id].address, topic)


@pytest.mark.conformance
@pytest.mark.parametrize("version", [VERSION, VERSION_4])
def test_instances_agree_on_apache_kafka(tmp_path, topic, new_registry, version):
    """The broker forgets the producer in between, as it does after a day without a write."""
    forgetful = {"producer.id.expiration.ms": 1000, "producer.id.expiration.check.interval.ms": 100}
    with Kafka(tmp_path / "kafka", forgetful, version) as kafka:
        instances = [new_registry(servers=kafka.address) for _ in range(2)]
        with Writers([each.rest for each in instances]).running() as writers:
            writers.go_on(100)
            instances[0].kill()
            kafka.restart()
            instances[0].start()
            writers.go_on(100)
        writers.check(kafka.address, topic)
