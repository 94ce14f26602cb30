"""The way of a record between a task and a topic: transforms, converters, and what a failure does.

All of it runs on the task's thread, a batch at a time. A batch ends at the first record that fails
for good, so that those before it are delivered and the offsets stop exactly there.
"""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, TypeVar

from connect.connectors.uniform_records import UniformRecords
from connect.runtime.connector_config import ConfiguredPlugin, ConnectorConfig
from klamm.connector import DataError, Plugin, Record, RetriableError, SinkRecord
from protocol.names import TopicPartition
from protocol.records import record as wire

P = TypeVar("P", bound=Plugin)
T = TypeVar("T")

log = logging.getLogger("connect.running.pipeline")

Encoded = tuple[
    bytes | None, bytes | None, int | None, Sequence[tuple[bytes, bytes | None]], int | None
]

_STAGES = {
    "key.converter": "KEY_CONVERTER",
    "value.converter": "VALUE_CONVERTER",
    "header.converter": "HEADER_CONVERTER",
}
_FIRST_RETRY_MS = 300
_MAX_LOGGED_CHARACTERS = 10_000


class AbandonedError(Exception):
    """The task is to stop while a record awaits its retry, so that record is left for the next."""


@dataclass
class RecordFailure(Exception):  # noqa: N818
    """Why a record did not get through."""

    part: ConfiguredPlugin[Any]
    cause: Exception

    @property
    def stage(self) -> str:
        return _STAGES.get(self.part.setting, "TRANSFORMATION")

    def __str__(self) -> str:
        cause = self.cause
        if isinstance(cause, RecursionError):
            return "it is nested too deeply"
        plain = isinstance(cause, DataError | UnicodeError)
        return str(cause) if plain else f"{type(cause).__name__}: {cause}"


class RecordPipeline:
    def __init__(
        self,
        connector_config: ConnectorConfig,
        started: ExitStack,
        stopping: threading.Event,
        redact: Callable[[str], str],
    ) -> None:
        """`started` is given the `stop` of each plug-in."""

        def start(part: ConfiguredPlugin[P]) -> P:
            plugin = part.make()
            started.callback(plugin.stop)
            plugin.start()
            return plugin

        self._common = connector_config.common
        self._stopping = stopping
        self._redact = redact
        self._key_part, self._value_part, self._header_part = connector_config.converters
        self._keys, self._values, self._headers = map(start, connector_config.converters)
        self._stages = [
            (step, start(step.transform), step.predicate and start(step.predicate))
            for step in connector_config.stages
        ]
        self._has_skipped = False

    def encode(self, record: Record) -> tuple[str, Encoded] | None:
        """A source's record as the producer takes it, unless it is dropped. Raises Failure."""
        if self._stages:
            if not (transformed := self._transform(record)):
                return None
            record = transformed
        topic, part = record.topic, self._key_part
        try:
            key = self._keys.encode(topic, record.key, record.key_schema)
            part = self._value_part
            value = self._values.encode(topic, record.value, record.value_schema)
            part, headers = self._header_part, []
            for name, content in record.headers:
                headers.append((name.encode(), self._headers.encode(topic, content, None)))
        except Exception as error:
            raise RecordFailure(part, error) from None
        return topic, (value, key, record.partition, headers, record.timestamp_ms)

    def encode_uniform(self, records: UniformRecords) -> list[Encoded] | None:
        """None if they must go through `encode`: to be transformed, or to find one that fails."""
        if self._stages:
            return None
        topic, schema = records.topic, records.schema
        key, value = self._keys.encode, self._values.encode
        try:
            return [
                (value(topic, each, schema), key(topic, None, None), None, (), None)
                for each in records.values
            ]
        except Exception:
            return None

    def decode(self, name: TopicPartition, raw: wire.BatchRecord) -> Any:
        """A topic's record as a sink takes it, or None if it is dropped. Raises Failure."""
        topic, part = name.topic, self._key_part
        try:
            key, key_schema = self._keys.decode(topic, raw.key)
            part = self._value_part
            value, value_schema = self._values.decode(topic, raw.value)
            part, headers = self._header_part, []
            for label, content in raw.headers:
                headers.append((label.decode(), self._headers.decode(topic, content)[0]))
        except Exception as error:
            raise RecordFailure(part, error) from None
        record = SinkRecord(
            topic,
            value,
            key=key,
            value_schema=value_schema,
            key_schema=key_schema,
            partition=name.partition,
            timestamp_ms=raw.timestamp if raw.timestamp >= 0 else None,
            headers=headers,
            offset=raw.offset,
        )
        return self._transform(record) if self._stages else record

    def retry(self, failure: RecordFailure, attempt: Callable[[], T]) -> T:
        """Repeat an attempt for as long as its failures and `errors.retry.timeout` allow."""
        timeout_ms, pause_ms = self._common["errors.retry.timeout"], _FIRST_RETRY_MS
        began_s = time.monotonic()
        while isinstance(failure.cause, RetriableError):
            left_ms = timeout_ms - (time.monotonic() - began_s) * 1000
            if timeout_ms >= 0 and left_ms <= 0:
                break
            pause_ms = min(pause_ms, self._common["errors.retry.delay.max.ms"])
            if self._stopping.wait(min(pause_ms, left_ms if timeout_ms > 0 else pause_ms) / 1000):
                raise AbandonedError
            pause_ms *= 2
            try:
                return attempt()
            except RecordFailure as again:
                failure = again
        raise failure

    def tolerate(self, failure: RecordFailure, where: str, content: object) -> None:
        """Returns if the record is to be skipped, and else raises DataError."""
        part = failure.part
        story = f"{part.plugin.__name__} failed on the record {where}: {failure}"
        if self._common["errors.tolerance"] == "none":
            advice = f"Change {part.setting}, or set errors.tolerance=all to skip such records."
            foreseen = isinstance(failure.cause, DataError | UnicodeError | RecursionError)
            raise DataError(f"{story}. {advice}") from None if foreseen else failure.cause
        if self._common["errors.log.include.messages"]:
            story += f". It was {content!r:.{_MAX_LOGGED_CHARACTERS}}"
        if self._common["errors.log.enable"] or not self._has_skipped:
            more = "" if self._common["errors.log.enable"] else " errors.log.enable shows the rest."
            story = repr(self._redact(story))[1:-1]  # on one line, whatever the record holds
            log.warning("Connector %r skips a record. %s.%s", self._common["name"], story, more)
        self._has_skipped = True

    def _transform(self, record: Record) -> Record | None:
        for step, transform, predicate in self._stages:
            part: ConfiguredPlugin[Any] = step.predicate or step.transform
            try:
                if predicate and bool(predicate.test(record)) == step.negate:
                    continue
                part = step.transform
                if (result := transform.apply(record)) is None:
                    return None
                if not isinstance(result, Record):
                    raise DataError(f"apply must return a Record, not {type(result).__name__}")
            except Exception as error:
                raise RecordFailure(part, error) from None
            record = result
        return record
