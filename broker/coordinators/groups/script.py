"""A request that takes several decisions, each on the state that the one before has stored.

A script is a generator. `step = yield` gives it a step to fill in, once all that it has written
is applied. Nothing else runs in between, and it ends early if the log refuses a write. What it
returns is the reply, which waits like any other until the log is committed.
"""

from collections.abc import Callable, Generator
from typing import Any, TypeAlias, TypeVar

from broker.coordinators.machine import Machine, Step, Waiter
from broker.coordinators.shards import Shard
from broker.network.request_context import DelayedResponse

M = TypeVar("M", bound=Machine)
R = TypeVar("R")

Script: TypeAlias = Generator[None, Step, R]


def perform(
    shard: Shard[M], begin: Callable[[M], Script[R]], refusal: Callable[[int], R]
) -> DelayedResponse[R]:
    script: Script[R] | None = None
    is_paused = False

    def advance(machine: M, step: Step, waiter: Waiter[Any]) -> None:
        nonlocal script, is_paused
        try:
            if script is None:
                script = begin(machine)
                next(script)
            while not step.records:
                script.send(step)
        except StopIteration as end:
            step.reply(waiter, end.value)
        else:
            is_paused = True
            step.reply(waiter, None)  # to hear of a refusal

    while True:
        delayed = shard.submit(advance, refusal)
        if not is_paused or (delayed.done and delayed.response is not None):
            return delayed
        is_paused = False
