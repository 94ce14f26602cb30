"""Requests with so many list items that they are decoded and handled in time slices.

Such a request can take a hundred times its size in memory, and keeps that through its pauses. So
only one is decoded at a time, and only while those that are being handled leave room.
"""

import asyncio
from typing import Any

from broker.network.request_context import CloseConnectionError
from broker.network.request_header import RequestHeader
from host import Clock
from host.time_slice import finish_steps
from protocol import codec

MAX_WAIT_MS = 30_000  # for room; a client has given up on its request by then


class LargeRequests:
    def __init__(self, clock: Clock, room_bytes: int) -> None:
        self._clock = clock
        self._room_bytes = room_bytes  # the last request that is let in may take it below 0
        self._decoding = asyncio.Lock()
        self._released = asyncio.Event()

    async def decode(
        self, header: RequestHeader, frame: memoryview, max_elements: int
    ) -> tuple[Any, int]:
        """Return a request and an estimate of its memory, which the caller must `release`.

        Raises WireError, or CloseConnectionError if there has been no room for too long.
        """
        route, loop = header.route, asyncio.get_running_loop()
        until_s = loop.time() + MAX_WAIT_MS / 1000
        async with self._decoding:
            try:
                async with asyncio.timeout_at(until_s):
                    while self._room_bytes <= 0:
                        self._released.clear()
                        await self._released.wait()
            except TimeoutError:
                problem = f"queued.max.response.bytes has no room for its {route.api.name}"
                raise CloseConnectionError(problem) from None
            cls, start = route.api.request, header.size_bytes
            steps = codec.read_in_steps(
                cls, route.version, route.flexible, frame, start, max_elements
            )
            request, elements = await finish_steps(self._clock, steps)
        text_bytes = min(len(frame), codec.MAX_TEXT_BYTES)
        weight_bytes = text_bytes + elements * header.traits.item_bytes
        self._room_bytes -= weight_bytes
        return request, weight_bytes

    def release(self, weight_bytes: int) -> None:
        self._room_bytes += weight_bytes
        self._released.set()
