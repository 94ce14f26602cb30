"""An amount of memory that connections held. Kafka's class is MemoryPool (KIP-72).

The pool only keeps count, and each connection allocates its own buffers. While there is enough
memory, anyone may hold some for as long as they like. When it runs short, the pool first closes
the connections that hold memory without moving bytes. If that is not enough, a request waits in
line. A response exists already and cannot wait, so the largest holder is closed instead. A client
that stalls can therefore delay others, but only for a moment.

A request may grow only while all of it would fit. That way one request can always finish, and
requests that are half received never wait for each other in a circle.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from host.tasks import Tasks

FREE_BYTES = 16 << 10  # what a connection may hold without asking
ORDINARY_BYTES = 2 << 20  # larger requests leave an eighth of the pool to the ordinary ones

# A holder is slow if, between two checks, it moves less than 1/32 of the memory that it holds.
_CHECK_MS = 500
_LEAST_SHARE = 32


class MemoryHolder(Protocol):
    def moved_bytes(self) -> int:
        """Return a count that rises whenever bytes pass, in either direction."""

    def waits_for_loop(self) -> bool:
        """Whether it moves no bytes because the broker is busy, so that it is not to blame."""

    def granted(self) -> None:
        """Go on, since the memory that it waited for is now its own."""

    def evict(self, reason: str) -> None:
        """Close the connection, since the pool has taken its memory away."""


@dataclass(slots=True)
class _Allocation:
    """The memory that one holder has."""

    size_bytes: int = 0
    request_bytes: int = 0  # the whole size of the request for which it was granted
    moved_bytes: int | None = None  # at the last check
    excused: bool = False  # it is not slow, since it can move nothing until the broker answers

    @property
    def large_bytes(self) -> int:
        return self.size_bytes if self.request_bytes > ORDINARY_BYTES else 0


class _WaitingRequest(NamedTuple):
    rank: int  # the lowest goes first
    size_bytes: int
    request_bytes: int


class MemoryPool:
    def __init__(self, tasks: Tasks, limit_bytes: int, setting: str) -> None:
        """`setting` names the limit in the message that an evicted holder gets."""
        self.used_bytes = 0
        self._tasks = tasks
        self._limit_bytes = limit_bytes
        self._setting = setting
        self._allocations: dict[MemoryHolder, _Allocation] = {}
        self._large_bytes = 0  # the part of `used_bytes` that is held for large requests
        self._slow: dict[MemoryHolder, None] = {}
        self._line: dict[MemoryHolder, _WaitingRequest] = {}  # of ordinary requests
        self._large_line: dict[MemoryHolder, _WaitingRequest] = {}
        self._served_bytes = 0  # granted from `_line` so far; it makes newcomers rank later
        self._is_checking = False
        self._serving = False

    @property
    def is_short(self) -> bool:
        """Whether any request is waiting for memory."""
        return bool(self._line or self._large_line)

    def ask(self, holder: MemoryHolder, size_bytes: int, request_bytes: int) -> bool:
        """Raise a holder's memory to `size_bytes`, for a request of `request_bytes` in all.

        If it returns False, the holder is in line, and `granted` or `evict` will follow. Ordinary
        requests are served in the order in which they would finish if all in line arrived at the
        same rate, so a small one goes soon and none starves. Of the large ones, that which lacks
        the least goes first.
        """
        request_bytes = max(request_bytes, size_bytes)
        if not self.is_short and self._make_room(holder, request_bytes):
            self._set(holder, size_bytes, request_bytes)
            return True
        if request_bytes > ORDINARY_BYTES:
            line, rank = self._large_line, request_bytes - self._held_bytes(holder)
        else:
            line, rank = self._line, self._served_bytes + request_bytes * (len(self._line) + 1)
        line[holder] = _WaitingRequest(rank, size_bytes, request_bytes)
        self._serve_soon()
        return False

    def hold(self, holder: MemoryHolder, size_bytes: int, *, excused: bool = False) -> None:
        """Count memory that is in use already. This may evict any holder, even this one."""
        if not size_bytes:
            self.release(holder)
            return
        self._set(holder, size_bytes, 0).excused = excused
        for holders in (self._slow, self._allocations):
            if self.used_bytes > self._limit_bytes:
                self._evict_largest(holders)
        self._serve_soon()

    def release(self, holder: MemoryHolder) -> None:
        """Take back all of a holder's memory, and its place in line."""
        for table in (self._slow, self._line, self._large_line):
            table.pop(holder, None)
        if held := self._allocations.pop(holder, None):
            self.used_bytes -= held.size_bytes
            self._large_bytes -= held.large_bytes
        self._serve_soon()

    def _held_bytes(self, holder: MemoryHolder) -> int:
        return held.size_bytes if (held := self._allocations.get(holder)) else 0

    def _set(self, holder: MemoryHolder, size_bytes: int, request_bytes: int) -> _Allocation:
        held = self._allocations.get(holder) or self._allocations.setdefault(holder, _Allocation())
        self.used_bytes += size_bytes - held.size_bytes
        self._large_bytes -= held.large_bytes
        held.size_bytes, held.request_bytes = size_bytes, request_bytes
        self._large_bytes += held.large_bytes
        self._slow.pop(holder, None)
        if not self._is_checking:
            self._is_checking = True
            self._tasks.later(_CHECK_MS, self._find_slow_holders)
        return held

    def _fits(self, holder: MemoryHolder, request_bytes: int) -> bool:
        """Whether the whole of a request fits beside what the other holders have.

        While a large request waits, ordinary ones keep to their eighth, so that it gets room.
        """
        own = self._allocations.get(holder) or _Allocation()
        others_bytes = self.used_bytes - own.size_bytes
        if others_bytes and others_bytes + request_bytes > self._limit_bytes:
            return False
        if request_bytes <= ORDINARY_BYTES and not self._large_line:
            return True
        large_bytes = self._large_bytes - own.large_bytes
        eighth_bytes = self._limit_bytes // 8
        if request_bytes > ORDINARY_BYTES:
            like_bytes, room_bytes = large_bytes, self._limit_bytes - eighth_bytes
        else:
            like_bytes, room_bytes = others_bytes - large_bytes, eighth_bytes
        return not like_bytes or like_bytes + request_bytes <= room_bytes

    def _make_room(self, holder: MemoryHolder, request_bytes: int) -> bool:
        """Evict slow holders until a request fits, and return whether it does."""
        while not self._fits(holder, request_bytes):
            if not (slow := next((other for other in self._slow if other is not holder), None)):
                return False
            self._evict(slow)
        return True

    def _evict_largest(self, holders: Iterable[MemoryHolder]) -> None:
        for holder in sorted(holders, key=self._held_bytes, reverse=True):
            if self.used_bytes <= self._limit_bytes or len(self._allocations) == 1:
                return
            self._evict(holder)

    def _evict(self, holder: MemoryHolder) -> None:
        held_bytes = self._held_bytes(holder)
        self.release(holder)
        holder.evict(f"it sits on {held_bytes} bytes, and {self._setting} is used up")

    def _serve_soon(self) -> None:
        if self.is_short and not self._serving:
            self._serving = True
            self._tasks.soon(self._serve)

    def _serve(self) -> None:
        """Grant memory to those in line, in the order of their ranks."""
        self._serving = False
        for line in (self._large_line, self._line):
            blocked = False
            for holder, waiting in sorted(line.items(), key=lambda waiter: waiter[1].rank):
                if blocked and line is self._line:  # where nobody is halfway
                    break
                if holder not in line or (blocked and not self._is_halfway(holder)):
                    continue
                if not self._make_room(holder, waiting.request_bytes):
                    blocked = True
                    continue
                del line[holder]
                self._served_bytes += waiting.size_bytes if line is self._line else 0
                self._set(holder, waiting.size_bytes, waiting.request_bytes).moved_bytes = None
                self._tasks.soon(holder.granted)  # thousands may get their memory at once

    def _is_halfway(self, holder: MemoryHolder) -> bool:
        """Whether the pool has stopped a holder inside a large request. Such a one is not slow."""
        waiting, held = self._large_line.get(holder), self._allocations.get(holder)
        return bool(waiting and held and waiting.request_bytes == held.request_bytes)

    def _find_slow_holders(self) -> None:
        self._slow.clear()
        for holder, held in self._allocations.items():
            before, held.moved_bytes = held.moved_bytes, holder.moved_bytes()
            is_excused = held.excused or self._is_halfway(holder) or holder.waits_for_loop()
            if before is None or is_excused:
                continue
            if held.moved_bytes - before < held.size_bytes / _LEAST_SHARE:
                self._slow[holder] = None
        self._is_checking = bool(self._allocations)
        if self._is_checking:
            self._tasks.later(_CHECK_MS, self._find_slow_holders)
        self._serve_soon()
