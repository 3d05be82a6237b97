"""This module spots columns of ids that may name patients. `feal.data.patients` chooses among them."""

import re
from collections.abc import Sequence

from feal.data.tables import numbers
from feal.data.tables.reader import header_key

PREFIX = "ids:"
"""Stands before such a column's header in the sample table."""
FEWEST = 5
"""Fewer values than this name kinds of sample, such as the arms of a trial, rather than patients."""
PATIENT_WORDS = "patient|participant|subject|person|donor|subj|sub|pat|pt"
_PATIENT = re.compile(
    rf"(anon\w*|u|unique)?(({PATIENT_WORDS}|animal|mouse)(u?id|no\.?|nr\.?|nbr|num|number|code|key|#)"
    r"|patient|participant|subject|subj|mrn|medicalrecordnumber)"
)
_PATIENT_IF_MANY = re.compile(r"[per]id|donor|person|(patient|participant|subject|full)?name")
_NUMBERED_PATIENT = re.compile(rf"(?i)({PATIENT_WORDS})[ _.-]?\d+|p[_-]?\d{{3,}}")
_ID = re.compile(
    r"(?i:(^|[\W_])(u{0,2}id|identifier)"
    r"|(record|case|study|exam|slide|image|accession)[ _.-]?(id|no|nr|number))$|[a-z](ID|Id|UID)$"
)
_OF_OTHER_THINGS = re.compile(
    "type|class|label|categor|code|diagnos|source|site|cent(er|re)|hospital|clinic|ward|device|scanner|fold|"
    "batch|reader|rater|annotator|^rad|doctor|physician|surgeon|nurse|operator|provider|countr|region|visit"
)


def names_patients(header: str, cells: Sequence[str] = ()) -> bool:
    """Tell whether a column plainly holds patients, by its header or by values such as `sub-01`."""
    filled = list(filter(None, cells[:100]))
    by_values = bool(filled) and all(map(_NUMBERED_PATIENT.fullmatch, filled))
    return by_values or bool(_PATIENT.fullmatch(header_key(header)))


def is_named_as_ids(header: str) -> bool:
    is_id = _ID.search(header) and not _OF_OTHER_THINGS.search(header_key(header))
    return names_patients(header) or bool(is_id)


def may_name_patients(header: str, cells: Sequence[str]) -> bool:
    """Tell whether a column would name patients if it repeats, as `record_id` would."""
    if names_patients(header, cells):
        return True
    if not (is_named_as_ids(header) or _PATIENT_IF_MANY.fullmatch(header_key(header))):
        return False
    values = set(cells)
    return len(values) >= FEWEST and not numbers.has_fractions(values)
