"""Single records, written to and read from chosen brokers of a cluster."""

from protocol.records.record import BatchRecord, build_batch, read_records
from tests.harness.requests import produce_request
from tests.harness.segments import stored_batches
from tests.harness.waiting import eventually


def request(topic, value, *, acks=-1, partition=0):
    batch = build_batch([BatchRecord(0, 1_700_000_000_000, None, value, ())])
    return produce_request(topic, batch, acks=acks, partition=partition)


def code_of(response):
    return response.responses[0].partition_responses[0].error_code


def send(cluster, broker_id, topic, value, **options):
    """The error code of one write."""
    return code_of(cluster.call(broker_id, request(topic, value, **options)))


def write(cluster, topic, *values, acks=-1):
    """Write to partition 0's leader, retrying what a change of leader refuses."""
    for value in values:

        def accepted(value=value):
            leader = cluster.partition(topic).leader_id
            return leader > 0 and not send(cluster, leader, topic, value, acks=acks)

        eventually(accepted)


def stored(broker, topic):
    return [r.value for _, batch in stored_batches(broker, topic) for r in read_records(batch)]


def wait_until_stored(cluster, topic, values, on=(1, 2, 3)):
    for broker_id in on:
        eventually(lambda broker_id=broker_id: stored(cluster[broker_id], topic) == values)
