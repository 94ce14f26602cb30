"""A search's position as text, which the page sends back to go on.

So the broker keeps nothing between two steps, and a search that is abandoned costs nothing. A
forged position can only name other offsets of a topic that the user may read anyway.
"""

import re
from collections.abc import Collection

from client.search.position import PartitionPosition, SearchPosition
from common.settings import MAX_LONG
from host.http import HttpError
from host.time_slice import Steps
from protocol.names import TopicPartition

_NUMBER = "([0-9]{1,19})"
_PARTITION = re.compile(f"{_NUMBER},{_NUMBER},{_NUMBER},(-?[0-9]{{1,19}})?,{_NUMBER},{_NUMBER}")
_FAILED = re.compile(f"!{_NUMBER}")
_HEAD = re.compile("([0-9a-f]{32}),([0-9]{1,30})")


def write_position(position: SearchPosition, topic_id: bytes) -> Steps[str]:
    items = [f"{topic_id.hex()},{position.total_offsets}"]
    for name, place in position.partitions.items():
        items.append(",".join("" if n is None else str(n) for n in (name.partition, *place)))
        yield
    return ";".join([*items, *(f"!{name.partition}" for name in position.failed)])


def read_position(
    text: object, topic: str, topic_id: bytes, indexes: Collection[int]
) -> Steps[SearchPosition]:
    """Raises HttpError unless the text is a position in these partitions of this very topic."""
    invalid = HttpError(400, "That is not a position of this search. Start the search again.")
    items = text.split(";", 2 * len(indexes)) if isinstance(text, str) else [""]
    if not (head := _HEAD.fullmatch(items[0])):
        raise invalid
    if head[1] != topic_id.hex():
        raise HttpError(404, f"The topic {topic} was deleted and created again. Search anew.")
    partitions, failed = {}, set()
    for item in items[1:]:
        found = _PARTITION.fullmatch(item) or _FAILED.fullmatch(item)
        if not found or int(found[1]) not in indexes:
            raise invalid
        name = TopicPartition(topic, int(found[1]))
        if found.re is _FAILED:
            failed.add(name)
        else:
            start, end, span, offset_bytes = map(int, found.group(2, 3, 5, 6))
            if not start <= end <= MAX_LONG:
                raise invalid
            timestamp = int(found[4]) if found[4] else None
            partitions[name] = PartitionPosition(start, end, timestamp, span, offset_bytes)
        yield
    return SearchPosition(partitions, int(head[2]), frozenset(failed))
