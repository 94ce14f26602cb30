"""What storage tells a person."""


class DirectoryError(Exception):
    """A log directory that cannot be used. The message names it, the cause, and what to do."""
