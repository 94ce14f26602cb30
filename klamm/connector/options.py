"""The settings that a plug-in declares. The worker checks and parses them before it is made."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any


class ConfigError(Exception):
    """A setting that cannot be used. A REST caller gets it as a 400."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(f"{name}: {problem}")
        self.name = name
        self.problem = problem


@dataclass(frozen=True, slots=True)
class Option:
    """`type` is str, int, float, bool, list (of comma-separated texts), or any function from text
    that raises ValueError. An option without a default is required.
    """

    name: str
    type: Callable[[str], Any] = str
    default: Any = ...
    doc: str = ""
    _: KW_ONLY
    choices: Sequence[str] = ()
    least: float | None = None
    most: float | None = None
    secret: bool = False  # kept out of logs and error messages
    path: bool = False  # a file's name, which must be within the worker's `file.directories`

    def parse(self, text: str | None) -> Any:
        """The value for `text`, or the default if that is blank. Raises ConfigError."""
        if text is None or not text.strip():
            if self.default is ...:
                raise ConfigError(self.name, f"it is required. {self.doc}".strip())
            return self.default
        try:
            return self._within_bounds(self._convert(text.strip()))
        except ValueError as error:
            problem = (
                "the value is invalid" if self.secret else f"{text!r:.200} is invalid: {error}"
            )
            raise ConfigError(self.name, problem) from None

    def _convert(self, text: str) -> Any:
        if choices := ("true", "false") if self.type is bool else self.choices:
            if not (matches := [choice for choice in choices if choice.lower() == text.lower()]):
                raise ValueError(f"expected one of {', '.join(choices)}")
            text = matches[0]
        if self.type is bool:
            return text == "true"
        if self.type is list:
            return [item for piece in text.split(",") if (item := piece.strip())]
        try:
            return self.type(text)
        except ValueError:
            if self.type not in (int, float):
                raise
            raise ValueError(f"expected a {'whole ' * (self.type is int)}number") from None

    def _within_bounds(self, value: Any) -> Any:
        if self.least is not None and not value >= self.least:
            raise ValueError(f"the least is {self.least}")
        if self.most is not None and not value <= self.most:
            raise ValueError(f"the most is {self.most}")
        return value
