"""A second core, for checks of large pieces of data while the loop has more work than it can do.

The data is copied to memory that a helper process shares, and the helper runs the check on it:

    if shared := host.second_core.share(is_sound, data, (config,)):
        verdict = await shared.verdict if shared.verdict else check_on_the_loop(shared.data)
        use(shared.data)
        shared.release()

That costs more CPU in all than a check on the loop. So it is offered only while the loop takes a
whole core, and only for as long as the two processes together get more than one.
"""

import asyncio
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

# A function at the top level of a module. It takes the data, which it must not change, and more.
Check: TypeAlias = Callable[..., bool]


class SharedData(NamedTuple):
    data: memoryview  # the copy, which is the caller's until `release`
    # What the check returns, or False if the helper ends first. It is None if the helper has
    # enough to do, so that the loop had better check this piece itself.
    verdict: asyncio.Future[bool] | None
    release: Callable[[], None]  # to be called once, after the verdict


class SecondCore(Protocol):
    def share(
        self, check: Check, data: memoryview, arguments: tuple[object, ...]
    ) -> SharedData | None:
        """Copy data and begin its check, or return None if that would gain nothing now."""


class NoSecondCore:
    def share(self, check: Check, data: memoryview, arguments: tuple[object, ...]) -> None:
        return None
