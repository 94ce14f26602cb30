"""Reads the query parameters of one of the console's requests, and cuts its lists into pages."""

import re
from collections.abc import Mapping, Sequence
from typing import TypeVar

from host.http import HttpError

T = TypeVar("T")

PAGE_ROWS = 50


class Query:
    def __init__(self, parameters: Mapping[str, Sequence[str]]) -> None:
        self._parameters = parameters

    def text(self, name: str) -> str:
        return self._parameters.get(name, [""])[-1]

    def number(self, name: str) -> int | None:
        """Return a whole number, or None. It may have commas, as when copied from the console."""
        if not (text := self.text(name).strip()):
            return None
        if not re.fullmatch("[0-9]{1,19}|[0-9]{1,3}(,[0-9]{3}){1,6}", text):
            raise HttpError(400, f"The {name} must be a whole number, 0 or more.")
        return int(text.replace(",", ""))

    def search(self) -> str:
        return self.text("search").strip().casefold()

    def page(self, rows: Sequence[T]) -> tuple[Sequence[T], dict[str, int]]:
        """Return the wanted page of `rows`, or else the last one, and its position."""
        page = min(self.number("page") or 0, max(len(rows) - 1, 0) // PAGE_ROWS)
        position = {"page": page, "size": PAGE_ROWS, "total": len(rows)}
        return rows[page * PAGE_ROWS : (page + 1) * PAGE_ROWS], position
