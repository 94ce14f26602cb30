"""The users who can log in: PLAIN's from a JAAS line, and SCRAM's from the metadata store.

A name that nobody has is treated like any other up to the last step, and at the same cost. Under
SCRAM it is shown a decoy's salt, which is the same on every broker and shaped like real ones.
"""

import hashlib
import hmac
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from random import Random
from typing import NamedTuple, Self

from common import jaas
from common.settings import ConfigError
from controller.metadata.dynamic_config import DynamicConfigManager
from controller.metadata.entities import user_entity
from controller.store import Create, RefusedError
from controller.store.digest import DECOY_KEY
from protocol.scram import HASHES, MIN_ITERATIONS, Credential, salted

_SALT_BYTES = 32
_BASE_36 = b"0123456789abcdefghijklmnopqrstuvwxyz"  # in which Java's tools write salts


class PlainUsers:
    def __init__(self, setting: str, line: str) -> None:
        """Raises ConfigError."""
        options = jaas.parse(setting, line) if line else {}
        self._digests = {
            name.removeprefix("user_"): _digest(password)
            for name, password in options.items()
            if name.startswith("user_") and password
        }
        if not self._digests:
            raise ConfigError(
                f'PLAIN has no users: give {setting} options like user_NAME="password"'
            )

    def accepts(self, user: str, password: str) -> bool:
        """Digests are compared, so that the time does not even tell a password's length."""
        return hmac.compare_digest(_digest(password), self._digests.get(user, bytes(32)))


def _digest(password: str) -> bytes:
    return hashlib.sha256(password.encode()).digest()


class _CredentialShape(NamedTuple):
    """What a credential shows of itself to whoever names its user."""

    iterations: int
    salt_bytes: int
    is_text: bool


class ScramUsers:
    def __init__(self, settings: DynamicConfigManager, decoy_key: bytes) -> None:
        self._settings = settings
        self._decoy_key = decoy_key
        self._seen: Mapping[str, Mapping[str, str]] | None = None
        self._credentials: dict[str, dict[str, Credential]] = {}  # by mechanism, then by entity
        self._usual: dict[str, _CredentialShape] = {}

    @classmethod
    async def load(cls, settings: DynamicConfigManager, random: Random) -> Self:
        """The first broker to ask makes the decoys' key. Raises StoreUnavailableError."""
        while True:
            [node] = await settings.session.get([DECOY_KEY])
            if node:
                return cls(settings, node.data)
            with suppress(RefusedError):
                await settings.session.multi([Create(DECOY_KEY, random.randbytes(32))])

    def exists(self, mechanism: str, user: str) -> bool:
        return mechanism in self._settings.entities.get(user_entity(user), ())

    def credential(self, mechanism: str, user: str) -> Credential:
        """A decoy for an unknown user. No password fits it."""
        if self._seen is not self._settings.entities:
            self._read(self._settings.entities)
        shape = self._usual[mechanism]
        seed = self._decoy_key + f"{mechanism}:{user}".encode()
        salt = hashlib.shake_256(seed).digest(shape.salt_bytes)
        if shape.is_text:
            salt = bytes(_BASE_36[byte % 36] for byte in salt)
        no_key = bytes(hashlib.new(HASHES[mechanism]).digest_size)
        decoy = Credential(salt, no_key, no_key, shape.iterations)
        return self._credentials[mechanism].get(user_entity(user), decoy)

    def _read(self, entities: Mapping[str, Mapping[str, str]]) -> None:
        self._seen = entities
        for mechanism in HASHES:
            found = self._credentials[mechanism] = {
                entity: credential
                for entity, settings in entities.items()
                if (credential := Credential.load(settings.get(mechanism, "")))
            }
            shapes = Counter(
                _CredentialShape(each.iterations, len(each.salt), each.salt.isalnum())
                for each in found.values()
            )
            self._usual[mechanism] = max(
                sorted(shapes),
                key=shapes.__getitem__,
                default=_CredentialShape(MIN_ITERATIONS, _SALT_BYTES, False),
            )


def new_credential(mechanism: str, password: str, iterations: int, random: Random) -> Credential:
    salt = random.randbytes(_SALT_BYTES)
    return Credential.of(mechanism, salted(mechanism, password, salt, iterations), salt, iterations)
