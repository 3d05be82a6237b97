"""The server has a TLS certificate from an authority of its own. A centre has one secret, `node.key`."""

import ipaddress
import os
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple, Self

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

from feal.errors import InputError
from feal.storage import store

VALIDITY = timedelta(days=825)
AUTHORITY_VALIDITY = timedelta(days=20 * 365)
_PUBLIC_LINE = re.compile(r"(ecdsa-sha2-nistp384 \S+) feal-x25519:([0-9a-f]{64})")
_UNREADABLE = OSError, ValueError, TypeError, UnsupportedAlgorithm


class PublicKeys(NamedTuple):
    """The content of `node.pub`: the key that signs a centre's calls, and the one that agrees its masks."""

    signing: ec.EllipticCurvePublicKey
    masking: str

    @classmethod
    def parse(cls, line: str) -> Self:
        """Raise `ValueError` for any other text."""
        if not (found := _PUBLIC_LINE.fullmatch(line.strip())):
            raise ValueError("it is not the node.pub of this version of feal")
        key = serialization.load_ssh_public_key(found[1].encode())
        assert isinstance(key, ec.EllipticCurvePublicKey)
        return cls(key, found[2])

    def line(self) -> str:
        signing = self.signing.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
        return f"{signing} feal-x25519:{self.masking}"


class NodeKey:
    """A centre's secret. Its key for masking is derived from it, so there is one file to keep safe."""

    def __init__(self, folder: Path) -> None:
        try:
            key = serialization.load_ssh_private_key((folder / "node.key").read_bytes(), None)
        except _UNREADABLE:
            key = None
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise InputError(
                f"{folder / 'node.key'} cannot be read as a centre's key. Restore it from a backup."
            )
        secret = key.private_numbers().private_value.to_bytes(66)
        derived = HKDF(hashes.SHA256(), 32, None, b"feal key for masking").derive(secret)
        self.signing, self.masking = key, X25519PrivateKey.from_private_bytes(derived)
        self.public = PublicKeys(key.public_key(), self.masking.public_key().public_bytes_raw().hex())


def node(folder: Path) -> bool:
    """Write `node.pub`, and say whether a new `node.key` was made for it. One that exists is kept."""
    if is_new := not os.path.lexists(folder / "node.key"):
        _require_absent(folder, "node.pub")
        _write(folder, {"node.key": _private_bytes(_new_key(), PrivateFormat.OpenSSH)})
    _write(folder, {"node.pub": f"{NodeKey(folder).public.line()}\n".encode()})
    return is_new


def server(folder: Path, host: str) -> None:
    """Make an authority, and a certificate from it for this host."""
    names = [_general_name(host)]
    _require_absent(folder, "server.key", "server.crt", "ca.key", "ca.crt")
    _certify(folder, names, _new_authority(folder))


def renew(folder: Path, host: str | None) -> bool:
    """Replace the server's certificate, and say whether that took a new authority, for want of `ca.key`."""
    require(folder, "ca.crt")
    if host:
        names = [_general_name(host)]
    else:
        names = list(_read(folder).extensions.get_extension_for_class(x509.SubjectAlternativeName).value)
    if is_new := not os.path.lexists(folder / "ca.key"):
        _certify(folder, names, _new_authority(folder))
        return is_new
    try:
        authority = serialization.load_pem_private_key((folder / "ca.key").read_bytes(), None)
    except _UNREADABLE:
        authority = None
    if not isinstance(authority, ec.EllipticCurvePrivateKey) or (
        authority.public_key() != _read(folder, "ca.crt").public_key()
    ):
        raise InputError(
            f"{folder / 'ca.key'} is not the key of ca.crt. Restore it, or remove it to make a new authority."
        )
    _certify(folder, names, authority)
    return is_new


def expiry(folder: Path) -> datetime:
    """When centres stop accepting the server."""
    return min(_read(folder, name).not_valid_after_utc for name in ("server.crt", "ca.crt"))


def require(folder: Path, *needed: str) -> None:
    if missing := [name for name in needed if not (folder / name).is_file()]:
        raise InputError(f"{folder} lacks {', '.join(missing)}. See `feal centre --help`.")


def protect(folder: Path) -> None:
    """Close a folder of keys to other users, also one that was copied or restored with wider rights."""
    store.private_folder(folder, only=[folder / f"{name}.key" for name in ("node", "server", "ca")])


def _read(folder: Path, name: str = "server.crt") -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate((folder / name).read_bytes())
    except _UNREADABLE:
        raise InputError(
            f"{folder / name} cannot be read as a certificate. Restore it from a backup."
        ) from None


def _require_absent(folder: Path, *names: str) -> None:
    if found := [name for name in names if os.path.lexists(folder / name)]:
        raise InputError(f"{folder / found[0]} exists. To replace the keys, first remove {', '.join(found)}.")


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP384R1())


def _private_bytes(key: ec.EllipticCurvePrivateKey, form: PrivateFormat = PrivateFormat.PKCS8) -> bytes:
    return key.private_bytes(Encoding.PEM, form, NoEncryption())


def _write(folder: Path, files: dict[str, bytes]) -> None:
    protect(folder)
    for name, content in files.items():
        store.write_bytes(folder / name, content)
    protect(folder)


def _new_authority(folder: Path) -> ec.EllipticCurvePrivateKey:
    key = _new_key()
    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
    root = (
        _certificate("feal federation", key, key, AUTHORITY_VALIDITY)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_certificates, critical=True)
        .sign(key, hashes.SHA384())
    )
    _write(folder, {"ca.key": _private_bytes(key), "ca.crt": root.public_bytes(Encoding.PEM)})
    return key


def _certify(folder: Path, names: Iterable[x509.GeneralName], authority: ec.EllipticCurvePrivateKey) -> None:
    key = _new_key()
    # A centre may share the server's machine, or reach it through a tunnel.
    every = dict.fromkeys([*names, *map(_general_name, ("127.0.0.1", "::1"))])
    leaf = (
        _certificate("feal SuperLink", key, authority, VALIDITY)
        .add_extension(x509.SubjectAlternativeName(every), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(authority, hashes.SHA384())
    )
    _write(folder, {"server.key": _private_bytes(key), "server.crt": leaf.public_bytes(Encoding.PEM)})


def _certificate(
    subject: str, key: ec.EllipticCurvePrivateKey, issuer: ec.EllipticCurvePrivateKey, validity: timedelta
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name.from_rfc4514_string(f"CN={subject}"))
        .issuer_name(x509.Name.from_rfc4514_string("CN=feal federation"))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + validity)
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
