"""The security properties that brokers and clients share. See Kafka's SslConfigs.

Keys and certificates are PEM (KIP-651), since OpenSSL cannot read Java's keystores. For a JKS or
PKCS12 file, the error gives the commands that convert it.
"""

import re
import shlex
from collections.abc import Mapping

from common.settings import (
    ConfigError,
    Setting,
    Settings,
    choice,
    items,
    one_of,
    secret,
    string,
)
from host import Host
from host.network import Network, Tls, TlsError

MAX_STORE_BYTES = 4 << 20

PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")  # in the order of their wire ids
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")

_IDENTIFICATION = "ssl.endpoint.identification.algorithm"
_VERSIONS = ("TLSv1.2", "TLSv1.3")
_CONVERSIONS = {
    "keystore": "  keytool -importkeystore -srckeystore {} -destkeystore converted.p12 "
    "-deststoretype PKCS12\n  openssl pkcs12 -in converted.p12 -nodes -out keystore.pem",
    "truststore": "  keytool -list -rfc -keystore {} > truststore.pem",
}

# A properties file leaves none of PEM's line breaks, and OpenSSL needs them back.
_BLOCK = (
    r"-----BEGIN ([A-Z0-9 ]++)-----\s*+"
    r"(?:Proc-Type: 4,ENCRYPTED\s*+DEK-Info: ([\w-]++,(?:[0-9A-F]{32}|[0-9A-F]{16})))?"
    r"([A-Za-z0-9+/=\s]++)-----END \1-----"
)


def _store_type(name: str) -> Setting[str]:
    return choice(name, "PEM", "JKS and PKCS12 must be converted.", ("PEM", "JKS", "PKCS12"))


class SecuritySettings(Settings):
    """Settings in which a blank value means unset, since templates leave unused ones blank.

    The exception is `ssl.endpoint.identification.algorithm`, where blank has a meaning.
    """

    def __init__(self, given: Mapping[str, str]) -> None:
        super().__init__({n: v for n, v in given.items() if v.strip() or n == _IDENTIFICATION})
        self.given = dict(given)


class TlsConfig(SecuritySettings):
    keystore_type = _store_type("ssl.keystore.type")
    keystore_location = string(
        "ssl.keystore.location", None, "A file with the private key and its certificate chain."
    )
    keystore_key = secret("ssl.keystore.key", "The private key itself, in place of that file.")
    keystore_chain = secret("ssl.keystore.certificate.chain", "The chain that goes with that key.")
    key_password = secret("ssl.key.password", "Opens the key, if it is encrypted.")
    keystore_password = secret("ssl.keystore.password", "Refused: a PEM file has none.")
    truststore_type = _store_type("ssl.truststore.type")
    truststore_location = string(
        "ssl.truststore.location", None, "A file with the certificates that are trusted."
    )
    truststore_certificates = secret(
        "ssl.truststore.certificates", "Those certificates themselves, in place of that file."
    )
    truststore_password = secret("ssl.truststore.password", "Refused: a PEM file has none.")
    enabled_protocols = items(
        "ssl.enabled.protocols",
        _VERSIONS,
        "The versions of TLS that may be used.",
        lambda text: one_of(text, _VERSIONS),
    )
    protocol = choice(
        "ssl.protocol", "TLSv1.3", "The newest version offered to a broker.", ("TLS", *_VERSIONS)
    )
    endpoint_identification = choice(
        _IDENTIFICATION,
        "https",
        "Empty turns off the check that a broker's certificate names its host.",
        ("https", ""),
    )

    def for_calling(self, host: Host) -> Network:
        """The network over which a client connects with TLS. Raises ConfigError."""
        versions = tuple(
            v for v in self.enabled_protocols if self.protocol in ("TLS", "TLSv1.3", v)
        )
        return self._network(host, False, versions, "required")

    def for_serving(self, host: Host, client_certificate: str) -> Network:
        """The network on which a listener accepts TLS. Raises ConfigError.

        `client_certificate` is the value of `ssl.client.auth`.
        """
        return self._network(host, True, self.enabled_protocols, client_certificate)

    def _network(self, host: Host, serving: bool, versions: tuple[str, ...], peer: str) -> Network:
        (key, chain), trusted = self._identity(host), self._trusted(host)
        if self.keystore_password or self.truststore_password:
            raise ConfigError(
                "PEM files have no ssl.keystore.password or ssl.truststore.password: "
                "remove them, and open an encrypted key with ssl.key.password"
            )
        if not versions:
            raise ConfigError("ssl.enabled.protocols and ssl.protocol leave no version of TLS")
        if serving and not key:
            raise ConfigError(
                "TLS needs ssl.keystore.location: a PEM file with a key and its chain"
            )
        if serving and peer != "none" and not trusted:
            raise ConfigError("ssl.client.auth needs ssl.truststore.location: whom to trust")
        check_host = not serving and bool(self.endpoint_identification)
        tls = Tls(serving, key, self.key_password, chain, trusted, versions, peer, check_host)
        try:
            return host.network.secured(tls)
        except TlsError as error:
            raise ConfigError(f"The keystore or truststore cannot be used: {error}") from None

    def _identity(self, host: Host) -> tuple[str, str]:
        """Our private key and its certificate chain, which are empty if none is set."""
        if path := self.keystore_location:
            if self.keystore_key or self.keystore_chain:
                raise ConfigError("Set ssl.keystore.location or ssl.keystore.key, not both")
            text = _read(host, "keystore", path, self.keystore_type)
            return _blocks(path, text, "PRIVATE KEY"), _blocks(path, text, "CERTIFICATE")
        if self.keystore_key or self.keystore_chain:
            return (
                _blocks("ssl.keystore.key", self.keystore_key, "PRIVATE KEY"),
                _blocks("ssl.keystore.certificate.chain", self.keystore_chain, "CERTIFICATE"),
            )
        return "", ""

    def _trusted(self, host: Host) -> str:
        """The certificates that are trusted. Empty means those that the system trusts."""
        inline = self.truststore_certificates
        if path := self.truststore_location:
            if inline:
                raise ConfigError(
                    "Set ssl.truststore.location or ssl.truststore.certificates, not both"
                )
            text = _read(host, "truststore", path, self.truststore_type)
            return _blocks(path, text, "CERTIFICATE")
        return inline and _blocks("ssl.truststore.certificates", inline, "CERTIFICATE")


def _read(host: Host, store: str, path: str, kind: str) -> str:
    """The text of a keystore or truststore, whose configured type is `kind`."""
    try:
        if host.disk.size(path) > MAX_STORE_BYTES:
            raise ConfigError(f"The {store} {path} has more than {MAX_STORE_BYTES} bytes")
        data = host.disk.read(path)
    except OSError as error:
        raise ConfigError(f"Cannot read ssl.{store}.location {path}: {error.strerror}") from None
    if not data.strip():
        raise ConfigError(f"The {store} {path} is empty")
    if b"-----BEGIN " not in data:
        raise ConfigError(
            f"The {store} {path} is not PEM. If it is JKS or PKCS12, convert it:\n"
            f"{_CONVERSIONS[store].format(shlex.quote(path))}\n"
            f"Then set ssl.{store}.type=PEM and ssl.{store}.location={store}.pem, "
            f"and remove ssl.{store}.password"
        )
    if kind != "PEM":
        raise ConfigError(f"The {store} {path} is PEM, not {kind}: set ssl.{store}.type=PEM")
    return data.decode(errors="replace")


def _blocks(source: str, text: str, kind: str) -> str:
    """The PEM blocks of one kind in a text, laid out as OpenSSL wants them."""
    lines = []
    for label, cipher, body in re.findall(_BLOCK, text):
        if label.endswith(kind):
            lines.append(f"-----BEGIN {label}-----")
            lines += ["Proc-Type: 4,ENCRYPTED", f"DEK-Info: {cipher}", ""] if cipher else []
            lines += [*re.findall(".{1,64}", "".join(body.split())), f"-----END {label}-----"]
    if not lines:
        raise ConfigError(f"{source} holds no whole {kind.lower()} in PEM (-----BEGIN {kind}-----)")
    return "\n".join([*lines, ""])
