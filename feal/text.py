"""A text file that a user saved may be in one of a few encodings."""

import math

WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
NARROW = ["utf_8", "cp1252"]
SNIFFED_BYTES = 4096


def encoding_of(content: bytes) -> str | None:
    """UTF-8, UTF-16 or Windows-1252, as editors and spreadsheets write; None for what is not such text."""
    import charset_normalizer

    start = content[:SNIFFED_BYTES]
    # Cells and settings are not prose: none is too odd to be text, and µ or ° is no sign against UTF-8.
    matches = charset_normalizer.from_bytes(
        content,
        cp_isolation=WIDE if b"\0" in start else NARROW,
        threshold=math.inf,
        steps=1,
        preemptive_behaviour=False,
    )
    match = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    return match.encoding if match and "\0" not in start.decode(match.encoding, "ignore") else None
