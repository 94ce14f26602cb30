"""Decides the settings of a restored topic. It does no I/O.

While its records are written, a topic has the RESTORING settings, under which the brokers neither
refuse, stamp nor delete any. It gets its final settings last. So a topic that still has the former
shows that its restore was cut off.
"""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field

from common.settings import MAX_LONG
from klamm.cli.admin.backups.contents import SavedTopic

_POLICY, _TIMESTAMP_TYPE = "cleanup.policy", "message.timestamp.type"
_AGE, _SIZE, _LARGEST = "retention.ms", "retention.bytes", "max.message.bytes"
_IN_SYNC = "min.insync.replicas"

# What the source's brokers gave a topic is set on it if the target's give it something else, or
# for a limit, something lower.
_LIMITS = (_AGE, _SIZE, _LARGEST, "delete.retention.ms", "min.compaction.lag.ms")
INHERITED = (_POLICY, _TIMESTAMP_TYPE, *_LIMITS)

RESTORING = {
    _POLICY: "delete",
    _AGE: "-1",
    _SIZE: "-1",
    _LARGEST: "2000000001",  # nobody else would choose this number
    _TIMESTAMP_TYPE: "CreateTime",
    "message.timestamp.before.max.ms": str(MAX_LONG),
    "message.timestamp.after.max.ms": str(MAX_LONG),
    "message.timestamp.difference.max.ms": str(MAX_LONG),
    "confluent.key.schema.validation": "false",
    "confluent.value.schema.validation": "false",
}
_NAMING_BROKERS = (
    "leader.replication.throttled.replicas",
    "follower.replication.throttled.replicas",
    "confluent.placement.constraints",
)


def is_restoring(own: Mapping[str, str]) -> bool:
    return own.get(_LARGEST) == RESTORING[_LARGEST]


@dataclass
class SettingsPlan:
    saved: SavedTopic
    name: str  # on the target
    present: Mapping[str, str]  # the values that the topic has there if nothing is set
    chosen: Mapping[str, str]  # by the user, and so never changed
    final: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def decide(self, replicas: int, now_ms: int) -> None:
        for key, value in self.saved.inherited.items():
            if _must_be_set(key, value, self.present.get(key)):
                self.final[key] = value
        self.final |= self.saved.settings
        for key in _NAMING_BROKERS:
            if self.final.pop(key, None):
                self.notes.append(f"{self.name} does not get {key}, which names brokers.")
        self.final |= self.chosen
        if _IN_SYNC not in self.chosen and self.number(_IN_SYNC) > replicas:
            self.final[_IN_SYNC] = str(replicas)
            self.notes.append(
                f"{self.name} gets {_IN_SYNC}={replicas}, as it has no more replicas."
            )
        if "delete" in self.final.get(_POLICY, self.present.get(_POLICY, "delete")):
            if self.saved.oldest_ms is not None:
                self._keep_records(_AGE, now_ms - self.saved.oldest_ms)
            self._keep_records(_SIZE, max(each.size_bytes for each in self.saved.partitions))

    @property
    def batch_bytes(self) -> int:
        """The size to which batches are held, unless one record has more."""
        limits = self.number(_LARGEST), self.number("segment.bytes")
        return min((each for each in limits if each > 0), default=1 << 20)

    def number(self, key: str) -> int:
        """A setting's final value. One that is no number is -1 here, and the brokers refuse it."""
        text = self.final.get(key, self.present.get(key, "")).strip()
        return int(text) if text.isdecimal() else -1

    def _keep_records(self, key: str, needed: int) -> None:
        """If a limit of retention would delete restored records at once, add what they need."""
        if not 0 <= (limit := self.number(key)) < needed:
            return
        if key in self.chosen:
            self.notes.append(f"With {key}={limit}, {self.name} will soon delete restored records.")
            return
        self.final[key] = str(min(limit + needed, MAX_LONG))
        self.notes.append(
            f"{self.name} gets {key}={self.final[key]}, as {limit} would delete restored records "
            f"at once. To let them go: klamm configs set --topic {shlex.quote(self.name)} "
            f"{key}={limit}"
        )


def _must_be_set(key: str, value: str, present: str | None) -> bool:
    if present is None or key not in _LIMITS:
        return value != present
    return int(present) >= 0 and not (value.isdecimal() and int(value) <= int(present))
