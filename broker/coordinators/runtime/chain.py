"""A chain of decisions: one request whose later decisions must see what its earlier ones wrote.

A shard's state changes only when a record is replayed, so no decision sees its own writes. A chain
is a generator. Each `effects = yield` waits until all that it has written is replayed, and gives it
effects to fill in. Nothing else runs in between, and the chain ends early if the log refuses a
write. What it returns is the reply, which waits for the high watermark like any other.
"""

from collections.abc import Callable, Generator
from typing import Any, TypeAlias, TypeVar

from broker.coordinators.runtime.runner import S, ShardRunner
from broker.coordinators.runtime.shard import Effects
from broker.network.request_context import DelayedResponse

R = TypeVar("R")

Chain: TypeAlias = Generator[None, Effects, R]


def run_chain(
    runner: ShardRunner[S], begin: Callable[[S], Chain[R]], refusal: Callable[[int], R]
) -> DelayedResponse[R]:
    chain: Chain[R] | None = None
    has_more = False

    def advance(shard: S, effects: Effects) -> Any:
        """Run the chain until it ends, or until it has written and must wait for the replay."""
        nonlocal chain, has_more
        try:
            if chain is None:
                chain = begin(shard)
                next(chain)
            while not effects.records:
                chain.send(effects)
        except StopIteration as end:
            return end.value
        has_more = True
        return None

    while True:
        answer = runner.ask(advance, refusal)
        # A decision in the middle of the chain answers None, unless its write has been refused.
        if not has_more or (answer.done and answer.response is not None):
            return answer
        has_more = False
