"""The requests that tests and benchmarks make most, for one partition, over a `Wire`."""

from collections.abc import Mapping, Sequence
from functools import partial

from protocol.errors import Code
from protocol.messages import fetch, metadata, produce
from protocol.messages.admin import topics
from protocol.messages.log_offsets import ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

FETCH_BY_NAME = 12  # later versions name topics by id


def check(code: int, action: str) -> None:
    assert code == Code.NONE, f"{action} failed with error {code}."


def produce_request(
    topic: str, batch: bytes | bytearray | memoryview, *, partition: int = 0, acks: int = -1
) -> produce.ProduceRequest:
    data = produce.PartitionProduceData(index=partition, records=memoryview(batch))
    topic_data = produce.TopicProduceData(name=topic, partition_data=[data])
    return produce.ProduceRequest(acks=acks, timeout_ms=30_000, topic_data=[topic_data])


def base_offset(response: produce.ProduceResponse) -> int:
    """Where the batch of a `produce_request` went."""
    outcome = response.responses[0].partition_responses[0]
    check(outcome.error_code, "Produce")
    return outcome.base_offset


def append(
    wire: Wire, topic: str, batch: bytes | bytearray | memoryview, partition: int = 0
) -> int:
    return base_offset(wire.call(produce_request(topic, batch, partition=partition)))


def read(
    wire: Wire, topic: str, offset: int, *, partition: int = 0, max_bytes: int = 1 << 20
) -> memoryview:
    """The batches from the one that holds `offset`, without waiting for any."""
    wanted = fetch.FetchPartition(
        partition=partition, fetch_offset=offset, partition_max_bytes=max_bytes
    )
    request = fetch.FetchRequest(
        max_wait_ms=0, min_bytes=0, topics=[fetch.FetchTopic(topic=topic, partitions=[wanted])]
    )
    found = wire.call(request, FETCH_BY_NAME).responses[0].partitions[0]
    check(found.error_code, "Fetch")
    assert isinstance(found.records, memoryview)
    return found.records


def end_offset(wire: Wire, topic: str, partition: int = 0) -> int | None:
    """The high watermark, or None unless this broker serves the partition."""
    latest = ListOffsetsPartition(partition_index=partition, timestamp=-1)
    request = ListOffsetsRequest(
        replica_id=-1, topics=[ListOffsetsTopic(name=topic, partitions=[latest])]
    )
    found = wire.call(request).topics[0].partitions[0]
    return None if found.error_code else found.offset


def describe(wire: Wire, *names: str) -> metadata.MetadataResponse:
    """The brokers, and the topics with these names, which are not created by asking."""
    wanted = [metadata.MetadataRequestTopic(name=name) for name in names]
    return wire.call(metadata.MetadataRequest(topics=wanted, allow_auto_topic_creation=False))


def connect_to(wire: Wire, broker_id: int) -> Wire:
    """A new connection to another broker of the same cluster."""
    [broker] = [broker for broker in describe(wire).brokers if broker.node_id == broker_id]
    return Wire(f"{broker.host}:{broker.port}", timeout_s=120)


def create_topic(
    address: str,
    topic: str,
    partitions: int = 1,
    *,
    replicas: int = 1,
    settings: Mapping[str, object] | None = None,
    assignment: Sequence[Sequence[int]] = (),
) -> None:
    """Create a topic, and wait until its leaders serve it. `assignment` overrides the counts."""
    new = topics.CreatableTopic(
        name=topic,
        num_partitions=-1 if assignment else partitions,
        replication_factor=-1 if assignment else replicas,
        assignments=[
            topics.CreatableReplicaAssignment(partition_index=index, broker_ids=ids)
            for index, ids in enumerate(assignment)
        ],
        configs=[
            topics.CreatableTopicConfig(name=name, value=str(value))
            for name, value in (settings or {}).items()
        ],
    )
    with Wire(address) as wire, connect_to(wire, describe(wire).controller_id) as controller:
        [outcome] = controller.call(
            topics.CreateTopicsRequest(topics=[new], timeout_ms=90_000)
        ).topics
        check(outcome.error_code, f"Creating {topic} ({outcome.error_message})")
        _wait_until_served(wire, topic, len(assignment) or partitions)


def _wait_until_served(wire: Wire, topic: str, count: int) -> None:
    def leaders() -> dict[int, int] | None:
        partitions = describe(wire, topic).topics[0].partitions
        found = {p.partition_index: p.leader_id for p in partitions if p.leader_id >= 0}
        return found if len(found) == count else None

    led = eventually(leaders)
    for broker_id in sorted(set(led.values())):
        with connect_to(wire, broker_id) as leader:
            for partition in (index for index in led if led[index] == broker_id):
                eventually(partial(_serves, leader, topic, partition))


def _serves(wire: Wire, topic: str, partition: int) -> bool:
    return end_offset(wire, topic, partition) is not None


def delete_topic(address: str, topic: str) -> None:
    request = topics.DeleteTopicsRequest(
        topics=[topics.DeleteTopicState(name=topic)], timeout_ms=90_000
    )
    with Wire(address) as wire, connect_to(wire, describe(wire).controller_id) as controller:
        check(controller.call(request).responses[0].error_code, f"Deleting {topic}")
