"""Times from numbers and from text, as Spark SQL that gives null for anything doubtful.

Spark's own casts take far more: "2026" is New Year's Day to them, and "12:30" is today.
"""

from spark_jobs.engine import sql

DAY = r"\d{4}-\d\d?-\d\d?"
LOCAL_TIME = rf"{DAY}(?:[T ]\d\d?:\d\d(?::\d\d(?:\.\d+)?)?)?"

_ZONED_TIME = rf"{LOCAL_TIME}(?: ?[-+A-Z][-+:/\w]*)?"
_START_OF_1973_S = 94_694_400
_START_OF_YEAR_1_S = -62_135_596_800


def from_text(text: str) -> str:
    """ISO 8601, in the session's time zone unless it has an offset."""
    return f"if({sql.matches(text, _ZONED_TIME)}, try_cast({text} AS TIMESTAMP), NULL)"


def from_number(number: str) -> str:
    """A LONG or DECIMAL since the epoch, in seconds, milliseconds, microseconds or nanoseconds.

    The unit is the finest one in which the number is a time from 1973 on.
    """
    ms, us, ns = (_START_OF_1973_S * 1000**power for power in (1, 2, 3))
    micros = (
        f"CASE WHEN {number} < {_START_OF_YEAR_1_S} THEN NULL "
        f"WHEN {number} < {ms} THEN bigint({number} * 1000000) "
        f"WHEN {number} < {us} THEN bigint({number} * 1000) "
        f"WHEN {number} < {ns} THEN bigint({number}) "
        f"ELSE try_cast({number} AS BIGINT) div 1000 END"
    )
    return f"timestamp_micros({micros})"
