"""A progress bar on stderr, which only a terminal gets."""

import shutil
import sys
import time
from typing import Self

from klamm.cli.admin import output

_BAR_CELLS = 30
_REDRAW_S = 0.1
_ERASE = "\r\x1b[K"


def draw_bar(share: float, text: str) -> None:
    """Draw over the cursor's line. `share` is from 0 to 1."""
    bar = ("#" * int(share * _BAR_CELLS)).ljust(_BAR_CELLS, ".")
    line = f"[{bar}] {int(share * 100):3}%  {text}"
    width = shutil.get_terminal_size().columns - 1  # a line that wraps cannot be redrawn
    print(f"\r{line[:width]}\x1b[K", end="", file=sys.stderr, flush=True)


def megabytes(size_bytes: float) -> str:
    return f"{size_bytes / 1e6:,.1f} MB"


class StatusLine:
    """A bar that first appears after `delay_s`, and is erased at the end of its `with`."""

    def __init__(self, delay_s: float = 0) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._began_s = time.monotonic()
        self._due_s = self._began_s + delay_s
        self._is_drawn = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.erase()

    def show(self, share: float, text: str) -> None:
        if self._is_terminal and (now_s := time.monotonic()) >= self._due_s:
            self._due_s, self._is_drawn = now_s + _REDRAW_S, True
            draw_bar(min(share, 1), text)

    def show_bytes(self, share: float, verb: str, size_bytes: int) -> None:
        speed = size_bytes / max(time.monotonic() - self._began_s, _REDRAW_S)
        self.show(share, f"{verb} {megabytes(size_bytes)}, {megabytes(speed)}/s")

    def note(self, text: str) -> None:
        self.erase()
        output.note(text)

    def erase(self) -> None:
        """Call this before anything else is printed."""
        if self._is_drawn:
            self._is_drawn = False
            print(_ERASE, end="", file=sys.stderr, flush=True)
