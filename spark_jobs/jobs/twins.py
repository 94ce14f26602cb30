"""Aggregates that survive an inferred LONG becoming a DOUBLE.

The types of Spark's state cannot change. So an aggregate of inferred whole numbers is computed
twice from the start: as it was written, and as a twin in which those fields are DOUBLE. The first
is emitted until one of its fields has widened, and the twin from then on.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as fn
from pyspark.sql.types import DataType, DoubleType, LongType

from spark_jobs.engine import columns
from spark_jobs.errors import ShapeError

# Given rows and aggregates, a frame whose last columns are those aggregates.
Grouping: TypeAlias = Callable[[DataFrame, Sequence[Column]], DataFrame]

_NAME = r"(?:`(?:[^`]|``)*`|\w+)"
# A string, a name that AS gives, a function's name, or else a path such as `order.amount`.
_TOKEN = re.compile(
    rf"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|\b(?i:AS)\s+{_NAME}|\w+\s*\(|\.{_NAME}"""
    rf"|(?P<path>{_NAME}(?:\.{_NAME})*)"
)


class TwinAggregates:
    def __init__(self, aggregates: Sequence[str], paths: Mapping[str, list[str]]) -> None:
        """`paths` has the fields that were LONG at first, for each aggregate that has a twin."""
        self._aggregates = aggregates
        self.paths = paths

    @classmethod
    def chosen(
        cls, aggregates: Sequence[str], rows: DataFrame, grouping: Grouping
    ) -> "TwinAggregates":
        fields = rows.select(*map(columns.named, columns.field_names(rows.schema)))
        paths = {}
        for text in aggregates:
            named = sorted({each["path"] for each in _TOKEN.finditer(text) if each["path"]})
            longs = [
                path
                for path in named
                if not path[0].isdigit() and _type_of(fields, path) == LongType()
            ]
            if longs:
                try:
                    grouping(rows, [fn.expr(_twin(text, longs))])
                except PySparkException:
                    continue  # such as bit_or, which takes no DOUBLE
                paths[text] = longs
        return cls(aggregates, paths)

    def aggregate(
        self, rows: DataFrame, grouping: Grouping
    ) -> tuple[DataFrame, Callable[[DataFrame], DataFrame]]:
        """The totals with their twins, and the function that picks the results from a batch."""
        plain = grouping(rows, list(map(fn.expr, self._aggregates)))
        if not self.paths:
            return plain, lambda results: results
        names = plain.columns
        first = len(names) - len(self._aggregates)
        picked, originals, twins = list(names), [], []
        for index, text in enumerate(self._aggregates, first):
            paths = self.paths.get(text, [])
            kinds = {path: _type_of(rows, path) for path in paths}
            widened = [path for path, kind in kinds.items() if kind != LongType()]
            if any(kinds[path] != DoubleType() for path in widened):
                raise ShapeError(f"the state of {text} cannot take numbers beyond a LONG")
            # The original goes on with nulls. Spark would optimise a literal away, with its state.
            idle = _replaced(text, widened, "bigint(if({0} = {0}, NULL, {0}))")
            originals.append(fn.expr(idle).alias(names[index]))
            if paths:
                twins.append(fn.expr(_twin(text, paths)).alias(twin := f"klamm_twin_{index}"))
                picked[index] = twin if widened else names[index]

        def pick(results: DataFrame) -> DataFrame:
            return results.select(*map(columns.named, picked)).toDF(*names)

        return grouping(rows, originals + twins), pick


def _type_of(rows: DataFrame, path: str) -> DataType | None:
    try:
        return rows.selectExpr(path).schema[0].dataType
    except PySparkException:
        return None  # a keyword, or the variable of a lambda function


def _twin(text: str, paths: Sequence[str]) -> str:
    return _replaced(text, paths, "double({0})")


def _replaced(text: str, paths: Sequence[str], form: str) -> str:
    def replacement(token: re.Match[str]) -> str:
        return form.format(token[0]) if token["path"] in paths else token[0]

    return _TOKEN.sub(replacement, text)
