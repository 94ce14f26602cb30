"""Certificates, secured brokers, and each client's settings for them."""

import ssl
import sys
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import NamedTuple

from tests.harness.ports import free_port
from tests.harness.processes import require, run
from tests.harness.servers.broker import Broker
from tests.harness.servers.server import as_properties
from tests.harness.wire import Wire

PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
KLAMM = (sys.executable, "-P", "-m", "klamm")

_NEW_KEY = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes")


def openssl(*args: object) -> str:
    return run([require("openssl", "OpenSSL"), *args]).stdout


class Identity(NamedTuple):
    key: Path
    certificate: Path
    keystore: Path  # both in one file


class Authority:
    """A certificate authority with its files in a directory of its own."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.certificate, self._key = directory / "ca.pem", directory / "ca.key"
        self._numbers = count()
        files = "-keyout", self._key, "-out", self.certificate
        usage = "-addext", "keyUsage=keyCertSign"  # which Python asks for since 3.13
        subject = f"/CN={directory.name} authority"
        openssl("req", "-x509", *_NEW_KEY, "-subj", subject, *usage, *files)
        self.broker = self.issue("/CN=broker", "IP:127.0.0.1")

    def issue(self, subject: str, names: str = "DNS:client.invalid") -> Identity:
        stem = self.directory / str(next(self._numbers))
        key, certificate, keystore = (stem.with_suffix(s) for s in (".key", ".crt", ".pem"))
        openssl(
            *("req", "-x509", *_NEW_KEY, "-utf8", "-subj", subject),
            *("-CA", self.certificate, "-CAkey", self._key, "-keyout", key, "-out", certificate),
            *("-addext", f"subjectAltName={names}", "-addext", "basicConstraints=CA:FALSE"),
        )
        keystore.write_text(key.read_text() + certificate.read_text())
        return Identity(key, certificate, keystore)

    def stores(self, identity: Identity | None = None) -> dict[str, str]:
        """Kafka's properties for trusting this authority, and for showing an identity."""
        trust = {"ssl.truststore.type": "PEM", "ssl.truststore.location": self.certificate}
        own = identity and {"ssl.keystore.type": "PEM", "ssl.keystore.location": identity.keystore}
        return as_properties(trust, own)

    def context(self, identity: Identity | None = None) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self.certificate)
        if identity:
            context.load_cert_chain(identity.keystore)
        return context


def jaas(mechanism: str, **options: str) -> str:
    module = "plain.PlainLoginModule" if mechanism == "PLAIN" else "scram.ScramLoginModule"
    pairs = "".join(f' {name}="{value}"' for name, value in options.items())
    return f"org.apache.kafka.common.security.{module} required{pairs};"


def enroll(broker: Broker, user: str, password: str, *options: object) -> None:
    overrides = [f"{name}={value}" for name, value in as_properties(broker.properties).items()]
    run([*KLAMM, "enroll", user, *options, "--override", *overrides], stdin=password)


class Access(NamedTuple):
    """One way into a broker."""

    address: str
    protocol: str
    authority: Authority
    mechanism: str = ""
    user: str = ""
    password: str = ""
    identity: Identity | None = None

    def properties(self) -> dict[str, str]:
        """For Java's client, and for ours."""
        given = {"bootstrap.servers": self.address, "security.protocol": self.protocol}
        if "SSL" in self.protocol:
            given |= self.authority.stores(self.identity)
        if self.mechanism:
            line = jaas(self.mechanism, username=self.user, password=self.password)
            given |= {"sasl.mechanism": self.mechanism, "sasl.jaas.config": line}
        return given

    def librdkafka(self) -> dict[str, object]:
        given = {"bootstrap.servers": self.address, "security.protocol": self.protocol}
        if "SSL" in self.protocol:
            given["ssl.ca.location"] = str(self.authority.certificate)
        if self.identity:
            given["ssl.key.location"] = str(self.identity.key)
            given["ssl.certificate.location"] = str(self.identity.certificate)
        if self.mechanism:
            given["sasl.mechanism"] = self.mechanism
            given |= {"sasl.username": self.user, "sasl.password": self.password}
        return given | {"log_level": 0}

    def keywords(self) -> dict[str, object]:
        """For kafka-python and aiokafka."""
        given = {"bootstrap_servers": self.address, "security_protocol": self.protocol}
        if "SSL" in self.protocol:
            given["ssl_context"] = self.authority.context(self.identity)
        if self.mechanism:
            given["sasl_mechanism"] = self.mechanism
            given |= {"sasl_plain_username": self.user, "sasl_plain_password": self.password}
        return given

    def wire(self) -> Wire:
        """A raw connection, after any TLS handshake and before any SASL."""
        wire = Wire(self.address)
        if "SSL" in self.protocol:
            context = self.authority.context(self.identity)
            wire.socket = context.wrap_socket(wire.socket, server_hostname="127.0.0.1")
        return wire


class SecuredBroker(Broker):
    """A listener of each protocol, and `users` under every mechanism. `address` is PLAINTEXT's.

    Its SSL listener requires a certificate.
    """

    def __init__(
        self,
        directory: Path,
        properties: Mapping[str, object] | None = None,
        users: Mapping[str, str] = {"alice": "alice-secret"},
    ) -> None:
        super().__init__(directory)
        self.users = users
        self.authority = Authority(self.directory / "tls")
        self.identity = self.authority.issue("/CN=alice")
        self.addresses = {name: f"127.0.0.1:{free_port()}" for name in PROTOCOLS}
        self.addresses["PLAINTEXT"] = self.address
        secured = {
            "listeners": ",".join(f"{name}://{at}" for name, at in self.addresses.items()),
            "ssl.client.auth": "required",
            "sasl.enabled.mechanisms": ",".join(MECHANISMS),
            "sasl.jaas.config": jaas("PLAIN", **{f"user_{u}": p for u, p in users.items()}),
        }
        stores = self.authority.stores(self.authority.broker)
        self.properties = as_properties(self.properties, secured, stores, properties)
        for user, password in users.items():
            enroll(self, user, password)

    def access(self, protocol: str, mechanism: str = "", user: str = "alice") -> Access:
        identity = self.identity if protocol == "SSL" else None
        password = self.users.get(user, "")
        return Access(
            self.addresses[protocol], protocol, self.authority, mechanism, user, password, identity
        )
