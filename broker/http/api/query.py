"""Reads the query parameters of one of the console's requests, and sorts and pages its lists."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from math import inf
from typing import Any, NamedTuple, TypeVar

from host import Clock
from host.http import HttpError
from host.time_slice import finish_steps, in_slices, sort_in_steps

T = TypeVar("T")

PAGE_ROWS = 50


class Order(NamedTuple):
    """The column by which a table is sorted. In an address it is `lag`, or `-lag` to descend."""

    column: str
    descending: bool

    def __str__(self) -> str:
        return f"-{self.column}" if self.descending else self.column

    async def sort(self, clock: Clock, rows: Iterable[T], value: Callable[[T], Any]) -> list[T]:
        """Sort in time slices, whatever the letter case.

        Rows whose value is None come last in both directions, and equal rows keep their order.
        """
        known: list[tuple[Any, T]] = []
        unknown: list[T] = []
        async for row in in_slices(clock, rows):
            if (key := value(row)) is None:
                unknown.append(row)
            else:
                known.append((key.casefold() if isinstance(key, str) else key, row))
        step = -1 if self.descending else 1
        known = await finish_steps(clock, sort_in_steps(known[::step], lambda pair: pair[0]))
        return [row for _, row in known[::step]] + unknown


def numbers_first(value: str | int | None) -> tuple[float, str] | None:
    """The key by which settings' values sort: numbers by their size, and then the other texts."""
    if value is None:
        return None
    is_number = re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", text := str(value))
    return float(text) if is_number else inf, text.casefold()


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

    def order(self, columns: Collection[str], default: str, parameter: str = "sort") -> Order:
        wanted = self.text(parameter) or default
        if (column := wanted.removeprefix("-")) not in columns:
            raise HttpError(400, f"This table can be sorted by {', '.join(columns)}.")
        return Order(column, column != wanted)

    async def table(
        self, clock: Clock, rows: Iterable[dict[str, Any]], columns: Collection[str], default: str
    ) -> dict[str, Any]:
        """Sort rows by the wanted one of their fields, and return a page and its position."""
        order = self.order(columns, default)
        shown, position = self.page(await order.sort(clock, rows, lambda row: row[order.column]))
        return {"rows": shown, "sort": str(order), **position}
