"""`Acl` and `ClientSettings`: what a test gives to secured brokers, and what it gets from them."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import klamm.testing._arguments as check


class Acl:
    """Allows a user some operations: `Acl("alice", "Read", topic="orders", group="billing")`.

    Operations have Kafka's names, and apply to each resource that is given. A user or a name of
    "*" means all. With `prefixed` a name covers all that begin with it. A denial always wins.
    """

    def __init__(
        self,
        user: str,
        *operations: str,
        topic: str | None = None,
        group: str | None = None,
        transactional_id: str | None = None,
        cluster: bool = False,
        prefixed: bool = False,
        deny: bool = False,
    ) -> None:
        named = {"topic": topic, "group": group, "transactional_id": transactional_id}
        if not operations or not (cluster or any(named.values())):
            raise TypeError(
                "An Acl needs a user, operations and a resource, "
                "like Acl('alice', 'Read', 'Write', topic='orders')."
            )
        self.user = check.name("user", user)
        self.operations = [check.name("An operation", each) for each in operations]
        self.topic, self.group, self.transactional_id = map(
            check.optional_name, named, named.values()
        )
        self.cluster, self.prefixed, self.deny = bool(cluster), bool(prefixed), bool(deny)

    def __repr__(self) -> str:
        user, operations, *keywords = vars(self).items()
        shown = [repr(user[1]), *map(repr, operations[1])]
        return f"Acl({', '.join(shown + [f'{k}={v!r}' for k, v in keywords if v])})"


class ClientSettings(NamedTuple):
    """How one user connects. The files go with the brokers, and what does not apply is None."""

    bootstrap_servers: str
    security_protocol: str
    properties: dict[str, str]  # under Java's names
    properties_file: str  # has those, for Java and for the `klamm` command
    user: str | None
    password: str | None = None
    mechanism: str | None = None
    ca_file: str | None = None
    certificate_file: str | None = None
    key_file: str | None = None

    @property
    def confluent_kafka(self) -> dict[str, Any]:
        """The settings of a client of confluent-kafka, or of anything else on librdkafka."""
        return _applying(
            {
                "bootstrap.servers": self.bootstrap_servers,
                "security.protocol": self.security_protocol,
                "sasl.mechanism": self.mechanism,
                "sasl.username": self.mechanism and self.user,
                "sasl.password": self.password,
                "ssl.ca.location": self.ca_file,
                "ssl.certificate.location": self.certificate_file,
                "ssl.key.location": self.key_file,
            }
        )

    @property
    def kafka_python(self) -> dict[str, Any]:
        """The keywords for a client of kafka-python."""
        return self._keywords(
            ssl_cafile=self.ca_file, ssl_certfile=self.certificate_file, ssl_keyfile=self.key_file
        )

    @property
    def aiokafka(self) -> dict[str, Any]:
        """The keywords for a client of aiokafka."""
        if not self.ca_file:
            return self._keywords()
        import ssl  # at the top it would cost every other test 10 ms

        context = ssl.create_default_context(cafile=self.ca_file)
        if self.certificate_file:
            context.load_cert_chain(self.certificate_file, self.key_file)
        return self._keywords(ssl_context=context)

    def _keywords(self, **of_tls: object) -> dict[str, Any]:
        return _applying(
            {
                "bootstrap_servers": self.bootstrap_servers,
                "security_protocol": self.security_protocol,
                "sasl_mechanism": self.mechanism,
                "sasl_plain_username": self.mechanism and self.user,
                "sasl_plain_password": self.password,
                **of_tls,
            }
        )


def acl_fields(acls: object) -> list[dict[str, Any]]:
    listed = list(acls) if isinstance(acls, Iterable) else None
    if listed is None or not all(isinstance(acl, Acl) for acl in listed):
        raise TypeError(f"Expected several of klamm.testing.Acl, or none, and not {acls!r}.")
    return [vars(acl) for acl in listed]


def login_fields(users: object, tls: object, client_certificates: object) -> dict[str, object]:
    """Check how clients are to log in. A user whose password is None gets a random one."""
    if not isinstance(tls, bool) or not isinstance(client_certificates, bool):
        raise TypeError("tls and client_certificates are True or False.")
    passwords = dict.fromkeys([] if users is None else check.names("users", users))
    if not passwords and (users is not None or client_certificates):
        raise ValueError("Nobody could log in. Name some users, like users=['alice'].")
    if isinstance(users, Mapping):
        if client_certificates:
            raise ValueError("Users with client_certificates have no passwords: list their names.")
        for user, password in users.items():
            if not isinstance(password, str) or not password or "\0" in password:
                raise ValueError(
                    f"The password of {user} must be a str, not empty and without NUL."
                )
            passwords[user] = password
    return {"users": passwords, "tls": tls, "client_certificates": client_certificates}


def _applying(settings: Mapping[str, object]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}
