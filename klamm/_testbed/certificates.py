"""A certificate authority for one test, which lives only in the brokers' process."""

import os
from datetime import UTC, datetime, timedelta
from ipaddress import IPv4Address
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

_VALID_BEFORE, _VALID_FOR = timedelta(days=1), timedelta(days=365)
_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=True,
    encipher_only=False,
    decipher_only=False,
)


class IdentityFiles(NamedTuple):
    """The paths of PEM files."""

    key: str
    certificate: str
    keystore: str  # has both, as Java wants it


class ThrowawayAuthority:
    """Its own key is never written, and its certificates are valid for this machine only."""

    def __init__(self, directory: str) -> None:
        self._directory = Path(directory)
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"klamm test authority {os.urandom(4).hex()}")
        builder = self._begin(self._name, self._key)
        builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=0), True)
        builder = builder.add_extension(_SIGNS_CERTIFICATES, True)
        self.certificate = self._write("ca.pem", self._sign(builder))

    def issue(self, file_name: str, common_name: str) -> IdentityFiles:
        key = ec.generate_private_key(ec.SECP256R1())
        hosts = [x509.IPAddress(IPv4Address("127.0.0.1")), x509.DNSName("localhost")]
        builder = self._begin(_name(common_name), key)
        builder = builder.add_extension(x509.SubjectAlternativeName(hosts), False)
        certificate = self._sign(builder)
        secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        return IdentityFiles(
            self._write(f"{file_name}.key", secret),
            self._write(f"{file_name}.crt", certificate),
            self._write(f"{file_name}.pem", secret + certificate),
        )

    def _begin(self, name: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        """Python 3.13 and later refuse a certificate that lacks the keys' identifiers."""
        now, public = datetime.now(UTC), key.public_key()
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return (
            x509.CertificateBuilder()
            .issuer_name(self._name)
            .subject_name(name)
            .public_key(public)
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - _VALID_BEFORE)
            .not_valid_after(now + _VALID_FOR)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), False)
            .add_extension(issuer, False)
        )

    def _sign(self, builder: x509.CertificateBuilder) -> bytes:
        return builder.sign(self._key, SHA256()).public_bytes(Encoding.PEM)

    def _write(self, name: str, content: bytes) -> str:
        (path := self._directory / name).write_bytes(content)
        return str(path)


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])
