"""A request that takes several decisions, each on the state that the one before has stored.

A script is a generator. `step = yield` gives it a step to fill in, once all that it has written
is applied. Nothing else runs in between, and it ends early if the log refuses a write. What it
returns is the reply, which waits like any other until the log is committed.
"""

from collections.abc import Callable, Generator
from typing import Any, TypeAlias, TypeVar

from broker.coordinators.runtime.runtime import ShardRunner
from broker.coordinators.runtime.shard import CoordinatorShard, Effects, Waiter
from broker.network.request_context import DelayedResponse

M = TypeVar("M", bound=CoordinatorShard)
R = TypeVar("R")

Chain: TypeAlias = Generator[None, Effects, R]


def run_chain(
    runner: ShardRunner[M], begin: Callable[[M], Chain[R]], refusal: Callable[[int], R]
) -> DelayedResponse[R]:
    chain: Chain[R] | None = None
    is_paused = False

    def advance(shard: M, effects: Effects, waiter: Waiter[Any]) -> None:
        nonlocal chain, is_paused
        try:
            if chain is None:
                chain = begin(shard)
                next(chain)
            while not effects.records:
                chain.send(effects)
        except StopIteration as end:
            effects.reply(waiter, end.value)
        else:
            is_paused = True
            effects.reply(waiter, None)  # to hear of a refusal

    while True:
        delayed = runner.submit(advance, refusal)
        if not is_paused or (delayed.done and delayed.response is not None):
            return delayed
        is_paused = False
