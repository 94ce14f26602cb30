"""The records that benchmarks send: JSON events with a key and a header, the same in every run.

A value has half to one and a half times the stated size. That matters, because klamm checks a run
of records of one size far faster, and real data rarely comes that way.
"""

import json
import os
import random
import string
import time
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate, cycle, islice
from pathlib import Path
from typing import NamedTuple

from protocol.records import compression
from protocol.records.record import BatchRecord, build_batch

HEADER = ("source", b"checkout-service")
KEY_SEPARATOR = "\t"

# Far more text than a compressor's window holds, so that repeating it gains nothing.
_DISTINCT_BYTES = 5_000_000
_WORDS = 2000
_CUSTOMERS = 200_000
_RECORDS_IN_A_MS = 50
_FRAMING_BYTES = 10  # of a record in a batch, about


class Event(NamedTuple):
    key: bytes
    value: bytes


@cache
def events(size_bytes: int, varied: bool = True) -> list[Event]:
    """JSON with the same fields, random ids and numbers, and words as skewed as a language's."""
    chance = random.Random(0)
    letters = string.ascii_lowercase
    words = ["".join(chance.choices(letters, k=chance.randint(3, 9))) for _ in range(_WORDS)]
    weights = list(accumulate(1 / rank for rank in range(1, _WORDS + 1)))

    def event(number: int) -> Event:
        size = chance.randint(size_bytes // 2, size_bytes * 3 // 2) if varied else size_bytes
        chosen = chance.choices(words, cum_weights=weights, k=size // 4)
        fields: dict[str, object] = {"id": chance.randbytes(4).hex()}
        fields["at"] = 1_770_000_000_000 + 7 * number
        if size >= 200:
            fields["items"] = [
                {"product": chosen.pop(), "quantity": chance.randint(1, 9), "currency": "EUR"}
                | {"price": chance.randint(1, 99_999) / 100, "warehouse": chance.choice(words[:8])}
                for _ in range(size // 200)
            ]
        text = json.dumps(fields | {"note": " ".join(chosen)}, separators=(",", ":"))
        customer = chance.randrange(_CUSTOMERS) + (0 if varied else _CUSTOMERS)
        return Event(b"customer-%d" % customer, text[: size - 2].encode() + b'"}')

    return [event(number) for number in range(_DISTINCT_BYTES // size_bytes)]


@dataclass(frozen=True)
class Load:
    """Some thousands of events, which a producer sends over and over."""

    name: str
    record_bytes: int
    codec: str = "none"
    varied: bool = True

    @cached_property
    def events(self) -> list[Event]:
        return events(self.record_bytes, self.varied)

    def compressed(self, codec: str) -> "Load":
        return Load(f"{self.name} with {codec}", self.record_bytes, codec, self.varied)

    def size_bytes(self, records: int) -> int:
        """Of the values alone, before compression."""
        sizes = [len(event.value) for event in self.events]
        whole, rest = divmod(records, len(sizes))
        return whole * sum(sizes) + sum(sizes[:rest])

    def file(self, directory: Path, records: int, *, keys: bool = True) -> Path:
        """One record on each line. It is written on first use, and serves every codec."""
        path = directory / f"lines-{records}-{self.record_bytes}-{self.varied:d}-{keys:d}"
        if not path.exists():
            joined = (KEY_SEPARATOR.encode().join(e) if keys else e.value for e in self.events)
            lines = [line + b"\n" for line in joined]
            whole, rest = divmod(records, len(lines))
            with path.open("wb") as file:
                file.writelines([b"".join(lines)] * whole + lines[:rest])
                file.flush()
                os.fsync(file.fileno())  # now, and not while a broker is measured
        return path

    def records_in(self, batch_bytes: int) -> int:
        """How many records fill a batch of that size on average, before compression."""
        around_bytes = len(self.events[0].key) + sum(map(len, HEADER)) + _FRAMING_BYTES
        return batch_bytes // (self.record_bytes + around_bytes)

    def batches(self, count: int, records: int) -> list[bytearray]:
        """Ready-made batches with that many records each, which differ from each other."""
        source, now_ms = cycle(self.events), int(time.time() * 1000)
        headers, codec = [(HEADER[0].encode(), HEADER[1])], compression.NAMES.index(self.codec)

        def record(number: int, event: Event) -> BatchRecord:
            return BatchRecord(number, now_ms + number // _RECORDS_IN_A_MS, *event, headers)

        return [
            build_batch(map(record, range(records), islice(source, records)), codec=codec)
            for _ in range(count)
        ]

    def batch(self, records: int = 1) -> bytearray:
        return self.batches(1, records)[0]


SMALL = Load("100 B records", 100)
LARGE = Load("1 KB records", 1000)
ONE_SIZE = Load("100 B records of one size", 100, varied=False)
