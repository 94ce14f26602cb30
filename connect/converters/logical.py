"""Kafka's logical types: Decimal, Date, Time and Timestamp.

A plug-in sees them as Python's own types. In a topic they are integers or bytes, and only the name
of their schema says what they mean.
"""

from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from klamm.connector import DataError, Schema

DECIMAL = Schema.decimal(0).name

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MS = timedelta(milliseconds=1)
_DAY_MS = 86_400_000
_MAX_DIGITS = 1000  # as in Kafka's JSON parser; converting them takes quadratic time


class LogicalType(NamedTuple):
    python_type: type
    to_plain: Callable[[Any], Any]
    from_plain: Callable[[Any], Any]


def moment_of(timestamp_ms: int) -> datetime:
    return _EPOCH + timestamp_ms * _MS


def _timestamp_ms(moment: datetime) -> int:
    """Return the milliseconds since 1970. A datetime without a zone is taken to be in UTC."""
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // _MS


def _time_of(day_ms: int) -> time:
    if not 0 <= day_ms < _DAY_MS:
        raise DataError(f"a time of day has from 0 to {_DAY_MS - 1} milliseconds, not {day_ms}")
    return moment_of(day_ms).time()


_BY_NAME = {
    Schema.TIMESTAMP.name: LogicalType(datetime, _timestamp_ms, moment_of),
    Schema.TIME.name: LogicalType(
        time, lambda t: _timestamp_ms(datetime.combine(_EPOCH, t)), _time_of
    ),
    Schema.DATE.name: LogicalType(
        date,
        lambda day: day.toordinal() - _EPOCH.toordinal(),
        lambda days: moment_of(days * _DAY_MS).date(),
    ),
}


def logical_type(schema: Schema) -> LogicalType | None:
    """Return how to convert the values of a schema, or None if it is not a logical type."""
    if schema.name != DECIMAL:
        return _BY_NAME.get(schema.name)
    if "scale" not in schema.parameters:
        raise DataError("a decimal's schema needs the parameter scale")
    scale = int(schema.parameters["scale"])

    def to_bytes(number: Decimal) -> bytes:
        sign, digits, exponent = number.as_tuple()
        if not isinstance(exponent, int) or not 0 <= exponent + scale <= _MAX_DIGITS:
            raise DataError(f"the decimal does not fit its schema's scale of {scale}")
        unscaled = int(Decimal((sign, digits, exponent + scale)))
        return unscaled.to_bytes(max(unscaled, ~unscaled).bit_length() // 8 + 1, signed=True)

    def from_bytes(data: bytes) -> Decimal:
        if len(data) > _MAX_DIGITS:
            raise DataError(f"a decimal may have {_MAX_DIGITS} bytes at most")
        return Decimal(f"{int.from_bytes(data, signed=True)}E{-scale}")

    return LogicalType(Decimal, to_bytes, from_bytes)
