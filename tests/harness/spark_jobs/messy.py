"""A seeded generator of untidy streams, and what plain Python makes of them.

A scenario is a few runs of a job. Before each, more records arrive. Each record comes with the
truth about it, so the model parses nothing.
"""

import json
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from random import Random
from typing import NamedTuple

SCHEMA = "id LONG, shop STRING, amount DOUBLE, at TIMESTAMP, user STRUCT<name: STRING>"
OPENING_S = 1_772_442_000
YEAR_2062_S = 2_908_000_000
WATERMARK_S = 120
WINDOW_S = 60
WITHIN_S = 90


class Record(NamedTuple):
    topic: str
    partition: int
    offset: int
    key: bytes
    value: bytes | None
    fields: dict | None  # None if the value does not fit the schema
    time_s: int | None  # None if the value has no time, or one from the future

    @property
    def origin(self):
        return self.topic, self.partition, self.offset


class Run(NamedTuple):
    records: list[Record]
    limit: int | None
    crash_step: int | None  # the job is killed before this change to a file, and started again


@dataclass
class Scenario:
    partitions: int
    is_inferred: bool
    runs: list[Run]


def scenario(seed, topics, *, runs=2):
    chance = Random(seed)
    made = Scenario(chance.randint(1, 3), bool(seed % 2), [])
    offsets, clock_s, sent = defaultdict(int), OPENING_S, defaultdict(list)
    count = chance.randint(40, 80)
    drift_from, fractions_from = (chance.randrange(count // 2, count * runs) for _ in range(2))
    behind_s = [chance.choice([0, 0, 100, 3600]) for _ in range(made.partitions)]
    for run in range(runs):
        records = []
        for number in range(run * count, (run + 1) * count):
            clock_s += chance.randrange(15)
            topic, key = topics[number % len(topics)], chance.randrange(12)
            partition = key % made.partitions
            fields = {"id": number, "shop": f"shop {key % 3}", "amount": chance.randrange(1000)}
            fields["user"] = {"name": chance.choice(["Ada", "Jürgen", 'the "boss"'])}
            if number >= drift_from:
                fields |= {"coupon": "SPRING", "user": fields["user"] | {"tier": key}}
            if number >= fractions_from:
                fields["amount"] += 0.5
            truth = _spoiled(chance, fields, clock_s - behind_s[partition], made.is_inferred)
            if sent[topic] and chance.random() < 0.1:
                truth = chance.choice(sent[topic])  # a retry
            sent[topic].append(truth)
            records.append(Record(topic, partition, offsets[topic, partition], b"%d" % key, *truth))
            offsets[topic, partition] += 1
        limit = chance.choice([None, count // 2 + 1, count // 3 + 1])
        made.runs.append(Run(records, limit, chance.choice([None, chance.randrange(1, 25)])))
    return made


def _spoiled(chance, fields, time_s, is_inferred):
    """The value, and the truth about its fields and its time."""
    luck = chance.random()
    if luck < 0.1:
        time_s -= chance.choice([70, 200, 7200])
    elif luck < 0.14:
        time_s = YEAR_2062_S
    text = datetime.fromtimestamp(time_s, UTC).isoformat()
    numbers = [] if is_inferred else [time_s * 1000**power for power in range(4)]
    fields = fields | {"at": chance.choice([text, *numbers])}
    if 0.14 <= luck < 0.17:
        del fields["at"]
    if 0.2 <= luck < 0.26:
        wrong = chance.choice([{"amount": "12,50"}, {"id": True}, {"user": "Ada"}])
        return json.dumps(fields | wrong).encode(), None, None
    if 0.26 <= luck < 0.32:
        return chance.choice([None, b"", b"\xff", b"[1]", b"{}", b'{"id": 1']), None, None
    value = {"schema": None, "payload": fields} if luck > 0.95 else fields
    has_time = "at" in fields and time_s != YEAR_2062_S
    return json.dumps(value).encode(), fields, time_s if has_time else None


class Model:
    """Sorts each run's records into used, duplicate and rejected ones."""

    def __init__(self, topics, accepts, *, dedupes=False):
        self._accepts = accepts  # given a record and the watermark
        self._dedupes = dedupes
        self._newest_s = dict.fromkeys(topics, 0)
        self.watermark_s = 0
        self.used, self.rejected = [], []

    def run(self, records):
        """Gives the counts that the job must print."""
        used, rejected = len(self.used), len(self.rejected)
        for record in records:
            if not self._accepts(record, self.watermark_s):
                self.rejected.append(record)
                continue
            self._newest_s[record.topic] = max(self._newest_s[record.topic], record.time_s or 0)
            if not (self._dedupes and any(record.fields == each.fields for each in self.used)):
                self.used.append(record)
        self.watermark_s = max(self.watermark_s, min(self._newest_s.values()) - WATERMARK_S)
        used, rejected = len(self.used) - used, len(self.rejected) - rejected
        return len(records), used, len(records) - used - rejected, rejected


def fits(record, _):
    return record.fields is not None


def fits_or_deletes(record, _):
    return record.fields is not None or record.value is None


def has_time(record, _):
    return record.time_s is not None


def is_in_time(record, watermark_s):
    return record.time_s is not None and record.time_s >= watermark_s


def has_open_window(record, watermark_s):
    return record.time_s is not None and window_of(record) + WINDOW_S > watermark_s


def window_of(record):
    return record.time_s // WINDOW_S * WINDOW_S
