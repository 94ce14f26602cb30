"""One life of a connector or a task, from one version of its config until it is told to stop.

It works until it fails or is told to stop. Either way it then saves its offsets and stops its
plug-ins, each step within a time limit. One that has failed stays, to show its trace.
"""

import asyncio
import logging
import threading
import traceback
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from io import FileIO
from typing import Any, TypeVar

from client.network.cluster import ClusterClient
from client.network.config import open_cluster
from client.network.errors import is_retriable
from client.producer.producer import Producer
from client.table import Table, Value
from connect import clients
from connect.runtime.connector_config import ConfigValidation, ConnectorConfig, WorkerEnvironment
from connect.runtime.record_pipeline import AbandonedError, RecordPipeline
from connect.runtime.task_thread import TaskThread
from connect.storage import status_store
from connect.storage.config_store import ConfigStore, WorkUnit
from connect.storage.offset_store import offset_key
from host.tasks import Tasks
from klamm.connector import DataError, RetriableError, Task
from protocol.errors import KafkaError
from protocol.names import TopicPartition
from protocol.records import compression

T = TypeVar("T")

log = logging.getLogger("connect.running.runner")

RETRY_S = 1

_MAX_TRACE_CHARACTERS = 20_000


@dataclass(frozen=True)
class WorkerServices(WorkerEnvironment):
    """The parts of a worker that its runners and its REST calls share."""

    config_store: ConfigStore
    status_store: status_store.StatusStore
    offsets: Table


async def wait_for_brokers(attempt: Callable[[], Awaitable[T]], who: object) -> T:
    """Wait for brokers that are away, however long that takes, and say so."""
    while True:
        try:
            return await attempt()
        except (OSError, KafkaError) as error:
            if not is_retriable(error):
                raise
            log.warning("%s is waiting for the brokers: %s", who, error)
        await asyncio.sleep(RETRY_S)


class TaskContext:
    def __init__(self, unit: WorkUnit, services: WorkerServices) -> None:
        self.connector, self.task_id = unit
        self._services = services

    def offset(self, source_partition: Mapping[str, Any]) -> dict[str, Any] | None:
        row = self._services.offsets.rows.get(offset_key(self.connector, source_partition))
        return dict(row.value) if row else None

    def open(self, path: str, mode: str) -> FileIO:
        return self._services.confinement.open(path, mode)


class UnitRunner:
    def __init__(
        self, unit: WorkUnit, services: WorkerServices, on_change: Callable[[], object]
    ) -> None:
        self.unit = unit
        self.services = services
        self.version = services.config_store.version(unit)
        self.given = services.config_store.config(unit)
        self.status: Value = {"state": status_store.UNASSIGNED, "trace": None, "version": -1}
        self.tasks = Tasks(self._on_fault)
        self.thread = TaskThread(unit.key)
        self.started = ExitStack()  # used on the strand alone
        self.stopping = threading.Event()
        self.paused = False
        self.redact: Callable[[str], str] = str
        self._on_change = on_change
        self._told = asyncio.Event()
        self._stopped = asyncio.Event()
        self._halted = asyncio.Event()  # set by a stop, or by a fault beside the work
        self._clusters: list[ClusterClient] = []
        self._job: Job | None = None
        self._failure: str | None = None

    def stop(self) -> None:
        self._stopped.set()
        self._halt()

    def pause(self, paused: bool) -> None:
        if paused != self.paused:
            self.paused = paused
            self._told.set()

    async def run(self, choose: Callable[["UnitRunner", ConnectorConfig], "Job"]) -> None:
        config = self.services.config
        work = self.tasks.spawn(self._guard(self._work(choose)))
        halted = self.tasks.spawn(self._halted.wait())
        await asyncio.wait([work, halted], return_when=asyncio.FIRST_COMPLETED)
        await self._within(config.grace_ms, "come to a halt", work)
        if self._job:
            await self._within(config.flush_timeout_ms, "flush", self._job.flush())
            await self._within(config.flush_timeout_ms, "sign off", self._job.release())
        await self._within(config.grace_ms, "stop", self.thread(self.started.close))
        self.thread.close()
        await self.tasks.close()
        for cluster in self._clusters:
            cluster.close()
        if self._failure:
            self.report(status_store.FAILED, self._failure)
        await self._stopped.wait()

    def report(self, state: str, trace: str | None = None) -> None:
        if state != self.status["state"]:
            log.info("%s is %s", self.unit, state)
            self.status = {"state": state, "trace": trace, "version": self.version}
            self._on_change()

    async def sleep(self, seconds: float | None) -> None:
        """Sleep, but not past being told to stop, pause or resume."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._told.wait()
        self._told.clear()

    def client(self, role: str) -> tuple[ClusterClient, dict[str, Any]]:
        """Connections for the producer, the consumer or the admin, and its other properties."""
        properties = clients.properties_of(role, self.services.config.given, self.given)
        cluster = open_cluster(
            replace(self.services.host, tasks=self.tasks),
            properties,
            f"connector-{role}-{self.unit.connector}-{self.unit.task}",
            create_topics=role == "producer",
        )
        self._clusters.append(cluster)
        return cluster, clients.tuning(role, properties)

    def producer(
        self, on_refusal: Callable[[TopicPartition, KafkaError], None] | None = None
    ) -> tuple[ClusterClient, Producer]:
        cluster, tuning = self.client("producer")
        return cluster, Producer(
            cluster,
            batch_bytes=tuning["batch.size"],
            buffer_bytes=tuning["buffer.memory"],
            delivery_timeout_ms=tuning["delivery.timeout.ms"],
            codec=compression.NAMES.index(tuning["compression.type"]),
            on_refusal=on_refusal,
        )

    def start_task(self, connector_config: ConnectorConfig) -> tuple[Any, RecordPipeline]:
        """Call it on the strand."""
        pipeline = RecordPipeline(connector_config, self.started, self.stopping, self.redact)
        connector = connector_config.connector
        task: Task = connector.plugin.task(connector.config, TaskContext(self.unit, self.services))
        self.started.callback(task.stop)
        task.start()
        return task, pipeline

    async def note_topic(self, topic: str) -> None:
        services = self.services
        if services.config.tracks_topics and not self.stopping.is_set():
            await services.status_store.note_topic(self.unit, topic, services.host.clock.now_ms())

    async def await_retry(self, error: RetriableError) -> None:
        log.warning("%s will try again: %r", self.unit, self.redact(str(error)))
        await self.sleep(RETRY_S)

    async def _work(self, choose: Callable[["UnitRunner", ConnectorConfig], "Job"]) -> None:
        validation = await self.thread(lambda: ConfigValidation(self.given, self.services))
        self.redact = validation.redact
        try:
            connector_config = validation.connector_config()
        except ValueError as error:
            raise DataError(error) from None
        self._job = choose(self, connector_config)
        with suppress(AbandonedError):
            await self._job.work()

    async def _within(self, limit_ms: int, action: str, step: Awaitable[object]) -> None:
        try:
            async with asyncio.timeout(limit_ms / 1000):
                await self._guard(step)
        except TimeoutError:
            log.warning("%s did not %s within %d ms", self.unit, action, limit_ms)

    async def _guard(self, step: Awaitable[object]) -> None:
        try:
            await step
        except Exception as error:
            self._note_failure(error)

    def _on_fault(self, error: BaseException) -> None:
        """The work could wait for ever for a task that has died, such as its producer's."""
        self._note_failure(error)
        self._halt()

    def _halt(self) -> None:
        self.stopping.set()
        self._halted.set()
        self._told.set()

    def _note_failure(self, error: BaseException) -> None:
        foreseen = isinstance(error, DataError | KafkaError) and not error.__cause__
        text = str(error) if foreseen else "".join(traceback.format_exception(error))
        trace = self.redact(text).strip()[-_MAX_TRACE_CHARACTERS:] or repr(error)
        log.error("%s failed: %s", self.unit, "\n    ".join(trace.splitlines()))
        self._failure = self._failure or trace


class Job(ABC):
    """What a runner does."""

    def __init__(self, runner: UnitRunner, connector_config: ConnectorConfig) -> None:
        self.runner = runner
        self.connector_config = connector_config

    @abstractmethod
    async def work(self) -> None:
        """Return once the runner is stopping, or has nothing more to do."""

    async def flush(self) -> None:  # noqa: B027
        """Complete what is under way, also after `work` has failed or was cancelled."""

    async def release(self) -> None:  # noqa: B027
        """Leave things ready for whoever goes on, even if `flush` has failed."""

    async def wait_while_paused(self) -> None:
        await self.flush()
        await self.release()
        self.runner.report(status_store.PAUSED)
        await self.runner.sleep(None)
