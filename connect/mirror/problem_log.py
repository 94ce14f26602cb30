"""Logs a problem when it starts, once a minute while it lasts, and when it is over.

The mirror retries without end, and would flood the log if it reported each failure.
"""

import logging
from itertools import takewhile

from host import Clock
from protocol.errors import KafkaError, code_name

log = logging.getLogger(__name__)

_REPEAT_MS = 60_000


def explain(error: Exception) -> str:
    """An error in words, with the name of its code if it has one."""
    if isinstance(error, KafkaError) and error.message:
        return f"{code_name(error.code)}: {error.message}"
    return str(error) or type(error).__name__


class ProblemLog:
    def __init__(self, subject: str, clock: Clock) -> None:
        self._subject = subject
        self._clock = clock
        self._said_ms: dict[str, int] = {}

    def report(self, text: str) -> None:
        now_ms = self._clock.monotonic_ms()
        for old in list(
            takewhile(lambda t: now_ms - self._said_ms[t] >= _REPEAT_MS, self._said_ms)
        ):
            del self._said_ms[old]
        if text not in self._said_ms:
            self._said_ms[text] = now_ms
            log.warning("%s: %s", self._subject, text if text.isprintable() else repr(text))

    def over(self) -> None:
        if self._said_ms:
            self._said_ms = {}
            log.info("%s: working again", self._subject)
