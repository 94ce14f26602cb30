"""The APIs: key, newest version and first flexible version, as in Apache Kafka 3.9.

A range starts at version 0, except that brokers speak only the newest version to each other. An
API's messages are `<name>Request` and `<name>Response` in its family's module under
`protocol.messages`, which is imported on first use.
"""

from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from protocol.wire import Message, Request

_NEVER = 1 << 15


class Api(NamedTuple):
    key: int
    name: str
    max_version: int
    first_flexible: int
    family: str
    between_brokers: bool = False

    @property
    def min_version(self) -> int:
        return self.max_version if self.between_brokers else 0

    @property
    def request(self) -> type[Request[Any]]:
        cls: type[Request[Any]] = _message(self.family, self.name + "Request")
        return cls

    @property
    def response(self) -> type[Message]:
        cls: type[Message] = _message(self.family, self.name + "Response")
        return cls


@cache
def _message(family: str, name: str) -> Any:
    return getattr(import_module(f"protocol.messages.{family}"), name)


PRODUCE = Api(0, "Produce", 11, 9, "produce")
FETCH = Api(1, "Fetch", 17, 12, "fetch")
LIST_OFFSETS = Api(2, "ListOffsets", 9, 6, "log_offsets")
METADATA = Api(3, "Metadata", 12, 9, "metadata")
LEADER_AND_ISR = Api(4, "LeaderAndIsr", 7, 4, "roles", between_brokers=True)
STOP_REPLICA = Api(5, "StopReplica", 4, 2, "roles", between_brokers=True)
UPDATE_METADATA = Api(6, "UpdateMetadata", 8, 6, "roles", between_brokers=True)
CONTROLLED_SHUTDOWN = Api(7, "ControlledShutdown", 3, 3, "controller", between_brokers=True)
OFFSET_COMMIT = Api(8, "OffsetCommit", 9, 8, "group_offsets")
OFFSET_FETCH = Api(9, "OffsetFetch", 9, 6, "group_offsets")
FIND_COORDINATOR = Api(10, "FindCoordinator", 6, 3, "coordinator")
JOIN_GROUP = Api(11, "JoinGroup", 9, 6, "group_membership")
HEARTBEAT = Api(12, "Heartbeat", 4, 4, "group_membership")
LEAVE_GROUP = Api(13, "LeaveGroup", 5, 4, "group_membership")
SYNC_GROUP = Api(14, "SyncGroup", 5, 4, "group_membership")
DESCRIBE_GROUPS = Api(15, "DescribeGroups", 5, 5, "group_admin")
LIST_GROUPS = Api(16, "ListGroups", 5, 3, "group_admin")
SASL_HANDSHAKE = Api(17, "SaslHandshake", 1, _NEVER, "sasl")
API_VERSIONS = Api(18, "ApiVersions", 4, 3, "api_versions")
CREATE_TOPICS = Api(19, "CreateTopics", 7, 5, "topics")
DELETE_TOPICS = Api(20, "DeleteTopics", 6, 4, "topics")
DELETE_RECORDS = Api(21, "DeleteRecords", 2, 2, "log_admin")
INIT_PRODUCER_ID = Api(22, "InitProducerId", 5, 2, "producer_ids")
OFFSET_FOR_LEADER_EPOCH = Api(23, "OffsetForLeaderEpoch", 4, 4, "log_offsets")
ADD_PARTITIONS_TO_TXN = Api(24, "AddPartitionsToTxn", 5, 3, "transactions")
ADD_OFFSETS_TO_TXN = Api(25, "AddOffsetsToTxn", 4, 3, "transactions")
END_TXN = Api(26, "EndTxn", 4, 3, "transactions")
WRITE_TXN_MARKERS = Api(27, "WriteTxnMarkers", 1, 1, "transactions")
TXN_OFFSET_COMMIT = Api(28, "TxnOffsetCommit", 4, 3, "group_offsets")
DESCRIBE_ACLS = Api(29, "DescribeAcls", 3, 2, "acls")
CREATE_ACLS = Api(30, "CreateAcls", 3, 2, "acls")
DELETE_ACLS = Api(31, "DeleteAcls", 3, 2, "acls")
DESCRIBE_CONFIGS = Api(32, "DescribeConfigs", 4, 4, "configs")
ALTER_CONFIGS = Api(33, "AlterConfigs", 2, 2, "configs")
ALTER_REPLICA_LOG_DIRS = Api(34, "AlterReplicaLogDirs", 2, 2, "log_admin")
DESCRIBE_LOG_DIRS = Api(35, "DescribeLogDirs", 4, 2, "log_admin")
SASL_AUTHENTICATE = Api(36, "SaslAuthenticate", 2, 2, "sasl")
CREATE_PARTITIONS = Api(37, "CreatePartitions", 3, 2, "topics")
DELETE_GROUPS = Api(42, "DeleteGroups", 2, 2, "group_admin")
ELECT_LEADERS = Api(43, "ElectLeaders", 2, 2, "leadership")
INCREMENTAL_ALTER_CONFIGS = Api(44, "IncrementalAlterConfigs", 1, 1, "configs")
ALTER_PARTITION_REASSIGNMENTS = Api(45, "AlterPartitionReassignments", 0, 0, "leadership")
LIST_PARTITION_REASSIGNMENTS = Api(46, "ListPartitionReassignments", 0, 0, "leadership")
OFFSET_DELETE = Api(47, "OffsetDelete", 0, _NEVER, "group_offsets")
DESCRIBE_CLIENT_QUOTAS = Api(48, "DescribeClientQuotas", 1, 1, "quotas")
ALTER_CLIENT_QUOTAS = Api(49, "AlterClientQuotas", 1, 1, "quotas")
DESCRIBE_USER_SCRAM_CREDENTIALS = Api(50, "DescribeUserScramCredentials", 0, 0, "scram")
ALTER_USER_SCRAM_CREDENTIALS = Api(51, "AlterUserScramCredentials", 0, 0, "scram")
ALTER_PARTITION = Api(56, "AlterPartition", 3, 0, "controller", between_brokers=True)
DESCRIBE_CLUSTER = Api(60, "DescribeCluster", 1, 0, "metadata")
DESCRIBE_PRODUCERS = Api(61, "DescribeProducers", 0, 0, "transaction_admin")
DESCRIBE_TRANSACTIONS = Api(65, "DescribeTransactions", 0, 0, "transaction_admin")
LIST_TRANSACTIONS = Api(66, "ListTransactions", 1, 0, "transaction_admin")
ALLOCATE_PRODUCER_IDS = Api(67, "AllocateProducerIds", 0, 0, "producer_ids", between_brokers=True)
# Version 1 of these two is Kafka 4's, and the only one that librdkafka speaks.
CONSUMER_GROUP_HEARTBEAT = Api(68, "ConsumerGroupHeartbeat", 1, 0, "consumer_groups")
CONSUMER_GROUP_DESCRIBE = Api(69, "ConsumerGroupDescribe", 1, 0, "consumer_groups")

ALL = tuple(value for value in list(globals().values()) if isinstance(value, Api))


_BY_REQUEST = {api.name + "Request": api for api in ALL}


def of(request: type) -> Api:
    """The API that a request class belongs to."""
    return _BY_REQUEST[request.__name__]
