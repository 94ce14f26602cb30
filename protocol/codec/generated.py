"""What the generators of readers and of writers share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from typing import Any

from protocol.layout import Field, WireType, runs, tagged

MAX_STRING_BYTES = 0x7FFF  # in flexible versions too

# A reader or writer that works in steps yields after this many array elements, or after this many
# of an array of numbers.
ELEMENTS_IN_A_STEP = 100
NUMBERS_IN_A_STEP = 2000


class GeneratedCode(ABC):
    """The text of a function that is being generated, and the objects that it refers to."""

    def __init__(
        self, version: int, flexible: bool, in_steps: bool, names: Mapping[str, Any]
    ) -> None:
        self.in_steps = in_steps  # whether the function is a generator, which yields as it goes
        self.version = version
        self.flexible = flexible
        self._lines: list[str] = []
        self._depth = 0
        self._numbers = count()
        self._globals = dict(names)

    def add(self, *lines: str) -> None:
        self._lines += ["    " * self._depth + line for line in lines]

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        self.add(opening)
        self._depth += 1
        yield
        self._depth -= 1

    def begin_steps(self) -> None:
        if self.in_steps:
            self.add(f"left = {ELEMENTS_IN_A_STEP}", "yield from ()")

    def count_step(self) -> None:
        """Generate the code that counts one element, and yields after a step's worth."""
        if self.in_steps:
            self.add(f"if not (left := left - 1): left = {ELEMENTS_IN_A_STEP}; yield")

    def variable(self) -> str:
        return f"v{next(self._numbers)}"

    def constant(self, value: object) -> str:
        """Make an object available to the generated code, and return its name there."""
        name = self.variable()
        self._globals[name] = value
        return name

    def fields(self, declared: list[Field], this: str) -> None:
        """Generate the code for each field of the message in the variable `this`, in wire order."""
        for layout, run in runs(declared):
            if layout:
                self.fixed(layout, ", ".join(f"{this}.{field.name}" for field in run))
            else:
                for field in run:
                    self.value(field.type, f"{this}.{field.name}")
        if self.flexible:
            self.tags(tagged(declared), this)

    @abstractmethod
    def fixed(self, layout: str, places: str, /) -> None: ...

    @abstractmethod
    def value(self, kind: WireType, place: str, /) -> None: ...

    @abstractmethod
    def tags(self, known: list[Field], this: str, /) -> None: ...

    def length_format(self, kind: WireType) -> str:
        return "h" if kind.base is str else "i"

    def build(self, cls: type, name: str) -> Any:
        origin = f"<{name} {cls.__name__} v{self.version}>"
        exec(compile("\n".join(self._lines), origin, "exec"), self._globals)
        return self._globals[name]
