"""Partitions in memory that answer a search's requests, and can lose records and leaders."""

from collections import Counter
from types import SimpleNamespace

from client.search.record_search import RecordSearch
from client.search.scan import scan
from host.tasks import Tasks
from protocol.errors import Code, KafkaError
from protocol.messages import fetch, log_offsets
from protocol.names import TopicPartition
from protocol.records.batch import read_header
from protocol.records.record import read_records


def name(index):
    return TopicPartition("t", index)


class MemoryLogs:
    """Its clock moves by a millisecond with each request, and by a hundred with each pause."""

    patience_ms = 1000

    def __init__(self, partitions):
        self.batches = [[(read_header(each), bytes(each)) for each in p] for p in partitions]
        self.names = [name(index) for index in range(len(partitions))]
        self.starts = Counter()
        self.empty_end = 0  # how many offsets at each log's end have no batch
        self.refusals = Counter()  # how many more requests each partition refuses
        self.offline = set()
        self.now_ms = self.fetched_bytes = self.scans = 0
        clock = SimpleNamespace(monotonic_ms=lambda: self.now_ms)
        self.host = SimpleNamespace(clock=clock, tasks=Tasks())

    def records(self, index):
        return [record for _, batch in self.batches[index] for record in read_records(batch)]

    def search(self, scope, position=None):
        async def scanner(order):
            self.scans += 1
            return scan(None, order)

        return RecordSearch(self, scanner, scope, position)

    async def pages(self, scope, most, within_ms=10**9, position=None):
        """Each page of a search that is resumed for every step, as the console's is."""
        while True:
            search = self.search(scope, position)
            yield await search.step(most, within_ms), search
            if search.is_done:
                return
            position = search.position

    def leader(self, name):
        if name.partition in self.offline:
            raise KafkaError(Code.LEADER_NOT_AVAILABLE)
        return 1

    def topic_id(self, topic):
        return bytes(16)

    async def recover(self):
        self.now_ms += 100

    async def call(self, broker_id, request, wait_ms=0):
        self.now_ms += 1
        [topic] = request.topics
        if isinstance(request, fetch.FetchRequest):
            results = list(map(self._fetch, topic.partitions))
            answer = fetch.FetchableTopicResponse(topic="t", partitions=results)
            return fetch.FetchResponse(responses=[answer])
        results = list(map(self._list, topic.partitions))
        answer = log_offsets.ListOffsetsTopicResponse(name="t", partitions=results)
        return log_offsets.ListOffsetsResponse(topics=[answer])

    def _end(self, index):
        return self.empty_end + sum(head.last_offset + 1 for head, _ in self.batches[index][-1:])

    def _list(self, wanted):
        index, at = wanted.partition_index, wanted.timestamp
        if at < 0:
            offset = self._end(index) if at == log_offsets.LATEST else self.starts[index]
        else:
            offset = next((r.offset for r in self.records(index) if r.timestamp >= at), -1)
        return log_offsets.ListOffsetsPartitionResponse(partition_index=index, offset=offset)

    def _fetch(self, wanted):
        index, offset, end = wanted.partition, wanted.fetch_offset, self._end(wanted.partition)
        result = fetch.FetchPartitionData(
            partition_index=index, high_watermark=end, last_stable_offset=end
        )
        if self.refusals[index] > 0:
            self.refusals[index] -= 1
            result.error_code = Code.NOT_LEADER_OR_FOLLOWER
        elif not self.starts[index] <= offset <= end:
            result.error_code = Code.OFFSET_OUT_OF_RANGE
        elif later := [
            data for header, data in self.batches[index] if header.last_offset >= offset
        ]:
            data = b"".join(later)[: max(wanted.partition_max_bytes, len(later[0]))]
            result.records = memoryview(data)  # its last batch may be cut, as with Apache Kafka
            self.fetched_bytes += len(data)
        return result
