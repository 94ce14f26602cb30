"""How far a job has come, and how that relates to its topics. Nothing here does any I/O.

A job reads in rounds. A round is all that the topics held when it began, and a rate limit only cuts
it into batches. The watermark moves between rounds, so the limit cannot change what is late.
"""

import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

from spark_jobs.offsets import Offsets, TopicOffsets, offsets_from_json, offsets_to_json


@dataclass(frozen=True)
class JobPosition:
    """What the checkpoint holds after a batch. Storing it is what commits the batch."""

    batch: int = -1
    attempt: str = ""  # the name under which that batch staged its files
    offsets: Offsets = field(default_factory=dict)
    round_end: Offsets = field(default_factory=dict)  # empty between rounds
    round_began_ms: int = 0
    caught_up_ms: int = 0  # all that was written before this time has been read
    topic_ids: dict[str, str] = field(default_factory=dict)
    generations: dict[str, int] = field(default_factory=dict)  # how often a topic was made again
    newest_ms: dict[str, int] = field(default_factory=dict)  # the event time, for each source
    watermark_ms: int = 0
    applied_watermark_ms: int = 0  # the one with which the state was last evicted
    notes: dict[str, Any] = field(default_factory=dict)  # of the sources and of the job

    def to_json(self) -> str:
        plain = asdict(replace(self, offsets={}, round_end={}))
        for name in ("offsets", "round_end"):
            plain[name] = json.loads(offsets_to_json(getattr(self, name)))
        return json.dumps(plain)

    @classmethod
    def from_json(cls, text: str) -> "JobPosition":
        plain = json.loads(text)
        for name in ("offsets", "round_end"):
            plain[name] = offsets_from_json(json.dumps(plain[name]))
        return cls(**plain)


@dataclass(frozen=True)
class MicroBatch:
    """One attempt at the records from `start` up to `end`."""

    position: JobPosition  # before it
    start: Offsets
    end: Offsets
    attempt: str
    clock_ms: int
    ends_round: bool = True
    lost: frozenset[str] = frozenset()  # topics whose records went before they were read

    @property
    def number(self) -> int:
        return self.position.batch + 1


class TopicChanges(NamedTuple):
    """What has happened to the topics since the job last read them."""

    position: JobPosition  # moved to where the job can go on
    remade: list[str]  # the topics that were deleted and made again
    missed: Offsets  # how many offsets have expired unread, or, below 0, were cut from the log


def reconcile(position: JobPosition, logs: TopicOffsets) -> TopicChanges:
    """Compare a position with the topics as they are now.

    Topics that do not exist just now keep their entries, so that their return is noticed.
    """
    offsets, round_end = dict(position.offsets), dict(position.round_end)
    remade = {topic for topic, now in logs.ids.items() if position.topic_ids.get(topic, now) != now}
    # Without an id to go by, only a log that has become shorter shows it.
    shorter = {each.topic for each, end in logs.end.items() if offsets.get(each, 0) > end}
    remade |= shorter - position.topic_ids.keys()
    offsets = {each: offset for each, offset in offsets.items() if each.topic not in remade}
    missed = {}
    for each, first in logs.first.items():
        before = offsets.get(each, first)
        offsets[each] = min(max(before, first), logs.end[each])
        if offsets[each] != before:
            missed[each] = offsets[each] - before
    round_end = {
        each: min(end, logs.end[each])
        for each, end in round_end.items()
        if each in logs.end and each.topic not in remade
    }
    generations = {topic: position.generations.get(topic, 0) + 1 for topic in remade}
    moved = replace(
        position,
        offsets=offsets,
        round_end=round_end,
        topic_ids=position.topic_ids | logs.ids,
        generations=position.generations | generations,
    )
    return TopicChanges(moved, sorted(remade), missed)
