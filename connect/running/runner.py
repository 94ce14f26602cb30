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

from client.network.cluster import ClusterClient, is_retriable
from client.network.config import open_cluster
from client.producer.producer import Producer
from connect import clients, states
from connect.catalog import Catalog, Unit
from connect.offsets import offset_key
from connect.plan import Plan, Review, Surroundings
from connect.running.pipeline import AbandonedError, Pipeline
from connect.strand import Strand
from connect.tables import Table, Value
from host.tasks import Tasks
from klamm.connector import DataError, RetriableError, Task
from protocol.errors import KafkaError
from protocol.names import TopicPartition
from protocol.records import compression

T = TypeVar("T")

log = logging.getLogger(__name__)

RETRY_S = 1

_MAX_TRACE_CHARACTERS = 20_000


@dataclass(frozen=True)
class Shared(Surroundings):
    """The parts of a worker that its runners and its REST calls share."""

    catalog: Catalog
    states: states.States
    offsets: Table


async def patiently(attempt: Callable[[], Awaitable[T]], who: object) -> T:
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
    def __init__(self, unit: Unit, shared: Shared) -> None:
        self.connector, self.task_id = unit
        self._shared = shared

    def offset(self, source_partition: Mapping[str, Any]) -> dict[str, Any] | None:
        row = self._shared.offsets.rows.get(offset_key(self.connector, source_partition))
        return dict(row.value) if row else None

    def open(self, path: str, mode: str) -> FileIO:
        return self._shared.confinement.open(path, mode)


class Runner:
    def __init__(self, unit: Unit, shared: Shared, on_change: Callable[[], object]) -> None:
        self.unit = unit
        self.shared = shared
        self.version = shared.catalog.version(unit)
        self.given = shared.catalog.config(unit)
        self.status: Value = {"state": states.UNASSIGNED, "trace": None, "version": -1}
        self.tasks = Tasks(self._on_fault)
        self.strand = Strand(unit.key)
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

    async def run(self, choose: Callable[["Runner", Plan], "Job"]) -> None:
        config = self.shared.config
        work = self.tasks.spawn(self._guard(self._work(choose)))
        halted = self.tasks.spawn(self._halted.wait())
        await asyncio.wait([work, halted], return_when=asyncio.FIRST_COMPLETED)
        await self._within(config.grace_ms, "come to a halt", work)
        if self._job:
            await self._within(config.flush_timeout_ms, "flush", self._job.flush())
            await self._within(config.flush_timeout_ms, "sign off", self._job.sign_off())
        await self._within(config.grace_ms, "stop", self.strand(self.started.close))
        self.strand.close()
        await self.tasks.close()
        for cluster in self._clusters:
            cluster.close()
        if self._failure:
            self.report(states.FAILED, self._failure)
        await self._stopped.wait()

    def report(self, state: str, trace: str | None = None) -> None:
        if state != self.status["state"]:
            log.info("%s is %s", self.unit, state)
            self.status = {"state": state, "trace": trace, "version": self.version}
            self._on_change()

    async def rest(self, seconds: float | None) -> None:
        """Sleep, but not past being told to stop, pause or resume."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._told.wait()
        self._told.clear()

    def client(self, role: str) -> tuple[ClusterClient, dict[str, Any]]:
        """Connections for the producer, the consumer or the admin, and its other properties."""
        properties = clients.properties_of(role, self.shared.config.given, self.given)
        cluster = open_cluster(
            replace(self.shared.host, tasks=self.tasks),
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

    def start_task(self, plan: Plan) -> tuple[Any, Pipeline]:
        """Call it on the strand."""
        pipeline = Pipeline(plan, self.started, self.stopping, self.redact)
        connector = plan.connector
        task: Task = connector.plugin.task(connector.config, TaskContext(self.unit, self.shared))
        self.started.callback(task.stop)
        task.start()
        return task, pipeline

    async def note_topic(self, topic: str) -> None:
        shared = self.shared
        if shared.config.tracks_topics and not self.stopping.is_set():
            await shared.states.note_topic(self.unit, topic, shared.host.clock.now_ms())

    async def await_retry(self, error: RetriableError) -> None:
        log.warning("%s will try again: %r", self.unit, self.redact(str(error)))
        await self.rest(RETRY_S)

    async def _work(self, choose: Callable[["Runner", Plan], "Job"]) -> None:
        review = await self.strand(lambda: Review(self.given, self.shared))
        self.redact = review.redact
        try:
            plan = review.plan()
        except ValueError as error:
            raise DataError(error) from None
        self._job = choose(self, plan)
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

    def __init__(self, runner: Runner, plan: Plan) -> None:
        self.runner = runner
        self.plan = plan

    @abstractmethod
    async def work(self) -> None:
        """Return once the runner is stopping, or has nothing more to do."""

    async def flush(self) -> None:  # noqa: B027
        """Complete what is under way, also after `work` has failed or was cancelled."""

    async def sign_off(self) -> None:  # noqa: B027
        """Leave things ready for whoever goes on, even if `flush` has failed."""

    async def sit_out_pause(self) -> None:
        await self.flush()
        await self.sign_off()
        self.runner.report(states.PAUSED)
        await self.runner.rest(None)
