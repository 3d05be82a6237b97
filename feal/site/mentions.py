"""Finding the names of erased samples in files that feal must not change."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from feal.data import files
from feal.data.tables.grids import Grid
from feal.errors import InputError
from feal.schema import name_key
from feal.text import encoding_of

LARGEST = 100 << 20
"""Bytes. A larger file is not searched, and so may name anything."""


class Mentions:
    def __init__(self, names: Iterable[str]) -> None:
        """A name is also looked for without its folder and suffix, and as a spreadsheet would respell it."""
        forms = {form for name in names for form in (name, name_key(name), files.stem(name)) if form}
        choice = "|".join(map(re.escape, sorted(forms))) or "(?!)"
        self._pattern = re.compile(rf"(?<![^\W_])(?<!\d\.)({choice})(?![^\W_]|\.\d)", re.IGNORECASE)

    def in_text(self, text: str) -> bool:
        return bool(self._pattern.search(text))

    def may_be_in(self, file: Path) -> bool:
        """Pictures and recordings are judged by their names. Any other file but plain text may hold it."""
        if self.in_text(file.name) or files.has_suffix(file, files.MEDIA):
            return self.in_text(file.name)
        with suppress(InputError, OSError):
            if files.has_suffix(file, (".xlsx", ".parquet")):
                return any(self.in_text("\t".join(cells)) for _, cells in Grid(file))
            if file.stat().st_size <= LARGEST and (encoding := encoding_of(content := file.read_bytes())):
                return b"data:image/" in content or self.in_text(content.decode(encoding, "replace"))
        return True
