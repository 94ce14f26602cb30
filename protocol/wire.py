"""The vocabulary in which wire messages are declared. Kafka declares them in JSON files.

One subclass of `Message` declares a message for all its versions, with its fields in wire order:

    class Partition(Message):
        index: Int32
        log_start_offset: Annotated[Int64, since(5)] = -1

A field is a `bool`, one of the fixed-width aliases below, a `str`, `bytes`, a `memoryview` (bytes
that decode without a copy), another message, or a `Sequence` of one of those. `| None` makes it
nullable. A field that some version lacks needs a default. `protocol.codec` turns declarations into
readers and writers.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import MISSING, dataclass, fields
from typing import Annotated, Any, Generic, NamedTuple, Protocol, TypeVar, dataclass_transform


class Fixed(NamedTuple):
    """Marks a fixed-width type with its `struct` format."""

    format: str


Int8 = Annotated[int, Fixed("b")]
Int16 = Annotated[int, Fixed("h")]
Int32 = Annotated[int, Fixed("i")]
Int64 = Annotated[int, Fixed("q")]
Float64 = Annotated[float, Fixed("d")]
Uuid = Annotated[bytes, Fixed("16s")]

NO_UUID = bytes(16)

# Limits for lists that have no reason to be as long as a cluster's list of partitions. A handler
# needs no time slices for FEW items, and can free what it has made of MANY at once.
FEW = 1000
MANY = 50_000


class FileRecords(Protocol):
    """Record batches that stay in a file until they are sent. The codec needs only their size."""

    def __len__(self) -> int: ...


class FieldMark(NamedTuple):
    """One fact about a field's versions or tag. The functions below make these."""

    name: str
    value: int


def since(version: int) -> FieldMark:
    """The first version that has the field."""
    return FieldMark("since", version)


def until(version: int) -> FieldMark:
    """The last version that has the field."""
    return FieldMark("until", version)


def nullable_since(version: int) -> FieldMark:
    """The first version that allows null. Earlier ones write None as empty."""
    return FieldMark("nullable_since", version)


def tag(number: int) -> FieldMark:
    """Make it a tagged field, which flexible versions send only if it differs from its default."""
    return FieldMark("tag", number)


def at_most(count: int) -> FieldMark:
    """Have a reader refuse an array with more elements."""
    return FieldMark("at_most", count)


def may_be_encoded() -> FieldMark:
    """Let an array of messages be given as an `EncodedArray`."""
    return FieldMark("may_be_encoded", 1)


class _Declaration(type):
    """Makes each subclass of Message a dataclass with slots and keyword-only fields.

    It is a metaclass because slots cannot be added to a class that already exists.
    """

    def __new__(mcs, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> Any:
        cls: Any = super().__new__(mcs, name, bases, namespace)
        if "__slots__" in namespace:  # a base class, or the copy with slots that dataclass makes
            return cls
        cls.__doc__ = cls.__doc__ or name  # or else dataclass takes time to make one up
        cls.__init__ = Message.__init__  # and not the one that a parent has compiled for itself
        return dataclass(cls, slots=True, kw_only=True, init=False, eq=False, repr=False)


@dataclass_transform(kw_only_default=True)
class Message(metaclass=_Declaration):
    """The base of every message.

    A dataclass would generate `__init__`, `__eq__` and `__repr__` for each of hundreds of classes
    as they are imported. They are written here once instead, which keeps a broker's launch quick.
    """

    __slots__ = ()

    def __init__(self: Any, **values: object) -> None:
        """Compile the class's own `__init__` on first use, and call it. Decoding needs none."""
        cls, declared = type(self), fields(self)
        defaults = {f.name: f.default for f in declared if f.default is not MISSING}
        names = [field.name for field in declared]
        lines = [f"def __init__(self, {'*, ' * bool(names)}{', '.join(names)}):", "    pass"]
        lines += [f"    self.{name} = {name}" for name in names]
        made: dict[str, Any] = {}
        exec(compile("\n".join(lines), f"<{cls.__name__}>", "exec"), made)
        cls.__init__ = made["__init__"]
        cls.__init__.__kwdefaults__ = defaults
        cls.__init__.__qualname__ = cls.__name__  # for the message of a TypeError
        cls.__init__(self, **values)

    def _items(self: Any) -> list[tuple[str, object]]:
        values = ((field.name, getattr(self, field.name)) for field in fields(self))
        return [(name, list(value) if type(value) is tuple else value) for name, value in values]

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._items() == other._items()

    def __repr__(self) -> str:
        items = ", ".join(f"{name}={value!r}" for name, value in self._items())
        return f"{type(self).__name__}({items})"


M = TypeVar("M", bound=Message)


class Request(Message, Generic[M]):
    """A message that is answered by an `M`."""

    __slots__ = ()


class EncodedArray(Sequence[M]):
    """An array whose elements are encoded already, in the version in which it will be written.

    A writer sends its `data` as it is. Whoever looks at its elements has them decoded each time.
    """

    def __init__(self, count: int, data: bytes, decode: Callable[[], Iterator[M]]) -> None:
        self.data = data
        self._count = count
        self._decode = decode

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[M]:
        return self._decode()

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]
