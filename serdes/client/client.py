"""The routes of a schema registry as methods. Confluent's class is SchemaRegistryClient too.

Each raises `RegistryRefusalError` or `RegistryUnavailableError`. Nothing is cached here.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self
from urllib.parse import quote, urlencode

from serdes.client.config import RegistryClientConfig
from serdes.client.transport import RegistryTransport
from serdes.formats.schema import MAX_DEPENDENCIES, SchemaTooLargeError, SchemaType
from serdes.prefix import SchemaKey

LATEST_VERSION = -1

NO_SUBJECT, NO_VERSION, NO_SCHEMA = 40401, 40402, 40403
SUBJECT_IS_SOFT_DELETED, VERSION_IS_SOFT_DELETED = 40404, 40406


class SchemaReference(NamedTuple):
    name: str  # what the schema calls it: an Avro full name, a `$ref` or an import's path
    subject: str
    version: int


class RegisteredSchema(NamedTuple):
    """A schema, and as much of its place in the registry as the route has told."""

    schema_type: SchemaType
    text: str
    references: Sequence[SchemaReference] = ()
    id: int = 0
    guid: str | None = None
    subject: str = ""
    version: int = 0
    deleted: bool = False  # softly

    @classmethod
    def from_json(cls, reply: dict[str, Any]) -> Self:
        references = [
            SchemaReference(each["name"], each["subject"], each["version"])
            for each in reply.get("references") or ()
        ]
        schema_type = SchemaType(reply.get("schemaType") or SchemaType.AVRO)
        names = "id", "guid", "subject", "version", "deleted"
        place = {name: reply[name] for name in names if name in reply}
        return cls(schema_type, reply["schema"], references, **place)

    def to_json(self) -> dict[str, Any]:
        """The body of a request to register, look up or check it."""
        references = [each._asdict() for each in self.references]
        return {"schemaType": self.schema_type, "schema": self.text, "references": references}


def request_target(path: Sequence[object], query: Mapping[str, object]) -> str:
    """Each step of the path stays one step, whatever characters it has."""
    target = "".join(f"/{quote(str(step), safe='')}" for step in path)
    given = {name: "true" if value is True else value for name, value in query.items() if value}
    return target + f"?{urlencode(given)}" * bool(given)


class SchemaRegistryClient:
    def __init__(
        self, config: RegistryClientConfig, timeout_s: float = 30, retry_s: float | None = None
    ) -> None:
        """`retry_s` is how long a call is tried again, by default as long as one may take."""
        self._transport = RegistryTransport(
            config, timeout_s, timeout_s if retry_s is None else retry_s
        )

    def close(self) -> None:
        self._transport.close()

    def call(self, method: str, *path: object, body: object = None, **query: object) -> Any:
        """Call any route."""
        return self._transport.call(method, request_target(path, query), body)

    def subjects(self, *, deleted: bool = False) -> list[str]:
        return list(self.call("GET", "subjects", deleted=deleted))

    def versions(self, subject: str, *, deleted: bool = False) -> list[int]:
        return list(self.call("GET", "subjects", subject, "versions", deleted=deleted))

    def version(
        self, subject: str, version: int = LATEST_VERSION, *, deleted: bool = False
    ) -> RegisteredSchema:
        reply = self.call("GET", "subjects", subject, "versions", version, deleted=deleted)
        return RegisteredSchema.from_json(reply)

    def schema(self, key: SchemaKey) -> RegisteredSchema:
        """Return the schema that has this id or GUID."""
        if isinstance(key, str):
            return RegisteredSchema.from_json(self.call("GET", "schemas", "guids", key))
        return RegisteredSchema.from_json({**self.call("GET", "schemas", "ids", key), "id": key})

    def register(self, subject: str, schema: RegisteredSchema, *, normalize: bool = False) -> int:
        """Return the schema's id. The subject gets a new version unless it has the schema."""
        path = "subjects", subject, "versions"
        return int(self.call("POST", *path, body=schema.to_json(), normalize=normalize)["id"])

    def look_up(
        self, subject: str, schema: RegisteredSchema, *, normalize: bool = False
    ) -> RegisteredSchema:
        """Return the version of the subject that is this schema."""
        reply = self.call("POST", "subjects", subject, body=schema.to_json(), normalize=normalize)
        return RegisteredSchema.from_json(reply)

    def incompatibilities(self, subject: str, schema: RegisteredSchema) -> list[str]:
        """Return the reasons for which the subject would refuse the schema, if there are any."""
        path = "compatibility", "subjects", subject, "versions"
        reply = self.call("POST", *path, body=schema.to_json(), verbose=True)
        return [] if reply["is_compatible"] else reply.get("messages") or ["It is incompatible."]

    def dependencies(self, references: Sequence[SchemaReference]) -> dict[str, str]:
        """Return the texts of all that they lead to, as `serdes.formats.parse` takes them."""
        texts: dict[str, str] = {}
        seen: set[str] = set()

        def add(reference: SchemaReference) -> None:
            if reference.name in seen:
                return
            seen.add(reference.name)
            if len(seen) > MAX_DEPENDENCIES:
                raise SchemaTooLargeError(f"The schema has more than {MAX_DEPENDENCIES} references")
            schema = self.version(reference.subject, reference.version, deleted=True)
            for each in schema.references:
                add(each)
            texts[reference.name] = schema.text

        for reference in references:
            add(reference)
        return texts
