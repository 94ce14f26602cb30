"""Serves many small Produce requests together, for broker/network/request_channel.py.

They take the four steps of produce.py, but all take one step before any takes the next. That is
done without a pause, so no leader can change and no reader can look between a check and its write.
"""

from collections import defaultdict
from dataclasses import dataclass

from broker.handlers.records.delayed_produce import DelayedProduce, ProduceAnswer
from broker.handlers.records.produce import BY_ID, ProduceHandler
from broker.network.request_context import RequestContext
from broker.replication.append_runs import CheckedBatch, append_in_runs
from broker.replication.partition import Partition
from protocol.errors import KafkaError
from protocol.messages.produce import PartitionProduceResponse, ProduceRequest, TopicProduceResponse
from protocol.records.batch import CODEC_MASK, FLAGS_POSITION, HEADER_BYTES
from protocol.steps import at_once
from storage.log.validation import validate_batch


@dataclass(eq=False, repr=False)
class JointProduceHandler:
    """The `JointHandler` of Produce."""

    steps: ProduceHandler

    def take(self, context: RequestContext, request: ProduceRequest) -> bool:
        """Take a request if it is one uncompressed batch, for which nothing has to pause.

        With acks=0 it is left to `ProduceHandler` too, since an error must then stop the
        connection before its next request.
        """
        steps, topics = self.steps, request.topic_data
        if len(topics) != 1 or len(topics[0].partition_data) != 1 or context.version < 3:
            return False
        if request.transactional_id is not None or not request.acks:
            return False
        topic, data = topics[0], topics[0].partition_data[0]
        batch = data.records
        if not batch or len(batch) < HEADER_BYTES or batch[FLAGS_POSITION] & CODEC_MASK:
            return False
        if context.version >= BY_ID:
            topic.name = steps.metadata.names.get(topic.topic_id, "")
        name = topic.name, data.index
        partition = steps.replicas.partitions.get(name)
        if (
            not partition
            or partition.log.config.validated_sides
            or name in steps.throttle.partitions
        ):
            return False
        data.records = memoryview(bytearray(batch))
        return True

    def handle_all(
        self, requests: list[tuple[RequestContext, ProduceRequest]]
    ) -> list[ProduceAnswer]:
        steps = self.steps
        produces = [DelayedProduce(context, request) for context, request in requests]
        admitted = [each for produce in produces if (each := self._admit(produce))]
        batches: defaultdict[Partition, list[CheckedBatch]] = defaultdict(list)
        checked, now_ms = [], steps.clock.now_ms()
        for produce, partition, result, records in admitted:
            try:
                records, header = validate_batch(records, partition.log.config, now_ms)
            except KafkaError as error:
                steps.refuse(produce, partition.name.topic, result, error)
                continue
            account = steps.accounts[produce.context.principal]
            batch = CheckedBatch(records, header, produce.request.acks, account)
            batches[partition].append(batch)
            checked.append((produce, partition, result, batch))
        for partition, its_batches in batches.items():
            append_in_runs(partition, its_batches)
        for produce, partition, result, batch in checked:
            if isinstance(batch.outcome, tuple):
                steps.note_appended(produce, partition, result, batch.outcome, len(batch.data))
            else:
                steps.refuse(produce, partition.name.topic, result, batch.outcome)
        return [steps.answer(produce) for produce in produces]

    def _admit(
        self, produce: DelayedProduce
    ) -> tuple[DelayedProduce, Partition, PartitionProduceResponse, memoryview] | None:
        """Give a request its result, and authorize and validate it. Return None if it fails."""
        steps, topic = self.steps, produce.request.topic_data[0]
        name, data = topic.name, topic.partition_data[0]
        assert data.records
        result = PartitionProduceResponse(index=data.index, base_offset=-1)
        produce.topics.append(
            TopicProduceResponse(name=name, topic_id=topic.topic_id, partition_responses=[result])
        )
        try:
            if steps.authorizer.enabled and (
                denied := at_once(steps.authorize(produce.context, produce.request))
            ):
                raise KafkaError(denied[name])
            partition = steps.validate(produce, name, data.index, data.records, None)
        except KafkaError as error:
            steps.refuse(produce, name, result, error)
            return None
        return produce, partition, result, data.records
