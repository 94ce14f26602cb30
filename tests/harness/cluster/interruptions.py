"""A store whose writer is cut off."""

from controller.store import StoreUnavailableError


class Interrupted:
    """A session whose writes stop after the first few. It keeps the one that was on its way."""

    def __init__(self, session, writes):
        self._session = session
        self._writes = writes
        self.held = None

    def __getattr__(self, name):
        return getattr(self._session, name)

    async def multi(self, operations):
        if not self._writes:
            self.held = operations
            raise StoreUnavailableError
        self._writes -= 1
        await self._session.multi(operations)
