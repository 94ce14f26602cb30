"""What the loop over batches asks of a job."""

from abc import ABC, abstractmethod
from typing import Any

from pyspark.sql import DataFrame

from spark_jobs.checkpoint.position import JobPosition
from spark_jobs.sources.reader import BatchReader
from spark_jobs.sources.source import RecordSource


class StreamingJob(ABC):
    sources: list[RecordSource]
    has_state = False  # its results depend on the records of earlier batches
    watermark_delay_ms: int | None = None  # None for a job without a watermark
    reacts_to_watermark = False  # it needs a batch, even an empty one, when the watermark moves
    reads_in_order = False  # a rate limit must not change which of two records comes first
    survives_data_loss = False  # it can go on when records have expired unread
    rejected_at_upgrade: DataFrame | None = None  # what `prepare` drops from an older state

    @abstractmethod
    def prepare(self, reader: BatchReader) -> None:
        """Check the job against its checkpoint and its output. `reader` has no records."""

    @abstractmethod
    def write(self, reader: BatchReader) -> int:
        """Stage or send a batch's results, and give the number of duplicates among its records.

        The attempt may fail or never be committed. The next one then has the same number.
        """

    def notes(self) -> dict[str, Any]:
        """What to commit with the batch that was last written."""
        return {}

    def publish(self, position: JobPosition) -> None:  # noqa: B027
        """Show what a committed batch has staged. After a crash it is called again."""
