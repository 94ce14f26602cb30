"""The users, certificates and listeners of a test's brokers, and the clients' settings to match.

Secured brokers have a second listener, for each other and for the test's commands. Only a super
user with a random password can log in there. So nothing that a test does to its own users, ACLs or
certificates can lock those out.
"""

import json
import os
import re
from collections.abc import Mapping
from itertools import count
from typing import TYPE_CHECKING

from client.network.login import Security
from common import jaas, properties
from host import Host
from klamm._testbed.clients import OWN_CLIENT_ID
from klamm._testbed.errors import MistakeError, UnableError, look_up

if TYPE_CHECKING:
    from klamm._testbed.certificates import IdentityFiles

_OWN_LISTENER = "TESTING"
_OWN_USER = OWN_CLIENT_ID
_AUTHORIZER = "authorizer.class.name"
_SCRAM_MODULE = "org.apache.kafka.common.security.scram.ScramLoginModule"
_PLAIN_MODULE = "org.apache.kafka.common.security.plain.PlainLoginModule"
_MODULES = {"SCRAM-SHA-512": _SCRAM_MODULE, "SCRAM-SHA-256": _SCRAM_MODULE, "PLAIN": _PLAIN_MODULE}


class HostedSecurity:
    """`users` have a password or None, for a random one. Client certificates replace those."""

    def __init__(
        self,
        directory: str,
        users: Mapping[str, str | None],
        tls: bool,
        client_certificates: bool,
        has_acls: bool,
    ) -> None:
        for name in users:
            _check_user(name)
        self.users = {name: password or os.urandom(12).hex() for name, password in users.items()}
        self.passwords = {} if client_certificates else self.users
        self._directory = directory
        self._has_acls = has_acls
        self._own_password = os.urandom(16).hex()
        self._file_numbers = count(1)
        self._trusted = ""  # the path of the authority's certificate
        self._identities: dict[str, IdentityFiles] = {}  # by user; the brokers' is under our own
        if tls or client_certificates:
            self._make_certificates(list(users) if client_certificates else [])
        self.protocol = "SASL_" * bool(self.passwords) + ("SSL" if self._trusted else "PLAINTEXT")
        self._is_on = has_acls or self.protocol != "PLAINTEXT"
        # The test's clients use the first, and its commands the last.
        self.listeners = [self.protocol, _OWN_LISTENER] if self._is_on else [self.protocol]

    def broker_properties(self, given: Mapping[str, str]) -> dict[str, str]:
        """Return a test's properties together with those that secure its brokers."""
        if not self._is_on:
            return dict(given)
        ours = self._own_listener_properties() | self._client_listener_properties()
        if clash := [name for name in given if name in ours]:
            raise MistakeError(f"A test cannot set {clash[0]}: `users` and `tls` decide that.")
        if self._has_acls:
            ours[_AUTHORIZER] = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
        if self._has_acls or _AUTHORIZER in given:
            ours["super.users"] = f"User:{_OWN_USER};{given.get('super.users', '')}"
        return {**given, **ours}

    def for_commands(self, host: Host) -> Security | None:
        """Return how the test's commands and registries log in."""
        if not self._is_on:
            return None
        from client.network.sasl import SaslLogin

        line = _login_line("PLAIN", _OWN_USER, self._own_password)
        return Security(host.network, SaslLogin(host, "PLAIN", {}, jaas.PROPERTY, line).log_in)

    def check_known(self, user: str) -> None:
        if not self.users:
            raise MistakeError(f"There is no user {user!r}: give the brokers users=[{user!r}].")
        look_up("user", user, self.users, f"The users are {', '.join(self.users)}.")

    def client(
        self, servers: str, user: str | None, mechanism: str | None, password: str | None
    ) -> dict[str, object]:
        """Return the fields of a `klamm.testing.ClientSettings`, and write its properties file."""
        if user is None and len(self.users) > 1:
            raise MistakeError(f"Say which user the client is: {', '.join(self.users)}.")
        if (user := next(iter(self.users), None) if user is None else user) is not None:
            self.check_known(user)
        java = {"bootstrap.servers": servers, "security.protocol": self.protocol}
        fields: dict[str, object] = {"bootstrap_servers": servers, "user": user}
        if self._trusted:
            java |= {"ssl.truststore.type": "PEM", "ssl.truststore.location": self._trusted}
            fields["ca_file"] = self._trusted
        if identity := self._identities.get(user or ""):
            java |= {"ssl.keystore.type": "PEM", "ssl.keystore.location": identity.keystore}
            fields |= {"certificate_file": identity.certificate, "key_file": identity.key}
        if user in self.passwords:
            mechanism = next(iter(_MODULES)) if mechanism is None else mechanism
            look_up("mechanism", mechanism, _MODULES, f"Use one of {', '.join(_MODULES)}.")
            password = self.passwords[user] if password is None else password
            java["sasl.mechanism"] = mechanism
            java[jaas.PROPERTY] = _login_line(mechanism, user, password)
            fields |= {"mechanism": mechanism, "password": password}
        elif mechanism is not None or password is not None:
            raise MistakeError(
                "These brokers have no SASL, so a client has no mechanism or password."
            )
        path = f"{self._directory}/client-{next(self._file_numbers)}.properties"
        with open(path, "wb") as file:
            file.write(properties.render({name: _escaped(value) for name, value in java.items()}))
        return fields | {
            "security_protocol": self.protocol,
            "properties": java,
            "properties_file": path,
        }

    def _make_certificates(self, users: list[str]) -> None:
        try:
            from klamm._testbed.certificates import ThrowawayAuthority
        except ImportError:
            raise UnableError("A test's TLS needs: pip install 'klamm[security]'") from None
        authority = ThrowawayAuthority(self._directory)
        self._trusted = authority.certificate
        self._identities[_OWN_USER] = authority.issue("broker", "localhost")
        for number, user in enumerate(users, 1):
            self._identities[user] = authority.issue(f"user-{number}", user)

    def _own_listener_properties(self) -> dict[str, str]:
        login = {"username": _OWN_USER, "password": self._own_password}
        line = jaas.render(_PLAIN_MODULE, login | {f"user_{_OWN_USER}": self._own_password})
        return {
            "listener.security.protocol.map": f"{_OWN_LISTENER}:SASL_PLAINTEXT",
            "inter.broker.listener.name": _OWN_LISTENER,
            "sasl.mechanism.inter.broker.protocol": "PLAIN",
            f"listener.name.{_OWN_LISTENER.lower()}.sasl.enabled.mechanisms": "PLAIN",
            jaas.property_name(_OWN_LISTENER, "PLAIN"): line,
        }

    def _client_listener_properties(self) -> dict[str, str]:
        ours = {}
        if self.passwords:
            listed = {f"user_{name}": password for name, password in self.passwords.items()}
            ours["sasl.enabled.mechanisms"] = ",".join(_MODULES)
            ours[jaas.property_name(self.protocol, "PLAIN")] = jaas.render(_PLAIN_MODULE, listed)
        if self._trusted:
            ours["ssl.keystore.type"] = "PEM"
            ours["ssl.keystore.location"] = self._identities[_OWN_USER].keystore
        if self.users and not self.passwords:
            ours["ssl.client.auth"] = "required"
            ours["ssl.truststore.type"] = "PEM"
            ours["ssl.truststore.location"] = self._trusted
            ours["ssl.principal.mapping.rules"] = "RULE:^CN=(.*)$/$1/"
        return ours


def _check_user(name: str) -> None:
    if name in (_OWN_USER, "ANONYMOUS"):
        raise MistakeError(f"The name {name} is taken. Give the user another.")
    if not re.fullmatch(r"[A-Za-z0-9_.@-]{1,64}", name):
        raise MistakeError(f"A user's name has 1 to 64 letters, digits or _.@-, unlike {name!r}.")


def _escaped(value: str) -> str:
    """Spell a value for a properties file, which Java reads as Latin-1. JSON's escapes fit."""
    return re.sub(r"[^ -~]|\\", lambda match: json.dumps(match[0])[1:-1], value)


def _login_line(mechanism: str, user: str, password: str) -> str:
    return jaas.render(_MODULES[mechanism], {"username": user, "password": password})
