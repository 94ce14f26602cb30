"""A chain of decisions: one request that cannot be served in a single one.

A shard's state changes only when a record is replayed, so no decision sees its own writes. A chain
is a generator. Each `effects = yield` waits until all that it has written is replayed, and gives it
effects to fill in. It ends early if the log refuses a write. What it returns is the reply, which
waits for the high watermark like any other.

With `run_chain` nothing else runs between its decisions. `run_in_steps` is for long work, and lets
other requests in between, so such a chain must expect the state to have changed at each `yield`.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from broker.coordinators.runtime.runner import S, ShardRunner
from broker.coordinators.runtime.shard import Chain, Effects
from broker.network.request_context import DelayedResponse
from protocol.errors import Code, KafkaError

R = TypeVar("R")

_UNFINISHED: Any = object()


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


def run_in_steps(
    runner: ShardRunner[S], begin: Callable[[S], Chain[R]], refusal: Callable[[int], R]
) -> DelayedResponse[R]:
    """Make the first decision now, and any further ones through the coordinator's work queue."""
    result: DelayedResponse[R] = DelayedResponse()
    steps = _steps(runner, begin, refusal, result)
    for _ in steps:
        runner.work.add(steps)
        break
    return result


def tell_in_steps(runner: ShardRunner[S], begin: Callable[[S], Chain[None]]) -> None:
    """Queue long work that no request waits for: now, or as soon as the shard has loaded."""
    steps = _steps(runner, begin, lambda _: None, DelayedResponse())
    runner.tell(lambda *_: runner.work.add(steps))


def _steps(
    runner: ShardRunner[S],
    begin: Callable[[S], Chain[R]],
    refusal: Callable[[int], R],
    result: DelayedResponse[R],
) -> Iterator[None]:
    own_shard = runner.shard
    chain: Chain[R] | None = None
    has_ended = False

    def advance(shard: S, effects: Effects) -> Any:
        nonlocal chain, has_ended
        has_ended = True
        if shard is not own_shard:
            raise KafkaError(Code.NOT_COORDINATOR)
        try:
            if chain is None:
                chain = begin(shard)
                next(chain)
            chain.send(effects)
        except StopIteration as end:
            return end.value
        has_ended = False
        return _UNFINISHED

    try:
        while True:
            answer = runner.ask(advance, refusal)
            if has_ended or (answer.done and answer.response is not _UNFINISHED):
                break
            yield
    except Exception:
        result.resolve(refusal(Code.UNKNOWN_SERVER_ERROR))
        raise
    finally:
        if chain:
            chain.close()
    answer.then(result.resolve)
