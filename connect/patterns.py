"""Regular expressions that REST callers give, for the names of topics.

Some take years over a short name, and Python can neither interrupt a match on a thread nor run any
other thread meanwhile. So each name is first tried in a child process, whose CPU time is limited.
"""

import json
import re
import subprocess
import sys
from collections.abc import Collection

from klamm.connector import DataError

_LIMIT_S = 1
_MAX_REMEMBERED = 100_000
_TRIAL = f"""
import json, re, signal, sys
text, *names = json.load(sys.stdin)
pattern = re.compile(text)
signal.setitimer(signal.ITIMER_PROF, {_LIMIT_S})
for name in names:
    pattern.fullmatch(name)
"""


class Pattern:
    """An option's type. Named groups may be spelled as in Java. Match off the loop."""

    def __init__(self, text: str) -> None:
        try:
            self.compiled = re.compile(re.sub(r"\(\?<(?=\w)", "(?P<", text))
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"expected a regular expression ({error})") from None
        self._matches: dict[str, re.Match[str] | None] = {}
        self._is_too_slow = False

    def match(self, name: str) -> re.Match[str] | None:
        """Of the whole name. Raises DataError."""
        if name not in self._matches:
            self.select([name])
        return self._matches[name]

    def select(self, names: Collection[str]) -> list[str]:
        """Those that match as a whole. Raises DataError."""
        if len(self._matches) > _MAX_REMEMBERED + len(names):
            self._matches = {}
        if new := [name for name in names if name not in self._matches]:
            self._try(new)
            self._matches.update((name, self.compiled.fullmatch(name)) for name in new)
        return [name for name in names if self._matches[name]]

    def _try(self, names: list[str]) -> None:
        if not self._is_too_slow:  # or each record that a task tolerates would cost the limit
            given = json.dumps([self.compiled.pattern, *names]).encode()
            command = [sys.executable, "-I", "-S", "-c", _TRIAL]
            trial = subprocess.run(
                command, input=given, capture_output=True, check=False, start_new_session=True
            )
            self._is_too_slow = bool(trial.returncode)
        if self._is_too_slow:
            raise DataError(
                f"the regular expression {self.compiled.pattern!r:.200} takes more than "
                f"{_LIMIT_S} s to match; simplify it"
            )
