"""Reads, writes and makes plans for a reassignment, in the JSON of kafka-reassign-partitions.sh.

A plan gives partitions their new replicas, of which the first is the preferred leader. Copying a
replica is costly, so one moves only if its broker is to be left or has too many.
"""

import json
import sys
from collections import Counter
from collections.abc import Mapping
from typing import Any, TypeAlias

from common.settings import MAX_INT
from klamm.cli.admin.failures import CommandError, ExitStatus
from protocol.errors import KafkaError
from protocol.names import TopicPartition, check_topic_name

Plan: TypeAlias = dict[TopicPartition, list[int]]
Racks: TypeAlias = Mapping[int, str | None]  # of the brokers that may be used

MAX_FILE_BYTES = 32 << 20


def dump(plan: Plan) -> str:
    """A plan as JSON, with one partition on each line so that it is easy to edit."""
    entries = (
        json.dumps({"topic": topic, "partition": index, "replicas": replicas})
        for (topic, index), replicas in plan.items()
    )
    return '{"version": 1, "partitions": [' + ",".join(f"\n  {e}" for e in entries) + "\n]}"


def read(path: str) -> Plan:
    """Read a plan from a file, or with `-` from standard input. Raises CommandError."""
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise ValueError(f"it has more than {MAX_FILE_BYTES >> 20} MiB")
        return _parse(json.loads(data))
    except (OSError, ValueError, RecursionError, KafkaError) as error:
        cause = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
        raise CommandError(f"Cannot read the plan {path}: {cause}.", ExitStatus.USAGE) from None


def _parse(document: Any) -> Plan:
    if not isinstance(document, dict) or not isinstance(document.get("partitions"), list):
        raise ValueError('it is not an object with a list of "partitions"')
    if document.get("version", 1) != 1:
        raise ValueError('its "version" is not 1')
    plan: Plan = {}
    for position, entry in enumerate(document["partitions"], 1):
        match entry:
            case {"topic": str(topic), "partition": index, "replicas": [_, *_] as replicas} if all(
                type(number) is int and 0 <= number <= MAX_INT for number in (index, *replicas)
            ):
                check_topic_name(topic)
                name = TopicPartition(topic, index)
            case _:
                example = '{"topic": "orders", "partition": 0, "replicas": [1, 2]}'
                raise ValueError(f"entry {position} is not like {example}")
        if name in plan:
            raise ValueError(f"it has {name} twice")
        if len(set(replicas)) < len(replicas):
            raise ValueError(f"it has a broker twice among the replicas of {name}")
        if entry.get("log_dirs") not in (None, ["any"] * len(replicas)):
            raise ValueError(f'the "log_dirs" of {name} are not "any" for each replica')
        plan[name] = list(replicas)
    return plan


def make_plan(current: Plan, racks: Racks, replication_factor: int | None = None) -> Plan:
    """The changes that spread these partitions evenly over the brokers, and each over the racks."""
    plan = {
        name: [b for b in old if b in racks][:replication_factor] for name, old in current.items()
    }
    load = Counter(broker for replicas in plan.values() for broker in replicas)
    for name, replicas in plan.items():
        if (count := replication_factor or len(current[name])) > len(racks):
            raise CommandError(f"{name} needs {count} brokers; name more, or fewer replicas.")
        while len(replicas) < count:
            replicas.append(_best(replicas, racks, load))
            load[replicas[-1]] += 1
    while sum(_relieve(replicas, racks, load) for replicas in plan.values()):
        pass
    leads = Counter(replicas[0] for replicas in plan.values())
    while sum(_pass_lead(replicas, leads) for replicas in plan.values()):
        pass
    return {name: replicas for name, replicas in plan.items() if replicas != current[name]}


def _crowding(broker: int, others: list[int], racks: Racks) -> int:
    """How many of the other replicas are in this broker's rack."""
    return sum(racks[other] == racks[broker] is not None for other in others)


def _best(others: list[int], racks: Racks, load: Counter[int]) -> int:
    """The broker for one more replica: in the emptiest rack, and then with the least load."""
    free = (broker for broker in racks if broker not in others)
    return min(free, key=lambda broker: (_crowding(broker, others, racks), load[broker], broker))


def _relieve(replicas: list[int], racks: Racks, load: Counter[int]) -> bool:
    """Move one replica if that is better for the racks or the balance, and say if it did."""
    for old in sorted(replicas, key=lambda broker: -load[broker]):
        others = [broker for broker in replicas if broker != old]
        new = _best(others, racks, load)
        before = _crowding(old, others, racks), load[old] - 1
        if (_crowding(new, others, racks), load[new]) < before:
            replicas[replicas.index(old)] = new
            load.update({old: -1, new: 1})
            return True
    return False


def _pass_lead(replicas: list[int], leads: Counter[int]) -> bool:
    """Prefer another replica as the leader if that evens the leaders out, and say if it did."""
    old, new = replicas[0], min(replicas, key=lambda broker: leads[broker])
    if leads[new] + 1 >= leads[old]:
        return False
    replicas.remove(new)
    replicas.insert(0, new)
    leads.update({old: -1, new: 1})
    return True
