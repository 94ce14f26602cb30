"""The brokers' wall clock, which a test can move ahead, and the timestamps that follow it.

The monotonic clock never moves. It times connections, requests, logins, quotas and replication,
where the other side lives in real time.

A client's clock does not move either, so after a jump it would write records that are old from the
start. Retention would delete them, and a limit on timestamps would refuse them. So a record that
carries the machine's present time is stored with the brokers' present time.
"""

from functools import partial
from typing import Any

from broker.network.request_context import Handler, RequestContext
from host.real.clock import RealClock
from protocol import apis
from protocol.errors import KafkaError
from protocol.records.batch import HEADER_BYTES, MAGIC, assemble, crc_matches, read_header
from protocol.records.record import read_records, rebuild_batch

_PRESENT_MS = 300_000  # for how long a producer may try to send a record, by librdkafka's default


class MovableClock(RealClock):
    def __init__(self) -> None:
        self.ahead_ms = 0

    def now_ms(self) -> int:
        return super().now_ms() + self.ahead_ms

    def advance(self, step_ms: int) -> None:
        self.ahead_ms += step_ms

    def reset(self) -> None:
        self.ahead_ms = 0

    def intercept(self, handle: Handler) -> Handler:
        """Wrap a broker's handler, so that the records which it is sent keep up with this clock."""
        return partial(self._serve, handle)

    def _serve(self, handle: Handler, context: RequestContext, request: Any) -> Any:
        if self.ahead_ms and context.api is apis.PRODUCE:
            for topic in request.topic_data:
                for data in topic.partition_data:
                    data.records = data.records and self._moved(data.records)
        return handle(context, request)

    def _moved(self, batch: memoryview) -> memoryview:
        """Move a batch's timestamps. A damaged batch stays as it is, for the broker to refuse."""
        if len(batch) < HEADER_BYTES:
            return batch
        header = read_header(batch)
        if header.magic != MAGIC or header.size_bytes != len(batch) or not crc_matches(batch):
            return batch
        try:
            records = list(read_records(batch))
        except KafkaError:
            return batch
        real_ms, ahead_ms = super().now_ms(), self.ahead_ms
        present = range(real_ms - _PRESENT_MS, real_ms + 2)  # some clients round up
        count = sum(record.timestamp in present for record in records)
        if not count:
            return batch
        if count == len(records) and header.base_timestamp in present:
            header = header._replace(
                base_timestamp=header.base_timestamp + ahead_ms,
                max_timestamp=max(record.timestamp for record in records) + ahead_ms,
            )
            return memoryview(assemble(header, batch[HEADER_BYTES:]))
        moved = (
            record._replace(timestamp=record.timestamp + ahead_ms * (record.timestamp in present))
            for record in records
        )
        return memoryview(rebuild_batch(header, moved))
