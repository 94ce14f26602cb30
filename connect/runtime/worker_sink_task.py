"""Runs a sink task: a member of the connector's consumer group that hands its records on.

An offset is committed after the task has taken the records before it and has flushed, and the dead
letters among them are acknowledged.
"""

import asyncio
import logging
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from client.admin.admin import Admin
from client.consumer.consumer import Polled
from client.consumer.group_consumer import GroupConsumer
from client.producer.producer import Outgoing, Producer
from common.regex import PatternError, Regex
from connect.runtime.connector_config import DEAD_LETTERS, ConnectorConfig
from connect.runtime.record_pipeline import RecordFailure, RecordPipeline
from connect.runtime.runner import Job, UnitRunner, wait_for_brokers
from connect.runtime.task_thread import off_the_loop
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
    records: list[SinkRecord] = field(default_factory=list)
    dead_letters: list[Outgoing] = field(default_factory=list)
    ends: dict[TopicPartition, int] = field(default_factory=dict)
    error: Exception | None = None  # what ended it early


class WorkerSinkTask(Job):
    def __init__(self, runner: UnitRunner, connector_config: ConnectorConfig) -> None:
        super().__init__(runner, connector_config)
        cluster, tuning = runner.client("consumer")
        self._consumer = GroupConsumer(
            cluster,
            group_of(runner.unit.connector, tuning),
            connector_config.common["topics"],
            reset=EARLIEST if tuning["auto.offset.reset"] == "earliest" else LATEST,
            read_committed=tuning["isolation.level"] == "read_committed",
            session_timeout_ms=tuning["session.timeout.ms"],
            rebalance_timeout_ms=tuning["max.poll.interval.ms"],
            on_reset=self._note_reset,
        )
        self._lister = Admin(cluster)
        self._match_interval_ms: int = tuning["metadata.max.age.ms"]
        self._matching: asyncio.Task[Exception] | None = None
        self._dead_letter_producer: Producer | None = None
        self._task: SinkTask | None = None
        self._uncommitted: dict[TopicPartition, int] = {}  # offsets that are yet to be committed

    async def work(self) -> None:
        runner, consumer = self.runner, self._consumer
        clock, interval_ms = runner.services.host.clock, runner.services.config.flush_interval_ms
        task, pipeline = await runner.thread(lambda: runner.start_task(self.connector_config))
        await self._prepare()
        self._task, committed_ms = task, clock.monotonic_ms()
        while not runner.stopping.is_set():
            if runner.paused:
                await self.wait_while_paused()
                continue
            if self._matching and self._matching.done():
                raise self._matching.result()
            runner.report(status_store.RUNNING)
            if consumer.must_rejoin or clock.monotonic_ms() - committed_ms >= interval_ms:
                committed_ms = clock.monotonic_ms()
                await self.flush()
            if consumer.must_rejoin:
                self._uncommitted = {}
            if polled := await consumer.poll(_POLL_MS):
                await self._deliver(
                    task, await runner.thread(partial(self._open, polled, pipeline))
                )

    async def release(self) -> None:
        self._uncommitted = {}
        await self._consumer.close()

    def _note_reset(self, name: TopicPartition, position: int, sentence: str) -> None:
        """The new position is committed too: the old one may come to mean an unread record."""
        log.warning("%s: %s", self.runner.unit, sentence)
        self._uncommitted[name] = position

    async def _prepare(self) -> None:
        runner, common = self.runner, self.connector_config.common
        if topic := common[DEAD_LETTERS]:
            admin = Admin(runner.client("admin")[0])
            replicas = common["errors.deadletterqueue.topic.replication.factor"]
            if topic not in await wait_for_brokers(admin.list_topics, runner.unit):
                await admin.create_topic(topic, 1, replicas)
            _, self._dead_letter_producer = runner.producer()
        if common["topics.regex"]:
            await self._match_topics()
            self._matching = runner.tasks.spawn(self._keep_matching())

    async def _keep_matching(self) -> Exception:
        """Returns what is to fail the task."""
        try:
            while True:
                await asyncio.sleep(self._match_interval_ms / 1000)
                await self._match_topics()
        except (OSError, KafkaError, DataError) as error:
            return error

    async def _match_topics(self) -> None:
        topics = await wait_for_brokers(self._lister.list_topics, self.runner.unit)
        names = sorted(name for name, topic in topics.items() if not topic.is_internal)
        pattern: Regex = self.connector_config.common["topics.regex"]
        try:
            self._consumer.subscribe(
                await off_the_loop(lambda: list(filter(pattern.matches, names)))
            )
        except PatternError as error:
            raise DataError(f"topics.regex: {error}") from None

    def _open(self, polled: Polled, pipeline: RecordPipeline) -> _SinkBatch:
        batch = _SinkBatch()
        try:
            for name, records in polled.items():
                for raw in records:
                    try:
                        record = pipeline.decode(name, raw)
                    except RecordFailure as failure:
                        record = self._retry_or_tolerate(failure, name, raw, pipeline, batch)
                    if record:
                        batch.records.append(record)
                    batch.ends[name] = raw.offset + 1
        except Exception as error:
            batch.error = error
        return batch

    def _retry_or_tolerate(
        self,
        first: RecordFailure,
        name: TopicPartition,
        raw: BatchRecord,
        pipeline: RecordPipeline,
        batch: _SinkBatch,
    ) -> Any:
        try:
            return pipeline.retry(first, lambda: pipeline.decode(name, raw))
        except RecordFailure as failure:
            where = f"at offset {raw.offset} of topic {name.topic!r}, partition {name.partition}"
            pipeline.tolerate(failure, where, raw)
            if self._dead_letter_producer:
                explained = self.connector_config.common[
                    "errors.deadletterqueue.context.headers.enable"
                ]
                context = self._context(failure, name, raw) if explained else {}
                added = [
                    (f"__connect.errors.{key}".encode(), str(value).encode(errors="replace"))
                    for key, value in context.items()
                ]
                time_ms = raw.timestamp if raw.timestamp >= 0 else None
                letter = Outgoing(raw.value, raw.key, None, [*raw.headers, *added], time_ms)
                batch.dead_letters.append(letter)
            return None

    def _context(
        self, failure: RecordFailure, name: TopicPartition, raw: BatchRecord
    ) -> Mapping[str, object]:
        unit, redact = self.runner.unit, self.runner.redact
        trace = "".join(traceback.format_exception(failure.cause, limit=-10))
        return {
            "topic": name.topic,
            "partition": name.partition,
            "offset": raw.offset,
            "connector.name": unit.connector,
            "task.id": unit.task,
            "stage": failure.stage,
            "class.name": failure.part.plugin.__name__,
            "exception.class.name": type(failure.cause).__name__,
            "exception.message": redact(str(failure))[:_MAX_TRACE_CHARACTERS],
            "exception.stacktrace": redact(trace)[-_MAX_TRACE_CHARACTERS:],
        }

    async def _deliver(self, task: SinkTask, batch: _SinkBatch) -> None:
        runner = self.runner
        for topic in {name.topic for name in batch.ends}:
            await runner.note_topic(topic)
        while batch.records:
            try:
                await runner.thread(partial(task.put, batch.records))
                break
            except RetriableError as error:
                await runner.await_retry(error)
            if runner.stopping.is_set():
                return
        if self._dead_letter_producer and batch.dead_letters:
            topic = self.connector_config.common[DEAD_LETTERS]
            await (await self._dead_letter_producer.send_all(topic, batch.dead_letters))
        self._uncommitted |= batch.ends
        if batch.error:
            raise batch.error

    async def flush(self) -> None:
        """After a flush that fails, nobody knows what is safe, so the task fails uncommitted."""
        if not self._task or not self._uncommitted:
            return
        runner = self.runner
        offsets, self._uncommitted = self._uncommitted, {}
        try:
            await runner.thread(self._task.flush)
        except RetriableError as error:
            self._uncommitted = offsets
            await runner.await_retry(error)
            return
        try:
            async with asyncio.timeout(runner.services.config.flush_timeout_ms / 1000):
                await self._consumer.commit(offsets)
        except (OSError, KafkaError) as error:
            self._uncommitted = offsets
            log.warning("%s cannot commit its offsets: %r", runner.unit, error)
