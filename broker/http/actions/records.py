"""The action that writes one record.

The form first gets a producer id from `begin`, and the record is that producer's first batch. If
it is sent again, the partition's leader knows it for a duplicate and answers with the same offset.
That holds through any broker's console, and across a restart.
"""

from broker.http.actions.action import Action, FoundTopic, action
from broker.http.actions.client import TIMEOUT_MS
from broker.http.actions.encoding import RecordFields, topic_subjects
from broker.http.api.quotas import charge_quota, require_quota
from broker.http.api.request import ConsoleRequest, Json
from broker.http.api.topics import visible_topic
from broker.quotas.client_quotas import PRODUCE
from broker.security.acl.authorizer import Operation, Resource
from client.producer.partitioner import partition_of
from common.settings import MAX_LONG
from host.http import HttpError
from protocol.errors import Code, KafkaError
from protocol.messages import produce as wire
from protocol.messages.producer_ids import InitProducerIdRequest
from protocol.names import TopicPartition
from protocol.records.record import BatchRecord, build_batch
from protocol.wire import Request

_HASHED_AT_ONCE_BYTES = 16 << 10


async def subjects(request: ConsoleRequest) -> Json:
    """What the form needs to know of a topic's schemas."""
    topic = visible_topic(request, name := request.query.text("name"))
    request.viewer.require(Operation.WRITE, Resource.TOPIC, name)
    found = await topic_subjects(request, name)
    latest = {
        side: {"subject": each.subject, "version": each.version, "type": each.schema_type}
        for side, each in found.latest.items()
    }
    return {"subjects": latest, "unknown": found.unknown, "partitions": len(topic.partitions)}


@action
async def begin(action: Action) -> Json:
    """The count of partitions goes with the id, so that a repetition chooses the same one."""
    topic = await action.topic(Operation.WRITE)
    response = await action.admin.call(InitProducerIdRequest(transaction_timeout_ms=TIMEOUT_MS))
    return {"producer_id": str(response.producer_id), "partitions": len(topic.cached.partitions)}


@action
async def write(action: Action) -> Json:
    topic, form = await action.topic(Operation.WRITE), action.form
    producer_id = form.number("producer_id", "The producer id from record/begin", 0, MAX_LONG)
    record, risks = await _record(action, topic)
    name = TopicPartition(topic.name, _partition(action, topic, record.key, producer_id))
    if risks:
        action.require_name(topic.name, " ".join(risks))
    batch = build_batch([record], producer_id=producer_id, producer_epoch=0, base_sequence=0)
    require_quota(action.request, PRODUCE)
    charge_quota(action.request, PRODUCE, len(batch))

    async def send(request: Request[wire.ProduceResponse]) -> wire.ProduceResponse:
        metadata = action.request.metadata
        if topic.cached.id not in metadata.names or not (state := metadata.find(*name)):
            raise KafkaError(Code.INVALID_REQUEST, f"{topic.name} has just been deleted.")
        if state.leader not in metadata.brokers:
            raise KafkaError(Code.LEADER_NOT_AVAILABLE, f"Partition {name} has no leader.")
        return await action.cluster.call(state.leader, request)

    data = wire.PartitionProduceData(index=name.partition, records=memoryview(batch))
    topics = [wire.TopicProduceData(name=topic.name, partition_data=[data])]
    with action.logged(f"write a {'tombstone' if record.value is None else 'record'} to {name}"):
        request = wire.ProduceRequest(acks=-1, timeout_ms=TIMEOUT_MS, topic_data=topics)
        [written] = (await action.admin.call(request, send)).responses[0].partition_responses
    return {"partition": name.partition, "offset": written.base_offset}


async def _record(action: Action, topic: FoundTopic) -> tuple[BatchRecord, list[str]]:
    """Return the form's record, and what the user must confirm before it is written."""
    form = action.form
    fields = RecordFields(action, await topic_subjects(action.request, topic.name))
    headers = [(key.encode(), value.encode()) for key, value in form.pairs("headers")]
    is_tombstone = form.flag("tombstone")
    if not form.text("key") and (is_tombstone or topic.config.compacts):
        needs = "A tombstone" if is_tombstone else "A record in a compacted topic"
        raise HttpError(400, f"{needs} needs a key.")
    if is_tombstone and form.text("value").strip():
        raise HttpError(400, "A tombstone has no value.")
    key = await fields.encode("key") if form.text("key") else None
    value = None if is_tombstone else await fields.encode("value")
    if is_tombstone and topic.config.compacts:
        fields.risks.append("Compaction will delete every record that has this key.")
    return BatchRecord(0, action.request.host.clock.now_ms(), key, value, headers), fields.risks


def _partition(action: Action, topic: FoundTopic, key: bytes | None, producer_id: int) -> int:
    """The one in the form, or else that of Java's default partitioner."""
    form, present = action.form, len(topic.cached.partitions)
    if (chosen := form.optional_number("partition", "The partition", 0, present - 1)) is not None:
        return chosen
    count = form.optional_number("partitions", "The number of partitions", 1, present) or present
    if key is None:
        return producer_id % count
    if len(key) > _HASHED_AT_ONCE_BYTES:
        raise HttpError(400, "Name a partition, since the key is longer than 16 KiB.")
    return partition_of(key, count)
