"""One Produce and its results so far. Kafka's class is DelayedProduce."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeAlias

from broker.handlers.records.leader_hints import LeaderHints
from broker.network.request_context import DelayedResponse, RequestContext
from host import Clock
from host.time_slice import Steps, TimeSlice
from protocol.errors import Code
from protocol.messages import produce as wire
from protocol.messages.produce import PartitionProduceResponse, ProduceRequest, ProduceResponse
from storage.config import LogConfig

ProduceAnswer: TypeAlias = ProduceResponse | DelayedResponse[ProduceResponse] | None


class DelayedProduce:
    """One request and its results, some of which may still wait in their partitions' purgatory."""

    def __init__(self, context: RequestContext, request: ProduceRequest) -> None:
        self.context = context
        self.request = request
        self.has_waited = False  # for the cleaner's throttle
        self.throttle_ms = 0  # what that throttle asks of the client afterwards
        self.knows_all_schemas: bool | None = None  # None until it has asked for the newest
        self.topics: list[wire.TopicProduceResponse] = []
        # What the handler returns, once its steps have come to their end.
        self.answer: ProduceAnswer | Awaitable[ProduceAnswer] = None
        self.turn: Awaitable[None] | None = None  # what its steps must wait for, before the next
        self.is_unpacking = False
        self.passed: LogConfig | None = None  # see `ProduceHandler.handle`
        self.first_error: tuple[str, PartitionProduceResponse] | None = None  # with its topic
        self.hints: LeaderHints | None = None
        self.moved: list[tuple[str, PartitionProduceResponse]] = []  # leaders changed while waiting
        self.waiting = 0  # how many of the results are still in a purgatory
        self._complete: Callable[[], None] | None = None

    def go_on(self, clock: Clock, steps: Steps[None]) -> ProduceAnswer | Awaitable[ProduceAnswer]:
        """Run the handler's steps for one time slice. Return its answer, or a coroutine."""
        time_slice = TimeSlice(clock)
        while not (self.turn or time_slice.is_over()):
            if next(steps, True):
                return self.answer
        return self.finish(time_slice, steps)

    async def finish(self, time_slice: TimeSlice, steps: Steps[None]) -> ProduceAnswer:
        """Run the rest of the handler's steps, after a pause."""
        while True:
            if turn := self.turn:
                self.turn = None
                await turn
            # A client's quota can prolong a plain pause, but not one in a task of its own. Others
            # may be waiting for the slot in which the batch is being unpacked.
            pause = time_slice.pause()
            await (asyncio.create_task(pause) if self.is_unpacking else pause)
            for _ in steps:
                if self.turn or time_slice.is_over():
                    break
            else:
                return await self.answer if isinstance(self.answer, Awaitable) else self.answer

    def wait_for(self, topic: str, result: PartitionProduceResponse) -> Callable[[int], None]:
        """Count a result as waiting, and return the callback that gives it its error code."""
        self.waiting += 1
        return partial(self._settle, topic, result)

    def respond_later(
        self, respond: Callable[["DelayedProduce"], ProduceResponse]
    ) -> ProduceAnswer:
        """Return a response that `respond` will make once no result is waiting."""
        delayed: DelayedResponse[ProduceResponse] = DelayedResponse()
        self._complete = lambda: delayed.resolve(respond(self))
        return delayed

    def _settle(self, topic: str, result: PartitionProduceResponse, error_code: int) -> None:
        result.error_code = error_code
        if error_code == Code.NOT_LEADER_OR_FOLLOWER:
            self.moved.append((topic, result))
        self.waiting -= 1
        if not self.waiting and (complete := self._complete):
            self._complete = None
            complete()
