"""Finds the topics that a request is about, for the faults that a test has limited to one."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from client.admin.admin import TOPIC
from protocol import apis

# The lists in which each API names topics. A dot leads into the items of a list.
TOPIC_LISTS: dict[apis.ApiSpec, tuple[str, ...]] = {
    **dict.fromkeys(
        (
            *(apis.FETCH, apis.LIST_OFFSETS, apis.METADATA, apis.DESCRIBE_TOPIC_PARTITIONS),
            *(apis.OFFSET_COMMIT, apis.TXN_OFFSET_COMMIT, apis.OFFSET_DELETE),
            *(apis.CREATE_TOPICS, apis.CREATE_PARTITIONS, apis.DELETE_RECORDS),
            *(apis.OFFSET_FOR_LEADER_EPOCH, apis.DESCRIBE_PRODUCERS, apis.DESCRIBE_LOG_DIRS),
            *(apis.ALTER_PARTITION_REASSIGNMENTS, apis.LIST_PARTITION_REASSIGNMENTS),
            *(apis.SHARE_FETCH, apis.SHARE_ACKNOWLEDGE),
            *(apis.ALTER_SHARE_GROUP_OFFSETS, apis.DELETE_SHARE_GROUP_OFFSETS),
        ),
        ("topics",),
    ),
    **dict.fromkeys(
        (apis.DESCRIBE_CONFIGS, apis.ALTER_CONFIGS, apis.INCREMENTAL_ALTER_CONFIGS), ("resources",)
    ),
    apis.PRODUCE: ("topic_data",),
    apis.OFFSET_FETCH: ("topics", "groups.topics"),
    apis.DELETE_TOPICS: ("topics", "topic_names"),
    apis.ADD_PARTITIONS_TO_TXN: ("v3_and_below_topics",),
    apis.WRITE_TXN_MARKERS: ("markers.topics",),
    apis.ALTER_REPLICA_LOG_DIRS: ("dirs.topics",),
    apis.ELECT_LEADERS: ("topic_partitions",),
    apis.DESCRIBE_SHARE_GROUP_OFFSETS: ("groups.topics",),
}


def topics_of(api: apis.ApiSpec, request: Any, names: Mapping[bytes, str]) -> set[str]:
    """Return the topics that a request names. `names` has the topics by their ids."""
    lists = TOPIC_LISTS[api]
    return {topic_of(item, names) for path in lists for item in _items(request, path.split("."))}


def split(
    api: apis.ApiSpec, request: Any, topic: str, names: Mapping[bytes, str]
) -> tuple[Any, Any]:
    """Return the request for one topic alone, and that for its other topics or else None."""
    lists = [name for name in TOPIC_LISTS[api] if "." not in name and getattr(request, name)]
    hit, rest = (
        {
            name: [i for i in getattr(request, name) if (topic_of(i, names) == topic) is wanted]
            for name in lists
        }
        for wanted in (True, False)
    )
    return replace(request, **hit), replace(request, **rest) if any(rest.values()) else None


def topic_of(item: Any, names: Mapping[bytes, str]) -> str:
    """Return the topic of an item in a request or a response, or '' if it has none."""
    if isinstance(item, str):
        return item
    if hasattr(item, "resource_type"):
        return item.resource_name if item.resource_type == TOPIC else ""
    for field in ("name", "topic", "topic_name"):
        if name := getattr(item, field, None):
            return str(name)
    return names.get(getattr(item, "topic_id", b""), "")


def _items(message: Any, path: list[str]) -> Iterator[Any]:
    for item in getattr(message, path[0]) or ():
        yield from _items(item, path[1:]) if path[1:] else [item]
