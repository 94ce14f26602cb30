"""The offsets that describe one log."""


class LogOffsets:
    def __init__(self, start_offset: int, end_offset: int) -> None:
        self.log_start_offset = self.last_stable_offset = self.high_watermark = start_offset
        self.log_end_offset = end_offset
        self.recovery_point = self.first_dirty_offset = 0
