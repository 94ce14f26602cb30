"""Events that touch every partition, topic, ACL or quota: the controller's, and the HTTP port's."""

from collections.abc import Iterator, Sequence
from urllib.request import urlopen

from benchmarks.stalls.stage import Stage, case
from protocol.messages.admin import acls, configs, leadership, quotas, topics
from protocol.messages.find_coordinator import FindCoordinatorRequest
from protocol.messages.groups import group_offsets
from protocol.messages.produce import PartitionProduceData
from tests.harness.asking import batch_of
from tests.harness.quotas import quota_request
from tests.harness.requests import check, connect_to, describe, produce_request
from tests.harness.servers.broker import Broker
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

PATIENCE_S = 900
IN_A_REQUEST = 10_000
BROKER = 4  # the type of a resource that has settings


def connect(broker: Broker) -> Wire:
    return Wire(broker.address, timeout_s=PATIENCE_S)


def portions(count: int, size: int = IN_A_REQUEST) -> Iterator[range]:
    return (range(start, min(start + size, count)) for start in range(0, count, size))


def create(broker: Broker, partitions: int, in_a_topic: int, replicas: int = 1) -> list[str]:
    """Create so many partitions, and return their topics' names."""
    new = [
        topics.CreatableTopic(name=f"t{n}", num_partitions=len(some), replication_factor=replicas)
        for n, some in enumerate(portions(partitions, in_a_topic))
    ]
    with connect(broker) as wire, connect_to(wire, describe(wire).controller_id) as controller:
        for some in portions(len(new), IN_A_REQUEST // in_a_topic):
            wanted = new[some.start : some.stop]
            request = topics.CreateTopicsRequest(topics=wanted, timeout_ms=110_000)
            for outcome in controller.call(request).topics:
                check(outcome.error_code, f"Creating {outcome.name} ({outcome.error_message})")
    return [topic.name for topic in new]


def page(broker: Broker, path: str) -> str:
    address = f"http://127.0.0.1:{broker.properties['http.port']}{path}"
    with urlopen(address, timeout=PATIENCE_S) as answer:
        return str(answer.read().decode())


def wait_for_metrics(broker: Broker, **wanted: int) -> None:
    def has_them() -> bool:
        text = page(broker, "/metrics")
        return all(f"\nklamm_{name} {value}\n" in text for name, value in wanted.items())

    eventually(has_them, PATIENCE_S, interval_s=1)


def create_and_delete(stage: Stage, partitions: int, in_a_topic: int) -> None:
    broker = stage.broker().start()
    with connect(broker) as wire, stage.watch(broker):
        names = create(broker, partitions, in_a_topic)
        wait_for_metrics(broker, leaders=partitions)
        default = configs.IncrementalAlterConfigsResource(
            resource_type=BROKER,
            resource_name="",
            configs=[
                configs.IncrementalAlterableConfig(
                    name="log.retention.ms", config_operation=0, value="86400000"
                )
            ],
        )
        change = configs.IncrementalAlterConfigsRequest(resources=[default], validate_only=False)
        check(wire.call(change).responses[0].error_code, "Changing every topic's default")
        doomed = [topics.DeleteTopicState(name=name) for name in names]
        deletion = topics.DeleteTopicsRequest(topics=doomed, timeout_ms=PATIENCE_S * 1000)
        assert not any(result.error_code for result in wire.call(deletion).responses)
        wait_for_metrics(broker, replicas=0)


@case("large-topics", size=10_000)
def large_topics(stage: Stage, partitions: int) -> None:
    """Topics of 10,000 partitions are created, get a new default, and are deleted."""
    create_and_delete(stage, partitions, IN_A_REQUEST)


@case("many-topics", size=5000)
def many_topics(stage: Stage, count: int) -> None:
    """The same for topics of one partition."""
    create_and_delete(stage, count, 1)


def pair(stage: Stage, partitions: int, replicas: int) -> tuple[Broker, Broker, list[str]]:
    """A controller and another broker, and the names of their topics."""
    settings = {"auto.leader.rebalance.enable": "false", "http.metrics.max.series": 10}
    first, second = (stage.broker(settings, in_cluster=True).start() for _ in range(2))
    wait_for_metrics(first, brokers=2)
    with stage.watch(first, second):
        return first, second, create(first, partitions, 100, replicas)


@case("failover", size=10_000)
def failover(stage: Stage, partitions: int) -> None:
    """The controller is killed, returns, gets its leads back, and stops in a controlled way."""
    first, second, _ = pair(stage, partitions, replicas=2)
    with stage.watch(second):
        first.kill()
        wait_for_metrics(second, controller=1, leaders=partitions)
        first.launch()
        eventually(first.accepts_clients, PATIENCE_S)
    with connect(second) as wire, stage.watch(first, second):
        wait_for_metrics(second, under_replicated_partitions=0)
        check(wire.call(leadership.ElectLeadersRequest()).error_code, "ElectLeaders")
        wait_for_metrics(first, leaders=partitions // 2)
    with stage.watch(second):
        first.stop()
        wait_for_metrics(second, brokers=1, leaders=partitions)


@case("reassignment", size=10_000)
def reassignment(stage: Stage, partitions: int) -> None:
    """Every partition moves to one broker."""
    first, second, names = pair(stage, partitions, replicas=1)
    moves = [
        leadership.ReassignableTopic(
            name=name,
            partitions=[
                leadership.ReassignablePartition(partition_index=index, replicas=[2])
                for index in range(len(some))
            ],
        )
        for name, some in zip(names, portions(partitions, 100), strict=True)
    ]
    with connect(first) as wire, stage.watch(first, second):
        request = leadership.AlterPartitionReassignmentsRequest(topics=moves)
        check(wire.call(request).error_code, "Reassigning")
        wire.call(leadership.ListPartitionReassignmentsRequest())
        wait_for_metrics(first, replicas=0)
        wait_for_metrics(second, leaders=partitions)


@case("console", size=10_000)
def console(stage: Stage, count: int) -> None:
    """A scrape and every page of the console, with so many partitions and so many groups.

    Every group lags, so that the next record is looked up at twice as many different offsets.
    """
    broker = stage.broker().start()
    names = create(broker, count, 1000)
    with connect(broker) as wire:
        finding = FindCoordinatorRequest(coordinator_keys=["wide"])
        eventually(lambda: not wire.call(finding).coordinators[0].error_code, PATIENCE_S)
        wide = [(name, range(len(s))) for name, s in zip(names, portions(count, 1000), strict=True)]
        for name, indexes in wide:
            fill(wire, name, indexes, batch_of(b"value"))
        fill(wire, names[0], range(10), batch_of(*[b"value"] * count))
        commit(wire, [commit_request("wide", wide)])
        for some in portions(count, 100):
            commit(wire, [commit_request(f"g{n}", [(names[0], range(10))], n // 10) for n in some])
    paths = ["cluster", "topics", "topics?show=troubled", f"topic?name={names[0]}"]
    paths += [
        "groups",
        "groups?sort=-lag",
        "group?name=wide",
        "partitions",
        "topics?sort=-size_bytes",
        "topics?sort=-rate",
        "groups?sort=-lag_ms",
    ]
    with stage.watch(broker):
        scrape = page(broker, "/metrics")
        assert "\nklamm_group_lag_complete 1\n" in scrape
        assert scrape.count("\nklamm_group_lag_seconds{") == scrape.count("\nklamm_group_lag{") > 0
        for path in paths:
            assert '"notes": []' in page(broker, f"/api/{path}"), path


def fill(wire: Wire, topic: str, indexes: range, batch: bytearray) -> None:
    request = produce_request(topic, batch, acks=1)
    data = [PartitionProduceData(index=index, records=memoryview(batch)) for index in indexes]
    request.topic_data[0].partition_data = data
    for each in wire.call(request).responses[0].partition_responses:
        check(each.error_code, "Produce")


def commit_request(
    group: str, partitions: Sequence[tuple[str, range]], offset: int = 0
) -> group_offsets.OffsetCommitRequest:
    committed = [
        group_offsets.OffsetCommitRequestTopic(
            name=topic,
            partitions=[
                group_offsets.OffsetCommitRequestPartition(
                    partition_index=i, committed_offset=offset
                )
                for i in indexes
            ],
        )
        for topic, indexes in partitions
    ]
    return group_offsets.OffsetCommitRequest(group_id=group, topics=committed)


def commit(wire: Wire, requests: Sequence[group_offsets.OffsetCommitRequest]) -> None:
    def all_accepted() -> bool:
        for request in requests:
            wire.send(request)
        answers = [topic for _ in requests for topic in wire.receive().topics]
        return not any(each.error_code for topic in answers for each in topic.partitions)

    eventually(all_accepted, 60)


@case("acls-and-quotas", size=2000)
def acls_and_quotas(stage: Stage, count: int) -> None:
    """So many users get an ACL and a quota each."""
    authorizer = {"authorizer.class.name": "kafka.security.authorizer.AclAuthorizer"}
    broker = stage.broker({**authorizer, "super.users": "User:ANONYMOUS"}).start()
    with connect(broker) as wire, stage.watch(broker):
        for some in portions(count):
            creations = [
                acls.AclCreation(
                    resource_type=2,
                    resource_name=f"t{n}",
                    principal=f"User:u{n}",
                    host="*",
                    operation=3,
                    permission_type=3,
                )
                for n in some
            ]
            results = wire.call(acls.CreateAclsRequest(creations=creations)).results
            assert not any(result.error_code for result in results)
            rate = {"producer_byte_rate": 1e6}
            entries = [quota_request({"user": f"u{n}"}, rate).entries[0] for n in some]
            request = quotas.AlterClientQuotasRequest(entries=entries, validate_only=False)
            assert not any(entry.error_code for entry in wire.call(request).entries)
