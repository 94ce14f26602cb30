"""Sets and removes the throttle of a reassignment (KIP-73).

A throttle is a rate on each broker, and on each topic two lists of the replicas that the rate
applies to. The lists are set first and cleared last. So wherever a command was interrupted, they
show that there is a throttle to remove. They also show whether another plan still needs the rates.

The lists of a very large topic would not fit into its settings' znode, so they are `*`. That
throttles all its replicas that are not in sync, until none of its partitions is being moved.
"""

from collections.abc import Collection, Iterable

from client.admin.admin import BROKER, SET_ON_TOPIC
from client.admin.reassignments import list_moves
from klamm.cli.admin.cluster import CommandClient
from klamm.cli.admin.plans import Plan
from protocol.names import TopicPartition, by_topic

_LISTS = _LEADERS, _FOLLOWERS = (
    "leader.replication.throttled.replicas",
    "follower.replication.throttled.replicas",
)
_RATES = ("leader.replication.throttled.rate", "follower.replication.throttled.rate")

_MOST_LISTED_PARTITIONS = 2000

_Lists = dict[str, dict[str, set[str]]]  # entries like `0:3`, by topic and by setting


async def set_throttle(
    brokers: CommandClient, sources: Plan, plan: Plan, bytes_a_second: int
) -> None:
    """Throttle a plan's moves. `sources` has the replicas that hold each partition already."""
    lists = await _read(brokers, {name.topic for name in plan})
    large = await _large(brokers, lists)
    for topic, indexes in by_topic(plan):
        for index in indexes:
            name = TopicPartition(topic, index)
            new = set(plan[name]) - set(sources[name])
            lists[topic][_LEADERS].update(f"{index}:{broker}" for broker in sources[name])
            lists[topic][_FOLLOWERS].update(f"{index}:{broker}" for broker in new)
        if topic in large:
            lists[topic] = {setting: {"*"} for setting in _LISTS}
        await _write(brokers, topic, lists[topic])
    await _set_rates(brokers, str(bytes_a_second))


async def remove_throttle(brokers: CommandClient, names: Collection[TopicPartition]) -> bool:
    """Stop throttling these partitions, and return whether any of them was throttled."""
    lists = await _read(brokers, {name.topic for name in names})
    if settled := await _large(brokers, lists):
        settled -= {name.topic for name in await list_moves(brokers.admin)}
    changed = {}
    for topic, indexes in by_topic(names):
        ours = set(map(str, indexes)) | ({"*"} if topic in settled else set())
        rest = {
            setting: {entry for entry in entries if entry.partition(":")[0] not in ours}
            for setting, entries in lists[topic].items()
        }
        if rest != lists[topic]:
            changed[topic] = rest
    if changed:
        remaining = await _read(brokers, await brokers.describe()) | changed
        if not any(entries for each in remaining.values() for entries in each.values()):
            await _set_rates(brokers, None)
    for topic, rest in changed.items():
        await _write(brokers, topic, rest)
    return bool(changed)


async def _large(brokers: CommandClient, topics: Collection[str]) -> set[str]:
    """Those of the topics that have too many partitions to list."""
    found = await brokers.describe(list(topics)) if topics else {}
    return {name for name, each in found.items() if len(each.partitions) > _MOST_LISTED_PARTITIONS}


async def _read(brokers: CommandClient, topics: Iterable[str]) -> _Lists:
    lists: _Lists = {topic: {setting: set() for setting in _LISTS} for topic in topics}
    for topic, settings in (await brokers.admin.describe_configs(lists)).items():
        for each in settings:
            if each.name in _LISTS and each.config_source == SET_ON_TOPIC:
                lists[topic][each.name].update((each.value or "").replace(",", " ").split())
    return lists


async def _write(brokers: CommandClient, topic: str, lists: dict[str, set[str]]) -> None:
    values = {
        s: "*" if "*" in each else ",".join(sorted(each)) or None for s, each in lists.items()
    }
    await brokers.admin.alter_configs(topic, values)


async def _set_rates(brokers: CommandClient, rate: str | None) -> None:
    for broker_id in list(brokers.brokers):
        await brokers.admin.alter_configs(str(broker_id), dict.fromkeys(_RATES, rate), BROKER)
