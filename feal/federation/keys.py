"""A centre's key and the roster of all centres' keys, from which each pair derives its masks.

The roster must reach the centres by another way than the server, which could unmask if it could swap keys.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from feal.errors import InputError

_PROTOCOL = "feal pairwise masks 1"


@dataclass(frozen=True)
class Keys:
    """One centre's keys. The `roster` has every centre's public key by its name, this one's included."""

    name: str
    private: X25519PrivateKey
    roster: Mapping[str, bytes]

    def __post_init__(self) -> None:
        if self.roster.get(self.name) != self.private.public_key().public_bytes_raw():
            raise InputError(f"The roster does not hold the key of centre '{self.name}'. Get a new roster.")
        if len(set(self.roster.values())) < len(self.roster):
            raise InputError("Two centres of the roster have the same key. Each needs its own.")

    @classmethod
    def rehearsed(cls, names: Iterable[str]) -> dict[str, Self]:
        """Keys that follow from the names, for a simulation, whose server has the data at hand anyway."""
        private = {name: X25519PrivateKey.from_private_bytes(digest("rehearsal", name)) for name in names}
        roster = {name: key.public_key().public_bytes_raw() for name, key in private.items()}
        return {name: cls(name, key, roster) for name, key in private.items()}

    def stream(self, other: str, occasion: bytes, size: int) -> bytes:
        """Random bytes that this centre and `other` alone can make, and that differ for each `occasion`."""
        secret = self.private.exchange(X25519PublicKey.from_public_bytes(self.roster[other]))
        purpose = digest(_PROTOCOL, _listed(self.roster), sorted([self.name, other]), occasion.hex())
        key = HKDF(hashes.SHA256(), length=32, salt=None, info=purpose).derive(secret)
        # The key serves one stream, so the cipher's own nonce may be constant.
        return Cipher(algorithms.ChaCha20(key, bytes(16)), mode=None).encryptor().update(bytes(size))


def roster_fingerprint(roster: Mapping[str, bytes]) -> str:
    """A short text by which two people can tell, on the telephone, that they hold the same roster."""
    return digest(_listed(roster))[:16].hex(" ", 2)


def digest(*parts: object) -> bytes:
    """SHA-256 of values that JSON can hold. No two lists of them run together into the same text."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).digest()


def _listed(roster: Mapping[str, bytes]) -> dict[str, str]:
    return {name: key.hex() for name, key in roster.items()}
