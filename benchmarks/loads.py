"""The records that bulk loads are made of: lines of text, the same in every run."""

import json
import os
import random
import string
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path

# Far more text than a compressor's window holds, so that repeating it gains nothing.
_DISTINCT_RECORDS = 5000
_WORDS = 2000


def noise(count: int, least_bytes: int, most_bytes: int) -> list[bytes]:
    chance = random.Random(0)
    sizes = [chance.randint(least_bytes, most_bytes) for _ in range(count)]
    return [chance.randbytes(size).hex()[:size].encode() for size in sizes]


def events(count: int, size_bytes: int) -> list[bytes]:
    """JSON with the same keys, random ids and numbers, and words as skewed as a language's."""
    chance = random.Random(0)
    letters = string.ascii_lowercase
    words = ["".join(chance.choices(letters, k=chance.randint(3, 9))) for _ in range(_WORDS)]
    weights = list(accumulate(1 / rank for rank in range(1, _WORDS + 1)))

    def event(number: int) -> bytes:
        chosen = chance.choices(words, cum_weights=weights, k=size_bytes // 4)
        items = [
            {"product": chosen.pop(), "quantity": chance.randint(1, 9), "currency": "EUR"}
            | {"price": chance.randint(1, 99_999) / 100, "warehouse": chance.choice(words[:8])}
            for _ in range(size_bytes // 200)
        ]
        fields = {"id": chance.randbytes(16).hex(), "time_ms": 1_770_000_000_000 + 7 * number}
        text = json.dumps({**fields, "items": items, "note": " ".join(chosen)})
        return text[: size_bytes - 2].encode() + b'"}'

    return [event(number) for number in range(count)]


@dataclass(frozen=True)
class Load:
    """A few thousand values, which a producer sends over and over."""

    name: str
    make: Callable[[int], list[bytes]]
    codec: str = "none"

    @cached_property
    def values(self) -> list[bytes]:
        return self.make(_DISTINCT_RECORDS)

    def size_bytes(self, records: int) -> int:
        """Of the values alone, before compression."""
        whole, rest = divmod(records, len(self.values))
        return whole * sum(map(len, self.values)) + sum(map(len, self.values[:rest]))

    def file(self, directory: Path, records: int) -> Path:
        """One record on each line. It is written on first use."""
        path = directory / f"{records} {self.name}"
        if not path.exists():
            lines = [value + b"\n" for value in self.values]
            whole, rest = divmod(records, len(lines))
            with path.open("wb") as file:
                file.writelines([b"".join(lines)] * whole + lines[:rest])
                file.flush()
                os.fsync(file.fileno())  # now, and not while a broker is measured
        return path


SMALL = Load("100 B records", lambda count: noise(count, 100, 100))
LARGE = Load("1 KB records", lambda count: noise(count, 1000, 1000))
COMPRESSED = Load("1 KB records with lz4", lambda count: events(count, 1000), "lz4")
VARIED = Load("50-150 B records", lambda count: noise(count, 50, 150))
