"""The two things that can be wrong with stored files, other than a disk that fails."""


class DirectoryError(Exception):
    """A log directory that cannot be used. The message names it, the cause, and what to do."""


class DamageError(Exception):
    """A segment's batches or indexes are not what they should be. `Log.repair` deals with both."""

    def __init__(self, path: str, base_offset: int, position: int) -> None:
        super().__init__(f"{path} or its index is damaged at position {position}")
        self.base_offset = base_offset
