"""A page has chapters, topics and blocks. It becomes `report.html`, `figures/` and `tables/`."""

import base64
import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import jinja2

from feal.report.canvas import Drawing
from feal.report.table import Table
from feal.storage import outputs, store
from feal.storage.folders import Holds, ResultsFolder

_EXPORTED = re.compile(r'<code class="file">(figures/[\w-]+\.svg|tables/[\w-]+\.csv)</code>')
_SAMPLES = re.compile(r"<h3>[^<]*(The last query|Outlines)</h3>")
FILE, LOCK = ResultsFolder.report.name, ".report.lock"
REMEDY = "Move it away, and run `feal report` on its folder."
KEPT = (
    "{} is not as feal wrote it, so it was kept and may be out of date. Move it away to have it written anew."
)


@dataclass(frozen=True)
class Figure:
    """A figure is a drawing with a caption that says how to read it."""

    name: str
    title: str
    reading: str
    drawing: Drawing


@dataclass(frozen=True)
class Gallery:
    """A gallery shows small pictures of samples."""

    title: str
    reading: str
    rows: dict[str, list[tuple[str, bytes]]]
    """By site: each sample's id, and its picture as PNG."""


@dataclass(frozen=True)
class Topic:
    """A topic is a section of the page, with a heading that folds it."""

    title: str
    blocks: Sequence[Figure | Table | Gallery]
    lead: str = ""
    prefix: str = ""
    """Of the names of its exported files."""
    folded: bool = False
    shows_samples: bool = False


@dataclass(frozen=True)
class Chapter:
    """A chapter groups topics, as for one setting of a benchmark."""

    sections: Sequence[Topic]
    title: str = ""
    verdict: Sequence[str] = ()


@dataclass(frozen=True)
class Page:
    """A page holds all that a report says."""

    title: str
    facts: Sequence[str]
    verdict: Sequence[str]
    problems: Sequence[str]
    notes: Sequence[str]
    chapters: Sequence[Chapter]
    for_a_paper: Mapping[str, str] = field(default_factory=dict)
    """The few files that a paper needs, each with what it holds."""

    def without_samples(self) -> "Page":
        kept = [replace(c, sections=[s for s in c.sections if not s.shows_samples]) for c in self.chapters]
        return replace(self, chapters=kept)

    def html(self) -> str:
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader("feal.report", ""),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
        templates.filters["digest"] = _digest
        return templates.get_template("page.html").render(page=self).lstrip()


def save(page: Page, out: Path) -> Path:
    """A person's file in `figures/` or `tables/` is kept even if it is in the way, and the page says so."""
    output, files = _output(out), dict[Path, bytes]()
    for section in (section for chapter in page.chapters for section in chapter.sections):
        for block in section.blocks:
            if isinstance(block, Figure):
                stem = f"figures/{section.prefix}{block.name}"
                files |= {out / f"{stem}.svg": block.drawing.svg, out / f"{stem}.pdf": block.drawing.pdf}
            elif isinstance(block, Table):
                stem, (header, rows) = f"tables/{section.prefix}{block.name}", block.csv()
                files[out / f"{stem}.csv"] = store.csv_lines([header, *rows])
                files[out / f"{stem}.tex"] = block.latex().encode()
    theirs = [file for file in files if not output.may_replace(file)]
    notes = [KEPT.format(file.relative_to(out).as_posix()) for file in theirs]
    files = {file: content for file, content in files.items() if file not in theirs}
    files[out / FILE] = replace(page, problems=[*page.problems, *notes]).html().encode(errors="replace")
    output.require([out / FILE], REMEDY)
    for stale in set(written_files(out)) - files.keys():
        stale.unlink()
    output.write(files, REMEDY)
    return out / FILE


def written_files(out: Path) -> list[Path]:
    """List the files of the report in `out` that are as feal wrote them."""
    output = _output(out)
    found = ResultsFolder(out).holding(Holds.REPORT)
    return [file for file in found if output.may_replace(file) and file.stat().st_size]


def omits_samples(out: Path) -> bool:
    """Say whether the report in `out` has none of the sections that show samples."""
    return not _SAMPLES.search(_html(out))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _html(out: Path) -> str:
    return (out / FILE).read_text("utf-8", errors="replace") if (out / FILE).is_file() else ""


def _output(out: Path) -> outputs.Output:
    """Without a receipt, the page says which files are the report's: it names them, and holds each figure.

    Of a PDF it holds the digest.
    """
    html = _html(out)
    names = _EXPORTED.findall(html)
    names += [name.removesuffix("csv") + "tex" for name in names if name.endswith(".csv")]
    exported = {out / name for name in names if KEPT.format(name) not in html}

    def recognise(file: Path) -> bool:
        if file.suffix == ".svg":
            return file in exported and base64.b64encode(file.read_bytes()).decode() in html
        if file.suffix == ".pdf":
            return f'data-pdf="{file.stem} {_digest(file.read_bytes())}"' in html
        if file == out / FILE:
            return " · feal</title>" in html
        return file in exported and outputs.not_edited_after(file, out / FILE)

    return outputs.Output(out / FILE, recognise)
