"""What stops a job, as one sentence for the person who started it."""


class JobError(Exception):
    """The message names the cause, and what to do where that is known."""
