"""Reads and checks the bodies of requests. Fields that are unknown or null are passed over."""

from collections.abc import Callable
from typing import Any, TypeVar
from uuid import UUID

from common.rest import json_object
from common.settings import MAX_INT
from host.disk import Disk
from host.http import HttpError
from registry.errors import ErrorCode, RegistryApiError, invalid_schema
from registry.service.references import LATEST, too_many_references
from registry.service.registration import Submission
from registry.service.scopes import LEVEL, CompatibilityLevel, RegistryMode
from registry.storage.records import (
    DEFAULT_TYPE,
    RULE_LISTS,
    JsonObject,
    SchemaContent,
    StoredReference,
    tidy_json,
    to_json,
)
from serdes.formats.schema import MAX_DEPENDENCIES, MAX_SCHEMA_BYTES, SchemaType, shorten
from serdes.subjects import join_subject, split_subject

T = TypeVar("T")

MAX_BODY_BYTES = 3 << 20  # the largest schema, with JSON's escapes
MAX_NAME_CHARACTERS = 500  # of a subject, or of a reference's name
MAX_CONTRACT_BYTES = 64_000  # of a schema's metadata, and of its rule set
MAX_CONTRACT_DEPTH = 8

_RESERVED_SUBJECTS = ("__GLOBAL", "__EMPTY")  # which Confluent's registry gives a meaning
_RULE_TEXTS = ("doc", "type", "expr", "onSuccess", "onFailure")
_RULE_CHOICES = {
    "kind": ("TRANSFORM", "CONDITION"),
    "mode": ("UPGRADE", "DOWNGRADE", "UPDOWN", "WRITE", "READ", "WRITEREAD"),
}
_FLAGS = ("normalize", "validateFields", "validateRules")


def read_body(disk: Disk | None, data: bytes, read: Callable[[JsonObject], T]) -> T:
    """Parse a body and give it to `read`. For a large body this is a helper process's job."""
    try:
        return read(json_object(data))
    except ValueError:  # what Python's JSON reads, but no other's could read back from the topic
        problem = "The body holds half of a surrogate pair, or a number that is not finite."
        raise RegistryApiError(ErrorCode.BAD_REQUEST, problem) from None
    except RegistryApiError:
        raise
    except HttpError as error:
        raise RegistryApiError(ErrorCode.BAD_REQUEST, str(error)) from None


def checked_subject(subject: str) -> str:
    """Return a name that may be stored, or raise. U+FFFD stands for bytes that were not UTF-8."""
    context, name = split_subject(subject)
    if not subject or len(subject) > MAX_NAME_CHARACTERS:
        problem = f"it must have 1 to {MAX_NAME_CHARACTERS} characters"
    elif any(each < " " or "\x7f" <= each <= "\x9f" or each == "\ufffd" for each in subject):
        problem = "it must be UTF-8 without control characters"
    elif name in _RESERVED_SUBJECTS:
        problem = "that name is reserved"
    else:
        return join_subject(context, name)
    message = f"The specified subject {shorten(subject)!r} is not valid: {problem}."
    raise RegistryApiError(ErrorCode.INVALID_SUBJECT, message)


def read_submission(body: JsonObject) -> Submission:
    """Read a schema. The caller fills in the subject."""
    text, schema_type = body.get("schema"), body.get("schemaType") or DEFAULT_TYPE
    if not isinstance(text, str) or not text.strip():
        raise invalid_schema('the field "schema" must be a string that holds the schema\'s text.')
    if len(text.encode()) > MAX_SCHEMA_BYTES:
        problem = f"The schema is larger than {MAX_SCHEMA_BYTES:,} bytes."
        raise RegistryApiError(ErrorCode.TOO_LARGE, problem)
    if not isinstance(schema_type, str) or schema_type.upper() not in SchemaType.__members__:
        raise invalid_schema(f"schemaType must be one of {', '.join(SchemaType)}.")
    content = SchemaContent(
        schema_type.upper(),
        text,
        _references(body.get("references") or []),
        tidy_json(_metadata(body.get("metadata"))),
        tidy_json(_rule_set(body.get("ruleSet"))),
    )
    schema_id, number = _positive(body, "id"), _positive(body, "version")
    return Submission("", content, id=schema_id, number=number, guid=_guid(body.get("guid")))


def read_config(body: JsonObject) -> JsonObject:
    """Return the fields to change, under the names that they have in a record."""
    changes: JsonObject = {}
    if (level := body.get("compatibility")) is not None:
        changes[LEVEL] = _level(level)
    for name, value in body.items():
        if value is None:
            continue
        if name in _FLAGS:
            changes[name] = _expect(value, bool, f"{name} must be true or false")
        elif name in ("alias", "compatibilityGroup"):
            text = _expect(value, str, f"{name} must be a string")
            changes[name] = text and checked_subject(text)
        elif name in ("defaultMetadata", "overrideMetadata"):
            changes[name] = _metadata(value)
        elif name in ("defaultRuleSet", "overrideRuleSet"):
            changes[name] = _rule_set(value)
    if not changes:
        _level(None)
    to_json(changes).encode()  # see `read_body`
    return changes


def read_mode(body: JsonObject) -> RegistryMode:
    if (
        not isinstance(mode := body.get("mode"), str)
        or mode.upper() not in RegistryMode.__members__
    ):
        problem = f"Invalid mode. Valid values are {', '.join(RegistryMode)}."
        raise RegistryApiError(ErrorCode.INVALID_MODE, problem)
    return RegistryMode(mode.upper())


def _level(value: object) -> str:
    if not isinstance(value, str) or value.upper() not in CompatibilityLevel.__members__:
        levels = ", ".join(CompatibilityLevel)
        problem = f'Invalid compatibility level. The field "compatibility" takes {levels}.'
        raise RegistryApiError(ErrorCode.INVALID_LEVEL, problem)
    return value.upper()


def _references(items: object) -> tuple[StoredReference, ...]:
    if isinstance(items, list) and len(items) > MAX_DEPENDENCIES:
        raise too_many_references()
    if not isinstance(items, list) or not all(map(_is_reference, items)):
        raise invalid_schema("references must be a list of objects with name, subject and version.")
    found = tuple(StoredReference(each["name"], each["subject"], each["version"]) for each in items)
    if len({each.name for each in found}) < len(set(found)):
        raise invalid_schema("two of its references have the same name.")
    to_json(found).encode()  # see `read_body`
    return found


def _is_reference(item: object) -> bool:
    if not isinstance(item, dict) or type(number := item.get("version")) is not int:
        return False
    names = item.get("name"), item.get("subject")
    fits = all(isinstance(name, str) and 0 < len(name) <= MAX_NAME_CHARACTERS for name in names)
    return fits and (number == LATEST or 0 < number <= MAX_INT)


def _metadata(value: Any) -> JsonObject:
    """Check the shape that clients rely on, and put what is a set to them in order."""
    metadata = _contract(value, "metadata")
    problem = "metadata has properties and tags by name, and a list of the sensitive ones"
    for name, item in _part(metadata, "properties", dict, problem).items():
        if not isinstance(item, str):
            metadata["properties"][name] = to_json(_expect(item, bool | int | float, problem))
    for path, tags in _part(metadata, "tags", dict, problem).items():
        metadata["tags"][path] = _names(tags, problem)
    if _part(metadata, "sensitive", list, problem):
        metadata["sensitive"] = _names(metadata["sensitive"], problem)
    return metadata


def _rule_set(value: Any) -> JsonObject:
    rule_set = _contract(value, "ruleSet")
    for name in RULE_LISTS:
        for rule in _part(rule_set, name, list, f"{name} must be a list"):
            _check_rule(_expect(rule, dict, "a rule must be an object"))
    return rule_set


def _check_rule(rule: JsonObject) -> None:
    """Confluent's registry and clients could not read a version whose rule has another shape."""
    _expect(rule.get("name"), str, "a rule needs a name")
    for name, value in rule.items():
        if value is None:
            continue
        if name in _RULE_CHOICES and value not in _RULE_CHOICES[name]:
            raise _invalid(f"a rule's {name} is one of {', '.join(_RULE_CHOICES[name])}")
        if name in _RULE_TEXTS:
            _expect(value, str, f"a rule's {name} must be a string")
        elif name == "disabled":
            _expect(value, bool, "a rule's disabled must be true or false")
        elif name == "params":
            for item in _expect(value, dict, "a rule's params must be an object").values():
                _expect(item, str, "a rule's params must be strings")
        elif name == "tags":
            rule[name] = _names(value, "a rule's tags must be a list of strings")


def _contract(value: object, name: str) -> JsonObject:
    found: JsonObject = _expect({} if value is None else value, dict, f"{name} must be an object")
    level: list[Any] = [found]
    for _ in range(MAX_CONTRACT_DEPTH):
        nested = (item.values() if isinstance(item, dict) else item for item in level)
        level = [item for items in nested for item in items if isinstance(item, dict | list)]
    if level or len(to_json(found).encode()) > MAX_CONTRACT_BYTES:
        problem = f"{name} may have {MAX_CONTRACT_BYTES:,} bytes and {MAX_CONTRACT_DEPTH} levels."
        raise RegistryApiError(ErrorCode.TOO_LARGE, problem)
    return found


def _names(value: object, problem: str) -> list[str]:
    return sorted({_expect(each, str, problem) for each in _expect(value, list, problem)})


def _positive(body: JsonObject, name: str) -> int | None:
    """Clients send 0 or -1 for a number that they leave to the registry."""
    if (value := body.get(name)) is None:
        return None
    if type(value) is not int or value > MAX_INT:
        raise invalid_schema(f"{name} must be a whole number up to {MAX_INT}.")
    return value if value > 0 else None


def _guid(value: object) -> str | None:
    try:
        return str(UUID(_expect(value, str, "guid must be a UUID"))) if value else None
    except ValueError:
        raise invalid_schema("guid must be a UUID.") from None


def _part(whole: JsonObject, name: str, kind: type, problem: str) -> Any:
    """Return a field of this kind. One that is missing or null counts as empty."""
    return kind() if whole.get(name) is None else _expect(whole[name], kind, problem)


def _expect(value: object, kind: Any, problem: str) -> Any:
    if not isinstance(value, kind):
        raise _invalid(problem)
    return value


def _invalid(problem: str) -> RegistryApiError:
    return RegistryApiError(ErrorCode.INVALID_SCHEMA, f"Invalid request: {problem}.")
