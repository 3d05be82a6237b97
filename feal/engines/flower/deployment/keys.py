"""The server has a TLS certificate, and each centre a key pair."""

import ipaddress
import os
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

from feal.errors import InputError

VALIDITY = timedelta(days=825)


def server(folder: Path, host: str) -> None:
    """Write the SuperLink's certificate. Its authority signs nothing else, since that key is not kept."""
    authority, key = _new_key(), _new_key()
    # The SuperLink reaches itself over loopback, and checks its own certificate there.
    names = list(map(_general_name, dict.fromkeys([host, "127.0.0.1", "::1"])))
    _require_absent(folder, "server.key", "server.crt", "ca.crt")
    _write_private(folder / "server.key", key, PrivateFormat.PKCS8)
    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
    root = (
        _certificate("feal federation", authority, authority)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_certificates, critical=True)
    )
    leaf = (
        _certificate("feal SuperLink", key, authority)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    )
    for file, certificate in (("ca.crt", root), ("server.crt", leaf)):
        (folder / file).write_bytes(certificate.sign(authority, hashes.SHA384()).public_bytes(Encoding.PEM))


def node(folder: Path) -> None:
    """Write the key pair by which the SuperLink knows a centre."""
    _require_absent(folder, "node.key", "node.pub")
    key = _new_key()
    _write_private(folder / "node.key", key, PrivateFormat.OpenSSH)
    (folder / "node.pub").write_bytes(key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH))


def _require_absent(folder: Path, *names: str) -> None:
    if found := [name for name in names if os.path.lexists(folder / name)]:
        raise InputError(f"{folder / found[0]} exists. To replace the keys, first remove {', '.join(found)}.")


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP384R1())


def _write_private(path: Path, key: ec.EllipticCurvePrivateKey, form: PrivateFormat) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600, exist_ok=False)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    path.write_bytes(key.private_bytes(Encoding.PEM, form, NoEncryption()))


def _certificate(
    subject: str, key: ec.EllipticCurvePrivateKey, issuer: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name.from_rfc4514_string(f"CN={subject}"))
        .issuer_name(x509.Name.from_rfc4514_string("CN=feal federation"))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + VALIDITY)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer.public_key()), False)
    )


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if not re.fullmatch(r"[\w.*-]+", host, re.ASCII):
            raise InputError(
                f"'{host}' is no host name or address. Give it in ASCII, with no port."
            ) from None
        return x509.DNSName(host)
