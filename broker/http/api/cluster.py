"""The console's page on the cluster and its brokers."""

import asyncio
from collections import Counter

from broker.http.api.request import ConsoleRequest, Json
from broker.http.api.topics import condition
from host.time_slice import sliced
from protocol.names import INTERNAL_TOPICS


async def cluster(request: ConsoleRequest) -> Json:
    metadata, survey = request.metadata, request.survey
    conditions: Counter[str] = Counter()
    leaders: Counter[int] = Counter()
    replicas: Counter[int] = Counter()
    topics = list(metadata.topics.values())
    async for state in sliced(p for topic in topics for p in list(topic.partitions.values())):
        conditions[condition(state, metadata)] += 1
        leaders[state.leader] += 1
        for replica in state.replicas:
            replicas[replica] += 1

    own = [len(t.partitions) for name, t in metadata.topics.items() if name not in INTERNAL_TOPICS]

    async def describe(broker_id: int) -> Json:
        broker = metadata.brokers.get(broker_id)
        directories = await survey.directories(broker_id) if broker else ()
        working = [directory for directory in directories if not directory.error_code]
        fullest = min(working, key=lambda directory: directory.usable_bytes, default=None)
        return {
            "id": broker_id,
            "live": broker is not None,
            "addresses": [str(at) for at in broker.endpoints.values()] if broker else [],
            "rack": broker.rack if broker else None,
            "leaders": leaders[broker_id],
            "replicas": replicas[broker_id],
            "free_bytes": fullest.usable_bytes if fullest else None,
            "failed_directories": len(directories) - len(working),
        }

    return {
        "brokers": await asyncio.gather(*map(describe, sorted({*metadata.brokers, *replicas}))),
        "controller": metadata.controller_id,
        "topics": len(own),
        "partitions": sum(own),
        "conditions": conditions,
    }
