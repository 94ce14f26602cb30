"""Runs one log's rounds of fsyncs, one at a time, for as long as anyone has asked for one.

Whoever asks during a round is served by the next. A round that has only the newest records to sync
is shared with other logs (shared_flushes.py), and any other gets a task of its own. What a round
consists of is the matter of storage/log/flusher.py.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Protocol

from common.backoff import Backoff
from host.disk import PreparedSync
from storage.log.local_log import LocalLog
from storage.shared_flushes import interrupted_flush


class RoundSteps(Protocol):
    """The log's `LogFlusher`, which describes these methods."""

    def may_share(self) -> bool: ...
    def prepare_shared_round(self) -> tuple[PreparedSync, int]: ...
    def mark_flushed(self, end_offset: int) -> None: ...
    async def try_round(self, backoff: Backoff) -> bool: ...


class _SharedRound(NamedTuple):
    """What the log's part in a shared round covers, and who waits for it."""

    version: int
    end_offset: int
    waiting: list[Callable[[], None]]


class FlushScheduler:
    """It lasts from a first request until no round is running or requested, and then calls back."""

    __slots__ = ("_ended", "_local", "_shared", "_steps", "_waiting")

    def __init__(self, local: LocalLog, steps: RoundSteps, ended: Callable[[], None]) -> None:
        self._local = local
        self._steps = steps
        self._ended = ended
        self._waiting: list[Callable[[], None]] | None = None  # None unless a round is requested
        self._shared: _SharedRound | None = None

    def request(self, then: Callable[[], None] | None) -> None:
        if self._waiting is None:
            self._waiting = []
        if then:
            self._waiting.append(then)

    def go_on(self, may_share: bool = True) -> None:
        """Start or join the next round, or end. Call this once, after the first request."""
        local = self._local
        if self._waiting is None or local.closed:
            self._ended()
        elif may_share and self._steps.may_share():
            local.directory.shared_flushes.add(self)
        else:
            task = local.host.tasks.spawn(self._run_own_round())
            task.add_done_callback(self._end_if_cancelled)

    def _end_if_cancelled(self, task: asyncio.Task[None]) -> None:
        if task.cancelled():
            self._ended()

    def begin_shared_round(self) -> PreparedSync | None:
        """Return the fsync that this log needs, or None if it starts its own round after all."""
        if self._steps.may_share() and self._waiting is not None:
            with suppress(OSError):  # its own round will deal with that
                sync, end_offset = self._steps.prepare_shared_round()
                self._shared = _SharedRound(self._local.version, end_offset, self._waiting)
                self._waiting = None
                return sync
        self.go_on(may_share=False)
        return None

    def end_shared_round(self, error: OSError | None) -> None:
        """Move the recovery point, unless the fsync has failed or the log has changed meanwhile."""
        local, shared, is_flushed = self._local, self._shared, False
        assert shared
        try:
            if error:
                local.fail(error)
            elif shared.version == local.version:
                self._steps.mark_flushed(shared.end_offset)
                is_flushed = True
        except OSError as missing:
            local.fail(missing)
        except Exception as fault:
            local.fail(interrupted_flush())
            local.host.tasks.on_fault(fault)
        self._end_round(shared.waiting, is_flushed)
        self.go_on(may_share=is_flushed)

    async def _run_own_round(self) -> None:
        """Repeat it until it succeeds, or the log has closed."""
        local, backoff, is_flushed = self._local, Backoff(), False
        try:
            while not (is_flushed or local.closed):
                await local.changes.until(lambda: not local.changes.holds_flushes)
                async with local.directory.flush_slots:
                    waiting, self._waiting = self._waiting or [], None
                    may_begin = not (local.closed or local.changes.holds_flushes)
                    is_flushed = may_begin and await self._steps.try_round(backoff)
                self._end_round(waiting, is_flushed)
        except Exception as fault:
            local.fail(interrupted_flush())
            local.host.tasks.on_fault(fault)
        self.go_on()

    def _end_round(self, waiting: list[Callable[[], None]], is_flushed: bool) -> None:
        if is_flushed:
            for then in waiting:
                self._local.host.tasks.soon(then)
        else:
            self._waiting = waiting + (self._waiting or [])
