"""What can keep stored files from being used, other than a disk that fails."""

from collections.abc import Awaitable, Callable


class DirectoryError(Exception):
    """A log directory that cannot be used. The message names it, the cause, and what to do."""


class DamageError(Exception):
    """A segment's batches or indexes are not what they should be. `Log.repair` deals with both."""

    def __init__(self, path: str, base_offset: int, position: int) -> None:
        super().__init__(f"{path} or its index is damaged at position {position}")
        self.base_offset = base_offset


class LogBusyError(Exception):
    """A replica must wait for the disk before it takes a role. Await `wait()`, and try again."""

    def __init__(self, wait: Callable[[], Awaitable[None]]) -> None:
        super().__init__("The log is waiting for the disk.")
        self.wait = wait
