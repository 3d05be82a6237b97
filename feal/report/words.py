"""These functions word names and numbers for a reader."""

import math
import re
import unicodedata
from collections.abc import Iterable

from feal.report.statistics import MOST_SEEDS, Estimate

PLURALS = {"strategy": "strategies", "method": "methods"}
PRECISION = (
    "The share of the samples queried so far that were of a known class. The others cost a label too, and "
    "are never learnt."
)


def site(name: str) -> str:
    """Mark a site's name where it could be taken for all sites together."""
    return f"{name} (site)" if re.fullmatch(r"(?i)pooled(, without ω)?( \(site\))*", name) else name


def printable(text: str) -> str:
    """Put text on one line, without the characters that steer a terminal or that XML forbids."""
    line = " ".join(text.split())
    return "".join("\ufffd" if unicodedata.category(c) in ("Cc", "Cs", "Cn") else c for c in line)


def short(text: str, most: int = 22) -> str:
    """Cut text in the middle, since long names tend to differ at one end."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listed(names: Iterable[str], most: int = 6, last: str = "and") -> str:
    names = list(names)
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return f"{', '.join(names[:-1])} {last} {names[-1]}" if len(names) > 1 else "".join(names)


def seeds(needed: float) -> str:
    """Round a number of seeds to two figures, since it rests on an estimate."""
    return f"over {MOST_SEEDS:,}" if needed > MOST_SEEDS else f"about {float(f'{needed:.2g}'):,.0f}"


def bound(value: float) -> str:
    """Round an upper bound up, so that it still holds."""
    return f"{math.ceil(round(1000 * value, 6)) / 1000:.3f}"


def estimate(value: Estimate, style: str = ".3f") -> str:
    margin = "" if value.margin is None else f" ± {value.margin:{style.lstrip('+')}}"
    return f"{value.mean:{style}}{margin}"
