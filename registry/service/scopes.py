"""Configs and modes. Each can be set for a subject, for its context and globally, in that order."""

from dataclasses import dataclass
from enum import StrEnum

from registry.errors import ErrorCode, RegistryApiError, not_permitted, subject_not_found
from registry.storage.records import JsonObject, StoreKey, StoreKeyType
from registry.storage.state import RegistryState
from registry.storage.store import Decision, SchemaStore
from serdes.subjects import context_of, join_subject, split_subject

LEVEL = "compatibilityLevel"  # its name in a record and in the reply to a GET


class CompatibilityLevel(StrEnum):
    NONE = "NONE"
    BACKWARD = "BACKWARD"  # the new schema reads the latest version's data
    BACKWARD_TRANSITIVE = "BACKWARD_TRANSITIVE"  # and that of every other live version
    FORWARD = "FORWARD"  # the latest version reads the new schema's data
    FORWARD_TRANSITIVE = "FORWARD_TRANSITIVE"
    FULL = "FULL"
    FULL_TRANSITIVE = "FULL_TRANSITIVE"

    @property
    def is_backward(self) -> bool:
        return self.startswith(("BACKWARD", "FULL"))

    @property
    def is_forward(self) -> bool:
        return self.startswith(("FORWARD", "FULL"))

    @property
    def is_transitive(self) -> bool:
        return self.endswith("TRANSITIVE")


class RegistryMode(StrEnum):
    READWRITE = "READWRITE"
    READONLY = "READONLY"
    READONLY_OVERRIDE = "READONLY_OVERRIDE"  # as the global mode, it wins over the subjects'
    IMPORT = "IMPORT"


@dataclass(eq=False)
class ScopedSettings:
    """Reads and changes configs and modes. A subject of None means the global ones."""

    _store: SchemaStore
    _default_level: CompatibilityLevel
    _modes_may_change: bool

    def config(self, subject: str | None) -> JsonObject:
        """Return the config that is in force, field by field."""
        config: JsonObject = {LEVEL: self._default_level}
        for scope in _scopes(subject):
            own = self._store.state.configs.get(scope, {})
            config |= {name: value for name, value in own.items() if value is not None}
        config.pop("subject", None)
        return config

    def level(self, subject: str) -> CompatibilityLevel:
        level = self.config(subject)[LEVEL]
        if str(level) not in CompatibilityLevel.__members__:
            problem = (
                f"Invalid compatibility level {level!r} is stored for '{subject}'. Set another."
            )
            raise RegistryApiError(ErrorCode.INVALID_LEVEL, problem)
        return CompatibilityLevel(level)

    def mode(self, subject: str | None) -> str:
        modes = self._store.state.modes
        found = [mode for scope in _scopes(subject) if (mode := modes.get(scope, {}).get("mode"))]
        if modes.get(None, {}).get("mode") == RegistryMode.READONLY_OVERRIDE:
            return RegistryMode.READONLY_OVERRIDE
        return str(found[-1]) if found else RegistryMode.READWRITE

    def is_importing(self, subject: str | None) -> bool:
        return self.mode(subject) == RegistryMode.IMPORT

    def check_writable(self, subject: str | None) -> None:
        if self.mode(subject) not in (RegistryMode.READWRITE, RegistryMode.IMPORT):
            raise not_permitted(f"{_named(subject)} is in read-only mode.")

    async def set_config(self, subject: str | None, changes: JsonObject) -> None:
        """Change these fields, and keep the others."""

        async def decide(state: RegistryState) -> Decision[None]:
            self.check_writable(subject)
            new = _with_subject(subject, state.configs.get(subject, {}) | changes)
            return Decision(None, [(StoreKey(StoreKeyType.CONFIG, subject), new)])

        await self._store.change(decide)

    async def delete_config(self, subject: str | None) -> JsonObject:
        """Return the config that was in force."""

        async def decide(state: RegistryState) -> Decision[JsonObject]:
            self.check_writable(subject)
            if subject is not None and subject not in state.configs:
                raise subject_not_found(subject)
            return Decision(self.config(subject), [(StoreKey(StoreKeyType.CONFIG, subject), None)])

        return await self._store.change(decide)

    async def set_mode(self, subject: str | None, mode: RegistryMode, force: bool) -> None:
        async def decide(state: RegistryState) -> Decision[None]:
            enters_import = mode == RegistryMode.IMPORT and not self.is_importing(subject)
            if enters_import and not force and _has_live_subjects(state, subject):
                raise not_permitted(
                    f"{_named(subject)} has schemas, so it enters IMPORT only with force=true."
                )
            value = _with_subject(subject, state.modes.get(subject, {}) | {"mode": mode})
            return Decision(None, [(StoreKey(StoreKeyType.MODE, subject), value)])

        self._check_modes_may_change()
        await self._store.change(decide)

    async def delete_mode(self, subject: str | None) -> str:
        """Return the mode that was in force."""

        async def decide(state: RegistryState) -> Decision[str]:
            if subject is not None and subject not in state.modes:
                raise subject_not_found(subject)
            return Decision(self.mode(subject), [(StoreKey(StoreKeyType.MODE, subject), None)])

        self._check_modes_may_change()
        return await self._store.change(decide)

    def _check_modes_may_change(self) -> None:
        if not self._modes_may_change:
            raise not_permitted("Modes cannot be changed, since mode.mutability is false.")


def _scopes(subject: str | None) -> list[str | None]:
    """Return where a subject's settings come from, the widest first."""
    return [None] if subject is None else [None, join_subject(context_of(subject), ""), subject]


def _has_live_subjects(state: RegistryState, scope: str | None) -> bool:
    context, name = split_subject(scope or "")
    if scope and name:
        return state.is_live(scope)
    return any(
        state.is_live(subject) and (scope is None or context_of(subject) == context)
        for subject in state.subjects
    )


def _with_subject(subject: str | None, value: JsonObject) -> JsonObject:
    return value if subject is None else {"subject": subject} | value


def _named(subject: str | None) -> str:
    return "The registry" if subject is None else f"Subject {subject}"
