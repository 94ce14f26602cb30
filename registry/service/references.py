"""Resolves a schema's references among the registered versions, and nowhere else."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

from registry.errors import ErrorCode, RegistryApiError, invalid_schema
from registry.service.jobs import SchemaSource
from registry.storage.records import SchemaContent, StoredReference, StoredVersion
from registry.storage.state import RegistryState
from serdes.formats import SchemaType
from serdes.formats.schema import MAX_DEPENDENCIES, MAX_DEPENDENCY_BYTES
from serdes.subjects import referenced_subject

LATEST = -1

# Raises RegistryApiError, with the code FORBIDDEN, for a subject that the caller may not see.
SubjectCheck: TypeAlias = Callable[[str], None]


def any_subject(subject: str) -> None:
    """The check for work whose result tells the caller nothing of the references."""


def target_of(state: RegistryState, subject: str, reference: StoredReference) -> StoredVersion:
    """Return the version that a reference from `subject` means. It may be soft-deleted."""
    target = referenced_subject(subject, reference.subject)
    if reference.version == LATEST and (live := state.versions(target)):
        return live[-1]
    if found := state.find(target, reference.version):
        return found
    raise missing_reference(reference)


def missing_reference(reference: StoredReference) -> RegistryApiError:
    name, subject, number = reference
    return invalid_schema(
        f"its reference '{name}' is to version {number} of subject '{subject}', which is not found."
    )


def pinned(state: RegistryState, subject: str, content: SchemaContent) -> SchemaContent:
    """Return the content with a version's number in place of each reference to the latest."""
    references = (
        each._replace(version=target_of(state, subject, each).number) for each in content.references
    )
    return content._replace(references=tuple(references))


def source_of(
    state: RegistryState, subject: str, content: SchemaContent, check: SubjectCheck = any_subject
) -> SchemaSource:
    """Gather the texts of a schema's references and of theirs. A name's first use counts.

    Messages about a schema quote those texts, so each subject on the way must pass `check`.
    """
    if content.schema_type not in SchemaType.__members__:
        raise invalid_schema(f"its type is {content.schema_type}, which klamm cannot parse.")
    texts: dict[str, str] = {}
    seen: set[str] = set()

    def gather(referrer: str, references: Iterable[StoredReference]) -> None:
        for reference in references:
            if reference.name in seen:
                continue
            seen.add(reference.name)
            if len(seen) > MAX_DEPENDENCIES:
                raise too_many_references()
            check(referenced_subject(referrer, reference.subject))
            target = target_of(state, referrer, reference)
            gather(target.subject, target.content.references)
            texts[reference.name] = target.content.text

    gather(subject, content.references)
    if sum(map(len, texts.values())) > MAX_DEPENDENCY_BYTES:
        problem = (
            f"The schema's references are larger than {MAX_DEPENDENCY_BYTES:,} bytes together."
        )
        raise RegistryApiError(ErrorCode.TOO_LARGE, problem)
    return SchemaSource(SchemaType(content.schema_type), content.text, tuple(texts.items()))


def too_many_references() -> RegistryApiError:
    problem = f"The schema has more than {MAX_DEPENDENCIES} references, counting theirs."
    return RegistryApiError(ErrorCode.TOO_LARGE, problem)
