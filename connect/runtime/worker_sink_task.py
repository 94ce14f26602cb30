"""Runs a sink task: polls its consumer group, and hands it the records. Kafka's `WorkerSinkTask`.

An offset is committed only after the task has taken the records before it and has flushed, and the
dead letters among them are acknowledged. So a worker that dies repeats records, and loses none.
"""

import asyncio
import logging
import traceback
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from client.admin.admin import Admin
from client.consumer.consumer import Polled
from client.consumer.group_consumer import GroupConsumer
from client.producer.producer import Outgoing, Producer
from common.regex import PatternError, Regex
from connect.runtime.connector_config import DEAD_LETTERS, ConnectorConfig
from connect.runtime.record_pipeline import RecordFailure
from connect.runtime.runner import UnitRunner
from connect.runtime.task_thread import off_the_loop
from connect.runtime.worker_task import WorkerTask, wait_for_brokers
from connect.storage import status_store
from connect.storage.offset_store import group_of
from klamm.connector import DataError, RetriableError, SinkRecord, SinkTask
from protocol.errors import KafkaError
from protocol.messages.log_offsets import EARLIEST, LATEST
from protocol.names import TopicPartition
from protocol.records.record import BatchRecord

log = logging.getLogger("connect.running.sink")

_POLL_MS = 200
_MAX_TRACE_CHARACTERS = 8000


@dataclass
class _SinkBatch:
    """What the converters and transforms have made of one poll."""

    records: list[SinkRecord] = field(default_factory=list)
    dead_letters: list[Outgoing] = field(default_factory=list)
    ends: dict[TopicPartition, int] = field(default_factory=dict)  # the next offset of each
    error: Exception | None = None  # what ended the batch early, to be raised after its delivery


class WorkerSinkTask(WorkerTask):
    def __init__(self, runner: UnitRunner, config: ConnectorConfig) -> None:
        super().__init__(runner, config)
        cluster, tuning = self.open_client("consumer")
        self._consumer = GroupConsumer(
            cluster,
            group_of(runner.unit.connector, tuning),
            self.options["topics"],
            reset=EARLIEST if tuning["auto.offset.reset"] == "earliest" else LATEST,
            read_committed=tuning["isolation.level"] == "read_committed",
            session_timeout_ms=tuning["session.timeout.ms"],
            rebalance_timeout_ms=tuning["max.poll.interval.ms"],
            on_reset=self._note_reset,
        )
        self._admin = Admin(cluster)
        self._match_interval_ms: int = tuning["metadata.max.age.ms"]
        self._dead_letter_producer: Producer | None = None
        self._task: SinkTask | None = None
        self._uncommitted: dict[TopicPartition, int] = {}  # offsets of what the task has taken

    async def work(self) -> None:
        runner, consumer = self.runner, self._consumer
        clock, interval_ms = runner.services.host.clock, runner.services.config.flush_interval_ms
        task = await runner.thread(self.start_task)
        await self._prepare()
        self._task, committed_ms = task, clock.monotonic_ms()
        while not runner.stopping.is_set():
            if runner.paused:
                await self.wait_while_paused()
                continue
            runner.report(status_store.RUNNING)
            if consumer.must_rejoin or clock.monotonic_ms() - committed_ms >= interval_ms:
                committed_ms = clock.monotonic_ms()
                await self.flush()
            if consumer.must_rejoin:  # the partitions may go to another task, which commits next
                self._uncommitted = {}
            if polled := await consumer.poll(_POLL_MS):
                batch = await runner.thread(partial(self._convert, polled))
                await self._deliver(task, batch)

    async def release(self) -> None:
        """Leave the consumer group, so that other tasks get the partitions at once."""
        self._uncommitted = {}
        await self._consumer.close()

    def _note_reset(self, name: TopicPartition, position: int, sentence: str) -> None:
        """Have a position that was reset committed, since the old one could skip new records."""
        log.warning("%s: %s", self.runner.unit, sentence)
        self._uncommitted[name] = position

    async def _prepare(self) -> None:
        """Create the dead-letter topic, and subscribe to what `topics.regex` matches."""
        runner = self.runner
        if topic := self.options[DEAD_LETTERS]:
            admin = Admin(self.open_client("admin")[0])
            replicas = self.options["errors.deadletterqueue.topic.replication.factor"]
            if topic not in await wait_for_brokers(admin.list_topics, runner.unit):
                await admin.create_topic(topic, 1, replicas)
            _, self._dead_letter_producer = self.open_producer()
        if self.options["topics.regex"]:
            await self._match_topics()
            runner.tasks.spawn(self._keep_matching())

    async def _keep_matching(self) -> None:
        """Follow the topics as they come and go. The runner fails the task if this raises."""
        while True:
            await asyncio.sleep(self._match_interval_ms / 1000)
            await self._match_topics()

    async def _match_topics(self) -> None:
        topics = await wait_for_brokers(self._admin.list_topics, self.runner.unit)
        names = sorted(name for name, topic in topics.items() if not topic.is_internal)
        pattern: Regex = self.options["topics.regex"]
        try:
            matching = await off_the_loop(lambda: list(filter(pattern.matches, names)))
        except PatternError as error:
            raise DataError(f"topics.regex: {error}") from None
        self._consumer.subscribe(matching)

    def _convert(self, polled: Polled) -> _SinkBatch:
        """Take a poll's records through the pipeline. This runs on the task's thread."""
        batch, pipeline = _SinkBatch(), self.pipeline
        try:
            for name, records in polled.items():
                for raw in records:
                    try:
                        record = pipeline.decode(name, raw)
                    except RecordFailure as failure:
                        record = self._retry_or_tolerate(failure, name, raw, batch)
                    if record:
                        batch.records.append(record)
                    batch.ends[name] = raw.offset + 1
        except Exception as error:
            batch.error = error
        return batch

    def _retry_or_tolerate(
        self, first: RecordFailure, name: TopicPartition, raw: BatchRecord, batch: _SinkBatch
    ) -> Any:
        """Try a failed record again. If it is skipped, add its dead letter to the batch."""
        try:
            return self.pipeline.retry(first, lambda: self.pipeline.decode(name, raw))
        except RecordFailure as failure:
            where = f"at offset {raw.offset} of topic {name.topic!r}, partition {name.partition}"
            self.pipeline.tolerate(failure, where, raw)
            if self._dead_letter_producer:
                explained = self.options["errors.deadletterqueue.context.headers.enable"]
                context = self._error_headers(failure, name, raw) if explained else {}
                added = [
                    (f"__connect.errors.{key}".encode(), str(value).encode(errors="replace"))
                    for key, value in context.items()
                ]
                time_ms = raw.timestamp if raw.timestamp >= 0 else None
                letter = Outgoing(raw.value, raw.key, None, [*raw.headers, *added], time_ms)
                batch.dead_letters.append(letter)
            return None

    def _error_headers(
        self, failure: RecordFailure, name: TopicPartition, raw: BatchRecord
    ) -> dict[str, object]:
        """Return why a record was skipped, under the names of Kafka's dead-letter headers."""
        unit, redact = self.runner.unit, self.runner.redact
        trace = "".join(traceback.format_exception(failure.cause, limit=-10))
        return {
            "topic": name.topic,
            "partition": name.partition,
            "offset": raw.offset,
            "connector.name": unit.connector,
            "task.id": unit.task,
            "stage": failure.stage,
            "class.name": failure.culprit.plugin.__name__,
            "exception.class.name": type(failure.cause).__name__,
            "exception.message": redact(str(failure))[:_MAX_TRACE_CHARACTERS],
            "exception.stacktrace": redact(trace)[-_MAX_TRACE_CHARACTERS:],
        }

    async def _deliver(self, task: SinkTask, batch: _SinkBatch) -> None:
        """Give a batch to the task, send its dead letters, and only then count its offsets."""
        runner = self.runner
        for topic in {name.topic for name in batch.ends}:
            await self.note_topic(topic)
        while batch.records:
            try:
                await runner.thread(partial(task.put, batch.records))
                self.backoff.reset()
                break
            except RetriableError as error:
                await self.wait_before_retry(error)
            if runner.stopping.is_set():
                return
        if self._dead_letter_producer and batch.dead_letters:
            topic = self.options[DEAD_LETTERS]
            await (await self._dead_letter_producer.send_all(topic, batch.dead_letters))
        self._uncommitted |= batch.ends
        if batch.error:
            raise batch.error

    async def flush(self) -> None:
        """Have the task flush, and then commit the offsets of what it has taken.

        If its flush fails for good, nobody knows which records are safe, so nothing is committed.
        """
        if not self._task or not self._uncommitted:
            return
        runner = self.runner
        offsets, self._uncommitted = self._uncommitted, {}
        try:
            await runner.thread(self._task.flush)
        except RetriableError as error:
            self._uncommitted = offsets
            await self.wait_before_retry(error)
            return
        try:
            async with asyncio.timeout(runner.services.config.flush_timeout_ms / 1000):
                await self._consumer.commit(offsets)
        except (OSError, KafkaError) as error:
            self._uncommitted = offsets
            log.warning("%s cannot commit its offsets: %r", runner.unit, error)
