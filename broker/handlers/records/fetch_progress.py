"""What one Fetch has read so far, and whether that is enough for a response.

This is where a request's limits on bytes apply, across all of its partitions (KIP-74). Records are
not copied: a result holds a region of a segment's file, which the host sends later.
"""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from broker.network.request_context import RequestContext
from broker.replication.fetch_session import PARTITIONS_IN_A_STEP, CachedPartition, FetchSession
from broker.replication.partition import Partition
from host.disk import ColdReadError, Region
from host.tasks import Tasks
from host.time_slice import Steps
from protocol.errors import Code, KafkaError
from protocol.messages.fetch import (
    AbortedTransaction,
    FetchableTopicResponse,
    FetchPartitionData,
    FetchRequest,
    FetchResponse,
)
from protocol.messages.produce import NodeEndpoint
from storage.log.log import Log

logger = logging.getLogger(__name__)

# Batches that are old or in doubt are checked before they are sent, which takes up to 15 ms a MiB.
# So one partition's read checks only so many bytes, and a response only so many in all.
_MAX_CHECKED_READ_BYTES = 1 << 20
_MAX_CHECKED_BYTES = 4 << 20

# A read_committed response lists the aborted transactions among its records, at about 2 µs each. So
# a read ends after so many pages of the transaction index, and a response takes no more reads of
# such records once it lists so many transactions.
_MAX_ABORT_PAGES = 8
_MAX_ABORTS = 4000

_NO_RECORDS = memoryview(b"")


class CheckNeededError(Exception):
    """A read must check its batches for damage, which only a read in time slices may do."""


@dataclass(eq=False, repr=False)
class FetchProgress:
    tasks: Tasks
    context: RequestContext
    request: FetchRequest
    session: FetchSession
    replica_id: int  # negative for a consumer
    max_bytes: int  # of all the records in the response

    def __post_init__(self) -> None:
        self._results: dict[CachedPartition, FetchPartitionData] = {}
        self._unfinished: dict[CachedPartition, None] = {}  # to be read by the next fetch too
        self._endpoints: dict[int, NodeEndpoint] = {}
        self._bytes = 0  # of the records in the results
        self._aborts = 0  # how many aborted transactions the results list
        self.may_check = False  # whether it is reading in time slices
        self._loads = self._loading_bytes = 0  # of the reads that are waiting for the disk
        self._unreadable: set[CachedPartition] | None = None  # those for which the disk has failed
        self._is_urgent = self.request.max_wait_ms <= 0 or not self.session.entries
        self._is_answered = False

    def can_answer(self) -> bool:
        has_enough = self._is_urgent or self._bytes >= self.request.min_bytes
        return (has_enough and not self._loads) or self.session.is_closed

    def answer_soon(self) -> None:
        """Stop waiting for `min_bytes`, since the client should hear what there is."""
        self._is_urgent = True

    def read_again_next_time(self, entry: CachedPartition) -> None:
        """Have the session's next fetch read a partition, even if it has no news by then."""
        self._unfinished[entry] = None

    def add_result(
        self, entry: CachedPartition, log: Log, is_final: bool = False
    ) -> FetchPartitionData:
        """Give a partition a result with its log's offsets, and as yet without records.

        A final result will get no records. It tells the client to do something else first.
        """
        result = FetchPartitionData(
            partition_index=entry.wanted.partition,
            high_watermark=log.offsets.high_watermark,
            last_stable_offset=log.offsets.last_stable_offset,
            log_start_offset=log.offsets.log_start_offset,
            aborted_transactions=None,
            records=_NO_RECORDS,
        )
        return self._replace_result(entry, result, is_final)

    def add_error(self, entry: CachedPartition, code: int) -> FetchPartitionData:
        """Give a partition an error as its result."""
        if code == Code.KAFKA_STORAGE_ERROR and self.context.version < 6:
            code = Code.NOT_LEADER_OR_FOLLOWER  # older clients would not retry
        result = FetchPartitionData(
            partition_index=entry.wanted.partition,
            error_code=code,
            high_watermark=-1,
            aborted_transactions=None,
            records=_NO_RECORDS,
        )
        if self.replica_id >= 0 and entry.partition:
            # A follower that is out of range starts afresh from here.
            result.log_start_offset = entry.partition.log.offsets.log_start_offset
        return self._replace_result(entry, result, is_final=True)

    def add_endpoints(self, endpoints: Iterable[NodeEndpoint]) -> None:
        """Add the addresses of the leaders that results name."""
        self._endpoints.update((endpoint.node_id, endpoint) for endpoint in endpoints)

    def read_records(
        self, entry: CachedPartition, partition: Partition, until_offset: int, in_doubt: bool
    ) -> None:
        """Add to a partition's result as many records below an offset as there is room for.

        The first batch of a response is sent whatever its size, or a consumer could get stuck.
        Aborted records are sent like any others. If the result has a list of aborted transactions,
        this fills it, and the consumer drops the records by it. Raises KafkaError, or
        CheckNeededError, after which the partition is to be read again from the beginning.
        """
        if self._unreadable and entry in self._unreadable:
            raise KafkaError(Code.KAFKA_STORAGE_ERROR)
        log, offset, taken_bytes = partition.log, entry.wanted.fetch_offset, self._bytes
        room_bytes = max(min(entry.wanted.partition_max_bytes, self.max_bytes - taken_bytes), 0)
        missing_bytes = self.request.min_bytes - taken_bytes
        result, aborts = self._results[entry], None
        if result.aborted_transactions is not None:
            aborts = list[tuple[int, int]]()
            until_offset = self._limit_aborts(log, offset, until_offset)
        # No memory pool counts a kept batch, so only a fetch that is about to answer may take it.
        batch = partition.kept_batch(offset, until_offset)
        if batch and missing_bytes <= len(batch) <= room_bytes:
            if aborts is not None:
                aborts = log.aborted_transactions(offset, until_offset)
            self._add_records(result, batch, aborts)
            return
        if check := not log.is_recent(offset) or in_doubt:
            if not self.may_check:
                raise CheckNeededError
            taken_bytes += self._loading_bytes
            most_bytes = min(_MAX_CHECKED_BYTES - taken_bytes, _MAX_CHECKED_READ_BYTES)
            room_bytes = max(min(room_bytes, most_bytes), 0)
        try:
            at_least_one = not taken_bytes
            region = log.read(
                offset, until_offset, room_bytes, at_least_one, missing_bytes, check, aborts
            )
        except ColdReadError as cold:
            self._loads += 1
            self._loading_bytes += cold.length
            self.tasks.spawn(self._load(entry, cold))
            region = None
        if not region:
            partition.bridge_gap()
            self._unfinished[entry] = None
            return
        self._add_records(result, region, aborts)
        if check and (
            self._bytes >= _MAX_CHECKED_BYTES // 2 or len(region) >= _MAX_CHECKED_READ_BYTES // 2
        ):
            self._is_urgent = True  # the limits on checking may keep it from ever having enough
        if self._bytes < self.request.min_bytes and not log.in_active_segment(offset):
            self._is_urgent = True  # a read ends with its segment, so waiting would add nothing

    def _add_records(
        self,
        result: FetchPartitionData,
        records: memoryview | Region,
        aborts: list[tuple[int, int]] | None,
    ) -> None:
        result.records = records
        self._bytes += len(records)
        if aborts:
            self._aborts += len(aborts)
            result.aborted_transactions = [
                AbortedTransaction(producer_id=producer_id, first_offset=first_offset)
                for producer_id, first_offset in aborts
            ]

    def _limit_aborts(self, log: Log, offset: int, until_offset: int) -> int:
        """The offset at which a read must end, so that the response lists few enough aborts."""
        index = log.segments.reaching(offset).txn_index
        limit = index.offset_after(offset, _MAX_ABORT_PAGES)
        if self._aborts >= _MAX_ABORTS and len(index):
            limit = offset
        if limit is None or limit >= until_offset:
            return until_offset
        self._is_urgent = True  # waiting would add nothing
        return limit

    @property
    def has_many_results(self) -> bool:
        return len(self._results) > PARTITIONS_IN_A_STEP

    def response(self) -> FetchResponse:
        self._is_answered = True
        topics: list[FetchableTopicResponse] = []
        served: dict[CachedPartition, None] = {}
        self.session.add_news(topics, self._results.items(), self._unfinished, served)
        self.session.finish_fetch(self._unfinished, served)
        return self._response(topics)

    def response_in_steps(self) -> Steps[FetchResponse]:
        self._is_answered = True
        topics: list[FetchableTopicResponse] = []
        served: dict[CachedPartition, None] = {}
        with self.session.busy():
            results = iter(self._results.items())
            while some := list(islice(results, PARTITIONS_IN_A_STEP)):
                self.session.add_news(topics, some, self._unfinished, served)
                yield
            while self._results:  # this has the last references to the results that are no news
                self._results.popitem()
                if not len(self._results) % PARTITIONS_IN_A_STEP:
                    yield
            self.session.finish_fetch(self._unfinished, served)
        self._unfinished = {}
        return self._response(topics)

    def _response(self, topics: list[FetchableTopicResponse]) -> FetchResponse:
        return FetchResponse(
            responses=topics,
            session_id=self.session.id,
            node_endpoints=list(self._endpoints.values()) if self._endpoints else (),
        )

    def _replace_result(
        self, entry: CachedPartition, result: FetchPartitionData, is_final: bool
    ) -> FetchPartitionData:
        if (earlier := self._results.get(entry)) and earlier.records:
            self._bytes -= len(earlier.records)
            self._aborts -= len(earlier.aborted_transactions or ())
        self._results[entry] = result
        if is_final:
            self._unfinished[entry] = None
            self._is_urgent = True
        return result

    async def _load(self, entry: CachedPartition, cold: ColdReadError) -> None:
        """Bring what a read needs into the page cache, off the loop, and then read again."""
        try:
            await cold.warm()
        except OSError as error:
            logger.warning("Cannot read a log: %s", error)
            self._unreadable = self._unreadable or set()
            self._unreadable.add(entry)
        self._loads -= 1
        self._loading_bytes -= cold.length
        if not self._is_answered:
            entry.touch()
