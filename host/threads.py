"""Work on a thread that must have ended before its caller goes on, whatever happens."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from host import Host

T = TypeVar("T")


async def on_thread(host: Host, work: Callable[[], T]) -> T:
    """Like `host.blocking`, but a cancelled caller too goes on only once the work has ended.

    A start that is interrupted must not unlock its directories while a thread still changes them.
    """
    running = asyncio.ensure_future(host.blocking(work))
    try:
        return await asyncio.shield(running)
    finally:
        while not running.done():
            try:
                await asyncio.shield(asyncio.gather(running, return_exceptions=True))
            except asyncio.CancelledError:
                continue  # the first cancellation is raised already
