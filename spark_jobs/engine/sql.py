"""Spark SQL as text, for expressions that are generated from a schema.

Text costs one call to the JVM, where pyspark's Column objects cost one for every operator, and a
job builds its expressions anew for each batch.
"""

import itertools
import re
from collections.abc import Iterable, Iterator

from pyspark.sql import DataFrame

NO_TEXT = "CAST(NULL AS STRING)"


def literal(text: str) -> str:
    """A string literal. The dollar sign is escaped because Spark would expand `${name}`."""
    escaped = text.replace("\\", "\\\\").replace("'", "\\'").replace("$", "\\u0024")
    return f"'{escaped}'"


def matches(text: str, pattern: str) -> str:
    """Whether the whole of an expression's text matches a regular expression."""
    anchored = rf"^(?:{pattern})\z"
    return f"({text} RLIKE {literal(anchored)})"


def first_of(texts: Iterable[str]) -> str:
    """The first of these texts that is not null."""
    return f"coalesce({', '.join([*texts, NO_TEXT])})"


def any_of(conditions: Iterable[str]) -> str:
    """Whether one of the conditions holds. The tree is balanced, as a long chain is too deep."""
    listed = [condition for condition in conditions if condition != "false"]
    if len(listed) < 2:
        return listed[0] if listed else "false"
    half = len(listed) // 2
    return f"({any_of(listed[:half])} OR {any_of(listed[half:])})"


def count_of(conditions: list[str]) -> str:
    """How many of the conditions hold."""
    if len(conditions) < 2:
        return f"int({conditions[0]})" if conditions else "0"
    half = len(conditions) // 2
    return f"({count_of(conditions[:half])} + {count_of(conditions[half:])})"


class SqlScope:
    """Intermediate results that are computed once, however often they are used.

    Those of a whole record become columns. Those of an array's elements become the variables of
    lambda functions. Each result goes into the layer after the last one that it uses.
    """

    def __init__(self, outer: "SqlScope | None" = None, prefix: str = "klamm") -> None:
        self._numbers: Iterator[int] = outer._numbers if outer else itertools.count()
        self._prefix = prefix
        self._variable = self.name() if outer else None
        self._layers: list[dict[str, str]] = []
        self._depths: dict[str, int] = {}

    def name(self) -> str:
        return f"{self._prefix}_{next(self._numbers)}"

    def let(self, expression: str) -> str:
        """A short expression that stands for this one."""
        used = (self._depths.get(name, -1) for name in re.findall(r"klamm\w+", expression))
        depth = max(used, default=-1) + 1
        if depth == len(self._layers):
            self._layers.append({})
        name = self.name()
        self._layers[depth][name] = expression
        self._depths[name] = depth
        return f"{self._variable}_{depth}.{name}" if self._variable else name

    def around(self, body: str) -> str:
        """One expression that computes the results of an inner scope, and then `body`."""
        for depth, layer in reversed(list(enumerate(self._layers))):
            members = ", ".join(f"'{name}', {expression}" for name, expression in layer.items())
            variable = f"{self._variable}_{depth}"
            body = f"transform(array(named_struct({members})), {variable} -> {body})[0]"
        return body

    def added_to(self, frame: DataFrame) -> DataFrame:
        """The frame with a column for each result of the outermost scope."""
        for layer in self._layers:
            frame = frame.selectExpr("*", *(f"{text} AS {name}" for name, text in layer.items()))
        return frame
