"""Gives `klamm consume` the JSON of records that have a schema, and `klamm produce` their bytes.

Both wait for the registry, so the commands call them on a thread.
"""

import threading
from argparse import Namespace
from collections.abc import Sequence

from client.producer.producer import Outgoing
from common.schema_vocabulary import SchemaVocabulary
from klamm.cli.admin import output
from klamm.cli.admin.failures import CommandError, ExitStatus
from klamm.cli.admin.registry_access import explained, open_registry
from klamm.cli.admin.streams import DecodedData
from protocol.names import TopicPartition
from protocol.records.record import BatchRecord
from serdes import prefix
from serdes.client.cache import SchemaCache, UsableSchema
from serdes.client.client import LATEST_VERSION, NO_SUBJECT
from serdes.client.transport import RegistryRefusalError
from serdes.formats import SchemaType
from serdes.prefix import RecordFormatError, SchemaKey

_MOST_NOTES = 10


class RecordDecoder:
    """What names no schema, or does not fit the one that it names, is left as it is."""

    def __init__(self, args: Namespace) -> None:
        self.undecoded_values = 0
        self.problem = ""  # with a schema that values name, if a search has met one
        self._schemas = SchemaCache(open_registry(args))
        self._notes = 0
        self._lock = threading.Lock()  # a search decodes on several threads
        self._unusable: dict[SchemaKey, RecordFormatError] = {}

    def forget_unknown_schemas(self) -> None:
        """Call this after each poll. Until then an id is asked for only once."""
        self._unusable.clear()

    def decode(self, name: TopicPartition, record: BatchRecord, is_key: bool) -> DecodedData | None:
        try:
            return self._decode(record, is_key)
        except RecordFormatError as error:
            # A binary key, such as a number, may begin like an id by chance. So it fails nothing.
            self.undecoded_values += not is_key
            self._notes += 1
            if self._notes <= _MOST_NOTES:
                place = f"{'key' if is_key else 'value'} at offset {record.offset} of {name}"
                more = " Further ones are not named." * (self._notes == _MOST_NOTES)
                output.note(f"The {place} is printed as it is, since {error}.{more}")
            return None

    def text_of(self, record: BatchRecord, is_key: bool) -> str | None:
        """The JSON for a filter. Only a record that is printed is worth a note."""
        try:
            return decoded.text if (decoded := self._decode(record, is_key)) else None
        except RecordFormatError:
            return None

    def vocabulary(self, mark: bytes, is_key: bool) -> SchemaVocabulary | None:
        if (schema := prefix.named_schema(mark)) is None:
            return None
        try:
            with self._lock:
                return self._schema(schema).codec.vocabulary
        except RecordFormatError as error:
            if not is_key:
                self.problem = str(error)
            return None

    def _decode(self, record: BatchRecord, is_key: bool) -> DecodedData | None:
        data = record.key if is_key else record.value
        if data is None or not (mark := prefix.read_mark(data, record.headers, is_key=is_key)):
            return None
        with self._lock:
            return DecodedData(self._schema(mark.schema).codec.to_json(mark.rest), mark.schema)

    def _schema(self, key: SchemaKey) -> UsableSchema:
        if error := self._unusable.get(key):
            raise error.with_traceback(None)
        try:
            with explained():
                return self._schemas.get(key)
        except RecordFormatError as error:
            self._unusable[key] = error
            raise


class RecordEncoder:
    """Encodes values for one version of a subject, and keys too if they have a subject."""

    def __init__(self, args: Namespace) -> None:
        self._schemas = SchemaCache(open_registry(args))
        self._uses_header = args.schema_header
        self._message = args.message
        subject, key_subject = args.subject or f"{args.topic}-value", args.key_subject
        self._value = self._fetch(subject, args.schema_version or LATEST_VERSION)
        self._key = self._fetch(key_subject or f"{args.topic}-key", needed=bool(key_subject))
        assert self._value
        if self._message and self._value.parsed.schema_type is not SchemaType.PROTOBUF:
            raise CommandError(f"--message is for Protobuf, unlike {subject}.", ExitStatus.USAGE)

    @property
    def encodes_keys(self) -> bool:
        return self._key is not None

    def _fetch(
        self, subject: str, version: int = LATEST_VERSION, *, needed: bool = True
    ) -> UsableSchema | None:
        with explained():
            try:
                schema = self._schemas.client.version(subject, version)
            except RegistryRefusalError as error:
                if error.code != NO_SUBJECT:
                    raise
                if not needed:
                    return None
                hint = f"Register its schema with: klamm schemas register {subject} FILE"
                sentence = f"Subject {subject!r} does not exist. {hint}"
                raise CommandError(sentence, ExitStatus.MISSING) from None
            if self._uses_header and not schema.guid:
                raise CommandError("--schema-header needs GUIDs, which this registry has not.")
            return self._schemas.prepare(schema)

    def encode(self, record: Outgoing) -> Outgoing:
        """Encode a record whose key and value are JSON. Raises ValueError, with the cause."""
        value, headers = self._encode(self._value, record.value, record.headers, False)
        key, headers = self._encode(self._key, record.key, headers, True)
        return record._replace(key=key, value=value, headers=headers)

    def _encode(
        self,
        schema: UsableSchema | None,
        data: bytes | None,
        headers: Sequence[tuple[bytes, bytes | None]],
        is_key: bool,
    ) -> tuple[bytes | None, Sequence[tuple[bytes, bytes | None]]]:
        if schema is None or data is None:
            return data, headers
        registered, side = schema.registered, "key" if is_key else "value"
        try:
            payload = schema.codec.from_json(data.decode(), None if is_key else self._message)
        except (RecordFormatError, UnicodeError) as error:
            cause = error if isinstance(error, RecordFormatError) else "it is not UTF-8"
            version = f"version {registered.version} of {registered.subject}"
            raise ValueError(f"its {side} does not fit {version}: {cause}") from None
        header = prefix.header_name(is_key)
        headers = [each for each in headers if each[0] != header]  # it would name another schema
        if not self._uses_header:
            return prefix.write_mark(registered.id) + payload, headers
        mark = prefix.write_mark(registered.guid or "")
        if registered.schema_type is SchemaType.PROTOBUF:
            path, payload = prefix.read_message_path(payload)
            mark += prefix.write_message_path(path)
        return payload, [*headers, (header, mark)]
