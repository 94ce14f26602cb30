"""Values that are UTF-8 text, as the one field `value`."""

from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as fn

from spark_jobs.formats.base import NOT_UTF8, Decoded


@dataclass(frozen=True)
class TextFormat:
    def decode(
        self, records: DataFrame, *, wants_rest: bool = False, assumes_plain: bool = False
    ) -> Decoded:
        problem = f"if(is_valid_utf8(string(value)), NULL, '{NOT_UTF8}')"
        return Decoded(records, {"value": fn.expr("string(value)")}, problem)
