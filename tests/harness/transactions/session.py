"""A transactional producer that makes one raw request at a time, and returns its error code."""

import time
import uuid
from collections import Counter

from protocol.errors import Code
from protocol.messages import fetch, log_offsets, transactions
from protocol.messages.admin import transaction_admin
from protocol.messages.find_coordinator import FindCoordinatorRequest
from protocol.messages.groups import group_offsets
from protocol.messages.producer_ids import InitProducerIdRequest
from protocol.records.batch import batches
from protocol.records.record import BatchRecord, build_batch, read_records
from tests.harness.requests import FETCH_BY_NAME, check, produce_request
from tests.harness.waiting import eventually

LOADING = (Code.COORDINATOR_LOAD_IN_PROGRESS, Code.COORDINATOR_NOT_AVAILABLE, Code.NOT_COORDINATOR)
PASSING = (*LOADING, Code.CONCURRENT_TRANSACTIONS)


def patiently(request):
    """The first error code that a client would not just retry."""
    return eventually(lambda: [code for code in [request()] if code not in PASSING])[0]


def coordinator_of(wire, key, key_type=1):
    request = FindCoordinatorRequest(key_type=key_type, coordinator_keys=[key])
    return eventually(lambda: max(wire.call(request).coordinators[0].node_id, 0))


class Session:
    """Keyword arguments replace fields of a request. `epoch` replaces the producer's."""

    def __init__(self, wire, topic, transactional_id=None):
        self.wire = wire
        self.topic = topic
        self.id = str(uuid.uuid4()) if transactional_id is None else transactional_id
        self.group = f"group-{self.id}"
        self.producer_id = self.epoch = -1
        self.sequences = Counter()

    def start(self, **fields):
        coordinator_of(self.wire, self.id)
        assert patiently(lambda: self.init(**fields)) == Code.NONE
        return self

    def successor(self):
        return Session(self.wire, self.topic, self.id).start()

    def init(self, version=None, timeout_ms=60_000, claim=(-1, -1)):
        request = InitProducerIdRequest(
            transactional_id=self.id,
            transaction_timeout_ms=timeout_ms,
            producer_id=claim[0],
            producer_epoch=claim[1],
        )
        response = self.wire.call(request, version)
        if not response.error_code:
            self.producer_id, self.epoch = response.producer_id, response.producer_epoch
            self.sequences.clear()
        return response.error_code

    @property
    def identity(self):
        return self.producer_id, self.epoch

    def sender(self, **fields):
        own = {"producer_id": self.producer_id, "producer_epoch": self.epoch}
        return {"transactional_id": self.id, **own, **fields}

    def add_request(self, *partitions, **fields):
        fields["topics"] = [
            transactions.AddPartitionsToTxnTopic(name=self.topic, partitions=partitions)
        ]
        named = {f"v3_and_below_{name}": value for name, value in self.sender(**fields).items()}
        return transactions.AddPartitionsToTxnRequest(**named)

    def add_all(self, *partitions, version=3, **fields):
        response = self.wire.call(self.add_request(*partitions, **fields), version)
        return _added(response.results_by_topic_v3_and_below)

    def add(self, partition=0, **fields):
        return self.add_all(partition, **fields)[partition]

    def verify(self, *partitions, version=None, **fields):
        topics = [transactions.AddPartitionsToTxnTopic(name=self.topic, partitions=partitions)]
        asked = transactions.AddPartitionsToTxnTransaction(
            **self.sender(**fields), verify_only=True, topics=topics
        )
        request = transactions.AddPartitionsToTxnRequest(transactions=[asked])
        return _added(self.wire.call(request, version).results_by_transaction[0].topic_results)

    def add_offsets(self, version=None, **fields):
        request = transactions.AddOffsetsToTxnRequest(**self.sender(**fields), group_id=self.group)
        return self.wire.call(request, version).error_code

    def end_request(self, commit, **fields):
        return transactions.EndTxnRequest(**self.sender(**fields), committed=commit)

    def end(self, commit, version=None, **fields):
        return self.wire.call(self.end_request(commit, **fields), version).error_code

    def produce_request(self, value, partition=0, sequence=None, transactional=True, **fields):
        fields = self.sender(**fields)
        batch = build_batch(
            [BatchRecord(0, int(time.time() * 1000), value, value)],
            producer_id=fields["producer_id"],
            producer_epoch=fields["producer_epoch"],
            base_sequence=self.sequences[partition] if sequence is None else sequence,
            transactional=transactional,
        )
        request = produce_request(self.topic, batch, partition=partition)
        request.transactional_id = fields["transactional_id"]
        return request

    def produce(self, value=b"v", partition=0, version=None, wire=None, **fields):
        request = self.produce_request(value, partition, **fields)
        code = produced((wire or self.wire).call(request, version)).error_code
        self.sequences[partition] += not code
        return code

    def write(self, value=b"v", partition=0, wire=None):
        """Add the partition and produce to it."""
        assert patiently(lambda: self.add(partition)) == Code.NONE
        assert self.produce(value, partition, wire=wire) == Code.NONE

    def finish(self, commit):
        """End the transaction, and wait until it is complete."""
        assert self.end(commit) == Code.NONE
        self.wait_for("CompleteCommit" if commit else "CompleteAbort")

    def commit_offset(self, offset, version=None, partition=0, metadata=None, wire=None, **fields):
        given = group_offsets.TxnOffsetCommitRequestPartition(
            partition_index=partition, committed_offset=offset, committed_metadata=metadata
        )
        request = group_offsets.TxnOffsetCommitRequest(
            **self.sender(**{"group_id": self.group, **fields}),
            topics=[group_offsets.TxnOffsetCommitRequestTopic(name=self.topic, partitions=[given])],
        )
        return (wire or self.wire).call(request, version).topics[0].partitions[0].error_code

    def open_offsets(self):
        coordinator_of(self.wire, self.group, 0)
        self.offset()
        assert patiently(self.add_offsets) == Code.NONE

    def offset(self, stable=False):
        """The group's offset in partition 0, or else the error code."""
        wanted = group_offsets.OffsetFetchRequestTopic(name=self.topic, partition_indexes=[0])
        request = group_offsets.OffsetFetchRequest(
            group_id=self.group, topics=[wanted], require_stable=stable
        )
        patiently(lambda: self.wire.call(request, 7).error_code)
        found = self.wire.call(request, 7).topics[0].partitions[0]
        return Code(found.error_code) if found.error_code else found.committed_offset

    def describe(self):
        request = transaction_admin.DescribeTransactionsRequest(transactional_ids=[self.id])
        return self.wire.call(request).transaction_states[0]

    def wait_for(self, state):
        eventually(lambda: self.describe().transaction_state == state)

    def mark(self, commit, coordinator_epoch=0, partition=0, **fields):
        """Write a marker as an operator would."""
        fields = self.sender(**fields)
        del fields["transactional_id"]
        marker = transactions.WritableTxnMarker(
            **fields,
            transaction_result=commit,
            topics=[
                transactions.WritableTxnMarkerTopic(name=self.topic, partition_indexes=[partition])
            ],
            coordinator_epoch=coordinator_epoch,
        )
        response = self.wire.call(transactions.WriteTxnMarkersRequest(markers=[marker]))
        return response.markers[0].topics[0].partitions[0].error_code


def _added(topics):
    return {p.partition_index: p.partition_error_code for p in topics[0].results_by_partition}


def produced(response):
    return response.responses[0].partition_responses[0]


def producers(wire, topic, partition=0):
    wanted = transaction_admin.DescribeProducersTopicRequest(
        name=topic, partition_indexes=[partition]
    )
    request = transaction_admin.DescribeProducersRequest(topics=[wanted])
    return wire.call(request).topics[0].partitions[0]


def stable_offset(wire, topic, partition=0):
    latest = log_offsets.ListOffsetsPartition(partition_index=partition, timestamp=-1)
    request = log_offsets.ListOffsetsRequest(
        replica_id=-1,
        isolation_level=1,
        topics=[log_offsets.ListOffsetsTopic(name=topic, partitions=[latest])],
    )
    return wire.call(request).topics[0].partitions[0].offset


def fetch_committed(wire, topic, offset=0, partition=0):
    wanted = fetch.FetchPartition(
        partition=partition, fetch_offset=offset, partition_max_bytes=1 << 20
    )
    topics = [fetch.FetchTopic(topic=topic, partitions=[wanted])]
    request = fetch.FetchRequest(max_wait_ms=0, min_bytes=0, isolation_level=1, topics=topics)
    found = wire.call(request, FETCH_BY_NAME).responses[0].partitions[0]
    check(found.error_code, "Fetch")
    return found


def committed_values(wire, topic, partition=0):
    """What a read_committed consumer would see now."""
    values, offset = [], 0
    while (found := fetch_committed(wire, topic, offset, partition)).records:
        aborted = [(a.producer_id, a.first_offset) for a in found.aborted_transactions or ()]
        for header, batch in batches(found.records):
            offset = header.last_offset + 1
            begun = [a for a in aborted if a[0] == header.producer_id and a[1] < offset]
            if header.is_control:
                aborted = [a for a in aborted if a not in begun]
            elif not begun:
                values += [record.value for record in read_records(batch)]
    return values
