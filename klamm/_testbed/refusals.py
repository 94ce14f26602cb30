"""Builds the response that refuses a whole request with one error (Kafka's `getErrorResponse`).

The error must stand where clients look for it. Most responses mirror their request, with a result
for each topic, and in that one for each partition. `_MIRRORS` names the lists that correspond. Each
result takes its item's name, and the error if it has a field for one. An API that is not listed has
its error at the top of the response.
"""

from collections.abc import Sequence
from dataclasses import MISSING, fields, is_dataclass, replace
from typing import Annotated, Any, get_args, get_origin

from broker.network.request_context import RequestContext
from protocol import apis
from protocol.errors import Code

_PARTITIONS = "topics>topics partitions>partitions"
_WANTED = "topics>topics partition_indexes>partitions"
_SHARE_STATE = "topics>results partitions>partitions"

# Paths of `list in the request>list in the response`, several where versions differ.
_MIRRORS = {
    apis.PRODUCE: ["topic_data>responses partition_data>partition_responses"],
    apis.FETCH: ["topics>responses partitions>partitions"],
    apis.LIST_OFFSETS: [_PARTITIONS],
    apis.OFFSET_COMMIT: [_PARTITIONS],
    apis.OFFSET_FETCH: [_WANTED, f"groups>groups {_WANTED}"],
    apis.FIND_COORDINATOR: ["coordinator_keys>coordinators"],
    apis.DESCRIBE_GROUPS: ["groups>groups"],
    apis.CREATE_TOPICS: ["topics>topics"],
    apis.DELETE_TOPICS: ["topics>responses", "topic_names>responses"],
    apis.DELETE_RECORDS: [_PARTITIONS],
    apis.OFFSET_FOR_LEADER_EPOCH: [_PARTITIONS],
    apis.ADD_PARTITIONS_TO_TXN: [
        "v3_and_below_topics>results_by_topic_v3_and_below partitions>results_by_partition"
    ],
    apis.WRITE_TXN_MARKERS: [f"markers>markers {_WANTED}"],
    apis.TXN_OFFSET_COMMIT: [_PARTITIONS],
    apis.CREATE_ACLS: ["creations>results"],
    apis.DELETE_ACLS: ["filters>filter_results"],
    apis.DESCRIBE_CONFIGS: ["resources>results"],
    apis.ALTER_CONFIGS: ["resources>responses"],
    apis.ALTER_REPLICA_LOG_DIRS: ["dirs> topics>results partitions>partitions"],
    apis.CREATE_PARTITIONS: ["topics>results"],
    apis.DELETE_GROUPS: ["groups_names>results"],
    apis.ELECT_LEADERS: ["topic_partitions>replica_election_results partitions>partition_result"],
    apis.INCREMENTAL_ALTER_CONFIGS: ["resources>responses"],
    apis.ALTER_PARTITION_REASSIGNMENTS: ["topics>responses partitions>partitions"],
    apis.ALTER_CLIENT_QUOTAS: ["entries>entries"],
    apis.DESCRIBE_USER_SCRAM_CREDENTIALS: ["users>results"],
    apis.ALTER_USER_SCRAM_CREDENTIALS: ["deletions>results", "upsertions>results"],
    apis.DESCRIBE_PRODUCERS: [_WANTED],
    apis.DESCRIBE_TRANSACTIONS: ["transactional_ids>transaction_states"],
    apis.CONSUMER_GROUP_DESCRIBE: ["group_ids>groups"],
    apis.SHARE_GROUP_DESCRIBE: ["group_ids>groups"],
    apis.DESCRIBE_SHARE_GROUP_OFFSETS: ["groups>groups"],
    apis.INITIALIZE_SHARE_GROUP_STATE: [_SHARE_STATE],
    apis.READ_SHARE_GROUP_STATE: [_SHARE_STATE],
    apis.WRITE_SHARE_GROUP_STATE: [_SHARE_STATE],
    apis.DELETE_SHARE_GROUP_STATE: [_SHARE_STATE],
    apis.READ_SHARE_GROUP_STATE_SUMMARY: [_SHARE_STATE],
    apis.DESCRIBE_TOPIC_PARTITIONS: ["topics>topics"],
}

# The fields by which a result names its item, and the item's fields that each may be copied from.
_NAMES = {
    **{name: (name,) for name in ("name", "topic", "topic_id", "index", "partition", "entity")},
    **{name: (name,) for name in ("key", "group_id", "transactional_id", "member_id")},
    **{name: (name,) for name in ("resource_type", "resource_name", "partition_id", "producer_id")},
    "partition_index": ("partition_index", "partition"),
    "topic_name": ("name",),
    "user": ("name",),
}
_BLANKS = {int: -1, bool: False, str: "", bytes: b""}

# The errors that belong to a whole fetch, and those that belong to one offset of a group.
_OF_A_SESSION = (
    Code.FETCH_SESSION_ID_NOT_FOUND,
    Code.INVALID_FETCH_SESSION_EPOCH,
    Code.FETCH_SESSION_TOPIC_ID_ERROR,
)
_OF_AN_OFFSET = (
    Code.UNSTABLE_OFFSET_COMMIT,
    Code.UNKNOWN_TOPIC_OR_PARTITION,
    Code.UNKNOWN_TOPIC_ID,
    Code.TOPIC_AUTHORIZATION_FAILED,
)


def refusal(context: RequestContext, request: Any, code: Code) -> Any:
    api = context.api
    response = _result(api.response, request, code)
    if api is apis.FETCH and code in _OF_A_SESSION:
        return response
    for path in _MIRRORS.get(api, ()):
        _mirror(request, response, path.split(), code)
    if api is apis.FETCH:
        response.error_code = Code.NONE
        for topic in response.responses:
            topic.partitions = [replace(p, records=memoryview(b"")) for p in topic.partitions]
    if api is apis.OFFSET_FETCH and context.version >= 2:  # a group has an error code of its own
        for group in (response, *response.groups):
            if code in _OF_AN_OFFSET and group.topics:
                group.error_code = Code.NONE
            else:
                group.topics = ()
    return response


def has_results_by_topic(api: apis.ApiSpec, code: Code) -> bool:
    """Say whether a response can refuse some of its request's topics, and serve the others."""
    is_whole = api is apis.OFFSET_FETCH or (api is apis.FETCH and code in _OF_A_SESSION)
    return api in _MIRRORS and not is_whole


def merge(api: apis.ApiSpec, served: Any, refused: Any) -> Any:
    """Return the response to a request of which one part was served and the other refused."""
    lists = {path.split()[0].partition(">")[2] for path in _MIRRORS[api]} - {""}
    return replace(served, **{n: [*getattr(served, n), *getattr(refused, n)] for n in lists})


def _mirror(asked: Any, answer: Any, path: Sequence[str], code: Code) -> None:
    """Give `answer` a result for each item of `asked`, level by level along `path`."""
    if not path:
        return
    source, target = path[0].split(">")
    results = []
    for item in getattr(asked, source) or ():
        if target:
            [kind] = get_args(_plain(type(answer).__annotations__[target]))
            results.append(_result(kind, item, code))
        _mirror(item, results[-1] if target else answer, path[1:], code)
    if target:
        setattr(answer, target, [*getattr(answer, target), *results])


def _result(kind: Any, item: Any, code: Code) -> Any:
    """Make a message of type `kind` that names `item`, has the error, and is otherwise blank."""
    values: dict[str, object] = {}
    for field in fields(kind):
        if field.name in ("error_code", "partition_error_code"):
            values[field.name] = code
        elif field.default is MISSING:
            values[field.name] = _BLANKS.get(_plain(field.type), ())
    named = [field.name for field in fields(kind) if field.name in _NAMES]
    if not is_dataclass(item):
        return kind(**values | {named[0]: item})
    for name in named:
        values.update((name, getattr(item, s)) for s in _NAMES[name] if hasattr(item, s))
    return kind(**values)


def _plain(annotation: Any) -> Any:
    return get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation
