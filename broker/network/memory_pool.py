"""An amount of memory that connections share.

While there is enough, nobody is hurried. When it runs short, those that sit on theirs without
moving bytes are closed. After them, a request waits in line; a response, which exists already,
displaces the largest. So whoever stalls can delay others, but only for a moment.

A request may grow only while all of it would fit. Then one of them can always end, and requests
that are half there never wait for each other in a circle.
"""

from typing import NamedTuple, Protocol

from host.tasks import Tasks

FREE_BYTES = 16 << 10  # what a connection may hold without asking
ORDINARY_BYTES = 2 << 20  # requests above this leave an eighth of the budget to the others

_TICK_MS = 500
_LEAST_SHARE = 32  # a holder is slow if it moves less than this part of its memory in a tick


class MemoryHolder(Protocol):
    def moved_bytes(self) -> int: ...

    def granted(self) -> None:
        """The memory that it waited for is its own now."""

    def evict(self, reason: str) -> None: ...


class _Allocation:
    __slots__ = ("excused", "moved_bytes", "request_bytes", "size_bytes")

    def __init__(self) -> None:
        self.size_bytes = 0
        self.request_bytes = 0  # all of the request for which it was granted
        self.moved_bytes: int | None = None  # at the last tick
        self.excused = False  # it has nothing to move until the broker answers

    @property
    def large_bytes(self) -> int:
        return self.size_bytes if self.request_bytes > ORDINARY_BYTES else 0


class _WaitingRequest(NamedTuple):
    rank: int  # the lowest goes first
    size_bytes: int
    request_bytes: int


class MemoryPool:
    def __init__(self, tasks: Tasks, limit_bytes: int, setting: str) -> None:
        self.used_bytes = 0
        self._tasks = tasks
        self._limit_bytes = limit_bytes
        self._setting = setting
        self._shares: dict[MemoryHolder, _Allocation] = {}
        self._large_bytes = 0  # of `used_bytes`
        self._slow: dict[MemoryHolder, None] = {}
        self._line: dict[MemoryHolder, _WaitingRequest] = {}
        self._large_line: dict[MemoryHolder, _WaitingRequest] = {}
        self._served_bytes = 0  # the clock by which a place in `_line` ages
        self._ticking = False
        self._serving = False

    @property
    def is_short(self) -> bool:
        return bool(self._line or self._large_line)

    def ask(self, holder: MemoryHolder, size_bytes: int, request_bytes: int) -> bool:
        """Raise a share for the sake of a request. If False, `granted` or `evict` will follow.

        Ordinary requests go in the order in which they would end if all in line were served at
        one rate: a small one soon, and every one in time. Of large ones, the nearest its end goes.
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
        """Note what is in use already. It may evict any holder, this one too."""
        if not size_bytes:
            self.release(holder)
            return
        self._set(holder, size_bytes, 0).excused = excused
        while self.used_bytes > self._limit_bytes and len(self._shares) > 1:
            self._evict(max(self._slow or self._shares, key=self._held_bytes))
        self._serve_soon()

    def release(self, holder: MemoryHolder) -> None:
        for table in (self._slow, self._line, self._large_line):
            table.pop(holder, None)
        if share := self._shares.pop(holder, None):
            self.used_bytes -= share.size_bytes
            self._large_bytes -= share.large_bytes
        self._serve_soon()

    def _held_bytes(self, holder: MemoryHolder) -> int:
        return share.size_bytes if (share := self._shares.get(holder)) else 0

    def _set(self, holder: MemoryHolder, size_bytes: int, request_bytes: int) -> _Allocation:
        share = self._shares.get(holder) or self._shares.setdefault(holder, _Allocation())
        self.used_bytes += size_bytes - share.size_bytes
        self._large_bytes -= share.large_bytes
        share.size_bytes, share.request_bytes = size_bytes, request_bytes
        self._large_bytes += share.large_bytes
        self._slow.pop(holder, None)
        if not self._ticking:
            self._ticking = True
            self._tasks.later(_TICK_MS, self._tick)
        return share

    def _fits(self, holder: MemoryHolder, request_bytes: int) -> bool:
        """While a large request waits, the others keep to their eighth, so that it gets room."""
        own = self._shares.get(holder) or _Allocation()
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
        while not self._fits(holder, request_bytes):
            if not (slow := next((other for other in self._slow if other is not holder), None)):
                return False
            self._evict(slow)
        return True

    def _evict(self, holder: MemoryHolder) -> None:
        held_bytes = self._held_bytes(holder)
        self.release(holder)
        holder.evict(f"it sits on {held_bytes} bytes, and {self._setting} is used up")

    def _serve_soon(self) -> None:
        if self.is_short and not self._serving:
            self._serving = True
            self._tasks.soon(self._serve)

    def _serve(self) -> None:
        self._serving = False
        for line in (self._large_line, self._line):
            blocked = False
            for holder, claim in sorted(line.items(), key=lambda waiter: waiter[1].rank):
                if holder not in line or (blocked and not self._is_halfway(holder)):
                    continue
                if not self._make_room(holder, claim.request_bytes):
                    blocked = True
                    continue
                del line[holder]
                self._served_bytes += claim.size_bytes if line is self._line else 0
                self._set(holder, claim.size_bytes, claim.request_bytes).moved_bytes = None
                holder.granted()

    def _is_halfway(self, holder: MemoryHolder) -> bool:
        """Whether it waits for more of a large request. That is our doing, so it is not slow."""
        claim, share = self._large_line.get(holder), self._shares.get(holder)
        return bool(claim and share and claim.request_bytes == share.request_bytes)

    def _tick(self) -> None:
        self._slow.clear()
        for holder, share in self._shares.items():
            before, share.moved_bytes = share.moved_bytes, holder.moved_bytes()
            if before is None or share.excused or self._is_halfway(holder):
                continue
            if share.moved_bytes - before < share.size_bytes / _LEAST_SHARE:
                self._slow[holder] = None
        self._ticking = bool(self._shares)
        if self._ticking:
            self._tasks.later(_TICK_MS, self._tick)
        self._serve_soon()
