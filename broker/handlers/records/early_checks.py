"""Checks large batches ahead of their turn, on a second core, while the loop is the limit.

The connection goes on reading meanwhile (broker/network/request_line.py). In its turn a request
takes the four steps of produce.py like any other, but its batch is not checked again if it has
passed. One that has not passed, for whatever reason, is checked there, and gets its error there.
"""

from collections.abc import Awaitable
from dataclasses import dataclass

from broker.handlers.records.delayed_produce import ProduceAnswer
from broker.handlers.records.produce import BY_ID, ProduceHandler
from broker.network.dispatch import Finish
from broker.network.request_context import RequestContext
from broker.security.acl.authorizer import Operation, Resource
from host import Host
from host.time_slice import finish_steps
from protocol.errors import KafkaError
from protocol.messages.produce import ProduceRequest
from protocol.names import INTERNAL_TOPICS
from protocol.records.batch import HEADER_BYTES, read_header
from storage.config import LogConfig
from storage.log.validation import keeps_attributes, passes_unchanged, validate_in_steps

MIN_RECORDS = 1000  # fewer are checked in little more time than it takes to hand them over
_MAX_UNPACKED_BYTES = 4 << 20  # a larger batch waits for its turn, and then for an unpacking slot


@dataclass(eq=False, repr=False)
class EarlyChecks:
    steps: ProduceHandler
    host: Host

    def begin(self, context: RequestContext, request: ProduceRequest) -> Finish | None:
        """Begin to check a request's batch, if it has just one and that is worth it.

        With acks=0 it is not begun, since an error must stop the connection's next request.
        """
        steps, topics = self.steps, request.topic_data
        if len(topics) != 1 or len(topics[0].partition_data) != 1:
            return None
        topic, data = topics[0], topics[0].partition_data[0]
        batch = data.records
        if context.version < 3 or not request.acks or not batch or len(batch) < HEADER_BYTES:
            return None
        if (header := read_header(batch)).count_ < MIN_RECORDS:
            return None
        if context.version >= BY_ID:
            topic.name = steps.metadata.names.get(topic.topic_id, "")
        partition = steps.replicas.partitions.get((topic.name, data.index))
        if not (partition and partition.is_leader) or topic.name in INTERNAL_TOPICS:
            return None
        if not steps.authorizer.allows(context, Operation.WRITE, Resource.TOPIC, topic.name):
            return None
        config = partition.log.config
        if config.validated_sides or not keeps_attributes(header.attributes, config):
            return None
        if partition.log.partition in steps.throttle.partitions:
            return None
        max_bytes = min(steps.max_unpacked_bytes, _MAX_UNPACKED_BYTES)
        arguments = config, steps.clock.now_ms(), max_bytes
        if not (shared := self.host.second_core.share(passes_unchanged, batch, arguments)):
            return None
        data.records = shared.data
        verdict = shared.verdict or self.host.tasks.spawn(
            self._check_on_the_loop(shared.data, config, max_bytes)
        )

        async def finish() -> ProduceAnswer:
            try:
                answer = steps.handle(context, request, passed=config if await verdict else None)
                return await answer if isinstance(answer, Awaitable) else answer
            finally:
                shared.release()

        return finish

    async def _check_on_the_loop(
        self, batch: memoryview, config: LogConfig, max_bytes: int
    ) -> bool:
        clock = self.steps.clock
        try:
            steps = validate_in_steps(batch, config, clock.now_ms, max_bytes)
            return await finish_steps(clock, steps) is batch
        except KafkaError:
            return False
