"""Offsets by partition: how they are written as JSON, and how a range is cut into batches."""

import json
from typing import NamedTuple, TypeAlias

from protocol.names import TopicPartition

Offsets: TypeAlias = dict[TopicPartition, int]


class TopicOffsets(NamedTuple):
    """What the brokers say of some topics at one moment."""

    ids: dict[str, str]  # by topic; brokers before Kafka 2.8 have none
    first: Offsets  # the log start offsets
    end: Offsets  # where a consumer's reading ends


def offsets_from_json(text: str) -> Offsets:
    return offsets_from_nested(json.loads(text))


def offsets_from_nested(nested: dict[str, dict[str, int]]) -> Offsets:
    """Offsets as Spark spells them: by topic, then by partition."""
    offsets = {
        TopicPartition(name, int(partition)): offset
        for name, partitions in nested.items()
        for partition, offset in partitions.items()
    }
    if not all(type(offset) is int and offset >= 0 for offset in offsets.values()):
        raise ValueError("an offset is a whole number, 0 or more")
    return offsets


def offsets_to_json(offsets: Offsets) -> str:
    nested: dict[str, dict[int, int]] = {}
    for (name, partition), offset in sorted(offsets.items()):
        nested.setdefault(name, {})[partition] = offset
    return json.dumps(nested)


def remaining(position: Offsets, end: Offsets) -> int:
    """How many offsets lie between a position and an end."""
    return sum(max(0, end.get(each, 0) - offset) for each, offset in position.items())


def next_step(position: Offsets, end: Offsets, limit: int, *, in_order: bool = False) -> Offsets:
    """Where the next batch ends, in each partition that it reads.

    The partitions share the limit in proportion to what each has left. With `in_order`, each is
    read to its end before the next one begins.
    """
    left = {each: end.get(each, 0) - position[each] for each in sorted(position)}
    left = {each: count for each, count in left.items() if count > 0}
    total = sum(left.values())
    budget = min(limit, total)
    step, seen, given = {}, 0, 0
    for each, count in left.items():
        seen += count
        if share := (min(seen, budget) if in_order else seen * budget // total) - given:
            step[each] = position[each] + share
            given += share
    return step
