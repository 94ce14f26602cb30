"""The users who can log in: PLAIN's from a JAAS line, and SCRAM's from the metadata store.

A login must not tell a stranger which users exist. So an unknown name is treated like any other up
to the last step, and at the same cost. Under SCRAM it is shown the salt of a decoy credential,
which is the same on every broker and looks like the real ones. Kafka keeps SCRAM's users in a
CredentialCache.
"""

import hashlib
import hmac
from collections import Counter
from collections.abc import Mapping
from random import Random
from typing import NamedTuple, Self

from common import jaas
from common.settings import ConfigError
from controller.metadata.bootstrap import decoy_key
from controller.metadata.dynamic_config import DynamicConfigManager
from controller.metadata.entities import user_entity
from protocol.scram import HASHES, MIN_ITERATIONS, Credential, salted

_SALT_BYTES = 32
_BASE_36 = b"0123456789abcdefghijklmnopqrstuvwxyz"  # in which Java's tools write salts


class PlainUsers:
    """The users of the PLAIN mechanism, who are listed in a property with their passwords."""

    def __init__(self, setting: str, line: str) -> None:
        """Read the JAAS `line`, which is the value of `setting`. Raises ConfigError."""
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
        """Whether the password is the user's. The time taken does not even tell its length."""
        return hmac.compare_digest(_digest(password), self._digests.get(user, bytes(32)))


def _digest(password: str) -> bytes:
    return hashlib.sha256(password.encode()).digest()


class _CredentialShape(NamedTuple):
    """What anyone can learn of a credential by naming its user. Decoys take the commonest."""

    iterations: int
    salt_bytes: int
    is_text: bool


class ScramUsers:
    """The users of the SCRAM mechanisms, whose credentials are among the dynamic settings."""

    def __init__(self, settings: DynamicConfigManager, key: bytes) -> None:
        self._settings = settings
        self._decoy_key = key
        self._seen: Mapping[str, Mapping[str, str]] | None = None
        self._credentials: dict[str, dict[str, Credential]] = {}  # by mechanism, then by entity
        self._usual: dict[str, _CredentialShape] = {}

    @classmethod
    async def load(cls, settings: DynamicConfigManager, random: Random) -> Self:
        """Return the users, with the cluster's key for decoys. Raises StoreUnavailableError."""
        return cls(settings, await decoy_key(settings.session, random))

    def exists(self, mechanism: str, user: str) -> bool:
        return mechanism in self._settings.entities.get(user_entity(user), ())

    def credential(self, mechanism: str, user: str) -> Credential:
        """Return a user's credential, or for an unknown user a decoy that no password fits."""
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
        """Parse all credentials again, after the settings of users have changed."""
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
    """Return the credential for a password, with a new salt."""
    salt = random.randbytes(_SALT_BYTES)
    return Credential.of(mechanism, salted(mechanism, password, salt, iterations), salt, iterations)
