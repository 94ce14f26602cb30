"""The JSON form of Avro's values that hold no others, logical types included.

Reading JSON raises ValueError, with what was expected. Nothing is rounded to fit, except that a
number becomes the nearest float or double.
"""

import base64
import math
import re
import struct
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from serdes.formats.avro.model import AvroType

_EPOCH = datetime(1970, 1, 1)
_DIGITS = {"millis": 3, "micros": 6, "nanos": 9}
_TIMES = {
    "int": ("date", "time-millis"),
    "long": (
        "time-micros",
        *(f"{place}timestamp-{unit}" for place in ("", "local-") for unit in _DIGITS),
    ),
}
_INTEGER_BITS = {"int": 31, "long": 63}
_NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_FLOAT = struct.Struct("<f")
_MAX_PRECISION = 1000


def logical_type(avro_type: AvroType) -> str | None:
    """Return a time's logical type or `decimal`. As Avro demands, an invalid one is ignored."""
    if not (name := avro_type.properties.get("logicalType")):
        return None
    if name == "decimal" and avro_type.kind in ("bytes", "fixed"):
        precision, scale = avro_type.properties.get("precision"), _scale(avro_type)
        are_whole = type(precision) is int and type(scale) is int
        return (
            "decimal" if are_whole and 0 <= scale <= (precision or -1) <= _MAX_PRECISION else None
        )
    return str(name) if name in _TIMES.get(avro_type.kind, ()) else None


def _scale(avro_type: AvroType) -> Any:
    return avro_type.properties.get("scale", 0)


def to_json(avro_type: AvroType, value: Any) -> Any:
    """Raises ValueError for a value that its type cannot have."""
    kind, logical = avro_type.kind, logical_type(avro_type)
    if logical == "decimal":
        sign, digits, _ = Decimal(int.from_bytes(value[:_MAX_PRECISION], signed=True)).as_tuple()
        if len(digits) > _MAX_PRECISION or len(value) > _MAX_PRECISION:
            raise ValueError(f"a decimal of at most {_MAX_PRECISION} digits")
        return f"{Decimal((sign, digits, -_scale(avro_type))):f}"
    if logical:
        return _time_to_json(logical, value)
    if kind in ("bytes", "fixed"):
        return base64.b64encode(value).decode()
    if kind in ("float", "double"):
        return _fraction_to_json(kind, value)
    if kind == "enum":
        if not 0 <= value < len(avro_type.symbols):
            raise ValueError(f"a symbol of {avro_type.name}")
        return avro_type.symbols[value]
    return None if kind == "null" else value


def _fraction_to_json(kind: str, value: float) -> float | str:
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if kind == "float" and abs(value) < 1e38:  # print 0.1, and not 0.10000000149011612
        candidates = (float(f"{value:.{digits}g}") for digits in range(6, 10))
        return next(each for each in candidates if _FLOAT.pack(each) == _FLOAT.pack(value))
    return value


def _time_to_json(logical: str, value: int) -> str | int:
    """A time outside the years 1 to 9999, or outside its day, stays a number."""
    try:
        if logical == "date":
            return (_EPOCH + timedelta(days=value)).date().isoformat()
        digits = _DIGITS[logical.rpartition("-")[2]]
        seconds, fraction = divmod(value, 10**digits)
        text = f"{(_EPOCH + timedelta(seconds=seconds)).isoformat()}.{fraction:0{digits}}"
    except OverflowError:
        return value
    if logical.startswith("time-"):
        return text.partition("T")[2] if 0 <= seconds < 86_400 else value
    return text if logical.startswith("local-") else f"{text}Z"


def from_json(avro_type: AvroType, value: Any, *, is_default: bool = False) -> Any:
    """With `is_default`, the value is a field's default, where bytes are one character each."""
    kind, logical = avro_type.kind, logical_type(avro_type)
    if kind in ("bytes", "fixed"):
        if logical and not is_default:
            return _decimal_from_json(avro_type, value)
        return _bytes_from_json(avro_type, value, is_default)
    if bits := _INTEGER_BITS.get(kind):
        if logical and isinstance(value, str):
            value = _time_from_json(logical, value)
        if type(value) is not int or not -(1 << bits) <= value < 1 << bits:
            raise ValueError(logical or f"a whole number of {bits + 1} bits")
        return value
    if kind in ("float", "double"):
        return _fraction_from_json(kind, value)
    if kind == "enum":
        if value not in avro_type.symbols:
            raise ValueError(f"one of {', '.join(avro_type.symbols):.200}")
        return avro_type.symbols.index(value)
    if type(value) is not {"null": type(None), "boolean": bool, "string": str}[kind]:
        raise ValueError(kind if kind == "null" else f"a {kind}")
    return value


def _bytes_from_json(avro_type: AvroType, value: Any, is_default: bool) -> bytes:
    try:
        data: bytes = value.encode("latin-1") if is_default else base64.b64decode(value, None, True)
    except (ValueError, TypeError, AttributeError):
        raise ValueError("bytes in base64") from None
    if avro_type.kind == "fixed" and len(data) != avro_type.size:
        raise ValueError(f"{avro_type.size} bytes")
    return data


def _decimal_from_json(avro_type: AvroType, value: Any) -> bytes:
    precision, scale = avro_type.properties["precision"], _scale(avro_type)
    wanted = ValueError(f"a decimal of {precision} digits, {scale} of them after the point")
    is_number = re.fullmatch(r"[-+]?[0-9]*\.?[0-9]+([eE][-+]?[0-9]{1,4})?", str(value))
    if not is_number:
        raise wanted
    numerator, denominator = Decimal(value).as_integer_ratio()
    unscaled, lost = divmod(numerator * 10**scale, denominator)
    fewest_bytes = max(unscaled, ~unscaled).bit_length() // 8 + 1
    size = avro_type.size if avro_type.kind == "fixed" else fewest_bytes
    if lost or abs(unscaled) >= 10**precision or fewest_bytes > size:
        raise wanted
    return int(unscaled).to_bytes(size, signed=True)


def _fraction_from_json(kind: str, value: Any) -> float:
    if isinstance(value, str) and value in _NOT_FINITE:
        return _NOT_FINITE[value]
    try:
        if type(value) in (int, float, Decimal) and math.isfinite(number := float(value)):
            return float(_FLOAT.unpack(_FLOAT.pack(number))[0]) if kind == "float" else number
    except OverflowError:
        pass
    raise ValueError(f"a number that fits a {kind}")


def _time_from_json(logical: str, text: str) -> int:
    has_zone = logical.startswith("timestamp-")
    example = _time_to_json(logical, 0)
    try:
        if logical == "date":
            return (date.fromisoformat(text) - _EPOCH.date()).days
        # Python's times end at microseconds, so the fraction is taken out first.
        digits = _DIGITS[logical.rpartition("-")[2]]
        fraction = "".join(re.findall(r"[.,]([0-9]+)", text)).rstrip("0").ljust(digits, "0")
        whole = re.sub(r"[.,][0-9]+", "", text, count=1)
        if logical.startswith("time-"):
            moment = datetime.combine(_EPOCH, time.fromisoformat(whole))
        else:
            moment = datetime.fromisoformat(whole)
        if len(fraction) == digits and (moment.tzinfo is not None) == has_zone:
            since = moment - _EPOCH.replace(tzinfo=UTC if has_zone else None)
            return int(since // timedelta(seconds=1) * 10**digits + int(fraction))
    except ValueError:
        pass
    raise ValueError(f"{logical}, like {example}")
