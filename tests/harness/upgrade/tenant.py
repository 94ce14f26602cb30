"""One of everything that users keep in a cluster, written and checked by real clients.

A test writes with one broker program, changes to another on the same data, and checks.
"""

from collections import defaultdict
from contextlib import closing

from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from kafka import KafkaProducer, structs

from tests.harness.mirror.sides import TIMEOUT_S, Side, until
from tests.harness.ports import free_port
from tests.harness.quotas import find_quotas, set_quotas
from tests.harness.requests import create_topic, delete_topic, describe
from tests.harness.security import jaas
from tests.harness.wire import Wire

ORDERS, PAYMENTS = "orders", "payments"
_CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
_PASSWORD = "pa55word"


def secure(broker):
    """Give a broker ACLs and a SCRAM listener, by properties that Kafka understands too."""
    listeners = f"PLAINTEXT://{broker.address},SASL_PLAINTEXT://127.0.0.1:{free_port()}"
    broker.properties |= {
        "listeners": listeners,
        "sasl.enabled.mechanisms": "SCRAM-SHA-256",
        "listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config": jaas("SCRAM-SHA-256"),
        "authorizer.class.name": "kafka.security.authorizer.AclAuthorizer",
        "super.users": "User:ANONYMOUS",
    }


class Tenant:
    """Each `write` adds a round of data, and leaves a transaction open. `check` commits that.

    `brokers` have been given to `secure`. Only their addresses are used.
    """

    def __init__(self, brokers):
        self._first = brokers[0]
        self._replicas = len(brokers)
        self._rounds = 0
        self._values = defaultdict(list)  # the committed ones, by topic and partition
        self._settings = {}  # by topic
        self._ids = {}  # by topic
        self._acls = []
        self._open = None
        self._bootstrap = {"bootstrap.servers": ",".join(broker.address for broker in brokers)}
        self._producer = None

    def close(self):
        if self._producer is not None:
            self._producer.close(timeout=1)

    def write(self):
        side = Side(self._first, self._bootstrap)
        self._rounds += 1
        self._write_topics(side)
        self._write_offsets(side)
        self._write_access(side)
        self._write_transactions()
        self._ids = self._read_ids()

    def check(self):
        side = Side(self._first, self._bootstrap)
        until(lambda: self._read_ids() == self._ids)
        assert {name for name in side.topics() if name.startswith(("kept", "deleted"))} == {
            f"kept-{number}" for number in range(1, self._rounds + 1)
        }
        assert {topic: side.settings(topic) for topic in self._settings} == self._settings
        [broker] = side.admin.describe_configs([ConfigResource("broker", "1")]).values()
        assert broker.result()["message.max.bytes"].value == str(2_000_000 + self._rounds)
        self._check_records(side)
        self._check_offsets(side, "shipping", self._rounds - 1)
        self._check_access(side)
        # The producer has been running all along, and its transaction is still open.
        self._producer.send(PAYMENTS, b"later").get(TIMEOUT_S)
        self._producer.commit_transaction()
        self._values[PAYMENTS, 0] += [self._open, b"later"]
        self._check_records(side)
        self._check_offsets(side, "shipping", self._rounds)

    def _create(self, topic, partitions, settings):
        self._settings[topic] = settings
        address = self._first.address
        create_topic(address, topic, partitions, replicas=self._replicas, settings=settings)

    def _write_topics(self, side):
        number = self._rounds
        if number == 1:
            self._create(ORDERS, 3, {"segment.bytes": "1048576"})
            self._create(PAYMENTS, 1, {})
        self._create(f"kept-{number}", 1, {"cleanup.policy": "compact,delete"})
        create_topic(self._first.address, f"deleted-{number}", replicas=self._replicas)
        delete_topic(self._first.address, f"deleted-{number}")
        self._settings[ORDERS]["retention.ms"] = str(1_000_000_000 + number)
        _set(side, "topic", ORDERS, "retention.ms", 1_000_000_000 + number)
        _set(side, "broker", "1", "message.max.bytes", 2_000_000 + number)
        for index, codec in enumerate(_CODECS):
            values = [f"{number} {codec} {n} ".encode() * 200 for n in range(600)]
            side.write(ORDERS, values, index % 3, compression_type=codec, enable_idempotence=True)
            self._values[ORDERS, index % 3] += values

    def _write_offsets(self, side):
        with side.consumer("billing") as consumer:
            consumer.commit(offsets=_offsets(self._rounds), asynchronous=False)

    def _write_access(self, side):
        user = f"user-{self._rounds}"
        scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_256, 4096)
        upsertion = UserScramCredentialUpsertion(user, scram, _PASSWORD.encode())
        _finish(side.admin.alter_user_scram_credentials([upsertion]))
        acls = [
            AclBinding("topic", ORDERS, "literal", f"User:{user}", "*", "read", "allow"),
            AclBinding("topic", "kept-", "prefixed", f"User:{user}", "*", "describe", "allow"),
            AclBinding("topic", "kept-1", "literal", f"User:{user}", "*", "all", "deny"),
        ]
        _finish(side.admin.create_acls(acls))
        self._acls += acls
        with Wire(self._first.address) as wire:
            set_quotas(wire, {"user": user}, producer_byte_rate=1_000_000 * self._rounds)

    def _write_transactions(self):
        # librdkafka can hang in send_offsets_to_transaction once all brokers have been down.
        if self._producer is None:
            self._producer = KafkaProducer(
                bootstrap_servers=self._bootstrap["bootstrap.servers"],
                transactional_id="payer",
                transaction_timeout_ms=900_000,
                reconnect_backoff_max_ms=500,
            )
            self._producer.init_transactions()
        producer = self._producer
        committed, aborted, self._open = (
            f"{self._rounds} {fate}".encode() for fate in ("committed", "aborted", "open")
        )
        for value, end in (
            (committed, producer.commit_transaction),
            (aborted, producer.abort_transaction),
            (self._open, None),
        ):
            producer.begin_transaction()
            producer.send(PAYMENTS, value).get(TIMEOUT_S)
            if end:
                end()
        self._values[PAYMENTS, 0].append(committed)
        offsets = {
            structs.TopicPartition(p.topic, p.partition): (
                structs.OffsetAndMetadata(p.offset, p.metadata, -1)
            )
            for p in _offsets(self._rounds)
        }
        producer.send_offsets_to_transaction(offsets, "shipping")

    def _read_ids(self):
        with Wire(self._first.address) as wire:
            found = describe(wire, *self._settings)
        return {"cluster": found.cluster_id} | {t.name: t.topic_id for t in found.topics}

    def _check_records(self, side):
        for (topic, partition), values in self._values.items():
            assert side.values(topic, len(values), partition) == values

    def _check_offsets(self, side, group, number):
        # A consumer of committed records would wait for the open transaction's offsets.
        with side.consumer(group, **{"isolation.level": "read_uncommitted"}) as consumer:
            partitions = [TopicPartition(ORDERS, index) for index in range(3)]
            wanted = [(p.offset, p.metadata) for p in _offsets(number)] if number else []

            def committed():
                try:
                    found = consumer.committed(partitions, TIMEOUT_S)
                except KafkaException as error:
                    if error.args[0].code() in _NO_COORDINATOR_YET:
                        return None
                    raise
                return [(p.offset, p.metadata) for p in found if p.offset >= 0]

            until(lambda: committed() == wanted)
        if group != "billing":
            self._check_offsets(side, "billing", self._rounds)

    def _check_access(self, side):
        anything = AclBindingFilter("any", None, "any", None, None, "any", "any")
        assert sorted(side.admin.describe_acls(anything).result()) == sorted(self._acls)
        numbers = range(1, self._rounds + 1)
        with Wire(self._first.address) as wire:
            assert find_quotas(wire) == {
                f"user=user-{n}": {"producer_byte_rate": 1_000_000 * n} for n in numbers
            }
        visible = {ORDERS, *(f"kept-{number}" for number in numbers[1:])}
        for number in numbers:
            login = {
                "bootstrap.servers": self._first.properties["listeners"].rpartition("//")[2],
                "security.protocol": "SASL_PLAINTEXT",
                "sasl.mechanism": "SCRAM-SHA-256",
                "sasl.username": f"user-{number}",
                "sasl.password": _PASSWORD,
            }
            assert set(Side(self._first, login).topics()) == visible


_NO_COORDINATOR_YET = (
    KafkaError.NOT_COORDINATOR,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
)


def _offsets(number):
    return [TopicPartition(ORDERS, i, 10 * number + i, f"round {number}") for i in range(3)]


def _set(side, kind, name, setting, value):
    entry = ConfigEntry(setting, str(value), incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource(kind, name, incremental_configs=[entry])
    _finish(side.admin.incremental_alter_configs([resource]))


def _finish(futures):
    for future in futures.values():
        future.result()


def tenant_of(*brokers):
    """A `Tenant` for the length of a block. Call this before the brokers start."""
    for broker in brokers:
        secure(broker)
    return closing(Tenant(brokers))
