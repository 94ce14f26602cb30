"""ZooKeeper's multiRead, which kazoo lacks: it reads many znodes in one request, without watches.

With a request for each, reading 10,000 partitions' states is half of a new controller's work.
"""

from collections.abc import Sequence
from typing import Any

from kazoo import exceptions
from kazoo.protocol import serialization
from kazoo.protocol.serialization import GetData, MultiHeader

from controller.store.zookeeper.link import ZooKeeperLink

PATHS_PER_REQUEST = 200


class MultiRead(serialization.Transaction):  # type: ignore[misc]
    """The request. It is framed like a transaction, but each read has an outcome of its own."""

    type = 22

    @classmethod
    def deserialize(cls, data: bytes, offset: int) -> list[Any]:
        outcomes: list[Any] = []
        while True:
            header, offset = MultiHeader.deserialize(data, offset)
            if header.done:
                return outcomes
            if header.type == GetData.type:
                content, stat = GetData.deserialize(data, offset)
                offset += _INT_BYTES + len(content or b"") + serialization.stat_struct.size
                outcomes.append((content, stat))
            else:
                offset += _INT_BYTES  # the body only repeats the header's error code
                outcomes.append(exceptions.EXCEPTIONS[header.err]())


_INT_BYTES = 4


async def read(paths: Sequence[str], link: ZooKeeperLink) -> list[Any]:
    """Return for each path what kazoo's `get_async` would, with None for a missing znode."""

    def send(start: int) -> Any:
        request = MultiRead([GetData(p, None) for p in paths[start : start + PATHS_PER_REQUEST]])
        reply = link.client.handler.async_result()
        link.client._call(request, reply)
        return reply

    replies = await link.call(range(0, len(paths), PATHS_PER_REQUEST), send)
    outcomes = [outcome for reply in replies for outcome in reply]
    for outcome in outcomes:
        if isinstance(outcome, Exception) and not isinstance(outcome, exceptions.NoNodeError):
            raise outcome
    return [None if isinstance(outcome, Exception) else outcome for outcome in outcomes]
