"""The log cleaner: picks the logs that most need compaction, and has a pass made over each.

Kafka's classes are LogCleaner and LogCleanerManager. It works in rounds. A round looks at every
log, queues those that need it most, and makes them durable with one checkpoint for all. Each of
log.cleaner.threads tasks takes logs from that queue, and has a helper process compact them.

Beside that it looks at the growing logs every second. It ends its back-off for one that has much
to clean, and throttles the producers of one on which it is too far behind.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

from host import Host
from host.helpers import HelperDiedError
from host.time_slice import TimeSlice, in_slices
from protocol.errors import KafkaError
from protocol.names import TopicPartition
from storage.cleaner.backlog import LogBacklog, began_before, has_large_active_segment, is_compacted
from storage.cleaner.throttle import CleanerThrottle
from storage.config import StorageConfig
from storage.errors import DamageError
from storage.log import retention
from storage.log.log import Log

# A log that has failed is left out for a time that doubles, so that others get their turn.
_FIRST_RETRY_MS, _LONGEST_RETRY_MS = 1000, 60_000

# A round's start costs time for every log. These limits keep that a small share of all the work.
_LEAST_QUEUED = 16
_QUEUED_SHARE = 8  # a round queues up to one log in so many
_LEAST_ROUND_MS = 1000
_ROUND_PER_START = 10  # a queue is given up after so many times as long as its making took

_WATCH_INTERVAL_MS = 1000
_WATCHED_PER_MS = 4  # with more logs than this rate allows, the interval is longer
_LOGGED_BYTES = 16 << 20  # a pass over less is logged only for debugging

logger = logging.getLogger(__name__)


class CleanerReport(NamedTuple):
    """The state of all compacted logs, for the metrics."""

    dirty_bytes: int  # that a pass could cover
    max_dirty_ratio: float
    waiting_bytes: int  # in finished segments that no pass may cover yet
    failed_partitions: int  # whose last pass has failed
    failed_bytes: int  # their dirty bytes
    behind_partitions: int


class _LogToClean(NamedTuple):
    """A log that has work to do. The greatest by the first four fields goes first."""

    due: bool  # true if it needs a pass, and false if only a survey
    behind: bool
    overdue: bool  # whether a record has waited for longer than max.compaction.lag.ms
    dirty_ratio: float
    backlog: LogBacklog


@dataclass(slots=True)
class _CleanerState:
    """What the cleaner remembers of one log between passes. A restart forgets it."""

    horizon_ms: int | None = None  # when its tombstones and markers may go, which takes a pass
    surveyed: bool = False  # whether that time also covers the passes before this start
    pause_ms: int = 0  # for how long it was left out after its last pass, if that has failed
    retry_ms: int = 0  # when it may be tried again
    rolled_ms: int = 0  # when the cleaner last rolled its active segment for its age
    watched_offset: int = -1  # its last stable offset when `watch` last looked


class LogCleaner:
    def __init__(self, host: Host, config: StorageConfig, logs: Callable[[], list[Log]]) -> None:
        self.throttle = CleanerThrottle(host.clock)
        self.cleaned_bytes = 0  # the dirty bytes that passes have covered
        self.active_ms = host.clock.monotonic_ms()  # when it last read a log or looked for work
        self._host, self._config, self._logs = host, config, logs
        self._states: WeakKeyDictionary[Log, _CleanerState] = WeakKeyDictionary()
        self._queue: list[_LogToClean] = []  # the next is at the end
        self._queue_ends_ms = 0
        self._choosing = asyncio.Lock()
        self._in_progress: set[TopicPartition] = set()
        self._wanted = asyncio.Event()  # ends the back-off
        self._behind: dict[TopicPartition, int] = {}  # with their dirty bytes
        self._log_count = 0
        self._read_bytes, self._watched_ms = 0, self.active_ms  # since `watch` last ran

    @property
    def is_enabled(self) -> bool:
        return self._config.cleaner_enable and self._config.cleaner_threads > 0

    def start(self) -> list[asyncio.Task[None]]:
        """Begin the work in the background. Cancel the tasks to end it."""
        if not self.is_enabled:
            return []
        tasks, threads = self._host.tasks, range(self._config.cleaner_threads)
        watching = tasks.every(self._watch_interval_ms, self.watch, "watching compacted logs")
        return [watching, *(tasks.supervise("compaction", self._work) for _ in threads)]

    async def _work(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(max(self._config.cleaner_backoff_ms, 1) / 1000):
                    await self._wanted.wait()
            self._wanted.clear()
            await self.run()

    async def run(self) -> None:
        """Clean one log after another, until none needs it."""
        time_slice = TimeSlice(self._host.clock)
        while await self.run_once():
            await time_slice.pause_if_over()

    async def run_once(self) -> bool:
        """Clean or survey the log that needs it most. Returns False if none needs either."""
        async with self._choosing:
            if not self._queue or self._host.clock.monotonic_ms() > self._queue_ends_ms:
                await self._begin_round()
            if not self._queue:
                return False
            chosen = self._queue.pop()
        self._in_progress.add(partition := chosen.backlog.log.partition)
        try:
            await self._clean(chosen)
        finally:
            self._in_progress.remove(partition)
        if retention.has_hidden_segments(log := chosen.backlog.log):
            with suppress(KafkaError):
                await retention.delete_hidden_segments(log)
        return True

    def is_cleaning(self, log: Log) -> bool:
        """Whether a pass is under way. If so, it deletes the log's expired segments at its end.

        Deleting them meanwhile would abort the pass, and a long one might never come to its end.
        """
        return log.partition in self._in_progress

    # Choosing

    async def _begin_round(self) -> None:
        clock, logs, found = self._host.clock, self._logs(), []
        self._queue = []
        self.active_ms = began_ms = clock.monotonic_ms()
        async for log in in_slices(clock, logs):
            if is_compacted(log) and log.partition not in self._in_progress:
                with suppress(KafkaError), log.local.guard():
                    if candidate := self._assess(log, clock.now_ms()):
                        found.append(candidate)
        found.sort(key=lambda candidate: candidate[:4], reverse=True)
        del found[max(_LEAST_QUEUED, len(logs) // _QUEUED_SHARE) :]
        self._queue = (await self._make_durable(found))[::-1]
        now_ms = clock.monotonic_ms()
        self._queue_ends_ms = now_ms + max(_LEAST_ROUND_MS, _ROUND_PER_START * (now_ms - began_ms))
        if len(self._queue) > 1 and self._config.cleaner_threads > 1:
            self._wanted.set()

    def _state(self, log: Log) -> _CleanerState:
        return self._states.get(log) or self._states.setdefault(log, _CleanerState())

    def _assess(self, log: Log, now_ms: int) -> _LogToClean | None:
        """Decide whether a log needs a pass or a survey.

        It needs a pass if enough of it is dirty, if a record has waited for max.compaction.lag.ms,
        or if tombstones have expired. The active segment is rolled if it holds such a late record.
        """
        state = self._state(log)
        if now_ms < state.retry_ms:
            return None
        late_ms = now_ms - log.config.max_compaction_lag_ms
        # Roll at most once in each lag, or records with old timestamps would get a segment each.
        if state.rolled_ms < late_ms and began_before(log, log.segments[-1], late_ms):
            state.rolled_ms = now_ms
            log.roll()
        if len(log.segments) == 1 or not (backlog := LogBacklog(log, now_ms)).spans:
            return None
        expired = state.horizon_ms is not None and state.horizon_ms <= now_ms
        if backlog.is_overdue or expired or backlog.is_dirty_enough:
            ratio = backlog.dirty_ratio
            return _LogToClean(True, backlog.is_behind, backlog.is_overdue, ratio, backlog)
        has_clean_part = log.offsets.first_dirty_offset > backlog.spans[0].segment.base_offset
        if has_clean_part and not state.surveyed:
            return _LogToClean(False, False, False, 0, backlog)
        return None

    async def _make_durable(self, found: list[_LogToClean]) -> list[_LogToClean]:
        """Do what `Log.make_durable` does, for many logs. Returns those for which it has worked.

        Before older records go, those that supersede them must be safe from a power loss, and so
        must the markers of their transactions. And above the saved recovery point, a start would
        take a gap for a lost write.
        """
        clock, logs = self._host.clock, [each.backlog.log for each in found if each.due]
        wanted = [(log, log.offsets.high_watermark) for log in logs]
        async for log, offset in in_slices(clock, wanted):
            if _needs_flush(log, offset):
                log.flusher.request()  # so that the fsyncs of many logs run side by side
        async for log, offset in in_slices(clock, wanted):
            if _needs_flush(log, offset):
                await log.flusher.complete()
        for directory in dict.fromkeys(log.local.directory for log in logs):
            try:
                await directory.save_checkpoints()
            except OSError as error:  # the process is out of file descriptors
                logger.warning("Compaction has to wait: %s", error)
                return []
        return found

    # Cleaning

    async def _clean(self, chosen: _LogToClean) -> None:
        # A broker that has nothing to compact never loads the code for it.
        from storage.cleaner.cleaning_pass import CleaningAbortedError, CleaningPass

        clock, backlog, log = self._host.clock, chosen.backlog, chosen.backlog.log
        state, began_ms = self._state(log), clock.monotonic_ms()
        cleaning = CleaningPass(self._config, backlog, self._note_read)
        try:
            work = cleaning.run if chosen.due else cleaning.survey
            state.horizon_ms = await work(clock.now_ms())
        except Exception as error:
            if cleaning.is_aborted():
                # The helper may have met any error, if the files changed between two of its reads.
                logger.debug("The pass over %s is given up: %r", log.partition, error)
                return
            state.pause_ms = min(max(2 * state.pause_ms, _FIRST_RETRY_MS), _LONGEST_RETRY_MS)
            state.retry_ms = clock.now_ms() + state.pause_ms
            if not isinstance(
                error, CleaningAbortedError | KafkaError | DamageError | HelperDiedError
            ):
                raise
            logger.error("Cannot compact %s, and will try again later: %s", log.partition, error)
            if isinstance(error, DamageError):
                with suppress(KafkaError):  # the directory has reported its failure
                    await log.repair(error)
            return
        state.pause_ms, state.retry_ms, state.surveyed = 0, 0, True
        if chosen.due:
            state.watched_offset = -1  # the log has shrunk, so its active segment may now be half
            self.cleaned_bytes += backlog.dirty_bytes - backlog.bytes_still_dirty()
            _log_pass(backlog, clock.monotonic_ms() - began_ms)

    def _note_read(self, size_bytes: int) -> None:
        self._read_bytes += size_bytes
        self.active_ms = self._host.clock.monotonic_ms()

    # Watching

    def _watch_interval_ms(self) -> int:
        return max(_WATCH_INTERVAL_MS, self._log_count // _WATCHED_PER_MS)

    async def watch(self) -> None:
        """Roll, clean soon or throttle those logs that have grown so much that they need it."""
        clock, logs, behind = self._host.clock, self._logs(), {}
        self._log_count, now_ms = len(logs), clock.monotonic_ms()
        if self._in_progress:
            self.throttle.note_reading(self._read_bytes, now_ms - self._watched_ms)
        self._read_bytes, self._watched_ms = 0, now_ms
        async for log in in_slices(clock, [log for log in logs if log.config.compacts]):
            with suppress(KafkaError):
                if (backlog := self._backlog_if_changed(log)) and backlog.is_urgent:
                    self._wanted.set()
                    if backlog.is_behind and not self._state(log).pause_ms:
                        behind[log.partition] = backlog.dirty_bytes
        _log_throttling(self._behind, behind)
        self._behind = behind
        self.throttle.apply_to(behind)

    def _backlog_if_changed(self, log: Log) -> LogBacklog | None:
        state, offset = self._state(log), log.offsets.last_stable_offset
        is_unchanged = offset == state.watched_offset and log.partition not in self._behind
        if is_unchanged or not is_compacted(log):
            return None
        state.watched_offset = offset
        with log.local.guard():
            if has_large_active_segment(log):
                log.roll()
            return LogBacklog(log, self._host.clock.now_ms())

    async def report(self) -> CleanerReport:
        clock = self._host.clock
        dirty_bytes = waiting_bytes = failed = failed_bytes = 0
        max_ratio = 0.0
        async for log in in_slices(clock, self._logs()):
            if not is_compacted(log):
                continue
            with suppress(KafkaError), log.local.guard():
                backlog = LogBacklog(log, clock.now_ms())
                dirty_bytes += backlog.dirty_bytes
                waiting_bytes += backlog.waiting_bytes()
                max_ratio = max(max_ratio, backlog.dirty_ratio)
                if self._state(log).pause_ms:
                    failed, failed_bytes = failed + 1, failed_bytes + backlog.dirty_bytes
        behind = len(self._behind)
        return CleanerReport(dirty_bytes, max_ratio, waiting_bytes, failed, failed_bytes, behind)


def _needs_flush(log: Log, offset: int) -> bool:
    return log.offsets.recovery_point < offset or not log.flusher.is_settled


def _log_pass(backlog: LogBacklog, elapsed_ms: int) -> None:
    log, until_offset = backlog.log, backlog.spans[-1].until_offset
    left_bytes = sum(each.size_bytes for each in log.segments if each.base_offset < until_offset)
    logger.log(
        logging.INFO if backlog.size_bytes >= _LOGGED_BYTES else logging.DEBUG,
        "Compacted %s up to offset %d, from %.1f MB to %.1f MB, in %.1f s",
        *(log.partition, log.offsets.first_dirty_offset),
        *(backlog.size_bytes / 1e6, left_bytes / 1e6, elapsed_ms / 1000),
    )


def _log_throttling(before: dict[TopicPartition, int], behind: dict[TopicPartition, int]) -> None:
    for partition, dirty_bytes in behind.items():
        if partition not in before:
            logger.warning(
                "Compaction of %s is %d MB behind, so its producers are throttled if this broker "
                "leads it. With several such partitions, a higher log.cleaner.threads may help.",
                *(partition, dirty_bytes // 1_000_000),
            )
    for partition in before:
        if partition not in behind:
            logger.info("The producers of %s are not throttled for compaction any more", partition)
