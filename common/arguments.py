"""The parser of every command line. It takes an option only under its whole name.

By default, argparse takes any unambiguous start of a name. A slip then means another option, and
each new option can break a script.
"""

import sys
from argparse import ArgumentParser
from collections.abc import Iterable
from typing import Any


class StrictParser(ArgumentParser):
    """The parsers of its subcommands are of this class too."""

    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.allow_abbrev = False
        self._subcommands: dict[str, ArgumentParser] = {}

    def add_subparsers(self, **settings: Any) -> Any:
        action = super().add_subparsers(**settings)
        self._subcommands = action.choices
        return action

    def parse_known_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        """Refuse an abbreviation first, or argparse would complain of what follows from it."""
        words = list(sys.argv[1:] if args is None else args)
        for word in words:
            if word == "--" or word in self._subcommands:
                break
            self._refuse_abbreviation(word.partition("=")[0])
        return super().parse_known_args(words, namespace)

    def _refuse_abbreviation(self, name: str) -> None:
        known = self._option_string_actions
        if not name.startswith("--") or name in known:
            return
        if meant := " or ".join(each for each in known if each.startswith(name)):
            self.error(f"there is no option {name}, and none may be cut short. Write {meant}.")
