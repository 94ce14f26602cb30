"""The numbered znodes by which a change of settings or ACLs is announced to all brokers.

Kafka's class is ZkNodeChangeNotificationListener. A notification only names what to read again.
Scripts and old tools write them too, so nothing here trusts their names or their order. In doubt,
the reader is told to read everything again.
"""

import asyncio
import re
from contextlib import suppress

from controller.store import RefusedError, StoreSession
from controller.store.bulk import write_in_steps
from controller.store.operations import Create, Delete

NOTIFICATIONS_KEPT = 100

_NUMBERED = re.compile(r"(config_change|acl_changes)_[0-9]{10}")


class ChangeNotifications:
    """Remembers which notifications of one folder a reader has seen."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._seen: set[str] | None = None

    def forget(self) -> None:
        """Make the next `take` return None. Call it if what was taken could not be applied."""
        self._seen = None

    async def take(self, session: StoreSession, watch: asyncio.Event) -> list[bytes] | None:
        """Return the data of the notifications since the last call, or None if some may be gone."""
        seen = self._seen
        names = await session.children(self._folder, watch)
        if not names and None in await session.get([self._folder]):
            # Someone has deleted the folder, and a missing node's children cannot be watched.
            with suppress(RefusedError):
                await session.multi([Create(self._folder)])
            names, seen = await session.children(self._folder, watch), None
        self._seen = set(names)
        # If none that we saw is left, some that we never saw may have been deleted with them.
        if seen is None or (seen and seen.isdisjoint(names)):
            return None
        if len(new := [name for name in names if name not in seen]) >= NOTIFICATIONS_KEPT // 2:
            return None
        nodes = await session.get([f"{self._folder}/{name}" for name in new])
        return None if None in nodes else [node.data for node in nodes if node]

    async def delete_old(self, session: StoreSession) -> None:
        """Delete all but the latest notifications, so that the folder does not grow for ever."""
        numbered = list(filter(_NUMBERED.fullmatch, await session.children(self._folder)))
        old = numbered[:-NOTIFICATIONS_KEPT]
        with suppress(RefusedError):  # another broker is doing the same
            await write_in_steps(session, ([Delete(f"{self._folder}/{name}")] for name in old))
