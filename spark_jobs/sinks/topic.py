"""A topic that a job writes, through Spark's Kafka sink, which has no transactions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as fn

from spark_jobs.engine import records
from spark_jobs.engine.failures import RAISED
from spark_jobs.engine.kafka import KafkaAccess

_LIMIT = "max.message.bytes"
_DEFAULT_LIMIT = "1048588"
_DEFAULT_BUFFER_BYTES = 32 << 20
_MARGIN_BYTES = 64 << 10


class TopicSink:
    def __init__(self, kafka: KafkaAccess, name: str) -> None:
        self._kafka = kafka
        self.name = name

    def create(
        self, sources: Sequence[str], partitions: int | None = None, largest_bytes: int = 0
    ) -> None:
        """Create it unless it exists, with room for twice the largest record of `sources`."""
        if self.name not in self._kafka.topics():
            limits = (int(self._kafka.setting(each, _LIMIT, _DEFAULT_LIMIT)) for each in sources)
            largest_bytes = max(int(_DEFAULT_LIMIT), largest_bytes, *limits)
            limit = min(2 * largest_bytes + _MARGIN_BYTES, 2**31 - 1)
            self._kafka.create(self.name, partitions, {_LIMIT: str(limit)})

    @cached_property
    def limit_bytes(self) -> int:
        """The size of the largest record that can be sent."""
        limit = int(self._kafka.setting(self.name, _LIMIT, _DEFAULT_LIMIT))
        return min(limit, int(self._kafka.sink_options.get("kafka.max.request.size", limit)))

    def fits(self, names: Sequence[str]) -> Column:
        """Whether a record of these columns can be sent."""
        return records.size_bytes(names) <= self.limit_bytes

    def send_all(self, messages: DataFrame) -> None:
        """Compute every message before the first is sent, so that a failure there sends none."""
        stop = fn.raise_error(f"{RAISED}its result is too large for {self.name}")
        value = fn.when(self.fits(messages.columns), fn.col("value")).otherwise(stop)
        with computed(messages.withColumn("value", value)) as (ready, count):
            if count:
                self.send(ready)

    def send(self, messages: DataFrame) -> None:
        sizes = {
            "kafka.max.request.size": str(self.limit_bytes),
            "kafka.buffer.memory": str(max(self.limit_bytes, _DEFAULT_BUFFER_BYTES)),
        }
        options = sizes | self._kafka.sink_options | {"topic": self.name}
        messages.write.format("kafka").options(**options).save()


@contextmanager
def computed(frame: DataFrame) -> Iterator[tuple[DataFrame, int]]:
    """The frame, held in memory or on the executors' disks, and the number of its rows."""
    frame.persist()
    try:
        yield frame, frame.count()
    finally:
        frame.unpersist()
