"""Refuses records whose schema is not registered for their topic's subject.

Only topics with `confluent.key.schema.validation` or `confluent.value.schema.validation` come here.
As in Confluent's broker, the id or GUID is checked and the data is not, and a null always passes.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, Protocol

from broker.handlers.records.delayed_produce import DelayedProduce
from broker.handlers.records.unpacking_slots import UnpackingSlots
from host import Clock
from host.time_slice import Steps
from protocol.errors import Code, KafkaError, RecordsError, WireError
from protocol.records import compression, legacy
from protocol.records.batch import HEADER_BYTES, read_header
from protocol.records.record import BatchRecord, decode_records
from serdes.prefix import RecordFormatError, SchemaKey, read_mark
from storage.config import LogConfig
from storage.log.validation import validate_in_steps

MAX_HEADERS = 4096  # of one record, since they are all read in one step
MAX_SCHEMAS = 1000  # that one batch may name

_FIELDS_IN_A_STEP = 64  # records and headers


class RegisteredSchemas(Protocol):
    """What the registry holds. The command provides this, since a broker knows no registry."""

    def has(self, subject: str, schema: SchemaKey) -> bool:
        """Whether a live version of the subject has this id or GUID, as far as is known."""

    async def catch_up(self) -> bool:
        """Learn of all that has been registered by now. Return False if that takes too long."""


class _NamedSchema(NamedTuple):
    side: str  # "key" or "value"
    schema: SchemaKey | None  # None for data that names none


class SchemaValidator:
    def __init__(
        self, open_schemas: Callable[[], RegisteredSchemas], clock: Clock, max_unpacked_bytes: int
    ) -> None:
        self._open_schemas = open_schemas
        self._clock = clock
        self._max_unpacked_bytes = max_unpacked_bytes
        self._unpacking = UnpackingSlots()

    @cached_property
    def _schemas(self) -> RegisteredSchemas:
        return self._open_schemas()

    def check(
        self, produce: DelayedProduce, topic: str, config: LogConfig, batch: memoryview
    ) -> Steps[None]:
        """Raise KafkaError unless each record of a client's batch names a registered schema."""
        reading = self._read_named_schemas(produce, config, batch)
        named = yield from self._unpacking.holding(produce, reading)
        unknown = yield from self._find_unknown(topic, named)
        if unknown and unknown.schema is not None:
            # It may have been registered a moment ago, through another broker.
            if produce.knows_all_schemas is None:
                produce.turn = self._catch_up(produce)
                yield
            unknown = yield from self._find_unknown(topic, named)
        if not unknown:
            return
        side, schema = unknown
        if schema is None:
            reason = f"Its {side} has no schema id, which confluent.{side}.schema.validation needs"
        elif produce.knows_all_schemas:
            reason = f"Its {side} has schema {schema}, which is not registered for {topic}-{side}"
        else:  # clients retry after this code, and know that nothing was written
            problem = "The schemas cannot be read just now, so the records cannot be validated."
            raise KafkaError(Code.NOT_ENOUGH_REPLICAS, problem)
        indexes = named[unknown]
        problem = f"Record {indexes[0]} is refused. {reason}"
        raise RecordsError(Code.INVALID_RECORD, problem, indexes, reason)

    async def _catch_up(self, produce: DelayedProduce) -> None:
        produce.knows_all_schemas = await self._schemas.catch_up()

    def _find_unknown(
        self, topic: str, named: dict[_NamedSchema, list[int]]
    ) -> Steps[_NamedSchema | None]:
        for each in named:
            if each.schema is None or not self._schemas.has(f"{topic}-{each.side}", each.schema):
                return each
            yield
        return None

    def _read_named_schemas(
        self, produce: DelayedProduce, config: LogConfig, batch: memoryview
    ) -> Steps[dict[_NamedSchema, list[int]]]:
        """Return the indexes of the records that name each schema."""
        if produce.context.version < 3:
            batch = memoryview((yield from legacy.to_batch_in_steps(batch)))
        now_ms = self._clock.now_ms
        batch = yield from validate_in_steps(batch, config, now_ms, self._max_unpacked_bytes)
        header = read_header(batch)
        body = yield from compression.decompress_in_steps(header.codec, batch[HEADER_BYTES:])
        named: dict[_NamedSchema, list[int]] = {}
        fields = 0
        try:
            for index, record in enumerate(decode_records(header, body, max_headers=MAX_HEADERS)):
                for side in config.validated_sides:
                    if each := _named_by(record, side):
                        named.setdefault(each, []).append(index)
                if len(named) > MAX_SCHEMAS:
                    raise WireError(f"The batch names more than {MAX_SCHEMAS} schemas")
                if (fields := fields + 1 + len(record.headers)) >= _FIELDS_IN_A_STEP:
                    fields = 0
                    yield
        except WireError as error:  # a retry would fare no better
            raise KafkaError(Code.INVALID_RECORD, str(error)) from None
        return named


def _named_by(record: BatchRecord, side: str) -> _NamedSchema | None:
    is_key = side == "key"
    if (data := record.key if is_key else record.value) is None:
        return None
    try:
        mark = read_mark(data, record.headers, is_key=is_key)
    except RecordFormatError:
        mark = None
    return _NamedSchema(side, mark.schema if mark else None)


class NoSchemas:
    """For a broker that was given no way to the registry, and so refuses every schema."""

    def has(self, subject: str, schema: SchemaKey) -> bool:
        return False

    async def catch_up(self) -> bool:
        return True
