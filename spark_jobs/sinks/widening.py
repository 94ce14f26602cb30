"""How the columns of a lake may change: they come and go at any depth, and numbers get wider."""

from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import DataFrame, types
from pyspark.sql.types import ArrayType, DataType, DecimalType, MapType, StructField, StructType

from spark_jobs.engine import columns
from spark_jobs.engine.columns import named
from spark_jobs.engine.folders import Folder
from spark_jobs.errors import ShapeError

_INTEGER_DIGITS = {"byte": 3, "short": 5, "integer": 10, "long": 19}


def merged(old: StructType, new: StructType, *, is_exact: bool, gains: bool = True) -> StructType:
    """The type that holds both. Without `gains` it has only the fields of `old`."""

    def fold(name: str) -> str:
        return name if is_exact else name.lower()

    def merge(old: DataType, new: DataType, path: str) -> DataType:
        if isinstance(old, StructType) and isinstance(new, StructType):
            others = {fold(each.name): each for each in new}
            fields = []
            for each in old:
                other = others.pop(fold(each.name), each)
                name = f"{path}.{each.name}".removeprefix(".")
                if other.name != each.name:
                    raise ShapeError(f"has {name}, not {other.name}")
                kind = merge(each.dataType, other.dataType, name)
                fields.append(StructField(each.name, kind, True, each.metadata))
            return StructType(fields + (list(others.values()) if gains else []))
        if isinstance(old, ArrayType) and isinstance(new, ArrayType):
            return ArrayType(merge(old.elementType, new.elementType, f"{path}[]"))
        if isinstance(old, MapType) and isinstance(new, MapType):
            key = merge(old.keyType, new.keyType, f"{path}[]")
            return MapType(key, merge(old.valueType, new.valueType, f"{path}[]"))
        if old != new and not _is_wider(old, new):
            names = (kind.simpleString().upper() for kind in (old, new))
            raise ShapeError(f"has {path} as {', not '.join(names)}")
        return new

    result = merge(old, new, "")
    assert isinstance(result, StructType)
    return result


def require_same_values(rows: DataFrame, wider: StructType) -> None:
    """Refuse a type that would round a stored number, as DOUBLE does a large LONG."""
    for old, new in zip(rows.schema, wider, strict=True):
        if old.dataType.simpleString() != new.dataType.simpleString():
            back = named(old.name).try_cast(new.dataType).try_cast(old.dataType)
            as_it_was = columns.as_json(named(old.name).alias("it"))
            if not rows.where(columns.as_json(back.alias("it")) != as_it_was).isEmpty():
                kind = new.dataType.simpleString().upper()
                raise ShapeError(f"has values of {old.name} that {kind} would change")


@contextmanager
def refused_by(folder: Folder) -> Iterator[None]:
    """Make a whole sentence of a ShapeError from this module."""
    try:
        yield
    except ShapeError as error:
        advice = "run the job with the options that it had, or give a new --output and --checkpoint"
        raise ShapeError(f"{folder} {error}: {advice}") from None


def _is_wider(old: DataType, new: DataType) -> bool:
    """Whether a number may change its type like this.

    Some of these changes keep only most numbers, so the caller must check the stored ones too.
    """
    if isinstance(new, types.DoubleType):
        return isinstance(old, types.NumericType)
    before, after = _digits(old), _digits(new)
    if before is None or after is None:
        return False
    is_allowed = isinstance(new, DecimalType) or isinstance(old, types.IntegralType)
    # A LONG has 19 digits at most, but people write DECIMAL(18,2) for one that holds money.
    gains_fraction = before[1] == 0 and after[1] > 0
    return is_allowed and after[1] >= before[1] and (after[0] >= before[0] or gains_fraction)


def _digits(kind: DataType) -> tuple[int, int] | None:
    """How many digits a type has before and after the point, if it is exact."""
    if isinstance(kind, DecimalType):
        return kind.precision - kind.scale, kind.scale
    digits = _INTEGER_DIGITS.get(kind.typeName())
    return None if digits is None else (digits, 0)
