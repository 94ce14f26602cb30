"""Serves requests that name very many keys or partitions a part at a time, with pauses between."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, TypeAlias, TypeVar

from broker.coordinators.runtime.work_queue import STEP_ITEMS
from broker.network.request_context import Answer, DelayedResponse, RequestContext
from host import Clock
from host.time_slice import Steps, TimeSlice
from protocol.messages.groups import group_offsets as wire

AnyCommit: TypeAlias = wire.OffsetCommitRequest | wire.TxnOffsetCommitRequest
C = TypeVar("C", bound=AnyCommit)
K = TypeVar("K")
R = TypeVar("R")
T = TypeVar("T")

PART_SIZE = 500  # the topics and partitions of a commit that are written in one batch


def ask_each(
    keys: Iterable[K], ask: Callable[[K], DelayedResponse[T]], combine: Callable[[list[T]], R]
) -> Steps[DelayedResponse[R]]:
    """Ask about each key, and combine the answers. Only a key's first mention counts."""
    seen: set[K] = set()
    gathered: list[DelayedResponse[list[T]]] = []
    answers: list[DelayedResponse[T]] = []
    for key in keys:
        if key not in seen:
            seen.add(key)
            answers.append(ask(key))
        if len(answers) == STEP_ITEMS:
            gathered.append(DelayedResponse.gather(answers, list))
            answers = []
        yield
    gathered.append(DelayedResponse.gather(answers, list))
    return DelayedResponse.gather(gathered, lambda lists: combine(list(chain(*lists))))


def split_topics(topics: Sequence[Any]) -> Iterator[tuple[bool, list[Any]]]:
    """Cut a request's topics into parts. Each says if it goes on with the last one's last topic."""
    part: list[Any] = []
    room, continues = PART_SIZE, False
    for topic in topics:
        start = 0
        while True:
            some = topic.partitions[start : start + room]
            part.append(replace(topic, partitions=some))
            start, room = start + len(some), room - max(len(some), 1)
            has_more = start < len(topic.partitions)
            if not room:
                yield continues, part
                part, room, continues = [], PART_SIZE, has_more
            if not has_more:
                break
    if part:
        yield continues, part


def join_results(
    results: list[wire.OffsetCommitResponseTopic],
    continues: bool,
    more: Sequence[wire.OffsetCommitResponseTopic],
) -> None:
    """Add the results for one part of `split_topics` to those for the parts before it."""
    if continues:
        partitions = results[-1].partitions
        assert isinstance(partitions, list)
        partitions += more[0].partitions
    results += more[continues:]


def commit_in_parts(
    commit: Callable[[RequestContext, C], Answer[R]], clock: Clock
) -> Callable[[RequestContext, C], Answer[R]]:
    """Wrap a commit's handler, so that a large commit is served as several smaller ones."""

    async def in_parts(context: RequestContext, request: Any) -> Any:
        time_slice = TimeSlice(clock)
        results: list[wire.OffsetCommitResponseTopic] = []
        for continues, topics in split_topics(request.topics):
            await time_slice.pause()
            answer: Any = commit(context, replace(request, topics=topics))
            if isinstance(answer, Awaitable):
                answer = await answer
            response = await answer.wait() if isinstance(answer, DelayedResponse) else answer
            join_results(results, continues, response.topics)
        return replace(response, topics=results)

    def handle(context: RequestContext, request: C) -> Answer[R]:
        size = 0
        for topic in request.topics:
            size += len(topic.partitions) or 1
            if size > PART_SIZE:
                return in_parts(context, request)
        return commit(context, request)

    return handle
