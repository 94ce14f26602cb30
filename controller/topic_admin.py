"""The controller's side of CreateTopics, CreatePartitions and DeleteTopics.

Kafka has this in ZkAdminManager and TopicDeletionManager. Each function gives a result for every
topic, and raises only NOT_CONTROLLER. It returns once the brokers have been told, so that the
client's next request finds the change on any broker.
"""

import logging
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from controller import letter_case
from controller.controller import Controller
from controller.decisions.topic_planner import TopicPlanner
from controller.metadata.cluster import TopicState
from host.time_slice import sliced
from protocol.errors import Code, KafkaError
from protocol.messages.admin.topics import (
    CreatePartitionsRequest,
    CreateTopicsRequest,
    DeleteTopicState,
)
from protocol.wire import NO_UUID

log = logging.getLogger(__name__)


async def create(
    controller: Controller, request: CreateTopicsRequest
) -> dict[str, tuple[TopicState, dict[str, str]] | KafkaError]:
    """Create topics. Returns by name each new topic with its settings, or why it was refused."""
    results: dict[str, tuple[TopicState, dict[str, str]] | KafkaError] = {}
    mentions = Counter([wanted.name async for wanted in sliced(request.topics)])
    async with _exclusive_with_case_check(controller, list(mentions)) as refused:
        planner = TopicPlanner(controller.cluster, controller.config)
        async for wanted in sliced(request.topics):
            try:
                _check_once(mentions[wanted.name])
                if wanted.name in refused:
                    raise refused[wanted.name]
                partitions, settings = await planner.create(wanted)
                topic_id = NO_UUID if request.validate_only else controller.host.new_uuid()
                results[wanted.name] = TopicState(wanted.name, topic_id, partitions), settings
            except KafkaError as error:
                results[wanted.name] = error.with_traceback(None)
        created = [result for result in results.values() if isinstance(result, tuple)]
        if request.validate_only:
            return results
        await controller.store.create(created)
        await controller.settings.ensure((topic.name, topic.id) for topic, _ in created)
        await controller.elect_for_topics([topic for topic, _ in created])
    async for topic, _ in sliced(created):
        log.info("Created topic %s with %d partition(s)", topic.name, len(topic.partitions))
    await controller.wait_for_brokers(request.timeout_ms)
    return results


@asynccontextmanager
async def _exclusive_with_case_check(
    controller: Controller, names: Sequence[str]
) -> AsyncIterator[dict[str, KafkaError]]:
    """Enter `Controller.exclusive`, and give the names that are refused for their letter case.

    The brokers are asked while the lock is released, so that a slow one does not hold up elections.
    """
    asked: dict[str, str] = {}
    refused: dict[str, KafkaError] = {}
    while True:
        async with controller.exclusive():
            twins = await letter_case.twins(names, controller.cluster)
            if twins.keys() <= asked.keys():
                yield {name: error for name, error in refused.items() if name in twins}
                return
        asked |= twins
        refused |= await letter_case.refusals(controller, twins)


async def grow(
    controller: Controller, request: CreatePartitionsRequest
) -> dict[str, TopicState | KafkaError]:
    """Add partitions to topics. Returns by name each larger topic, or why it was refused."""
    results: dict[str, TopicState | KafkaError] = {}
    mentions = Counter([wanted.name async for wanted in sliced(request.topics)])
    async with controller.exclusive():
        planner = TopicPlanner(controller.cluster, controller.config)
        async for wanted in sliced(request.topics):
            try:
                _check_once(mentions[wanted.name])
                results[wanted.name] = await planner.grow(wanted)
            except KafkaError as error:
                results[wanted.name] = error.with_traceback(None)
        if request.validate_only:
            return results
        grown = [result for result in results.values() if isinstance(result, TopicState)]
        await controller.store.grow(grown)
        await controller.elect_for_topics(grown)
    await controller.wait_for_brokers(request.timeout_ms)
    return results


async def delete(
    controller: Controller, wanted: Sequence[DeleteTopicState], timeout_ms: int
) -> list[TopicState | KafkaError]:
    """Delete topics. Returns, in the request's order, each topic or why it was refused.

    The deletions are first recorded in the store, so that a successor would finish them.
    """
    async with controller.exclusive():
        results = [_find(controller, item) async for item in sliced(wanted)]
        found = {result.name: result for result in results if isinstance(result, TopicState)}
        await controller.store.request_deletion(list(found))
        for topic in found.values():
            await controller.delete(topic)
    await controller.wait_for_brokers(timeout_ms)
    return results


def _find(controller: Controller, wanted: DeleteTopicState) -> TopicState | KafkaError:
    cluster = controller.cluster
    if not controller.config.delete_topic_enable:
        return KafkaError(Code.TOPIC_DELETION_DISABLED, "delete.topic.enable is false.")
    if (wanted.name is None) == (wanted.topic_id == NO_UUID):
        return KafkaError(Code.INVALID_REQUEST, "Give a topic's name or its id, not both.")
    if wanted.name is not None:
        unknown = KafkaError(Code.UNKNOWN_TOPIC_OR_PARTITION, "The topic does not exist.")
        return cluster.topics.get(wanted.name, unknown)
    if name := cluster.names.get(wanted.topic_id):
        return cluster.topics[name]
    return KafkaError(Code.UNKNOWN_TOPIC_ID, "No topic has this id.")


def _check_once(mentions: int) -> None:
    if mentions > 1:
        raise KafkaError(Code.INVALID_REQUEST, "The request names this topic more than once.")
