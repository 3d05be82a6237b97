"""This module tells which DICOM files are of one patient. Only digests of the ids are kept."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from feal.data import files
from feal.data.media.dicom import headers

MOST_OF_ONE_PATIENT = 20
"""If more cases than this all have one id, an anonymiser put it there, whoever is named as its issuer."""


def patient_digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:16]


def patients(paths: Sequence[str]) -> list[str]:
    """Return a digest of each file's or series' patient, or "" where it names none.

    An id that several issuers use is several patients, each named `ID^^^ISSUER` as in HL7. It stays one if
    any of its files names no issuer, since that file could be of either.
    """
    named, issuers = list(map(_id_and_issuer, paths)), defaultdict[str, set[str]](set)
    for name, issuer in named:
        issuers[name].add(issuer)
    shared = {name for name, found in issuers.items() if len(found) > 1 and all(found)}
    if len(issuers) == 1 and len(named) > MOST_OF_ONE_PATIENT:
        shared.clear()
    return [
        name and patient_digest(f"{name}^^^{issuer}" if name in shared else name) for name, issuer in named
    ]


def _id_and_issuer(path: str) -> tuple[str, str]:
    if not (files.is_dicom(path) or files.is_series(path)):
        return "", ""
    for member in headers.members(path) if Path(path).is_dir() else [Path(path)]:
        with headers.opened(member) as header:
            if "Rows" in header:
                return str(header.get("PatientID") or ""), str(header.get("IssuerOfPatientID") or "")
    return "", ""
