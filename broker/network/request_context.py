"""What a handler is given beside its request, and the ways in which it can answer.

A handler returns a response, None, or a `DelayedResponse`. In each case its request has
taken effect, and the connection's next one starts. An `async` handler holds the next one up
until it returns one of those three.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

from host.network import Address
from protocol.apis import ApiSpec

R = TypeVar("R")
T = TypeVar("T")

ANONYMOUS = "User:ANONYMOUS"
ITSELF = "klamm:itself"  # this broker, calling in process. No login gives a name of this type.
TURN_MS = 2  # after which one connection's work lets others have the loop


@dataclass(slots=True, eq=False)
class RequestContext:
    """Who asks, and how."""

    api: ApiSpec
    version: int
    client_id: str
    peer: Address
    local: Address
    listener: str
    principal: str = ANONYMOUS


class CloseConnectionError(Exception):
    """The peer's mistake has no error code: close its connection, and log why."""


class DelayedResponse(Generic[R]):
    """A reply that is not ready. Lighter than a future, and with no trip round the loop."""

    __slots__ = ("_callback", "done", "hurry", "response")

    response: R

    def __init__(self) -> None:
        self.done = False
        self.hurry: Callable[[], None] | None = None  # set by a wait that may be cut short
        self._callback: Callable[[R], object] | None = None

    def resolve(self, response: R) -> None:
        """Give the reply. The first call wins."""
        if self.done:
            return
        self.done = True
        self.response = response
        callback, self._callback, self.hurry = self._callback, None, None
        if callback:
            callback(response)

    def then(self, callback: Callable[[R], object]) -> None:
        """Name the one receiver of the reply. It is called at once if the reply is there."""
        if self.done:
            callback(self.response)
        else:
            self._callback = callback

    async def wait(self) -> R:
        """Be the receiver of the reply, from a coroutine."""
        arrived = asyncio.Event()
        self.then(lambda _: arrived.set())
        await arrived.wait()
        return self.response

    @staticmethod
    def of(response: T) -> "DelayedResponse[T]":
        """A reply that is ready."""
        delayed: DelayedResponse[T] = DelayedResponse()
        delayed.resolve(response)
        return delayed

    @staticmethod
    def gather(
        parts: "Sequence[DelayedResponse[T]]", combine: Callable[[list[T]], R]
    ) -> "DelayedResponse[R]":
        """One reply made of several."""
        result: DelayedResponse[R] = DelayedResponse()
        missing = len(parts) + 1

        def arrived(_: object) -> None:
            nonlocal missing
            missing -= 1
            if not missing:
                result.resolve(combine([delayed.response for delayed in parts]))

        for delayed in parts:
            delayed.then(arrived)
        arrived(None)
        return result


Answer: TypeAlias = R | DelayedResponse[R] | Awaitable[R | DelayedResponse[R]]
Handler: TypeAlias = Callable[[RequestContext, Any], Any]
