"""The offsets that describe one log. This class alone changes them, and asserts their order:

    log_start_offset <= last_stable_offset <= high_watermark <= log_end_offset

Kafka keeps the same offsets as fields of UnifiedLog and LocalLog. What the leader knows of its
followers decides how far the high watermark may advance. That is worked out in
`Partition.maybe_advance_high_watermark`, in broker/replication/partition.py.
"""

from storage.producer_state.producers import ProducerStates


class LogOffsets:
    def __init__(self, start_offset: int, end_offset: int) -> None:
        # The first offset that may be read. Records below it are deleted, if not yet from disk.
        self.log_start_offset = start_offset
        # Every transaction below it has ended. A read_committed consumer reads up to here.
        self.last_stable_offset = start_offset
        # Every in-sync replica has what lies below it. Other consumers read up to here.
        self.high_watermark = start_offset
        # The offset that the next record gets. Followers read up to here.
        self.log_end_offset = end_offset
        # What lies below it has been flushed, and survives a power loss.
        self.recovery_point = 0
        # The cleaner has compacted what lies below it.
        self.first_dirty_offset = 0

    def restore(self, start_offset: int, high_watermark: int, producers: ProducerStates) -> None:
        """Take up the saved offsets of a log that has just been loaded.

        This is the one place where the order may not hold: a power loss can take records that
        were deleted but never flushed, and leave the start beyond the end. The log's directory
        then empties such a log before anyone can use it.
        """
        self.advance_high_watermark(max(high_watermark, start_offset), producers)
        self.log_start_offset = max(self.log_start_offset, start_offset)
        self.last_stable_offset = max(self.last_stable_offset, start_offset)

    def advance_log_end_offset(self, offset: int) -> None:
        assert offset >= self.log_end_offset
        self.log_end_offset = offset

    def advance_high_watermark(self, offset: int, producers: ProducerStates) -> None:
        """Raise the high watermark, at most to the log's end, and the last stable offset too."""
        if offset > self.high_watermark:
            self.high_watermark = self.last_stable_offset = min(offset, self.log_end_offset)
            if producers.unstable:
                self.update_last_stable_offset(producers)

    def update_last_stable_offset(self, producers: ProducerStates) -> None:
        stable_offset = producers.stable_offset(self.high_watermark)
        self.last_stable_offset = max(stable_offset, self.log_start_offset)
        self._assert_order()

    def advance_log_start_offset(self, offset: int) -> bool:
        """Raise the log start offset, at most to the high watermark. Returns whether it moved."""
        offset = min(offset, self.high_watermark)
        if offset <= self.log_start_offset:
            return False
        self.log_start_offset = offset
        self.last_stable_offset = max(self.last_stable_offset, offset)
        self._assert_order()
        return True

    def mark_flushed(self, offset: int) -> None:
        assert offset <= self.log_end_offset
        self.recovery_point = offset

    def mark_cleaned(self, offset: int) -> None:
        assert offset <= self.log_end_offset
        self.first_dirty_offset = offset

    def begin_truncation(self, offset: int) -> None:
        """Stop counting anything above `offset` as committed, flushed or compacted.

        These lower offsets must be saved before the batches are removed, and a lower log start
        offset only afterwards. So the offsets are out of order until `end_truncation` or
        `start_at`.
        """
        self.high_watermark = min(self.high_watermark, offset)
        self.recovery_point = min(self.recovery_point, offset)
        self.first_dirty_offset = min(self.first_dirty_offset, offset)

    def end_truncation(self, offset: int) -> None:
        """Note that the log now ends at `offset`."""
        self.log_start_offset = min(self.log_start_offset, offset)
        self.last_stable_offset = min(self.last_stable_offset, self.high_watermark)
        self.log_end_offset = offset
        self._assert_order()

    def start_at(self, offset: int) -> None:
        """Note that the log is now empty, and goes on from `offset`."""
        self.log_start_offset = self.last_stable_offset = offset
        self.high_watermark = self.log_end_offset = offset

    def _assert_order(self) -> None:
        assert self.log_start_offset <= self.last_stable_offset <= self.high_watermark, vars(self)
        assert self.high_watermark <= self.log_end_offset, vars(self)
