"""The console's page on the cluster and its brokers. Its figures count the viewer's topics."""

import asyncio
from collections import Counter

from broker.http.api.request import ConsoleRequest, Json
from broker.http.api.topics import visible_topics
from broker.http.conditions import Conditions
from broker.security.acl.authorizer import Operation, Resource
from host.time_slice import sliced
from protocol.names import INTERNAL_TOPICS

_COLUMNS = "id", "live", "address", "rack", "leaders", "replicas", "behind", "free_bytes"


async def cluster(request: ConsoleRequest) -> Json:
    metadata, survey = request.metadata, request.survey
    order = request.query.order(_COLUMNS, "id")
    topics = await visible_topics(request)
    conditions = await Conditions.find(request.wiring, survey, topics)
    leaders: Counter[int] = Counter()
    replicas: Counter[int] = Counter()
    behind: Counter[int] = Counter()
    every = ((name, p) for name, topic in topics.items() for p in list(topic.partitions.values()))
    async for name, state in sliced(every):
        is_troubled = conditions and (name, state.partition_index) in conditions.troubles
        leaders[state.leader] += 1
        for replica in state.replicas:
            replicas[replica] += 1
            if is_troubled and (replica not in state.isr or state.leader not in metadata.brokers):
                behind[replica] += 1

    async def describe(broker_id: int) -> Json:
        row = await _describe_broker(request, broker_id)
        counts = {"leaders": leaders, "replicas": replicas, "behind": behind}
        row |= {key: counted[broker_id] if conditions else None for key, counted in counts.items()}
        return row | {"live": broker_id in metadata.brokers if conditions else None}

    ids = sorted({*metadata.brokers, *replicas, *(conditions.brokers if conditions else ())})
    rows = await asyncio.gather(*map(describe, ids))
    internal = [len(topics[name].partitions) for name in INTERNAL_TOPICS if name in topics]
    return {
        "brokers": await order.sort(survey.clock, rows, lambda row: row[order.column]),
        "sort": str(order),
        "controller": metadata.controller_id if conditions else None,
        "topics": len(topics),
        "internal_topics": len(internal),
        "partitions": leaders.total(),
        "internal_partitions": sum(internal),
        "conditions": conditions and conditions.counts(),
    }


async def _describe_broker(request: ConsoleRequest, broker_id: int) -> Json:
    broker = request.metadata.brokers.get(broker_id)
    row: Json = {"id": broker_id, "rack": broker.rack if broker else None}
    if not broker or not request.viewer.may(Operation.DESCRIBE, Resource.CLUSTER):
        return row | dict.fromkeys(("address", "free_bytes", "failed_directories"))
    directories = await request.survey.directories(broker_id)
    free = [directory.usable_bytes for directory in directories if not directory.error_code]
    return row | {
        "address": ", ".join(map(str, broker.endpoints.values())),
        "free_bytes": min(free, default=None),
        "failed_directories": len(directories) - len(free),
    }
