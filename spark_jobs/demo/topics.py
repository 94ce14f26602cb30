"""Writing and reading whole topics of one partition, with klamm's own client."""

import asyncio
from collections.abc import Sequence
from contextlib import closing

from client.network.link import BrokerLink
from host.network import Address
from host.real import real_host
from protocol.errors import Code
from protocol.messages import fetch, metadata, produce
from protocol.messages.admin import topics
from protocol.records.batch import batches
from protocol.records.record import BatchRecord, build_batch, read_records
from protocol.wire import M, Request
from spark_jobs.demo.events import Event

_FETCH_BYTES = 16 << 20  # more than any topic of the demo


def write(address: Address, topic: str, events: Sequence[Event]) -> None:
    new = topics.CreatableTopic(name=topic, num_partitions=1, replication_factor=1)
    _check(_call(address, topics.CreateTopicsRequest(topics=[new])).topics[0].error_code, topic)
    batch = build_batch(
        BatchRecord(offset, round(event.arrival.timestamp() * 1000), event.key, event.value)
        for offset, event in enumerate(events)
    )
    data = [produce.PartitionProduceData(index=0, records=memoryview(batch))]
    topic_data = [produce.TopicProduceData(name=topic, partition_data=data)]
    request = produce.ProduceRequest(acks=-1, timeout_ms=30_000, topic_data=topic_data)
    _check(_call(address, request).responses[0].partition_responses[0].error_code, topic)


def read(address: Address, topic: str) -> list[BatchRecord]:
    lookup = metadata.MetadataRequest(topics=[metadata.MetadataRequestTopic(name=topic)])
    topic_id = _call(address, lookup).topics[0].topic_id
    whole = fetch.FetchPartition(partition=0, fetch_offset=0, partition_max_bytes=_FETCH_BYTES)
    wanted = fetch.FetchTopic(topic=topic, topic_id=topic_id, partitions=[whole])
    response = _call(address, fetch.FetchRequest(max_wait_ms=0, min_bytes=0, topics=[wanted]))
    found = response.responses[0].partitions[0]
    _check(found.error_code, topic)
    assert isinstance(found.records, memoryview)
    return [record for _, batch in batches(found.records) for record in read_records(batch)]


def _call(address: Address, request: Request[M]) -> M:
    async def call() -> M:
        with closing(BrokerLink(real_host(), address, "demo")) as link:
            return await link.call(request)

    return asyncio.run(call())


def _check(code: int, topic: str) -> None:
    if code:
        raise SystemExit(f"The broker answered {Code(code).name} for the topic {topic}.")
