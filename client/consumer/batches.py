"""A consumer's Fetch: the request, and the batches in its response that a reader may see."""

from collections.abc import Iterable, Iterator

from client.network.errors import check
from protocol.errors import WireError
from protocol.messages import fetch
from protocol.names import TopicPartition, by_topic
from protocol.records.batch import (
    CONTROL,
    MAGIC,
    MAGIC_POSITION,
    PREFIX_BYTES,
    Header,
    batches,
    crc_matches,
    read_header,
)

_RESPONSE_BYTES = 16 << 20


def fetch_request(
    wanted: Iterable[tuple[tuple[str, bytes], fetch.FetchPartition]],
    read_committed: bool,
    wait_ms: int,
) -> fetch.FetchRequest:
    """Each partition comes with its topic's name and id."""
    return fetch.FetchRequest(
        max_wait_ms=wait_ms,
        min_bytes=1,
        max_bytes=_RESPONSE_BYTES,
        isolation_level=read_committed,
        topics=[
            fetch.FetchTopic(topic=topic, topic_id=topic_id, partitions=items)
            for (topic, topic_id), items in by_topic(wanted)
        ],
    )


def results(
    request: fetch.FetchRequest, response: fetch.FetchResponse
) -> Iterator[tuple[TopicPartition, fetch.FetchPartitionData]]:
    check(response.error_code)
    by_id = {topic.topic_id: topic.topic for topic in request.topics}
    for topic in response.responses:
        name = topic.topic or by_id[topic.topic_id]
        yield from ((TopicPartition(name, each.partition_index), each) for each in topic.partitions)


def stored_batches(result: fetch.FetchPartitionData) -> Iterator[tuple[Header, memoryview, bool]]:
    """Each whole batch, and whether it is visible: no marker, and not aborted. Raises WireError."""
    return iter(BatchIterator(result))


class BatchIterator:
    """Between two batches, its user may move `position` past some that are in no transaction."""

    def __init__(self, result: fetch.FetchPartitionData) -> None:
        self.data = result.records if isinstance(result.records, memoryview) else memoryview(b"")
        self.position = 0
        self._aborted = result.aborted_transactions or ()

    def __iter__(self) -> Iterator[tuple[Header, memoryview, bool]]:
        ahead = sorted(self._aborted, key=lambda abort: -abort.first_offset)
        aborting: set[int] = set()
        for header, batch in self._in_any_format():
            if not crc_matches(batch):
                raise WireError(f"The batch at offset {header.base_offset} is damaged")
            while ahead and ahead[-1].first_offset <= header.last_offset:
                aborting.add(ahead.pop().producer_id)
            if header.attributes & CONTROL:
                aborting.discard(header.producer_id)
                yield header, batch, False
            else:
                aborted = header.producer_id in aborting and header.is_transactional
                yield header, batch, not aborted

    def _in_any_format(self) -> Iterator[tuple[Header, memoryview]]:
        """Apache Kafka serves what it stored before 0.11 as it is."""
        while len(rest := self.data[self.position :]) > MAGIC_POSITION:
            if rest[MAGIC_POSITION] < MAGIC:
                from protocol.records.legacy import stored_to_batch

                size_bytes = PREFIX_BYTES + int.from_bytes(rest[PREFIX_BYTES - 4 : PREFIX_BYTES])
                if size_bytes > len(rest):
                    return
                self.position += size_bytes
                batch = memoryview(stored_to_batch(rest[:size_bytes]))
                yield read_header(batch), batch
                continue
            for header, batch in batches(rest):  # a log's format only goes up
                self.position = end = self.position + len(batch)
                yield header, batch
                if self.position != end:
                    break
            else:
                return
