"""Turns what was typed as a record's key or value into its bytes.

A topic with the subject TOPIC-key or TOPIC-value has consumers that expect that schema. So JSON is
encoded with the subject's latest version, and anything else is written only on purpose.
"""

import asyncio
from typing import Literal, NamedTuple, TypeAlias

from broker.http.actions.action import Action
from broker.http.api.request import ConsoleRequest
from broker.http.schemas.access import has_registry, open_registry
from host.helpers import HelperDiedError
from host.http import HttpError
from serdes.client.client import RegisteredSchema
from serdes.codecs.jobs import encode_json
from serdes.formats.schema import InvalidSchemaError, MissingExtraError
from serdes.prefix import RecordFormatError, write_mark

Side: TypeAlias = Literal["key", "value"]

SIDES: tuple[Side, Side] = "key", "value"
ENCODING_TIMEOUT_S = 20


class TopicSubjects(NamedTuple):
    latest: dict[Side, RegisteredSchema]
    unknown: str | None = None  # why it is not known whether the topic has any


async def topic_subjects(request: ConsoleRequest, topic: str) -> TopicSubjects:
    if not has_registry(request):
        is_elsewhere = request.config.registry.topic in request.metadata.topics
        problem = "The console does not know the cluster's registry; see http.schema.registry.url."
        return TopicSubjects({}, problem if is_elsewhere else None)
    latest = {}
    async with open_registry(request) as registry:
        for side in SIDES:
            try:
                latest[side] = await registry.version(f"{topic}-{side}")
            except HttpError as error:
                if error.status != 404:
                    return TopicSubjects({}, str(error))
    return TopicSubjects(latest)


class RecordFields:
    """Encodes one form's key and value, and gathers what the user must confirm about them."""

    def __init__(self, action: Action, subjects: TopicSubjects) -> None:
        self.risks: list[str] = []
        self._request, self._form = action.request, action.form
        self._subjects = subjects
        if subjects.unknown:
            self.risks.append(f"The record may lack a schema that it needs. {subjects.unknown}")

    async def encode(self, side: Side) -> bytes:
        text, schema = self._form.text(side), self._subjects.latest.get(side)
        chosen = self._form.choice(f"{side}_format", ("auto", "schema", "text", "hex"))
        if schema and chosen in ("auto", "schema"):
            return await self._with_schema(side, text, schema)
        if chosen == "schema":
            raise HttpError(400, self._subjects.unknown or f"The topic's {side}s have no subject.")
        if schema:
            risk = f"The {side} is not encoded for {schema.subject}, so consumers may fail on it."
            self.risks.append(risk)
        if chosen == "hex":
            try:
                return bytes.fromhex(text.strip().removeprefix("0x"))
            except ValueError:
                raise HttpError(400, f"The {side} must be pairs of hex digits.") from None
        if side == "key" and text != text.strip():
            problem = "The key begins or ends with a space, which makes it another key."
            raise HttpError(400, f"{problem} Remove that, or give the key as hex.")
        return text.encode()

    async def _with_schema(self, side: Side, text: str, schema: RegisteredSchema) -> bytes:
        async with open_registry(self._request) as registry:
            dependencies = await registry.dependencies(schema.references, schema.subject)
        message = self._form.text("message").strip() if side == "value" else ""
        job = schema.schema_type, schema.text, dependencies, text, message or None
        version = f"version {schema.version} of {schema.subject}"
        try:
            async with asyncio.timeout(ENCODING_TIMEOUT_S):
                payload = await self._request.host.helpers.run(encode_json, *job)
        except RecordFormatError as error:
            raise HttpError(400, f"The {side} does not fit {version}: {error}.") from None
        except (InvalidSchemaError, MissingExtraError) as error:
            raise HttpError(400, f"Cannot use {version}: {error}") from None
        except (TimeoutError, HelperDiedError):
            raise HttpError(400, f"Encoding the {side} for {version} did not finish.") from None
        return write_mark(schema.id) + payload
