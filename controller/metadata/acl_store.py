"""Keeps ACLs in Kafka's znodes, and this broker's authorizer in step with them.

Each pattern has a node. A change leaves a numbered notice, by which the other brokers know what
to read again. While the store is away, the ACLs that were last read stay in force.
"""

import asyncio
import json
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from enum import IntEnum
from typing import TypeAlias, TypeVar

from common.settings import ConfigError
from controller.metadata.acls import (
    EVERYONE,
    WILDCARD,
    AclEntry,
    Operation,
    PatternType,
    Permission,
    Resource,
    ResourcePattern,
    label,
)
from controller.metadata.dynamic_config import DynamicConfigManager
from controller.store import (
    Create,
    Delete,
    Put,
    Refusal,
    RefusedError,
    StoreSession,
    StoreUnavailableError,
    Znode,
    znodes,
)
from controller.store.notifications import ChangeNotifications
from controller.store.paths import is_legal
from protocol.errors import Code, KafkaError

log = logging.getLogger(__name__)

E = TypeVar("E", bound=IntEnum)
Edit: TypeAlias = Callable[[Sequence[AclEntry]], Sequence[AclEntry]]

_RETRY_MS = 200

_ROOTS = {PatternType.LITERAL: znodes.ACLS, PatternType.PREFIXED: "/kafka-acl-extended/prefixed"}
_NOTICES = {
    PatternType.LITERAL: znodes.ACL_CHANGES,
    PatternType.PREFIXED: znodes.PREFIXED_ACL_CHANGES,
}
_FOLDERS = {(r, t): f"{_ROOTS[t]}/{label(r)}" for t in PatternType for r in Resource}
_SKELETON = ("/kafka-acl-extended", *_ROOTS.values(), *_FOLDERS.values(), *_NOTICES.values())

# What stands in for a node that cannot be read, since it may have held a denial.
_LOCKED = AclEntry(EVERYONE, WILDCARD, Operation.ALL, Permission.DENY)
_DAMAGE = (ValueError, KeyError, TypeError, AttributeError, RecursionError)


class AclStore:
    def __init__(
        self,
        on_change: Callable[[Mapping[ResourcePattern, Sequence[AclEntry]]], None],
        settings: DynamicConfigManager,
    ) -> None:
        """It works in whichever session `settings` has."""
        self._on_change = on_change
        self._patterns: dict[ResourcePattern, None] = {}
        self._settings = settings
        self._loaded_in: StoreSession | None = None
        self._notices = {kind: ChangeNotifications(folder) for kind, folder in _NOTICES.items()}
        self._reading = asyncio.Lock()  # so that an older read cannot overwrite a newer one
        self._stale = asyncio.Event()

    async def refresh(self) -> None:
        """Take in every change made so far. Raises StoreUnavailableError."""
        async with self._reading:
            session = self._settings.session
            self._stale.clear()
            try:
                await session.catch_up()
                await self._read(session)
            except BaseException:
                self._loaded_in = None
                self._stale.set()
                raise

    async def follow(self) -> None:
        """Apply changes as they come, from one session to the next."""
        while await self._stale.wait():
            try:
                await self.refresh()
            except StoreUnavailableError:
                await asyncio.sleep(_RETRY_MS / 1000)

    async def alter(self, pattern: ResourcePattern, edit: Edit) -> None:
        """Change a pattern's entries. `edit` runs again if another change gets in between.

        Call `publish` after a run of these. Raises KafkaError and StoreUnavailableError.
        """
        session, path, notice = self._settings.session, _path(pattern), _notice(pattern)
        if "/" in pattern.name or not is_legal(path):
            problem = "A resource's name cannot be empty, . or .., or hold / or unusual characters."
            raise KafkaError(Code.INVALID_REQUEST, problem)
        while True:
            [node] = await session.get([path])
            old = _load(pattern, node)
            if (new := edit(old)) == old:
                return
            write: Create | Put | Delete = Create(path, _dump(new))
            if node:
                write = Put(path, _dump(new), node.version) if new else Delete(path, node.version)
            try:
                await session.multi([write, notice])
                return
            except RefusedError as error:
                lost_race = error.reason in (Refusal.BAD_VERSION, Refusal.NODE_EXISTS) or (
                    node and error.reason is Refusal.NO_NODE
                )
                if error.operation == notice or not lost_race:
                    raise KafkaError(Code.INVALID_REQUEST, error.reason.value) from None
            await session.catch_up()

    async def publish(self) -> None:
        """Put what has been altered in force here, and drop old notices."""
        await self.refresh()
        for notices in self._notices.values():
            await notices.delete_old(self._settings.session)

    async def _read(self, session: StoreSession) -> None:
        if session is not self._loaded_in:
            await _lay_out(session)
            for notices in self._notices.values():
                notices.forget()
        patterns = await self._announced(session)
        if patterns is None:
            patterns = [*self._patterns, *await _all_patterns(session)]
        if patterns := list(dict.fromkeys(patterns)):
            nodes = await session.get([_path(pattern) for pattern in patterns])
            read = {p: _load(p, n) for p, n in zip(patterns, nodes, strict=True)}
            self._patterns = {p: None for p in (*self._patterns, *read) if read.get(p, True)}
            self._on_change(read)
        self._loaded_in = session

    async def _announced(self, session: StoreSession) -> list[ResourcePattern] | None:
        """The patterns named since the last look, or None if a notice is gone or malformed."""
        patterns: list[ResourcePattern | None] = []
        for kind, notices in self._notices.items():
            taken = await notices.take(session, self._stale)
            patterns += [None] if taken is None else [_noticed(kind, data) for data in taken]
        return None if None in patterns else list(filter(None, patterns))


async def refuse_to_ignore_acls(session: StoreSession) -> None:
    """For a broker without an authorizer. Raises ConfigError if the store holds any ACL."""
    if await session.children(znodes.ACLS) and await _all_patterns(session):
        raise ConfigError(
            "This cluster has ACLs, but authorizer.class.name is not set, so this broker would let "
            "everyone do everything. Set it to kafka.security.authorizer.AclAuthorizer. To run "
            "without ACLs on purpose, give it an empty value: authorizer.class.name="
        )


async def _lay_out(session: StoreSession) -> None:
    while None in (nodes := await session.get(_SKELETON)):
        with suppress(RefusedError):  # another broker was quicker
            await session.multi([Create(p) for p, n in zip(_SKELETON, nodes, strict=True) if not n])


async def _all_patterns(session: StoreSession) -> list[ResourcePattern]:
    return [
        ResourcePattern(resource, kind, name)
        for (resource, kind), folder in _FOLDERS.items()
        for name in await session.children(folder)
    ]


def _path(pattern: ResourcePattern) -> str:
    return f"{_FOLDERS[pattern.resource, pattern.type]}/{pattern.name}"


def _notice(pattern: ResourcePattern) -> Create:
    resource, kind, name = pattern
    if kind is PatternType.LITERAL:
        data = f"{resource.name}:{name}".encode()
    else:
        data = znodes.dump(version=1, resourceType=resource.name, name=name, patternType=kind.name)
    return Create(f"{_NOTICES[kind]}/acl_changes_", data, sequential=True)


def _noticed(kind: PatternType, data: bytes) -> ResourcePattern | None:
    try:
        if kind is PatternType.LITERAL:
            resource, name = data.decode().split(":", 1)
        else:
            content = json.loads(data)
            resource, name = content["resourceType"], content["name"]
        if not isinstance(name, str) or "/" in name:
            return None
        return ResourcePattern(_member(Resource, resource), kind, name)
    except _DAMAGE:
        return None


def _dump(entries: Iterable[AclEntry]) -> bytes:
    acls = [
        {
            "principal": entry.principal,
            "permissionType": label(entry.permission),
            "operation": label(entry.operation),
            "host": entry.host,
        }
        for entry in entries
    ]
    return znodes.dump(version=1, acls=acls)


def _load(pattern: ResourcePattern, node: Znode | None) -> list[AclEntry]:
    if not node or not node.data:
        return []
    try:
        return [
            AclEntry(
                str(acl["principal"]),
                str(acl["host"]),
                _member(Operation, acl["operation"]),
                _member(Permission, acl["permissionType"]),
            )
            for acl in znodes.load(node)["acls"]
        ]
    except _DAMAGE as error:
        log.error("Denying all that %r covers, since it cannot be read: %r", _path(pattern), error)
        return [_LOCKED]


def _member(members: type[E], text: str) -> E:
    """Kafka reads both TransactionalId and TRANSACTIONAL_ID."""
    spelled = text.replace("_", "").lower()
    return {label(member).lower(): member for member in members}[spelled]
