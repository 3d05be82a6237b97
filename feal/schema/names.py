"""These rules say when two spellings are one class, site or category, and in which order names stand."""

import re
import unicodedata
from collections.abc import Iterable

_WHOLE = re.compile(r"([+-]?\d{1,18})(\.0*|,00?)?|[+-]?\d\.\d+[eE]\+?[01]?\d")


def plain_name(text: str) -> str:
    """Remove a name's stray spaces, and the decimals that a program gave a whole number."""
    name = " ".join(unicodedata.normalize("NFC", text).replace("−", "-").split())
    if not (number := _WHOLE.fullmatch(name)):
        return name
    return number[1] or (str(int(float(name))) if float(name).is_integer() else name)


def name_key(text: str) -> str:
    """Give a key that is equal for all spellings of one class, site or category."""
    name = plain_name(unicodedata.normalize("NFKC", text))
    return str(int(name)) if re.fullmatch(r"[+-]?\d{1,18}", name) else name.casefold()


def natural_order(key: str) -> tuple[list[str | int], str]:
    """Give a key that sorts `x2` before `x10`, and `-1` before both."""
    if re.fullmatch(r"-\d{1,18}", key):
        return ["", int(key)], key
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d{1,18})", key))], key


def merged_names(spellings: Iterable[str]) -> dict[str, str]:
    """Choose one spelling for each key, in order. Merging in stages gives what merging at once does."""
    names = sorted({plain_name(text) for text in spellings}, key=lambda name: (len(name), name), reverse=True)
    chosen = {name_key(name): name for name in names}
    return {key: chosen[key] for key in sorted(chosen, key=natural_order)}
