"""An amount of memory that connections share.

While there is enough, nobody is hurried. When it runs short, those that sit on theirs without
moving bytes are closed. After them, a request waits in line, the smallest first; a response, which
exists already, displaces the largest. So whoever stalls can delay others, but only for a moment.
"""

from typing import Protocol

from host.tasks import Tasks

FREE_BYTES = 16 << 10  # what a connection may hold without asking
ORDINARY_BYTES = 2 << 20  # a request above this leaves an eighth of the budget to smaller ones

_TICK_MS = 500
_LEAST_SHARE = 32  # a holder is slow if it moves less than this part of its memory in a tick


class Holder(Protocol):
    def moved_bytes(self) -> int: ...

    def granted(self) -> None:
        """The memory that it waited for is its own now."""

    def evict(self, reason: str) -> None: ...


class _Share:
    __slots__ = ("moved_bytes", "size_bytes")

    def __init__(self) -> None:
        self.size_bytes = 0
        self.moved_bytes: int | None = None  # at the last tick


class Budget:
    def __init__(self, tasks: Tasks, limit_bytes: int, setting: str) -> None:
        self.used_bytes = 0
        self._tasks = tasks
        self._limit_bytes = limit_bytes
        self._setting = setting
        self._shares: dict[Holder, _Share] = {}
        self._slow: dict[Holder, None] = {}
        self._line: dict[Holder, tuple[int, int]] = {}  # the request's size, and what it asks for
        self._ticking = False
        self._serving = False

    @property
    def is_short(self) -> bool:
        return bool(self._line)

    def ask(self, holder: Holder, size_bytes: int, request_bytes: int) -> bool:
        """Raise a share for the sake of a request. If False, `granted` or `evict` will follow."""
        if not self._line and self._make_room(holder, size_bytes, request_bytes):
            self._set(holder, size_bytes)
            return True
        self._line[holder] = request_bytes, size_bytes
        self._serve_soon()
        return False

    def hold(self, holder: Holder, size_bytes: int) -> None:
        """Note what is in use already. It may evict any holder, this one too."""
        if not size_bytes:
            self.release(holder)
            return
        self._set(holder, size_bytes)
        while self.used_bytes > self._limit_bytes and len(self._shares) > 1:
            self._evict(
                next(iter(self._slow), None)
                or max(self._shares, key=lambda other: self._shares[other].size_bytes)
            )
        self._serve_soon()

    def release(self, holder: Holder) -> None:
        self._slow.pop(holder, None)
        self._line.pop(holder, None)
        if share := self._shares.pop(holder, None):
            self.used_bytes -= share.size_bytes
        self._serve_soon()

    def _set(self, holder: Holder, size_bytes: int) -> None:
        share = self._shares.get(holder) or self._shares.setdefault(holder, _Share())
        self.used_bytes += size_bytes - share.size_bytes
        share.size_bytes = size_bytes
        self._slow.pop(holder, None)
        if not self._ticking:
            self._ticking = True
            self._tasks.later(_TICK_MS, self._tick)

    def _make_room(self, holder: Holder, size_bytes: int, request_bytes: int) -> bool:
        room_bytes = self._limit_bytes - size_bytes
        if request_bytes > ORDINARY_BYTES:
            room_bytes -= self._limit_bytes // 8
        own_bytes = share.size_bytes if (share := self._shares.get(holder)) else 0
        while self.used_bytes - own_bytes > max(room_bytes, 0):
            if not (slow := next((other for other in self._slow if other is not holder), None)):
                return False
            self._evict(slow)
        return True

    def _evict(self, holder: Holder) -> None:
        held_bytes = self._shares[holder].size_bytes
        self.release(holder)
        holder.evict(f"it sits on {held_bytes} bytes, and {self._setting} is used up")

    def _serve_soon(self) -> None:
        if self._line and not self._serving:
            self._serving = True
            self._tasks.soon(self._serve)

    def _serve(self) -> None:
        """Among equals, whoever has come furthest goes first, and so ends and frees its share."""
        line = self._line
        for holder in sorted(line, key=lambda waiter: (line[waiter][0], -line[waiter][1])):
            if holder in line:
                request_bytes, size_bytes = line[holder]
                if not self._make_room(holder, size_bytes, request_bytes):
                    break
                del line[holder]
                self._set(holder, size_bytes)
                self._shares[holder].moved_bytes = None
                holder.granted()
        self._serving = False

    def _tick(self) -> None:
        self._slow.clear()
        for holder, share in self._shares.items():
            before, share.moved_bytes = share.moved_bytes, holder.moved_bytes()
            if before is not None and share.moved_bytes - before < share.size_bytes / _LEAST_SHARE:
                self._slow[holder] = None
        self._ticking = bool(self._shares)
        if self._ticking:
            self._tasks.later(_TICK_MS, self._tick)
        self._serve_soon()
