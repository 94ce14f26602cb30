"""Short ways to ask one broker about its logs and settings, and to watch its process."""

import sys
import time
from collections.abc import Iterable
from typing import Any

import psutil

from protocol.messages import fetch, log_offsets
from protocol.messages.admin import configs, log_admin, topics
from protocol.records.batch import batches
from protocol.records.record import BatchRecord, build_batch, read_records
from tests.harness.requests import end_offset, produce_request, read

TOPIC, BROKER = 2, 4
SET, DELETE, APPEND, SUBTRACT = range(4)


def now_ms() -> int:
    return int(time.time() * 1000)


def batch_of(
    *values: bytes | None, key: bytes | None = None, timestamp: int | None = None, **fields: Any
) -> bytearray:
    at = now_ms() if timestamp is None else timestamp
    return build_batch([BatchRecord(i, at, key, value) for i, value in enumerate(values)], **fields)


def produced(wire, topic, batch, partition=0):
    response = wire.call(produce_request(topic, batch, partition=partition))
    return response.responses[0].partition_responses[0]


def fetch_request(
    topic: str,
    offset: int,
    *,
    partitions: Iterable[int] = (0,),
    max_bytes: int = 1 << 20,
    wait_ms: int = 0,
    topic_id: bytes | None = None,
) -> fetch.FetchRequest:
    wanted = [
        fetch.FetchPartition(partition=index, fetch_offset=offset, partition_max_bytes=max_bytes)
        for index in partitions
    ]
    named = fetch.FetchTopic(topic=topic, topic_id=topic_id or bytes(16), partitions=wanted)
    return fetch.FetchRequest(max_wait_ms=wait_ms, min_bytes=1, topics=[named])


def records_in(data):
    return [r for h, batch in batches(data) if not h.is_control for r in read_records(batch)]


def all_records(wire, topic, partition=0):
    records, offset = [], listed(wire, topic, log_offsets.EARLIEST, partition=partition).offset
    while offset < end_offset(wire, topic, partition):
        data = read(wire, topic, offset, partition=partition)
        records += records_in(data)
        offset = max(header.last_offset for header, _ in batches(data)) + 1
    return records


def values(wire, topic, partition=0):
    return [record.value for record in all_records(wire, topic, partition)]


def list_request(topic, timestamp, partition=0, **fields):
    wanted = log_offsets.ListOffsetsPartition(
        partition_index=partition, timestamp=timestamp, **fields
    )
    named = log_offsets.ListOffsetsTopic(name=topic, partitions=[wanted])
    return log_offsets.ListOffsetsRequest(replica_id=-1, topics=[named])


def listed(wire, topic, timestamp, version=None, **fields):
    return wire.call(list_request(topic, timestamp, **fields), version).topics[0].partitions[0]


def start_offset(wire, topic):
    return listed(wire, topic, log_offsets.EARLIEST).offset


def new_topic(name, partitions=1, replicas=1, settings=None, assignment=(), **fields):
    wanted = topics.CreatableTopic(
        name=name,
        num_partitions=partitions,
        replication_factor=replicas,
        assignments=[
            topics.CreatableReplicaAssignment(partition_index=i, broker_ids=b)
            for i, b in assignment
        ],
        configs=[
            topics.CreatableTopicConfig(name=n, value=value)
            for n, value in (settings or {}).items()
        ],
    )
    return topics.CreateTopicsRequest(topics=[wanted], **fields)


def trim_request(topic, offset):
    wanted = log_admin.DeleteRecordsPartition(partition_index=0, offset=offset)
    named = log_admin.DeleteRecordsTopic(name=topic, partitions=[wanted])
    return log_admin.DeleteRecordsRequest(topics=[named], timeout_ms=30_000)


def trim(wire, topic, offset):
    return wire.call(trim_request(topic, offset)).topics[0].partitions[0]


def move_request(topic, partition, path):
    named = log_admin.AlterReplicaLogDirTopic(name=topic, partitions=[partition])
    target = log_admin.AlterReplicaLogDir(path=str(path), topics=[named])
    return log_admin.AlterReplicaLogDirsRequest(dirs=[target])


def settings_request(kind, name):
    resource = configs.DescribeConfigsResource(resource_type=kind, resource_name=name)
    return configs.DescribeConfigsRequest(resources=[resource], include_synonyms=True)


def settings_of(wire, kind, name):
    [result] = wire.call(settings_request(kind, name)).results
    assert not result.error_code, result.error_message
    return {config.name: config for config in result.configs}


def edit_request(kind, name, setting, value, operation=SET, validate_only=False):
    change = configs.IncrementalAlterableConfig(
        name=setting, config_operation=operation, value=value
    )
    resource = configs.IncrementalAlterConfigsResource(
        resource_type=kind, resource_name=name, configs=[change]
    )
    return configs.IncrementalAlterConfigsRequest(resources=[resource], validate_only=validate_only)


def edit(wire, *arguments, **named):
    return wire.call(edit_request(*arguments, **named)).responses[0]


def change(wire, *arguments):
    result = edit(wire, *arguments)
    assert not result.error_code, result.error_message


def replace_request(kind, name, settings):
    given = [
        configs.AlterableConfig(name=setting, value=value) for setting, value in settings.items()
    ]
    resource = configs.AlterConfigsResource(resource_type=kind, resource_name=name, configs=given)
    return configs.AlterConfigsRequest(resources=[resource], validate_only=False)


def complaints(broker, from_byte=0):
    """The lines of its log that are neither news nor the ready line.

    A long turn of the loop is left out too, since a busy machine is enough to cause one.
    """
    harmless = " INFO ", " is ready on ", " held the event loop "
    lines = broker.log_text(from_byte).splitlines()
    return [line for line in lines if not any(text in line for text in harmless)]


def resident_bytes(broker):
    return psutil.Process(broker.pid).memory_info().rss


def limited_program(resource, most):
    """The `klamm` command under a hard limit, such as RLIMIT_NOFILE."""
    script = (
        "import os, resource, sys;"
        f"resource.setrlimit(resource.{resource}, ({most}, {most}));"
        "os.execv(sys.executable, [sys.executable, '-P', '-m', 'klamm', *sys.argv[1:]])"
    )
    return sys.executable, "-c", script
