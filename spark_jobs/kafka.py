"""The brokers, as the connector and the JVM's admin client see them.

Both get the same properties, so whatever lets the job in (SASL, TLS) lets its checks in too.
"""

import sys
from argparse import Namespace
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from common import properties
from common.settings import ConfigError
from protocol.names import TopicPartition
from spark_jobs.arguments import Offsets, Position
from spark_jobs.errors import JobError
from spark_jobs.failures import explained

# These belong to Spark's source. Every other option is a property of Kafka's clients.
_SOURCE_OPTIONS = (
    "failOnDataLoss",
    "fetchOffset.numRetries",
    "fetchOffset.retryIntervalMs",
    "groupIdPrefix",
    "kafkaConsumer.pollTimeoutMs",
    "maxRecordsPerPartition",
    "maxTriggerDelay",
    "minOffsetsPerTrigger",
    "minPartitions",
)
_ADMIN_TIMEOUTS = {"request.timeout.ms": "5000", "default.api.timeout.ms": "10000"}


class Kafka:
    def __init__(self, jvm: Any, args: Namespace) -> None:
        given = {"isolation.level": "read_committed"} | _given_options(args)
        self._servers = args.bootstrap_server
        if given.setdefault("bootstrap.servers", self._servers) != self._servers:
            raise JobError("Kafka's options have other bootstrap.servers than --bootstrap-server")
        client = {name: value for name, value in given.items() if name not in _SOURCE_OPTIONS}
        self.sink_options = {f"kafka.{name}": value for name, value in client.items()}
        self.source_options = {
            "includeHeaders": "true",
            "fetchOffset.numRetries": "30",  # a second apart: time for a leader to fail over
            **{name: given[name] for name in _SOURCE_OPTIONS if name in given},
            **self.sink_options,
        }
        _warn_of_unknown(jvm, client)
        self._isolation = client["isolation.level"].upper()
        self._jvm = jvm
        self._api = jvm.org.apache.kafka.clients.admin
        settings = jvm.java.util.Properties()
        timeouts = {} if client.keys() & _ADMIN_TIMEOUTS.keys() else _ADMIN_TIMEOUTS
        settings.putAll(timeouts | client)
        with explained("Kafka's client refuses its options"):
            self._admin = self._api.AdminClient.create(settings)

    def close(self) -> None:
        self._admin.close(self._jvm.java.time.Duration.ZERO)

    def topics(self) -> list[str]:
        listing = self._admin.listTopics(self._api.ListTopicsOptions().listInternal(True))
        return sorted(self._wait(listing.names(), "list the topics"))

    def matching(self, pattern: str, names: Iterable[str]) -> list[str]:
        """By Java's regular expressions, which the connector uses."""
        compiled = self._jvm.java.util.regex.Pattern.compile(pattern)
        return [name for name in names if compiled.matcher(name).matches()]

    def create(self, topic: str, partitions: int | None) -> None:
        """Otherwise with the brokers' defaults. It is no fault if another job gets there first."""
        optional = self._jvm.java.util.Optional
        wanted = self._api.NewTopic(topic, optional.ofNullable(partitions), optional.empty())
        creation = self._admin.createTopics([wanted])
        try:
            self._wait(creation.all(), f"create the topic {topic}")
        except JobError:
            if topic not in self.topics():
                raise

    def partitions(self, topics: Sequence[str]) -> list[TopicPartition]:
        description = self._admin.describeTopics(list(topics)).allTopicNames()
        found = self._wait(description, f"describe {', '.join(topics)}")
        return [
            TopicPartition(topic, number)
            for topic in topics
            for number in range(len(found[topic].partitions()))
        ]

    def offsets(self, topics: Sequence[str], position: Position, default: str) -> Offsets:
        """Where `position` lies in each partition. Those that it leaves out get `default`."""
        partitions = self.partitions(topics)
        first = self._list(partitions, self._api.OffsetSpec.earliest())
        end = self._list(partitions, self._api.OffsetSpec.latest())
        if isinstance(position, datetime):
            at_ms = max(0, round(position.timestamp() * 1000))  # below 0 are Kafka's own marks
            found = self._list(partitions, self._api.OffsetSpec.forTimestamp(at_ms))
            return {each: end[each] if found[each] < 0 else found[each] for each in partitions}
        return offsets_between(first, end, position, default)

    def commit(self, group: str, offsets: Offsets) -> None:
        committed = self._jvm.java.util.HashMap()
        entry = self._jvm.org.apache.kafka.clients.consumer.OffsetAndMetadata
        for partition, offset in offsets.items():
            committed[self._partition(partition)] = entry(offset)
        change = self._admin.alterConsumerGroupOffsets(group, committed)
        self._wait(change.all(), f"commit to the group {group}")

    def _list(self, partitions: Sequence[TopicPartition], spec: Any) -> Offsets:
        wanted = self._jvm.java.util.HashMap()
        for partition in partitions:
            wanted[self._partition(partition)] = spec
        isolation = self._jvm.org.apache.kafka.common.IsolationLevel.valueOf(self._isolation)
        listing = self._admin.listOffsets(wanted, self._api.ListOffsetsOptions(isolation))
        found = self._wait(listing.all(), "list offsets")
        return {each: found[self._partition(each)].offset() for each in partitions}

    def _partition(self, partition: TopicPartition) -> Any:
        return self._jvm.org.apache.kafka.common.TopicPartition(*partition)

    def _wait(self, future: Any, action: str) -> Any:
        try:
            with explained(f"could not {action} at {self._servers}"):
                return future.get()
        except JobError as error:
            if "Timed out" not in str(error):
                raise
            raise JobError(
                f"could not {action}, as {self._servers} does not answer: check the brokers, "
                "and security.protocol if they use TLS or SASL"
            ) from None


def offsets_between(
    first: Offsets, end: Offsets, position: str | int | Offsets, default: str
) -> Offsets:
    """A position other than a time, held within each partition's bounds."""
    named = {"earliest": first, "latest": end}
    if isinstance(position, str):
        return named[position]
    is_start = default == "earliest"
    if is_start and isinstance(position, int) and position > max(end.values(), default=position):
        raise JobError(f"no partition reaches offset {position}; write a time as 2026-03-02T09:00")
    wanted = dict.fromkeys(first, position) if isinstance(position, int) else position
    if unknown := sorted(wanted.keys() - first.keys()):
        raise JobError(f"an offset is given for {unknown[0]}, which the job does not read")
    wanted = named[default] | wanted
    return {each: min(max(wanted[each], first[each]), end[each]) for each in first}


def _given_options(args: Namespace) -> dict[str, str]:
    try:
        filed = properties.parse(args.kafka_config.read_bytes()) if args.kafka_config else {}
    except ConfigError as error:
        raise JobError(f"in {args.kafka_config}, {error}") from None
    pairs = [*filed.items(), *args.kafka_option]
    return {name.removeprefix("kafka."): value for name, value in pairs}


def _warn_of_unknown(jvm: Any, names: Iterable[str]) -> None:
    """Only a warning, because a plug-in such as a login handler may have properties of its own."""
    clients = jvm.org.apache.kafka.clients
    known = [clients.consumer.ConsumerConfig, clients.producer.ProducerConfig]
    for name in names:
        if not any(name in config.configNames() for config in known):
            print(f"klamm spark: Kafka's clients have no property {name}", file=sys.stderr)
