"""Bounds the memory that one principal's groups, offsets and transactional ids take in a broker.

Each piece of state is charged to a principal, at an estimate of its size. Only a request that would
add state is ever refused, so a load always succeeds and what exists goes on working. New groups and
ids are refused before the limit is reached, which leaves room for the existing ones to grow.

A record names its principal in a header, which Kafka ignores, so a new coordinator charges the same
one. A record without that header is charged to the anonymous principal.
"""

import logging
from collections.abc import Hashable, Iterator, Sequence
from typing import TypeAlias

from broker.coordinators.runtime.work_queue import drain
from broker.network.request_context import ANONYMOUS
from host import Clock
from protocol.errors import Code, KafkaError

RecordHeaders: TypeAlias = Sequence[tuple[bytes, bytes | None]]

NEW_PERCENT = 80  # of the limit, from which on new groups and transactional ids are refused
_WARNING_INTERVAL_MS = 10_000
_PRINCIPAL = b"principal"

log = logging.getLogger(__name__)


def principal_headers(principal: str) -> tuple[tuple[bytes, bytes], ...]:
    return () if principal == ANONYMOUS else ((_PRINCIPAL, principal.encode()),)


def read_principal(headers: RecordHeaders) -> str:
    for name, content in headers:
        if name == _PRINCIPAL and content:
            return content.decode(errors="replace")
    return ANONYMOUS


class PrincipalLimit:
    """One kind of state in all of a broker's shards: its limit, and each principal's use."""

    def __init__(self, clock: Clock, kind: str, setting: str, max_bytes: int) -> None:
        self.kind = kind
        self.max_bytes = max_bytes
        self.used_bytes: dict[str, int] = {}
        self.refusals = 0
        self._clock = clock
        self._setting = setting
        self._quiet_until_ms = 0

    def add(self, principal: str, size_bytes: int) -> None:
        _add(self.used_bytes, principal, size_bytes)

    def check(self, principal: str, growth_bytes: int, *, is_new: bool = False) -> None:
        """Raise KafkaError unless the principal's state may grow by this much.

        `is_new` says that the growth is for a group or a transactional id that does not exist yet.
        """
        used_bytes = self.used_bytes.get(principal, 0)
        most_bytes = self.max_bytes * NEW_PERCENT // 100 if is_new else self.max_bytes
        if growth_bytes <= 0 or used_bytes + growth_bytes <= most_bytes:
            return
        self.refusals += 1
        rule = f"New ones are refused from {NEW_PERCENT}% of" if is_new else "They may not exceed"
        problem = (
            f"The {self.kind} of {principal!r} take {used_bytes} bytes in this broker. "
            f"{rule} {self._setting}, which is {self.max_bytes}."
        )
        if (now_ms := self._clock.monotonic_ms()) >= self._quiet_until_ms:
            self._quiet_until_ms = now_ms + _WARNING_INTERVAL_MS
            log.warning("A principal has reached a limit. %s", problem)
        raise KafkaError(Code.POLICY_VIOLATION, problem)

    def has_room(self, principal: str) -> bool:
        """Like `check`, for work whose size is not known beforehand, and which can be put off."""
        try:
            self.check(principal, 1)
        except KafkaError:
            return False
        return True


class Charges:
    """One shard's part of what a limit counts, which is given back when the shard is unloaded."""

    def __init__(self, limit: PrincipalLimit) -> None:
        self.check, self.has_room = limit.check, limit.has_room
        self._limit = limit
        self._used_bytes: dict[str, int] = {}
        self._by_item: dict[Hashable, tuple[str, int]] = {}

    def add(self, principal: str, size_bytes: int) -> None:
        """Charge for state whose holder will give the same amount back, as a negative one."""
        _add(self._used_bytes, principal, size_bytes)
        self._limit.add(principal, size_bytes)

    def set(self, item: Hashable, principal: str, size_bytes: int) -> None:
        """Charge for an item, in place of whatever was charged for it before."""
        if self._by_item.get(item) != (principal, size_bytes):
            self.drop(item)
            self._by_item[item] = principal, size_bytes
            self.add(principal, size_bytes)

    def drop(self, item: Hashable) -> None:
        if charged := self._by_item.pop(item, None):
            self.add(charged[0], -charged[1])

    def release(self) -> Iterator[None]:
        """Give everything back at once, and return the steps that free this object's memory."""
        while self._used_bytes:
            principal, size_bytes = self._used_bytes.popitem()
            self._limit.add(principal, -size_bytes)
        return drain(self._by_item)


def _add(used_bytes: dict[str, int], principal: str, size_bytes: int) -> None:
    if total_bytes := used_bytes.get(principal, 0) + size_bytes:
        used_bytes[principal] = total_bytes
    else:
        used_bytes.pop(principal, None)
