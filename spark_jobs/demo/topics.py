"""Writes and reads the demo's topics, which have one partition each, with klamm's own client."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from typing import TypeVar

from client.admin.admin import Admin
from client.consumer.consumer import Consumer
from client.network.cluster import ClusterClient
from client.producer.producer import Outgoing, Producer
from host.network import Address
from host.real import real_host
from protocol.errors import KafkaError, code_name
from protocol.messages.log_offsets import LATEST
from protocol.names import TopicPartition
from protocol.records.record import BatchRecord
from spark_jobs.demo.events import Event

T = TypeVar("T")


def write(address: Address, topic: str, events: Sequence[Event]) -> None:
    """Create a topic with these events. Each record's timestamp is its event's arrival."""

    async def work(cluster: ClusterClient) -> None:
        await Admin(cluster).create_topic(topic, 1, 1)
        records = [
            Outgoing(e.value, e.key, 0, (), round(e.arrival.timestamp() * 1000)) for e in events
        ]
        await (await Producer(cluster).send_all(topic, records))

    asyncio.run(_with_cluster(address, topic, work))


def read(address: Address, topic: str) -> list[BatchRecord]:
    async def work(cluster: ClusterClient) -> list[BatchRecord]:
        name, consumer, records = TopicPartition(topic, 0), Consumer(cluster), list[BatchRecord]()
        ends = await Admin(cluster).list_offsets([name], LATEST)
        consumer.assign({name: 0})
        while consumer.positions[name] < ends[name]:
            records += (await consumer.poll(1000)).get(name, ())
        return records

    return asyncio.run(_with_cluster(address, topic, work))


async def _with_cluster(
    address: Address, topic: str, work: Callable[[ClusterClient], Awaitable[T]]
) -> T:
    with closing(ClusterClient(real_host(), [address], "demo")) as cluster:
        try:
            return await work(cluster)
        except KafkaError as error:
            raise SystemExit(
                f"The broker answered {code_name(error.code)} for the topic {topic}."
            ) from None
