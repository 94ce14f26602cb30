"""The search for a record on which a batch fails, such as one that the job's SQL divides by.

Spark does not say which record it was. So the failed batch is run again in smaller ones, which are
committed as they succeed, until a batch of one record fails. That record is rejected.
"""

from typing import NamedTuple

from protocol.names import TopicPartition
from spark_jobs.checkpoint.position import MicroBatch
from spark_jobs.engine.failures import SparkError
from spark_jobs.offsets import Offsets, next_step, remaining

_PIECES = 8  # into which a failed batch is cut
_FAILURES_OF_A_MISTAKE = 3  # if a new job fails on its first records, it is the job that is wrong
_MAX_FAILING_RECORDS = 100  # in one batch


class FailingRecord(NamedTuple):
    partition: TopicPartition
    offset: int
    reason: str


class FailureSearch:
    def __init__(self) -> None:
        self._failures_of_logic = 0
        self.failing_records: list[
            FailingRecord
        ] = []  # they come just before the next batch, and go with it
        self._end: Offsets = {}  # of the batch that failed last
        self._size = 0

    @property
    def is_on(self) -> bool:
        return bool(self._end or self.failing_records)

    def skipped(self) -> Offsets:
        """The offsets after the failing records, where the next batch starts."""
        return {each.partition: each.offset + 1 for each in self.failing_records}

    def step(self, start: Offsets, round_end: Offsets) -> Offsets | None:
        """Where the next batch ends, or None if no search is on."""
        if self.failing_records:
            size = int(len(self.failing_records) < _MAX_FAILING_RECORDS)
            return next_step(start, round_end, size, in_order=True)
        return next_step(start, self._end, self._size, in_order=True) if self._end else None

    def narrow(self, batch: MicroBatch, error: SparkError) -> None:
        """Make the next batch smaller than this failed one, or raise if no record is to blame."""
        size, reason = remaining(batch.start, batch.end), error.reason_to_reject()
        if reason is None or not size:
            raise error
        if size > 1:
            self._end, self._size = batch.end, max(1, size // _PIECES)
            return
        [partition] = (each for each, end in batch.end.items() if batch.start[each] < end)
        self.failing_records.append(FailingRecord(partition, batch.start[partition], reason))
        self._failures_of_logic += not error.is_unreadable_record
        if batch.number == 0 and self._failures_of_logic >= _FAILURES_OF_A_MISTAKE:
            raise error

    def passed(self, offsets: Offsets) -> None:
        """Note a commit. The search ends once a failing record, or the failed batch, is passed."""
        if self.failing_records or not remaining(offsets, self._end):
            self.failing_records, self._end = [], {}
