"""The parts of a page, and the files that they become."""

import base64
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import jinja2

from feal.report.table import Table
from feal.storage import store

_EXPORTED = re.compile(r'<code class="file">((?:figures|tables)/[\w-]+)\.(?:svg|csv)</code>')


@dataclass(frozen=True)
class Figure:
    kind: ClassVar[str] = "figure"

    name: str
    title: str
    reading: str
    svg: bytes


@dataclass(frozen=True)
class Gallery:
    kind: ClassVar[str] = "gallery"

    title: str
    reading: str
    rows: dict[str, list[tuple[str, bytes]]]
    """By site: each sample's id, and its picture as PNG."""


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Figure | Table | Gallery]
    lead: str = ""
    prefix: str = ""
    """Of the names of its exported files."""
    folded: bool = False
    shows_samples: bool = False


@dataclass(frozen=True)
class Chapter:
    sections: Sequence[Section]
    title: str = ""
    verdict: Sequence[str] = ()


@dataclass(frozen=True)
class Page:
    title: str
    facts: Sequence[str]
    verdict: Sequence[str]
    problems: Sequence[str]
    notes: Sequence[str]
    chapters: Sequence[Chapter]

    def without_samples(self) -> "Page":
        kept = [replace(c, sections=[s for s in c.sections if not s.shows_samples]) for c in self.chapters]
        return replace(self, chapters=kept)

    def exports(self) -> Iterator[tuple[str, Figure | Table]]:
        """Each with its path in the folder, less the suffix."""
        for section in (section for chapter in self.chapters for section in chapter.sections):
            for block in section.blocks:
                if not isinstance(block, Gallery):
                    yield f"{block.kind}s/{section.prefix}{block.name}", block

    def html(self) -> str:
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader("feal.report", ""),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
        return templates.get_template("page.html").render(page=self).lstrip()


def save(page: Page, out: Path) -> Path:
    file, exports = out / "report.html", dict(page.exports())
    _remove_stale(file, set(exports))
    for stem, block in exports.items():
        if isinstance(block, Figure):
            store.write_bytes(out / f"{stem}.svg", block.svg)
        else:
            store.write_csv(out / f"{stem}.csv", *block.csv())
            store.write_bytes(out / f"{stem}.tex", block.latex().encode())
    store.write_bytes(file, page.html().encode(errors="replace"))
    return file


def _remove_stale(file: Path, current: set[str]) -> None:
    """Only what the previous page names as its own, since people keep their files in these folders too."""
    with suppress(OSError):
        for stem in set(_EXPORTED.findall(file.read_text("utf-8", errors="replace"))) - current:
            for suffix in (".svg",) if stem.startswith("figures") else (".csv", ".tex"):
                (file.parent / (stem + suffix)).unlink(missing_ok=True)
