"""Every private meaning that klamm's brokers give a Kafka request.

Brokers speak only Kafka's protocol to each other. Where they have something to say that Kafka has
no request for, they use a value that Kafka leaves unused, or a request that would do nothing. Each
such use is named here. None may change, since brokers of two releases run side by side during an
upgrade. Clients need none of them, though the `klamm` command uses two where it can.

Three more concern how a field is used, and have no value to name:

- UpdateMetadata lists as the ISR of a partition without a leader the replicas that the controller
  is waiting for, so that tools can name them.
- LeaderAndIsr lists no live leaders, since their addresses have come with UpdateMetadata. Where it
  moves a partition to the receiving broker alone, its response also says that the log is flushed.
- The state in a response to AlterPartition is not applied. The next LeaderAndIsr brings it.
"""

from collections.abc import Iterable, Sized

from protocol.messages.controller import AlterPartitionData
from protocol.messages.log_offsets import ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic

# A broker's client id is this prefix and its broker id. On the inter-broker listener, and with the
# ClusterAction permission, it gives a connection the brokers' own memory pool and no quotas. With
# that permission it may also create topics, which a broker does on behalf of clients.
BROKER_CLIENT_ID = "klamm-broker-"

# Every instance of the schema registry writes under this producer id, and their shared sequence
# numbers keep them from giving a schema id twice. So a log never forgets this id, and it counts
# against no principal's limit. It spells "klamm", and lies far above the ids of a cluster.
REGISTRY_PRODUCER_ID = 0x6B_6C_61_6D_6D

# OffsetForLeaderEpoch with this replica id asks whether a new topic would share a folder with one
# whose name differs only in letter case. If so, the answer is INVALID_TOPIC_EXCEPTION.
LETTER_CASE_CHECK = -3

# The controller compares replicas' logs with OffsetForLeaderEpoch, under Kafka's replica id for
# debugging (ANY_REPLICA). Two kinds of log cannot show a leader epoch, and answer with these.
EMPTIED_LOG_EPOCH = -2  # retention or DeleteRecords has removed every record, and its epochs too
DAMAGED_LOG_EPOCH = -1  # with an end offset of 0 or more; a log that never had records gives -1, -1

# ListOffsets with this replica id asks for the next record that a consumer would be given at an
# offset, and for its timestamp (`next_records_request`). The answer's offset is the high watermark
# if there is none. It has this leader epoch, by which it is told from that of a broker which has
# taken the question for another. After so many batches of markers and aborted records the search
# ends where it is, without a timestamp.
NEXT_RECORD = -4
NEXT_RECORD_EPOCH = -4
NEXT_RECORD_BATCHES = 200
NEXT_RECORDS_PER_REQUEST = 1000  # more are refused, since one partition may come again and again
_NEXT_RECORD_BASE = -1000  # the offset is sent as this less the offset, which is no time

# DescribeCluster with this endpoint type asks whether the broker's long-lived tasks are running.
# If some are not, it answers BROKER_NOT_AVAILABLE with a line for each. Kafka refuses the type.
TASKS_ENDPOINT_TYPE = 107

# StopReplica carries each topic's id under this tag, which Kafka would skip. It keeps a late
# request from deleting a newer topic of the same name.
STOP_REPLICA_TOPIC_ID_TAG = 10_000

# UpdateMetadata carries the finalized features and their epoch under these tags. A controller of an
# earlier release sends neither, so its brokers offer no feature.
FEATURES_TAG = 10_000
FEATURES_EPOCH_TAG = 10_001

# Under this tag, ReadShareGroupState's response gives the leader epoch of the last write. If the
# log has lost records of that epoch, the new leader's WriteShareGroupState gives under the same tag
# the offset from which the state is void, since other records will take those offsets.
SHARE_TRUNCATION_TAG = 10_000

# The topics of a StopReplica that is a fence: from then on, the broker obeys that controller only
# on the connection that brought it. A controller sends one after it has given up on a request,
# which might still arrive on the old connection and undo what was said since.
FENCE_TOPICS = ()


def is_fence(stop_replica_topics: Sized) -> bool:
    """Whether a StopReplica with these topics is a fence, as `FENCE_TOPICS` describes."""
    return not stop_replica_topics


def wake_fetch_request(replica_id: int) -> ListOffsetsRequest:
    """An empty ListOffsets, which makes a leader answer the fetch that waits on its connection.

    Any ListOffsets behind a waiting fetch has that effect. A follower sends this one when it has
    another partition to fetch, so that it need not wait out `replica.fetch.wait.max.ms`.
    """
    return ListOffsetsRequest(replica_id=replica_id, topics=[])


def next_records_request(
    topics: Iterable[tuple[str, Iterable[tuple[int, int]]]],
) -> ListOffsetsRequest:
    """Takes each topic's pairs of partition and offset. A partition may come more than once."""
    item = ListOffsetsPartition
    listed = [
        ListOffsetsTopic(
            name=name,
            partitions=[
                item(partition_index=i, timestamp=_NEXT_RECORD_BASE - at) for i, at in each
            ],
        )
        for name, each in topics
    ]
    return ListOffsetsRequest(replica_id=NEXT_RECORD, topics=listed)


def next_record_offset(request: ListOffsetsRequest, wanted: ListOffsetsPartition) -> int | None:
    """The offset that an entry of a `next_records_request` asks about. None for other entries."""
    is_one = request.replica_id == NEXT_RECORD and wanted.timestamp <= _NEXT_RECORD_BASE
    return _NEXT_RECORD_BASE - wanted.timestamp if is_one else None


def damage_report(partition_index: int) -> AlterPartitionData:
    """An entry of AlterPartition by which any replica reports that its own log is damaged.

    It has an empty ISR and no epochs, which no leader's proposal has.
    """
    return AlterPartitionData(
        partition_index=partition_index, leader_epoch=-1, partition_epoch=-1, new_isr_with_epochs=[]
    )


def is_damage_report(change: AlterPartitionData) -> bool:
    """Whether an entry of AlterPartition is a `damage_report`."""
    return not change.new_isr_with_epochs and change.leader_epoch == -1
