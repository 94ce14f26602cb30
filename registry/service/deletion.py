"""Deletes versions and subjects.

A soft delete hides versions, but their ids still resolve, so old records stay readable. A hard
delete, which needs a soft one first, removes them. A version that another refers to resists both.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from registry.errors import ErrorCode, RegistryApiError, subject_not_found
from registry.service.references import LATEST
from registry.service.scopes import ScopedSettings
from registry.storage.records import StoredVersion, StoreKey, StoreKeyType, Write
from registry.storage.state import RegistryState
from registry.storage.store import Decision, SchemaStore

_TOMBSTONES_PER_WRITE = 200  # so that a batch stays small, however many versions a subject has


def find_version(state: RegistryState, subject: str, number: int, deleted: bool) -> StoredVersion:
    """Return a version, or raise a 404. `number` may be LATEST."""
    if not state.is_live(subject) and not (deleted and subject in state.subjects):
        raise subject_not_found(subject)
    if number == LATEST:
        return state.versions(subject, deleted=deleted)[-1]
    if not (found := state.find(subject, number)) or (found.deleted and not deleted):
        raise RegistryApiError(ErrorCode.VERSION_NOT_FOUND, f"Version {number} not found.")
    return found


@dataclass(eq=False)
class Deletions:
    """Its methods return the numbers of the versions that they have deleted."""

    _store: SchemaStore
    _settings: ScopedSettings

    async def delete_version(self, subject: str, number: int, permanent: bool) -> int:
        async def decide(state: RegistryState) -> Decision[int]:
            self._settings.check_writable(subject)
            version = find_version(state, subject, number, permanent or number != LATEST)
            named = f"Subject '{subject}' Version {version.number}"
            if permanent and not version.deleted:
                problem = f"{named} was not deleted first before being permanently deleted."
                raise RegistryApiError(ErrorCode.VERSION_NOT_SOFT_DELETED, problem)
            if version.deleted and not permanent:
                problem = f"{named} was soft deleted. Set permanent=true to delete permanently."
                raise RegistryApiError(ErrorCode.VERSION_SOFT_DELETED, problem)
            _check_unreferenced(state, [version], permanent)
            if permanent:
                return Decision(version.number, _tombstones(state, subject, [version]))
            return Decision(version.number, [(version.key, version.value | {"deleted": True})])

        return await self._store.change(decide)

    async def delete_subject(self, subject: str, permanent: bool) -> list[int]:
        if not permanent:
            return await self._store.change(partial(self._hide, subject))
        removed: list[int] = []
        is_done = False
        while not is_done:
            numbers, is_done = await self._store.change(partial(self._remove_some, subject))
            removed += numbers
        return sorted(removed)

    async def _hide(self, subject: str, state: RegistryState) -> Decision[list[int]]:
        self._check_exists(state, subject)
        if not (live := state.versions(subject)):
            problem = (
                f"Subject '{subject}' was soft deleted. Set permanent=true to delete permanently."
            )
            raise RegistryApiError(ErrorCode.SUBJECT_SOFT_DELETED, problem)
        _check_unreferenced(state, live, permanent=False)
        # This record replaces the subject's last such, so it must cover all that that one did.
        value = {"subject": subject, "version": max(state.subjects[subject])}
        write = StoreKey(StoreKeyType.DELETE_SUBJECT, subject), value
        return Decision([version.number for version in live], [write])

    async def _remove_some(
        self, subject: str, state: RegistryState
    ) -> Decision[tuple[list[int], bool]]:
        """Remove the latest versions, and say whether those were the last."""
        self._check_exists(state, subject)
        if state.is_live(subject):
            problem = f"Subject '{subject}' was not deleted first before being permanently deleted."
            raise RegistryApiError(ErrorCode.SUBJECT_NOT_SOFT_DELETED, problem)
        versions = state.versions(subject, deleted=True)
        _check_unreferenced(state, versions, permanent=True)
        some = versions[-_TOMBSTONES_PER_WRITE:]
        outcome = [version.number for version in some], len(some) == len(versions)
        return Decision(outcome, _tombstones(state, subject, some))

    def _check_exists(self, state: RegistryState, subject: str) -> None:
        self._settings.check_writable(subject)
        if subject not in state.subjects:
            raise subject_not_found(subject)


def _check_unreferenced(
    state: RegistryState, versions: Iterable[StoredVersion], permanent: bool
) -> None:
    """A soft-deleted referrer counts against a hard delete, since its id still has to resolve."""
    going = dict.fromkeys(versions)
    for version in going:
        for referrer in state.referrers[version.subject, version.number]:
            if referrer not in going and (permanent or not referrer.deleted):
                raise RegistryApiError(
                    ErrorCode.REFERENCED,
                    f"One or more references exist to version {version.number} of subject "
                    f"'{version.subject}', as from the {'soft-deleted ' * referrer.deleted}schema "
                    f"with id {referrer.id}.",
                )


def _tombstones(state: RegistryState, subject: str, versions: list[StoredVersion]) -> list[Write]:
    """A subject's config and mode go with its last version."""
    keys = [version.key for version in versions]
    if len(versions) == len(state.subjects[subject]):
        keys += [StoreKey(StoreKeyType.CONFIG, subject)] * (subject in state.configs)
        keys += [StoreKey(StoreKeyType.MODE, subject)] * (subject in state.modes)
    return [(key, None) for key in keys]
